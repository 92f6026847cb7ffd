"""Applies the safe and the accepted fixes in memory. The other tasks build on this."""
