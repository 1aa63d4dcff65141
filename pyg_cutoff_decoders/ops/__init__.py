"""Validation, autograd and the choice of backend."""
