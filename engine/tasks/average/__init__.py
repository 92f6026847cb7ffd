"""Writes the mean of several checkpoints."""
