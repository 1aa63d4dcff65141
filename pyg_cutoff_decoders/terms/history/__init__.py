"""The history term: its features, its fit and its scores."""
