"""The Test run page."""
