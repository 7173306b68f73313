"""Randomized smoothing as an empirical defence. For certificates, see `jaxrobust.certify`."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct

from jaxrobust.defenses.base import Defense
from jaxrobust.inputs import as_count, as_sigma
from jaxrobust.model import Model


class RSmooth(Defense):
    """The logarithm of the mean class probabilities over `samples` copies with unclipped Gaussian noise.

    Cohen et al. count votes. Probabilities have a gradient, so that an attack can be honest about this model.
    """

    sigma: Any
    samples: int = struct.field(pytree_node=False)

    @classmethod
    def create(cls, model: Model, sigma: float = 0.05, samples: int = 8) -> "RSmooth":
        return cls(model, as_sigma(sigma), as_count(samples, "The number of noise samples"))

    @property
    def randomized(self) -> bool:
        return True

    def passes(self, image_shape: tuple[int, ...]) -> tuple[int, int]:
        return self.samples, 1

    def forward(self, images: jax.Array, keys: jax.Array) -> jax.Array:
        def sample(key: jax.Array, image: jax.Array) -> jax.Array:
            noise_key, model_key = jax.random.split(key)
            noisy = image + self.sigma * jax.random.normal(noise_key, image.shape)
            return jax.nn.log_softmax(self.model.forward(noisy[None], model_key[None])[0])

        def smooth(image: jax.Array, key: jax.Array) -> jax.Array:
            at_once = min(self.samples, self.model.tile_size(images.shape))
            draws = jax.lax.map(lambda key: sample(key, image), jax.random.split(key, self.samples), batch_size=at_once)
            return jax.nn.logsumexp(draws, 0) - jnp.float32(math.log(self.samples))

        return jax.vmap(smooth)(images, keys)
