"""Looks at the saves of a training run together: which is best, where it broke, and which are copies."""
