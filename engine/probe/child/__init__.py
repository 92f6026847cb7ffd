"""Runs under the user's interpreter (Python 3.8 or later), so it imports nothing from the rest of the package."""
