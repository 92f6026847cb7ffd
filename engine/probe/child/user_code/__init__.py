"""Builds a model from the user's code, and runs only the definitions that it needs.

`sources`, `scopes` and `imports` only read, so the engine uses them too.
"""
