"""Converts and makes up the inputs of a compiled model. Nothing here imports PyTorch."""
