"""Reports what checkpoints hold: their values, their statistics and their differences."""
