"""`afterglow.optimize`: compiled code in place of a model's own methods."""
