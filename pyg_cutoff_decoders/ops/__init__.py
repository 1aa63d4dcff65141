"""Autograd, and the choice of backend."""
