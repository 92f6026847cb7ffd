"""Statistics of tensor values."""
