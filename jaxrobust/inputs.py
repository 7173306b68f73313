"""Checks on images and labels, which bring them into the library's one currency."""

import numbers
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrobust.errors import InputError

_ROUNDING = 1e-5
_BLOCK = 8
_LARGEST_SIGMA = 4


def as_images(images: Any, *, noisy: bool = False) -> Any:
    """Returns float32 NHWC images in [0, 1]; uint8 is divided by 255.

    Args:
      images: (batch, height, width, channels). The values of traced arrays cannot be checked.
      noisy: accept pixels beyond [0, 1] where added noise explains them.
    """
    traced = isinstance(images, jax.core.Tracer)
    images = images if traced else np.asarray(images)
    _check_shape(images.shape)
    if images.dtype == np.uint8:
        return images.astype(np.float32) / np.float32(255)
    if not jnp.issubdtype(images.dtype, jnp.floating):
        raise InputError(f"Images have type {images.dtype}. Pass uint8 in 0..255, or floats in [0, 1].")
    images = images.astype(np.float32) if traced else np.asarray(images, np.float32)
    if traced:
        return images
    low, high = float(images.min()), float(images.max())
    if not np.isfinite([low, high]).all():
        first = np.argmin(np.isfinite(images).all((1, 2, 3)))
        raise InputError(f"Images hold NaN or infinity, first in image {first} of the batch. Repair or drop it.")
    if low >= 0 and high <= 1:
        return images
    if low >= -_ROUNDING and high <= 1 + _ROUNDING:
        return images.clip(0, 1)
    if noisy and _noise_explains_range(images):
        return images
    found = f"Images run from {low:.3g} to {high:.3g}, not from 0 to 1"
    if low >= 0 and high > 2:
        raise InputError(f"{found}. Divide floats in 0..255 by 255, or pass them as uint8.")
    raise InputError(
        f"{found}. If they are already normalised, pass the raw pixels: the model applies its own mean and std."
    )


def _check_shape(shape: tuple[int, ...]) -> None:
    if len(shape) != 4:
        raise InputError(
            f"Images have shape {shape}, not (batch, height, width, channels). "
            "For one image, pass image[None]; for greyscale, images[..., None]."
        )
    if 0 in shape:
        raise InputError(f"There are no images: the shape is {shape}. Pass at least one.")
    if shape[1] in (1, 3) and min(shape[2:]) > 4:
        raise InputError(
            f"Images of shape {shape} look like NCHW. Convert them to NHWC with images.transpose(0, 2, 3, 1)."
        )


def _noise_explains_range(images: np.ndarray) -> bool:
    """Noise averages out over a block of pixels, while scaling and normalising move the whole block."""
    sample = images[:: -(-len(images) // 32)]
    count, height, width, channels = sample.shape
    rows, columns = min(_BLOCK, height), min(_BLOCK, width)
    blocks = sample[:, : height - height % rows, : width - width % columns]
    means = blocks.reshape(count, height // rows, rows, -1, columns, channels).mean((2, 4))
    neighbours = np.diff(sample, axis=2) if width > 1 else sample
    sigma = np.sqrt(np.square(neighbours).mean((1, 2, 3), keepdims=True) / 2)
    # The constant leaves room for unclipped perturbations and finite differences.
    return bool((np.abs(means - 0.5) <= 0.6 + 6 * sigma / np.sqrt(rows * columns)).all())


def as_labels(labels: Any, count: int, classes: int) -> Any:
    """Returns `count` int32 class indices, each below `classes`."""
    traced = isinstance(labels, jax.core.Tracer)
    labels = labels if traced else np.asarray(labels)
    if labels.shape != (count,):
        raise InputError(f"Labels have shape {labels.shape} for {count} images. Pass one class index per image.")
    if not traced:
        if labels.dtype.kind not in "biuf" or (labels != np.round(labels)).any():
            raise InputError(f"Labels of type {labels.dtype} are not whole numbers. Pass class indices.")
        if labels.min() < 0 or labels.max() >= classes:
            raise InputError(
                f"Labels run from {labels.min()} to {labels.max()}, out of range for a model with {classes} "
                f"classes. Number them 0 to {classes - 1}, and check that the data fits the model."
            )
    return labels.astype(np.int32)


def as_count(value: Any, name: str) -> int:
    """Returns a setting that must be a whole number, 1 or more."""
    if not isinstance(value, numbers.Integral) or value < 1:
        raise InputError(f"{name} is {value!r}. Give a whole number, 1 or more.")
    return int(value)


def as_sigma(sigma: Any) -> float:
    """Returns the standard deviation of Gaussian noise, in [0, 1] pixel units."""
    if not 0 <= sigma <= _LARGEST_SIGMA:
        raise InputError(
            f"sigma is {sigma}. Pixels run from 0 to 1, so give a value in [0, {_LARGEST_SIGMA}], such as 0.25; "
            "divide one in grey levels by 255."
        )
    return float(sigma)
