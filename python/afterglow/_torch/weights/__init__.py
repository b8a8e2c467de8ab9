"""Weights that are read late, or that may change between calls."""
