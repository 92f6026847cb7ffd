"""LoRA adapters: how their files are read, where they go in a base, and what they add to it."""
