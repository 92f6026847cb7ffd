"""The Details page."""
