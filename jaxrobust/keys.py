"""Random keys, one for each image, so that no answer depends on how images are batched."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrobust.compute import tiles
from jaxrobust.errors import InputError


def image_keys(key: Any, count: int) -> Any:
    """Raw keys, (count, 2). From one key, image i gets `fold_in(key, i)`; a key for each is kept as it is."""
    if not hasattr(key, "dtype") or (key.dtype != np.uint32 and not _is_typed(key)):
        raise InputError(f"This needs a random key and got {key!r}. Pass key=jax.random.key(0).")
    raw = jax.random.key_data(key) if _is_typed(key) else key
    if raw.shape[-1] != 2:
        raise InputError("This key is not of JAX's default kind. Pass jax.random.key(0, impl='threefry2x32').")
    if raw.ndim == 1:
        return fold_in(raw[None], np.arange(count), np.zeros(count, np.int32))
    if len(raw) != count:
        raise InputError(f"There are {len(raw)} keys for {count} images. Pass one key, or one for each image.")
    return raw


def fold_in(keys: Any, data: Any, index: Any = None) -> Any:
    """Folds `data`, one integer or one for each row, into the raw keys `keys[index]`."""
    data = np.broadcast_to(np.asarray(data, np.uint32), len(keys if index is None else index))
    return tiles.map_rows(_fold_in, (), (keys, data), 1024, (index, None))


def _fold_in(_: Any, rows: tuple[jax.Array, jax.Array]) -> jax.Array:
    return jax.vmap(jax.random.fold_in)(*rows)


def _is_typed(key: Any) -> bool:
    return bool(jnp.issubdtype(key.dtype, jax.dtypes.prng_key))
