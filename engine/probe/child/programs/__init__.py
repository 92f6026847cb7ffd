"""The jobs that make a portable program or generated code, and that run a pickled model."""
