"""Checks of the file and of its layout as a record, which need no model."""
