"""Contrast, elastic warps, pixelation and JPEG, on one (height, width, channels) image."""

import io
from typing import TYPE_CHECKING

import numpy as np
from numpy.random import Generator

from jaxrobust.corruptions.pixels import from_bytes, nearest_bytes

if TYPE_CHECKING:
    from PIL import Image


def contrast(image: np.ndarray, rng: Generator, factor: float) -> np.ndarray:
    """Pulls each channel towards its mean."""
    means = image.mean(axis=(0, 1), dtype=np.float64)
    return means + factor * (image - means)


def elastic_transform(
    image: np.ndarray, rng: Generator, strength: float, smoothness: float, jitter: float
) -> np.ndarray:
    """Applies a random affine map, then a smooth random displacement. Constants are shares of the shorter side."""
    height, width, _ = image.shape
    side = min(height, width)
    grid = np.indices((height, width))
    warped = _sample(image, _affine(rng, grid, jitter * side), "mirror")
    displacement = strength * side * _smooth(rng.uniform(-1, 1, grid.shape), smoothness * side)
    return _sample(warped, grid + displacement, "reflect")


def _affine(rng: Generator, grid: np.ndarray, jitter: float) -> np.ndarray:
    """Returns where each pixel reads from once three corners of a central square have moved by up to `jitter`."""
    size = np.array(grid.shape[1:])
    anchors = size // 2 + max(size.min() // 3, 1) * np.array([[1, 1], [-1, 1], [-1, -1]])
    moved = anchors + rng.uniform(-jitter, jitter, anchors.shape)
    per_row, per_column, offset = np.linalg.solve(np.column_stack([moved, np.ones(3)]), anchors)[..., None, None]
    return per_row * grid[0] + per_column * grid[1] + offset


def _smooth(fields: np.ndarray, sigma: float) -> np.ndarray:
    """A Gaussian blur with reflected edges. The cosine basis makes it cheap at a sigma near the image's size."""
    from scipy import fft

    rows, columns = (np.exp(-0.5 * (np.pi * sigma * np.arange(size) / size) ** 2) for size in fields.shape[1:])
    return fft.idctn(fft.dctn(fields, axes=(1, 2)) * np.outer(rows, columns), axes=(1, 2))


def _sample(image: np.ndarray, positions: np.ndarray, edges: str) -> np.ndarray:
    from scipy import ndimage

    planes = np.moveaxis(image, 2, 0)
    return np.dstack([ndimage.map_coordinates(plane, positions, order=1, mode=edges) for plane in planes])


def pixelate(image: np.ndarray, rng: Generator, scale: float) -> np.ndarray:
    """Shrinks the image and enlarges it again, both with a box filter."""
    from PIL import Image

    picture = _to_picture(image)
    width, height = (max(int(side * scale), 1) for side in picture.size)
    small = picture.resize((width, height), Image.Resampling.BOX)
    return _from_picture(small.resize(picture.size, Image.Resampling.BOX))


def jpeg_compression(image: np.ndarray, rng: Generator, quality: int) -> np.ndarray:
    """Encodes the image as a JPEG and decodes it."""
    from PIL import Image

    encoded = io.BytesIO()
    _to_picture(image).save(encoded, "JPEG", quality=quality)
    with Image.open(encoded) as picture:
        return _from_picture(picture)


def _to_picture(image: np.ndarray) -> "Image.Image":
    from PIL import Image

    return Image.fromarray(nearest_bytes(image[..., 0] if image.shape[2] == 1 else image))


def _from_picture(picture: "Image.Image") -> np.ndarray:
    return from_bytes(np.atleast_3d(np.asarray(picture)))
