"""Several stored tensors that are one weight. Each scheme has a file; `discovery` finds them all."""
