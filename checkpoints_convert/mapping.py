"""Fills a linen module's variables from a PyTorch state dict, accounting for every tensor."""

import functools
import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import numpy as np
from flax import traverse_util

from jaxrobust.errors import InputError

Tensors = Mapping[str, np.ndarray]
# Regular expressions on PyTorch names, applied in order, and their replacements. None drops a tensor, and
# several replacements split it along its first axis.
Keys = Mapping[str, str | tuple[str, ...] | None]

_TORCH_LEAVES = {
    ("params", "kernel"): "weight",
    ("params", "scale"): "weight",
    ("params", "embedding"): "weight",
    ("batch_stats", "mean"): "running_mean",
    ("batch_stats", "var"): "running_var",
}


class Mismatch(Exception):
    """The file is another network. The message completes "The file does not fit: ...".

    `count` is how many names fail to pair up, so that the nearest of several networks can be reported.
    """

    def __init__(self, message: str, count: int = 0) -> None:
        super().__init__(message)
        self.count = count


class Tensor(NamedTuple):
    """An array and its name in the file, for messages."""

    source: str
    value: np.ndarray


def rename(tensors: Tensors, keys: Keys) -> tuple[dict[str, Tensor], list[str]]:
    """The tensors under their new names, and the names of those that `keys` drops."""
    renamed: dict[str, Tensor] = {}
    dropped = []
    for source, value in tensors.items():
        names = _new_names(source, keys)
        if not names:
            dropped.append(source)
            continue
        if len(names) > 1 and (not value.ndim or len(value) % len(names)):
            raise InputError(f"{source} {value.shape} does not split into {len(names)}. Check the mapping.")
        for name, part in zip(names, np.split(value, len(names)) if names[1:] else [value], strict=True):
            if name in renamed:
                raise InputError(f"{renamed[name].source} and {source} map to one name. Check the mapping.")
            renamed[name] = Tensor(source, part)
    return renamed, dropped


def _new_names(source: str, keys: Keys) -> list[str]:
    names = [] if source.endswith("num_batches_tracked") else [source]
    for pattern, replacement in keys.items():
        if any(re.search(pattern, name) for name in names):
            parts = (replacement,) if isinstance(replacement, str) else replacement or ()
            names = [re.sub(pattern, part, name) for name in names for part in parts]
    return [_dotted(name) for name in names]


def _dotted(name: str) -> str:
    """PyTorch's `layer1.0.conv` and Flax's `layer1_0/conv` are the same name."""
    return re.sub("[_/]", ".", name)


def variable_shapes(module: nn.Module, image_shape: tuple[int, ...], kwargs: Mapping[str, Any]) -> Any:
    """The module's variables as shapes, without computing any."""
    images = jax.ShapeDtypeStruct((1, *image_shape), np.float32)
    return jax.eval_shape(functools.partial(module.init, **kwargs), jax.random.key(0), images)


def fill(shapes: Any, tensors: Mapping[str, Tensor]) -> dict[str, Any]:
    """Variables with the structure of `shapes`, as float32 NumPy arrays. Every tensor must find its place."""
    wanted = traverse_util.flatten_dict(shapes)
    names = {
        path: _dotted(".".join([*path[1:-1], _TORCH_LEAVES.get((path[0], path[-1]), path[-1])])) for path in wanted
    }
    missing = ["/".join(path[1:]) for path, name in names.items() if name not in tensors]
    used = set(names.values())
    unused = [tensor.source for name, tensor in tensors.items() if name not in used]
    problems = [f"it has nothing for {listing(missing)}"] * bool(missing)
    problems += [f"the network has no place for {listing(unused)}"] * bool(unused)
    if problems:
        raise Mismatch(", and ".join(problems), len(missing) + len(unused))
    return traverse_util.unflatten_dict(
        {path: _to_flax(tensors[name], path, wanted[path].shape) for path, name in names.items()}
    )


def _to_flax(tensor: Tensor, path: tuple[str, ...], shape: tuple[int, ...]) -> np.ndarray:
    value = tensor.value
    if path[-1] == "kernel" and value.ndim >= 2:
        value = value.transpose(*range(2, value.ndim), 1, 0)
    if value.shape != shape:
        raise Mismatch(
            f"{tensor.source} has shape {value.shape} in Flax's order, and {'/'.join(path[1:])} needs {shape}"
        )
    # Casting quantised integers would drop their scale and give a plausible, wrong network.
    if value.dtype.kind in "biuc":
        raise InputError(f"{tensor.source} is {value.dtype}. Export the model with floating-point weights.")
    with np.errstate(over="ignore"):
        value = value.astype(np.float32, copy=False)
    if not np.isfinite(value).all():
        raise InputError(
            f"{tensor.source} holds NaN or infinity, so training diverged or the file is damaged. "
            "Use another checkpoint."
        )
    if (path[0], path[-1]) == ("batch_stats", "var") and (value < 0).any():
        raise InputError(f"{tensor.source} holds a negative variance. The file is damaged; fetch it again.")
    return value


def listing(names: Collection[str], limit: int = 3) -> str:
    """The first few names, and how many follow."""
    shown = ", ".join(list(names)[:limit])
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit} more"
