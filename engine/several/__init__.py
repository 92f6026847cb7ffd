"""Work on more than one checkpoint."""
