"""Pairs a file's keys with a target's."""
