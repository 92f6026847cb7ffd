"""Checks that compare the shapes in a checkpoint with the shapes in its model."""
