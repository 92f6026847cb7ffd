"""Readers for checkpoints whose tensors are spread over several files."""
