"""Random textures for fog and frost."""

import math

import numpy as np
from numpy.random import Generator

# Ice at scale 1. Lengths are in pixels.
_AREA_PER_CRYSTAL = 400
_STEM_LENGTHS = (15, 70)
_BRANCHES = 8
_TINT = np.array([0.88, 1.0, 1.07])


def plasma(rng: Generator, height: int, width: int, decay: float) -> np.ndarray:
    """Returns a corner of a periodic diamond-square fractal that spans [0, 1].

    Each round doubles the resolution and divides the amplitude of the noise by decay².
    """
    grid, amplitude = np.zeros((1, 1)), 1.0
    while len(grid) < max(height, width, 2):
        grid = _refine(grid, amplitude * rng.uniform(-1, 1, (3, *grid.shape)))
        amplitude /= decay**2
    return ((grid - grid.min()) / np.ptp(grid))[:height, :width]


def _refine(corners: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Sets each cell's centre, and then each edge's midpoint, to the mean of its four neighbours plus noise."""
    across = corners + np.roll(corners, -1, axis=1)
    down = corners + np.roll(corners, -1, axis=0)
    centres = (across + np.roll(across, -1, axis=0)) / 4 + noise[0]
    grid = np.empty((2 * len(corners), 2 * len(corners)))
    grid[::2, ::2] = corners
    grid[1::2, 1::2] = centres
    grid[::2, 1::2] = (across + centres + np.roll(centres, 1, axis=0)) / 4 + noise[1]
    grid[1::2, ::2] = (down + centres + np.roll(centres, 1, axis=1)) / 4 + noise[2]
    return grid


def ice(rng: Generator, height: int, width: int, scale: float) -> np.ndarray:
    """Returns (height, width, 3) in [0, 1]: feathery crystals and grain on a bluish haze, shrunk by `scale`."""
    crystals = 1 - np.exp(-_crystals(rng, height, width, scale))
    haze = plasma(rng, height, width, decay=1.4)
    grain = rng.standard_normal((height, width))
    # The level, tint and contrast follow those of crops from the published photographs.
    level = rng.uniform(0.42, 0.9)
    texture = level + 0.3 * (crystals - crystals.mean()) + 0.3 * (haze - haze.mean()) + 0.03 * grain
    return (texture[..., None] * _TINT).clip(0, 1)


def _crystals(rng: Generator, height: int, width: int, scale: float) -> np.ndarray:
    """Draws stems with branches at 60 degrees that shorten towards the tip. Points are complex numbers x + iy."""
    # Crystals also grow in from beyond the frame, or its edges would be bare.
    margin = _STEM_LENGTHS[1] * scale / 2
    extent = np.array([width, height]) + 2 * margin
    count = math.ceil(extent.prod() / (_AREA_PER_CRYSTAL * scale))
    x, y = (rng.random((count, 2)) * extent - margin).T
    stems = scale * rng.uniform(*_STEM_LENGTHS, count) * np.exp(2j * np.pi * rng.random(count))
    roots = x + 1j * y - stems / 2
    along = rng.random((_BRANCHES, count))
    branches = 0.4 * (1 - along) * stems * np.exp(1j * np.pi / 3 * rng.choice([-1, 1], along.shape))
    return _draw(roots, stems, height, width) + 0.6 * _draw(roots + along * stems, branches, height, width)


def _draw(starts: np.ndarray, spans: np.ndarray, height: int, width: int) -> np.ndarray:
    """Returns the length of line that falls in each pixel."""
    lengths = np.abs(spans)
    samples = math.ceil(lengths.max()) + 1
    points = (starts[..., None] + spans[..., None] * np.linspace(0, 1, samples)).ravel()
    weights = np.repeat(lengths / samples, samples)
    return np.histogram2d(points.imag, points.real, (height, width), ((0, height), (0, width)), weights=weights)[0]
