"""Snow, frost, fog and brightness, on one (height, width, channels) image."""

import numpy as np
from numpy.random import Generator

from jaxrobust.corruptions.blur import magnify, smear
from jaxrobust.corruptions.pixels import from_bytes, truncated_bytes
from jaxrobust.corruptions.textures import ice, plasma

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def snow(
    image: np.ndarray,
    rng: Generator,
    mean: float,
    spread: float,
    flake_size: float,
    threshold: float,
    radius: int,
    sigma: float,
    kept: float,
) -> np.ndarray:
    """Whitens the image and adds falling flakes: the peaks of magnified noise, smeared near the vertical."""
    noise = magnify(rng.normal(mean, spread, (*image.shape[:2], 1)), flake_size)
    flakes = from_bytes(truncated_bytes(np.where(noise < threshold, 0, noise)))
    streaks = smear(flakes, radius, sigma, rng.uniform(-135, -45))
    whitened = np.maximum(image, 1.5 * _grey(image) + 0.5)
    return kept * image + (1 - kept) * whitened + streaks + streaks[::-1, ::-1]


def frost(image: np.ndarray, rng: Generator, kept: float, added: float, scale: float) -> np.ndarray:
    """Blends the image with synthetic ice. The published sets blend it with crops of five photographs."""
    height, width, channels = image.shape
    texture = ice(rng, height, width, scale)
    return kept * image + added * (texture if channels == 3 else _grey(texture))


def fog(image: np.ndarray, rng: Generator, density: float, decay: float) -> np.ndarray:
    """Adds a fractal cloud, then rescales so that nothing outshines the image's brightest value."""
    height, width, _ = image.shape
    peak = image.max()
    return (image + density * plasma(rng, height, width, decay)[..., None]) * (peak / (peak + density))


def brightness(image: np.ndarray, rng: Generator, shift: float) -> np.ndarray:
    """Raises V in HSV. Hue and saturation stay fixed, so a pixel's channels all scale by one factor."""
    value = image.max(axis=2, keepdims=True)
    colour = np.divide(image, value, out=np.ones_like(image), where=value > 0)
    return colour * np.minimum(value + shift, 1)


def _grey(image: np.ndarray) -> np.ndarray:
    return image if image.shape[2] == 1 else (image * _LUMA).sum(axis=2, keepdims=True)
