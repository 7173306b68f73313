"""The random input transformations that L2T chooses among (Zhu et al., 2024).

An operation is a family and a setting, and yields several copies of an image. Each function here returns one
copy, drawn at random, of one (H, W, C) image.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.fft
from jax.scipy.ndimage import map_coordinates

# Settings in each family. Those up to "translate" move pixels; the others change their values.
_FAMILIES = {
    "identity": 1, "rotate": 10, "resize": 10, "shuffle": 10, "crop": 9, "translate": 9,
    "scale": 10, "admix": 10, "dropout": 10, "mask": 10, "spectrum": 9,
}  # fmt: skip
_FAMILY = np.repeat(np.arange(len(_FAMILIES)), list(_FAMILIES.values()))
_SETTING = np.concatenate([np.arange(count) for count in _FAMILIES.values()])
OPERATIONS = len(_FAMILY)

# The dropout rates, in tenths, that each setting draws from.
_DROPOUT = ("1", "12", "123", "1234", "1234", "12345", "2345", "1345", "1245", "1235")
_DROPOUT_ODDS = np.array([[str(tenths) in rates for tenths in range(1, 6)] for rates in _DROPOUT], np.float32)
_MOST_STRIPS = 12


def transform(image: jax.Array, operation: jax.Array, partner: jax.Array, key: jax.Array) -> jax.Array:
    """One copy under operation number `operation`. Admix operations add some of `partner`."""
    family, setting = jnp.asarray(_FAMILY)[operation], jnp.asarray(_SETTING)[operation]
    warps: list[Any] = [_stay, _rotate, _resize, _shuffle, _crop, _translate]
    size = jnp.array(image.shape[:2])[:, None, None]
    grid = jnp.indices(image.shape[:2], jnp.float32)
    source = jax.lax.switch(jnp.where(family < len(warps), family, 0), warps, grid, size, setting, key)
    image = jax.vmap(lambda plane: map_coordinates(plane, list(source), order=1), 2, 2)(image)
    recolourings = [lambda image, *_: image, _scale, _admix, _dropout, _mask, _spectrum]
    return jax.lax.switch(jnp.maximum(family - len(warps) + 1, 0), recolourings, image, partner, setting, key)


def _copy(key: jax.Array, copies: Any) -> jax.Array:
    return jax.random.randint(key, (), 0, copies)


def _stay(grid: jax.Array, *_: jax.Array) -> jax.Array:
    return grid


def _rotate(grid: jax.Array, size: jax.Array, setting: jax.Array, key: jax.Array) -> jax.Array:
    angle = jnp.pi / 6 * (setting + 1) * 0.5 ** _copy(key, 5)
    row, column = grid - (size - 1) / 2
    cos, sin = jnp.cos(angle), jnp.sin(angle)
    return jnp.stack([cos * row + sin * column, cos * column - sin * row]) + (size - 1) / 2


def _resize(grid: jax.Array, size: jax.Array, setting: jax.Array, key: jax.Array) -> jax.Array:
    """Enlarges by up to the rate, pads at random to the rate, and scales back."""
    dice, rate = jax.random.uniform(key, (3, 1, 1)), 1.1 + 0.05 * setting
    share = (1 + dice[0] * (rate - 1)) / rate
    return (grid + 0.5 - dice[1:] * (1 - share) * size) / share - 0.5


def _shuffle(grid: jax.Array, size: jax.Array, setting: jax.Array, key: jax.Array) -> jax.Array:
    """Cuts each axis into 3 to 12 strips at random, and reorders them."""

    def reorder(key: jax.Array, length: int) -> jax.Array:
        cuts, ranks = jax.random.uniform(key, (2, _MOST_STRIPS))
        cuts = jnp.where(jnp.arange(_MOST_STRIPS) < setting + 2, cuts * length, length)
        return jnp.argsort(ranks[(jnp.arange(length)[:, None] >= cuts).sum(1)], stable=True)

    rows, columns = map(reorder, jax.random.split(key), grid.shape[1:])
    return jnp.stack(jnp.meshgrid(rows, columns, indexing="ij")).astype(jnp.float32)


def _crop(grid: jax.Array, size: jax.Array, setting: jax.Array, key: jax.Array) -> jax.Array:
    smallest = 0.1 * (setting + 1)
    share = smallest + (1 - smallest) * (_copy(key, 5) + 1) / 5
    return (grid - (size - 1) / 2) * share + (size - 1) / 2


def _translate(grid: jax.Array, size: jax.Array, setting: jax.Array, key: jax.Array) -> jax.Array:
    return grid - (0.5 + 0.05 * setting) * (_copy(key, 5) + 1) / 5


def _scale(image: jax.Array, partner: jax.Array, setting: jax.Array, key: jax.Array) -> jax.Array:
    return image * 0.5 ** _copy(key, setting + 1)


def _admix(image: jax.Array, partner: jax.Array, setting: jax.Array, key: jax.Array) -> jax.Array:
    return (image + jnp.where(setting < 5, 0.2, 0.4) * partner) * 0.5 ** _copy(key, 3)


def _dropout(image: jax.Array, partner: jax.Array, setting: jax.Array, key: jax.Array) -> jax.Array:
    rate_key, pixel_key = jax.random.split(key)
    rate = 0.1 * (1 + jax.random.categorical(rate_key, jnp.log(jnp.asarray(_DROPOUT_ODDS)[setting])))
    return image * (jax.random.uniform(pixel_key, image.shape) >= rate)


def _mask(image: jax.Array, partner: jax.Array, setting: jax.Array, key: jax.Array) -> jax.Array:
    cells = setting + 2
    cell = jnp.indices(image.shape[:2]) * cells // jnp.array(image.shape[:2])[:, None, None]
    return image * (cell != jax.random.randint(key, (2, 1, 1), 0, cells)).any(0)[..., None]


def _spectrum(image: jax.Array, partner: jax.Array, setting: jax.Array, key: jax.Array) -> jax.Array:
    """Adds noise, and scales each coefficient of the discrete cosine transform at random."""
    noise_key, gain_key = jax.random.split(key)
    down, across = (scipy.fft.dct(np.eye(n, dtype=np.float32), norm="ortho") for n in image.shape[:2])
    noisy = image + 16 / 255 * jax.random.normal(noise_key, image.shape)
    gain = 1 + 0.1 * (setting + 1) * jax.random.uniform(gain_key, image.shape, minval=-1)
    return jnp.einsum("uvc,hu,wv->hwc", gain * jnp.einsum("hwc,hu,wv->uvc", noisy, down, across), down, across)
