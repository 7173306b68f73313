"""Randomized smoothing and its statistics."""
