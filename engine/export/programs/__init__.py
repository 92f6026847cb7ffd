"""Hands back a model that runs: the snippet, generated code, and portable programs."""
