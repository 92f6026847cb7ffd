"""Networks that several libraries implement, for bench_matching.py."""
