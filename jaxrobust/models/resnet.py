"""Residual networks (He et al., 2016)."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp


class ResNet(nn.Module):
    """The CIFAR ResNet, whose shortcut takes every second pixel and appends zero channels."""

    classes: int = 10
    blocks: tuple[int, ...] = (3, 3, 3)
    width: int = 16

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        conv = functools.partial(nn.Conv, kernel_size=(3, 3), padding=1, use_bias=False)
        norm = functools.partial(nn.BatchNorm, use_running_average=not train, momentum=0.9)
        x = nn.relu(norm(name="bn1")(conv(self.width, name="conv1")(x)))
        for stage, count in enumerate(self.blocks):
            for block in range(count):
                name, stride = f"layer{stage + 1}_{block}", 2 if stage and not block else 1
                y = conv(self.width << stage, strides=stride, name=f"{name}_conv1")(x)
                y = conv(self.width << stage, name=f"{name}_conv2")(nn.relu(norm(name=f"{name}_bn1")(y)))
                y = norm(name=f"{name}_bn2")(y)
                x = jnp.pad(x[:, ::stride, ::stride], [(0, 0)] * 3 + [(0, y.shape[3] - x.shape[3])])
                x = nn.relu(x + y)
        return nn.Dense(self.classes, name="fc")(x.mean((1, 2)))
