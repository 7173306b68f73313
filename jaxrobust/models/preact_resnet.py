"""Pre-activation ResNets (He et al., arXiv 1603.05027) and WideResNets (Zagoruyko et al., 1605.07146)."""

import math
from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrobust.models.layers import ACTIVATIONS, batch_norm, check_choices, conv, unit_length


class PreActResNet(nn.Module):
    """Maps (B, H, W, C) to (B, classes). The defaults give the PreActResNet-18 of Rice et al.

    A WideResNet-28-10 is `blocks=(4, 4, 4), widths=(160, 320, 640), stem_width=16`.

    Attributes:
      blocks, widths: the number of blocks and the channels of each stage. Each later stage halves the image.
      shortcut_input: whether a projection reads the block's "raw" input or the "activated" one.
      shortcut_size: the side of a projection's kernel.
      stride_padding: a 3x3 convolution of stride 2 pads "both" sides, or only the "end": bottom and right.
      final_norm: batch norm and an activation before pooling.
      head: "cosine" scales the features and each class's weights to unit length, and has no bias.
      standardize: first give each image zero mean and unit variance.
    """

    classes: int = 10
    blocks: tuple[int, ...] = (2, 2, 2, 2)
    widths: tuple[int, ...] = (64, 128, 256, 512)
    stem_width: int = 64
    activation: Literal["relu", "swish", "gelu"] = "relu"
    shortcut_input: Literal["activated", "raw"] = "activated"
    shortcut_size: int = 1
    stride_padding: Literal["both", "end"] = "both"
    final_norm: bool = True
    head: Literal["linear", "cosine"] = "linear"
    standardize: bool = False

    def __post_init__(self) -> None:
        check_choices(self)
        super().__post_init__()

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        x = conv(self.stem_width, 3, name="conv1")(_standardize(x) if self.standardize else x)
        for stage, (count, width) in enumerate(zip(self.blocks, self.widths, strict=True)):
            for block in range(count):
                x = self._block(x, width, 2 if stage and not block else 1, train, f"layer{stage + 1}_{block}")
        if self.final_norm:
            x = ACTIVATIONS[self.activation](batch_norm(train, "bn")(x))
        head = _CosineHead if self.head == "cosine" else nn.Dense
        return head(self.classes, name="fc")(x.mean((1, 2)))

    @nn.nowrap
    def _block(self, x: jax.Array, width: int, stride: int, train: bool, name: str) -> jax.Array:
        activate = ACTIVATIONS[self.activation]
        padding = ((0, 1), (0, 1)) if stride == 2 and self.stride_padding == "end" else None
        activated = activate(batch_norm(train, f"{name}_bn1")(x))
        y = conv(width, 3, stride, padding=padding, name=f"{name}_conv1")(activated)
        y = conv(width, 3, name=f"{name}_conv2")(activate(batch_norm(train, f"{name}_bn2")(y)))
        if stride == 1 and width == x.shape[3]:
            return x + y
        size = self.shortcut_size
        project = conv(width, size, stride, padding=padding if size == 3 else None, name=f"{name}_shortcut")
        x = project(x if self.shortcut_input == "raw" else activated)
        # At odd sizes, padding only the end leaves the main path a pixel shorter than a 1x1 projection.
        return x[:, : y.shape[1], : y.shape[2]] + y


class _CosineHead(nn.Module):
    features: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        kernel = self.param("kernel", nn.initializers.lecun_normal(), (x.shape[1], self.features))
        return unit_length(x, 1) @ unit_length(kernel, 0)


def _standardize(x: jax.Array) -> jax.Array:
    variance = x.var((1, 2, 3), ddof=1, keepdims=True)
    floor = 1 / math.prod(x.shape[1:])
    return (x - x.mean((1, 2, 3), keepdims=True)) / jnp.sqrt(jnp.maximum(variance, floor))
