"""Keeps a pickled model a model, and brings it up to date."""
