"""Noise, drawn independently for every pixel and channel."""

import numpy as np
from numpy.random import Generator


def gaussian_noise(image: np.ndarray, rng: Generator, sigma: float) -> np.ndarray:
    """Adds N(0, sigma²)."""
    return image + sigma * rng.standard_normal(image.shape, np.float32)


def shot_noise(image: np.ndarray, rng: Generator, photons: float) -> np.ndarray:
    """Counts Poisson arrivals, of which a white pixel expects `photons`."""
    return rng.poisson(image * photons) / photons


def impulse_noise(image: np.ndarray, rng: Generator, share: float) -> np.ndarray:
    """Sets a share of the values to 0 or 1, with even odds."""
    draws = rng.random(image.shape, np.float32)
    return np.where(draws < share, draws < share / 2, image)
