"""Carries out a plan that writes an export."""
