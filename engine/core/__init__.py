"""Values and their bytes: blobs, tensors, checkpoints and architectures. It knows no file format."""
