"""Calls, saves and bundles a compiled model. Imports no PyTorch."""
