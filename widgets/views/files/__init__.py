"""Shows several files at once: a training run, or whatever else was opened together."""
