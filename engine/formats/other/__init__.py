"""Readers for safetensors and for the formats of frameworks other than PyTorch."""
