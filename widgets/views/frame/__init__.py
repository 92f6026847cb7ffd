"""The parts of the window that surround every page."""
