"""Data sources, preprocessing and shifts."""
