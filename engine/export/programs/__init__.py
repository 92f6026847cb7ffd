"""Exports a model that runs: weights with their snippet, a folder of code, or a portable program."""
