"""Traces a model, and works out the sizes for which the trace holds."""
