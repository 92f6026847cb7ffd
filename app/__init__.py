"""Internal: launch, command line and window."""
