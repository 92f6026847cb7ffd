"""Shows what changed between two checkpoints: by block, by tensor and by value."""
