"""Modules that turn embeddings into factors."""
