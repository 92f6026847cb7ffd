"""Loads a checkpoint into a model that lives in the caller's process."""
