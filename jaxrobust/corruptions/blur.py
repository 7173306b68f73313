"""Defocus, glass, motion and zoom blur, on one (height, width, channels) image."""

import functools
import math

import numpy as np
from numpy.random import Generator

from jaxrobust.corruptions.pixels import from_bytes, nearest_bytes, truncated_bytes


def defocus_blur(image: np.ndarray, rng: Generator, radius: float, softness: float) -> np.ndarray:
    """Averages over a disc whose edge is softened by a Gaussian."""
    from scipy import ndimage

    kernel = _disc(radius, softness)
    # Padding here keeps the mirror right when the disc is larger than the image.
    reach = len(kernel) // 2
    padded = np.pad(image, ((reach, reach), (reach, reach), (0, 0)), "reflect")
    return ndimage.correlate(padded, kernel[..., None], mode="constant")[reach:-reach, reach:-reach]


def _disc(radius: float, softness: float) -> np.ndarray:
    from scipy import ndimage

    # The published kernel has no margin from radius 8 up. Its mirrored edge then sums to a little over 1.
    reach = min(int(radius) + 2, 8) if radius <= 8 else int(radius)
    squares = np.arange(-reach, reach + 1) ** 2
    disc = squares[:, None] + squares <= radius**2
    return ndimage.gaussian_filter(disc / disc.sum(), softness, mode="mirror", radius=1 if radius <= 8 else 2)


def glass_blur(image: np.ndarray, rng: Generator, sigma: float, reach: int, passes: int) -> np.ndarray:
    """Blurs, replaces each pixel with a random neighbour `passes` times over, and blurs again."""
    from scipy import ndimage

    smooth = functools.partial(ndimage.gaussian_filter, sigma=sigma, mode="nearest", axes=(0, 1))
    height, width, channels = image.shape
    pixels = truncated_bytes(smooth(image)).reshape(-1, channels)
    for _ in range(passes):
        pixels = pixels[trace_copies(_neighbours(rng, height, width, reach))]
    return smooth(from_bytes(pixels.reshape(image.shape)))


def _neighbours(rng: Generator, height: int, width: int, reach: int) -> np.ndarray:
    """Returns the flat index of a pixel near each pixel. Those on the border get their own."""
    sources = np.arange(height * width).reshape(height, width)
    inner = sources[reach + 1 :, reach + 1 :][: max(height - 2 * reach, 0), : max(width - 2 * reach, 0)]
    down, right = rng.integers(-reach, reach, (2, *inner.shape))
    inner += down * width + right
    return sources.ravel()


def trace_copies(sources: np.ndarray) -> np.ndarray:
    """Returns where each value comes from after `x[i] = x[sources[i]]` has run from the last i to the first.

    The published script means to swap pixels, but on NumPy views its swap is this copy. A source later than i has
    been overwritten by then, so copies form chains, which pointer doubling follows in logarithmic time.
    """
    links = np.maximum(sources, np.arange(len(sources)))
    while not np.array_equal(further := links[links], links):
        links = further
    return sources[links]


def motion_blur(image: np.ndarray, rng: Generator, radius: int, sigma: float) -> np.ndarray:
    """Smears the image in a direction within 45 degrees of the horizontal."""
    return smear(image, radius, sigma, rng.uniform(-45, 45))


def smear(image: np.ndarray, radius: int, sigma: float, degrees: float) -> np.ndarray:
    """ImageMagick's motion blur: half a Gaussian over 2 radius + 1 pixels of a ray, rounded to 8 bits."""
    reach = 2 * radius
    steps = np.arange(reach + 1)
    weights = np.exp(-0.5 * (steps / sigma) ** 2).astype(np.float32)
    angle = math.radians(degrees)
    corners = reach + np.rint(np.outer(steps, (math.sin(angle), math.cos(angle)))).astype(int)
    padded = np.pad(image, ((reach, reach), (reach, reach), (0, 0)), "edge")
    height, width, _ = image.shape
    total = np.zeros_like(image)
    for weight, (top, left) in zip(weights / weights.sum(), corners, strict=True):
        total += weight * padded[top : top + height, left : left + width]
    return from_bytes(nearest_bytes(total))


def zoom_blur(image: np.ndarray, rng: Generator, stop: float, step: float) -> np.ndarray:
    """Averages the image with its magnifications from 1 to `stop`."""
    # Rounding lets `arange` reach some stops and not others, as it did for the published sets.
    factors = np.arange(1, stop, step)
    return sum((magnify(image, factor) for factor in factors), image) / (len(factors) + 1)


def magnify(image: np.ndarray, factor: float) -> np.ndarray:
    """Enlarges the middle of an image bilinearly, keeping the shape."""
    for _ in range(2):
        before, after, weight = _taps(len(image), factor)
        image = (image[before] * (1 - weight) + image[after] * weight).swapaxes(0, 1)
    return image


@functools.lru_cache(maxsize=256)
def _taps(size: int, factor: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Crops to whole pixels, stretches corner to corner, and trims to `size`: the published sampling grid."""
    crop = math.ceil(size / factor)
    stretched = np.linspace(0, crop - 1, round(crop * factor))
    positions = (size - crop) // 2 + stretched[(len(stretched) - size) // 2 :][:size]
    before = positions.astype(int)
    return before, np.minimum(before + 1, size - 1), (positions - before).astype(np.float32)[:, None, None]
