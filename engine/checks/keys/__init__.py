"""Checks that compare the names in a checkpoint with the names in its model."""
