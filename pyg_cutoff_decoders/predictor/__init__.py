"""From a graph to suggestions, and serving them."""
