"""Writes a checkpoint that has no errors left: writers, staging beside the destination, and the proof."""
