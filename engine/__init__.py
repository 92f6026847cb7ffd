"""Internal: everything that reads, judges and writes checkpoints. No Qt."""
