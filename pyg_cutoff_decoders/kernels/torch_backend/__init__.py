"""Plain PyTorch: the twins that define the right answer."""
