"""Checks of LoRA adapters, and the merges and conversions that are offered for them."""
