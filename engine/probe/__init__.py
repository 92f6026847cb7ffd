"""The only place where a framework runs."""
