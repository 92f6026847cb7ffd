"""Readers: one module for each format, all giving a Checkpoint. `registry` lists them."""
