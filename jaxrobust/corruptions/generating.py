"""Corrupting a batch: checks, one random generator for each image, and 8-bit output."""

import numbers
from typing import Any

import numpy as np

from jaxrobust.corruptions.catalogue import CORRUPTIONS, NAMES, SEVERITIES, benchmark_for
from jaxrobust.corruptions.pixels import from_bytes, nearest_bytes, truncated_bytes
from jaxrobust.errors import InputError
from jaxrobust.inputs import as_images


def corrupt(images: Any, name: str, severity: int, seeds: Any) -> np.ndarray:
    """Returns corrupted copies of images: float32 in [0, 1], in multiples of 1/255.

    The constants are those of the published set nearest in image size (see `benchmark_for`). Frost is synthesised,
    where the published sets use photographs. The two ImageNet sets were also saved as JPEG; these images are not.

    Args:
      images: (n, height, width, channels) in [0, 1], of any size, with 1 or 3 channels.
      name: one of `NAMES`.
      severity: 1 to 5.
      seeds: (n, k) uint32. An image's result depends on that image and its own row alone.
    """
    _check_choice(name, severity)
    images = as_images(images)
    count, height, width, channels = images.shape
    if channels not in (1, 3):
        raise InputError(f"Images have {channels} channels. Corruptions need 1 (greyscale) or 3 (RGB).")
    rows = _as_seeds(seeds, count)
    function, constants = CORRUPTIONS[name]
    setting = constants[benchmark_for(height, width)][severity - 1]
    arguments = setting if isinstance(setting, tuple) else (setting,)

    corrupted = np.empty(images.shape, np.uint8)
    for index, (image, row) in enumerate(zip(images, rows, strict=True)):
        clean = from_bytes(nearest_bytes(image))
        corrupted[index] = truncated_bytes(function(clean, np.random.default_rng(row), *arguments))
    return from_bytes(corrupted)


def _check_choice(name: str, severity: int) -> None:
    if name not in NAMES:
        raise InputError(f"There is no corruption named {name!r}. Choose from {', '.join(NAMES)}.")
    if not isinstance(severity, numbers.Integral) or severity not in SEVERITIES:
        raise InputError(f"The severity of {name} is {severity!r}. Choose from {', '.join(map(str, SEVERITIES))}.")


def _as_seeds(seeds: Any, count: int) -> np.ndarray:
    rows = np.asarray(seeds)
    if rows.ndim != 2 or len(rows) != count or rows.size == 0 or rows.dtype.kind not in "iu" or rows.min() < 0:
        raise InputError(
            f"Seeds of shape {rows.shape} and type {rows.dtype} do not fit {count} images. "
            f"Pass a ({count}, k) array of unsigned integers, one row for each image."
        )
    return rows
