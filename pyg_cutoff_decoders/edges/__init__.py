"""Graphs: the one value that holds them, and the containers they come in."""
