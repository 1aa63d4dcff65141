"""The short paths between two nodes, and their degrees."""
