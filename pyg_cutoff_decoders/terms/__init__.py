"""Terms that are counted from a graph, and how they mix with a decoder."""
