"""The rule term: counted rules over typed paths, under a small head."""
