"""Describes the files of a model's folder: the weights that its library opens, and all the others."""
