"""The only place where a framework runs: in a child process, or on a model that the caller owns."""
