"""Hands a traced graph to the compiler, and leaves to PyTorch what that cannot take."""
