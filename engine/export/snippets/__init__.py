"""Writes the Python source that builds a model and loads an export."""
