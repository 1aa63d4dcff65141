"""Functions of a decoder and its embeddings."""
