"""Checks, and graphs as people hold them."""
