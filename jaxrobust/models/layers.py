"""Layers that behave as PyTorch's do, where Flax's defaults differ."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Literal, get_args, get_origin

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax

from jaxrobust.errors import InputError

gelu = functools.partial(nn.gelu, approximate=False)

ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {"relu": nn.relu, "swish": nn.silu, "gelu": gelu}


def check_choices(module: nn.Module) -> None:
    """Rejects a misspelt option, which would otherwise build another network without a word."""
    for field in dataclasses.fields(module):
        value, choices = getattr(module, field.name), get_args(field.type)
        if get_origin(field.type) is Literal and value not in choices:
            raise InputError(f"Unknown {field.name} {value!r}. Choose from {', '.join(map(repr, choices))}.")


def conv(features: int, size: int, stride: int = 1, *, name: str, padding: Any = None) -> nn.Conv:
    """A convolution without bias. It pads both sides alike, which Flax's "SAME" does not at stride 2."""
    return nn.Conv(
        features,
        (size, size),
        stride,
        padding=size // 2 if padding is None else padding,
        use_bias=False,
        kernel_init=nn.initializers.variance_scaling(2.0, "fan_out", "normal"),
        name=name,
    )


def batch_norm(train: bool, name: str) -> nn.BatchNorm:
    """Batch norm with PyTorch's momentum and epsilon."""
    return nn.BatchNorm(not train, momentum=0.9, epsilon=1e-5, use_fast_variance=False, name=name)


def unit_length(x: jax.Array, axis: int) -> jax.Array:
    """`torch.nn.functional.normalize`, with a finite gradient at zero."""
    return x * lax.rsqrt(jnp.maximum(jnp.square(x).sum(axis, keepdims=True), 1e-24))


def max_pool(x: jax.Array) -> jax.Array:
    """A 3x3 max-pool with stride 2 and padding 1: (B, H, W, C) to (B, ceil(H / 2), ceil(W / 2), C).

    It is built from slices, because XLA's CPU pooling and its gradient are slow. As in PyTorch, a window's
    gradient goes to its first maximum in row-major order, which is why columns are pooled first.
    """
    return _pool_axis(_pool_axis(x, 2), 1)


def _pool_axis(x: jax.Array, axis: int) -> jax.Array:
    def pad(x: jax.Array, low: int, high: int) -> jax.Array:
        edges = [(low, high, 0) if i == axis else (0, 0, 0) for i in range(x.ndim)]
        return lax.pad(x, jnp.array(-jnp.inf, x.dtype), edges)

    # Splitting into even and odd pixels by a reshape keeps interior padding out of the gradient.
    pairs = pad(x, 0, x.shape[axis] % 2).reshape(*x.shape[:axis], -1, 2, *x.shape[axis + 1 :])
    even, odd = jnp.unstack(pairs, axis=axis + 1)
    return _first_maximum(_first_maximum(pad(odd, 1, -1), even), odd)


def _first_maximum(first: jax.Array, second: jax.Array) -> jax.Array:
    return jnp.where((second > first) | jnp.isnan(second), second, first)
