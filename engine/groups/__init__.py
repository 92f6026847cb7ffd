"""Several stored tensors that are one weight: one module for each scheme, evaluated lazily in bounded chunks."""
