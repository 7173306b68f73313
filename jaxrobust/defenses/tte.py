"""Test-time transformation ensembling (Perez et al., 2021)."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxrobust.defenses.base import Defense
from jaxrobust.model import Model

_PADDING = 4
_CROPS = 4


class Tte(Defense):
    """The mean of the logits of ten views: the image and four crops from its zero padding, each also mirrored.

    The crops are drawn once, so the model is deterministic and differentiable. They are all distinct, whereas
    the official code repeats its last crop four times.
    """

    corners: tuple[tuple[int, int], ...] = struct.field(pytree_node=False)

    @classmethod
    def create(cls, model: Model, seed: int = 0) -> "Tte":
        centre = _PADDING, _PADDING
        corners = [corner for corner in np.ndindex(2 * _PADDING + 1, 2 * _PADDING + 1) if corner != centre]
        chosen = np.random.default_rng(seed).choice(len(corners), _CROPS, replace=False)
        return cls(model, (centre, *(corners[i] for i in chosen)))

    def passes(self, image_shape: tuple[int, ...]) -> tuple[int, int]:
        return 2 * len(self.corners), 1

    def forward(self, images: jax.Array, keys: jax.Array) -> jax.Array:
        count, height, width, _ = images.shape
        padded = jnp.pad(images, [(0, 0), (_PADDING, _PADDING), (_PADDING, _PADDING), (0, 0)])
        crops = jnp.concatenate([padded[:, top : top + height, left : left + width] for top, left in self.corners])
        views = jnp.concatenate([crops, crops[:, :, ::-1]])
        logits = self.model.forward(views, jnp.tile(keys, (len(views) // count, 1)))
        return logits.reshape(-1, count, logits.shape[1]).mean(0)
