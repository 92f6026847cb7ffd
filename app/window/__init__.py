"""This internal package holds the window, its documents and its jobs."""
