"""Internal: the window, its documents and its jobs."""
