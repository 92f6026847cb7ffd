"""Lets the library that reads a source judge each export whose values or config were changed."""
