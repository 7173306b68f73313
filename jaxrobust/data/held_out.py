"""Keeps the images that a defence was calibrated or tuned on apart from those that it is judged on."""

import hashlib
from collections.abc import Collection

import numpy as np

from jaxrobust.data.dataset import Dataset
from jaxrobust.errors import InputError

_ROWS_AT_ONCE = 64


def sample(data: Dataset, count: int, seed: int) -> np.ndarray:
    """Up to `count` images drawn at random, since the first of a sorted source would all be of one class."""
    return data.read(np.sort(np.random.default_rng(seed).permutation(len(data))[:count]))


def fingerprints(images: np.ndarray) -> list[str]:
    """A short hash of each image at 8 bits."""
    return [hashlib.sha256(image.tobytes()).hexdigest()[:24] for image in np.round(images * 255).astype(np.uint8)]


def check_apart(data: Dataset, used: Collection[str], purpose: str) -> None:
    """Refuses `data` if it holds an image whose fingerprint is in `used`."""
    for start in range(0, len(data), _ROWS_AT_ONCE):
        rows = np.arange(start, min(start + _ROWS_AT_ONCE, len(data)))
        for row, fingerprint in zip(rows, fingerprints(data.read(rows)), strict=True):
            if fingerprint in used:
                raise InputError(
                    f"Image {data.ids[row]} of the data was also used for {purpose}, so the result would be too "
                    f"favourable. Use other images for {purpose}, such as the training set, or skip with --offset."
                )
