"""Which pairs count, and in what order."""
