"""Runs a checkpoint's model, on one input or on the user's data."""
