"""Writers: each streams a tree of tensors into one open file."""
