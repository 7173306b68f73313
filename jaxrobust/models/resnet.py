"""Residual networks that activate after each sum (He et al., arXiv 1512.03385)."""

from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrobust.models.layers import ACTIVATIONS, batch_norm, check_choices, conv, max_pool


class ResNet(nn.Module):
    """Maps (B, H, W, C) to (B, classes). The defaults give a CIFAR ResNet-20.

    Attributes:
      blocks: the number of blocks in each stage. Each later stage halves the image and doubles the width.
      width: the channels of the stem and of the first stage.
      bottleneck: 0 for blocks of two 3x3 convolutions. Otherwise blocks are 1x1, 3x3, 1x1, with this many
        times the stage's width inside and four times outside: 1 is a ResNet-50, 2 a WideResNet-50-2.
      stem: "cifar" is one 3x3 convolution; "imagenet" is a 7x7 of stride 2, and a max-pool.
      shortcut: where a block changes the shape, "projection" is a 1x1 convolution and batch norm. The others
        take every second pixel and add zero channels, at the end ("pad_end") or on both sides ("pad_both").
    """

    classes: int = 10
    blocks: tuple[int, ...] = (3, 3, 3)
    width: int = 16
    bottleneck: int = 0
    stem: Literal["cifar", "imagenet"] = "cifar"
    shortcut: Literal["projection", "pad_end", "pad_both"] = "pad_end"
    activation: Literal["relu", "swish", "gelu"] = "relu"

    def __post_init__(self) -> None:
        check_choices(self)
        super().__post_init__()

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        size, stride = (7, 2) if self.stem == "imagenet" else (3, 1)
        x = batch_norm(train, "bn1")(conv(self.width, size, stride, name="conv1")(x))
        x = ACTIVATIONS[self.activation](x)
        if self.stem == "imagenet":
            x = max_pool(x)
        for stage, count in enumerate(self.blocks):
            for block in range(count):
                stride = 2 if stage and not block else 1
                x = self._block(x, self.width << stage, stride, train, f"layer{stage + 1}_{block}")
        return nn.Dense(self.classes, name="fc")(x.mean((1, 2)))

    @nn.nowrap
    def _block(self, x: jax.Array, width: int, stride: int, train: bool, name: str) -> jax.Array:
        activate, inner = ACTIVATIONS[self.activation], width * self.bottleneck
        basic = [(width, 3, stride), (width, 3, 1)]
        bottleneck = [(inner, 1, 1), (inner, 3, stride), (4 * width, 1, 1)]
        y = x
        for i, shape in enumerate(bottleneck if self.bottleneck else basic, 1):
            y = conv(*shape, name=f"{name}_conv{i}")(y if i == 1 else activate(y))
            y = batch_norm(train, f"{name}_bn{i}")(y)
        added = y.shape[3] - x.shape[3]
        if added and self.shortcut == "projection":
            x = conv(y.shape[3], 1, stride, name=f"{name}_shortcut")(x)
            x = batch_norm(train, f"{name}_shortcut_bn")(x)
        elif added:
            before = added // 2 if self.shortcut == "pad_both" else 0
            x = jnp.pad(x[:, ::stride, ::stride], [(0, 0)] * 3 + [(before, added - before)])
        return activate(x + y)
