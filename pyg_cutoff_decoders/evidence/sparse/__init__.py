"""Sparse matrices, and the two products that evidence takes of them."""
