"""PyTorch's private names, so that a release which drops one fails here, on import."""
