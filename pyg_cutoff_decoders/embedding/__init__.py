"""Free vectors whose signs are a graph."""
