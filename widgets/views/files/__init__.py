"""The All files page."""
