"""Conversions between floats in [0, 1] and 8-bit pixels."""

import numpy as np

# Without it, float32 error would drop an untouched pixel by a whole level.
_SLACK = 1e-3


def nearest_bytes(image: np.ndarray) -> np.ndarray:
    """Rounds to the nearest level."""
    return np.rint(image.clip(0, 1) * 255).astype(np.uint8)


def truncated_bytes(image: np.ndarray) -> np.ndarray:
    """Rounds down, as the scripts behind the published sets do."""
    return (image.clip(0, 1) * 255 + _SLACK).astype(np.uint8)


def from_bytes(pixels: np.ndarray) -> np.ndarray:
    """Returns float32 in [0, 1]."""
    return pixels / np.float32(255)
