"""Checks of the values in a checkpoint, and of the form in which they are stored."""
