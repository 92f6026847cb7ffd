"""Tries the candidates that the engine read from the user's code, and finds the arguments with which one fits."""
