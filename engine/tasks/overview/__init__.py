"""Describes what a checkpoint is, from its names, shapes and stored records. No framework is needed."""
