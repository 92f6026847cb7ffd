"""Proves a conversion by running the source model beside the target."""
