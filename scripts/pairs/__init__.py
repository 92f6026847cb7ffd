"""Holds networks with several implementations, for bench_matching.py and bench_unseen.py."""
