"""Facts about PyTorch's traced graphs and sizes, and the one form that we keep them in."""
