"""A Flax module, its variables and its input normalisation, as a pytree."""

from collections.abc import Mapping
from typing import Any

import flax
import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import struct

from jaxrobust.data.preprocessing import Preprocessing
from jaxrobust.errors import InputError
from jaxrobust.model import Model


class Classifier(Model):
    """Maps images in [0, 1] to the logits `module.apply(variables, (images - mean) / std, **kwargs)`.

    Attributes:
      module: any linen module from NHWC images to logits.
      variables: its collections: `params`, and `batch_stats` if it has batch norm.
      mean, std: one number, or one for each channel.
      clamp: clip images to [0, 1] first, as MadryLab's models do. It matters only under noise.
      preprocessing: how a photo is brought to the input size, where that is known.
      kwargs: constant arguments of the module's call, such as `{"train": False}`.
    """

    module: nn.Module = struct.field(pytree_node=False)
    variables: Mapping[str, Any]
    mean: Any = (0.0,)
    std: Any = (1.0,)
    clamp: bool = struct.field(pytree_node=False, default=False)
    preprocessing: Preprocessing | None = struct.field(pytree_node=False, default=None)
    kwargs: Mapping[str, Any] = struct.field(pytree_node=False, default=flax.core.FrozenDict())

    @property
    def params(self) -> Any:
        return self.variables.get("params", {})

    @property
    def batch_stats(self) -> Any:
        return self.variables.get("batch_stats", {})

    def with_stats(self, batch_stats: Any) -> "Classifier":
        """The same classifier with other batch-norm statistics."""
        return self.replace(variables={**self.variables, "batch_stats": batch_stats})

    def normalize(self, images: jax.Array) -> jax.Array:
        """What the module sees of `images`."""
        images = jnp.clip(images, 0, 1) if self.clamp else images
        mean, std = jnp.asarray(self.mean, jnp.float32), jnp.asarray(self.std, jnp.float32)
        if {mean.size, std.size} - {1, images.shape[-1]}:
            raise InputError(
                f"Images have {images.shape[-1]} channels, and the model takes {max(mean.size, std.size)}. "
                "Pass NHWC images with the model's channels."
            )
        return (images - mean.reshape(-1)) / std.reshape(-1)

    def forward(self, images: jax.Array, keys: jax.Array) -> jax.Array:
        try:
            return self.module.apply(self.variables, self.normalize(images), **self.kwargs)  # type: ignore[return-value]
        except (flax.errors.ModifyScopeVariableError, flax.errors.InvalidRngError) as error:
            raise InputError(
                "The module runs in training mode. Build it for evaluation, or give the Classifier the "
                "arguments that do so, such as kwargs={'train': False}."
            ) from error
        except flax.errors.ScopeParamShapeError as error:
            raise InputError(
                f"Images of shape {images.shape[1:]} do not fit the model's weights. "
                "Pass NHWC images of the size and channels that it was trained on."
            ) from error
