"""Readers for the files that torch.save, torch.jit.save and torch.export write."""
