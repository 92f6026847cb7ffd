"""The Last export page."""
