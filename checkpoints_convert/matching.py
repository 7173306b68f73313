"""Fits a recipe to a state dict: finds the network among wrappers and copies, and sizes it."""

import functools
import re
from typing import Any, NamedTuple

import flax.linen as nn
import numpy as np

from checkpoints_convert import mapping
from checkpoints_convert.layouts import LAYOUTS, Layout
from checkpoints_convert.mapping import Mismatch, Tensors
from checkpoints_convert.recipes import Normalization, Recipe
from checkpoints_convert.sizes import SIZES
from jaxrobust.errors import InputError

_STORED = {
    "mean": re.compile(r"(.*\.)?(mean|mu|new_mean)"),
    "std": re.compile(r"(.*\.)?(std|sigma|new_std)"),
}


class Match(NamedTuple):
    """A network with its weights. `stored` is the file's own normalisation; `ignored` are unused names."""

    layout: Layout
    module: nn.Module
    variables: dict[str, Any]
    stored: Normalization | None
    ignored: list[str]


def match(recipe: Recipe, tensors: Tensors) -> Match:
    """The recipe's layout that fits every tensor. Raises `Mismatch` for the nearest one if none does."""
    failures = []
    for layout in (LAYOUTS[name] for name in recipe.layouts):
        prefixes = _prefixes(tensors, f"{layout.head}.weight")
        try:
            if prefixes:
                return _match(layout, recipe.classes, tensors, prefixes)
        except Mismatch as failure:
            failures.append(failure)
    heads = dict.fromkeys(f"{LAYOUTS[name].head}.weight" for name in recipe.layouts)
    absent = Mismatch(f"it has no {' or '.join(heads)}")
    raise min(failures, key=lambda failure: failure.count, default=absent)


def _match(layout: Layout, classes: int | None, tensors: Tensors, prefixes: list[str]) -> Match:
    stored, tensors = _take_normalization(tensors)
    network, copies, strays = _unwrap(tensors, prefixes)
    renamed, dropped = mapping.rename(network, layout.keys)
    options = {**SIZES[layout.family](renamed), **layout.options}
    module = layout.family(**options)
    variables = mapping.fill(_shapes(module), renamed)
    if strays:
        raise Mismatch(f"the network has no place for {mapping.listing(strays)}")
    if classes not in (None, options["classes"]):
        raise Mismatch(f"it has {options['classes']} classes, and the recipe is for {classes}")
    return Match(layout, module, variables, stored, dropped + copies)


@functools.lru_cache(maxsize=32)
def _shapes(module: nn.Module) -> Any:
    # No family's variables depend on the image's size.
    return mapping.variable_shapes(module, (32, 32, 3), {})


def _prefixes(tensors: Tensors, key: str) -> list[str]:
    return sorted((name.removesuffix(key) for name in tensors if f".{name}".endswith(f".{key}")), key=len)


def _unwrap(tensors: Tensors, prefixes: list[str]) -> tuple[Tensors, list[str], list[str]]:
    """The tensors under the first prefix; the names of exact copies under the others; and all other names."""
    network, others = {}, {}
    for name in tensors:
        prefix = max((prefix for prefix in prefixes if name.startswith(prefix)), key=len, default=None)
        if prefix == prefixes[0]:
            network[name.removeprefix(prefix)] = tensors[name]
        else:
            others[name] = None if prefix is None else name.removeprefix(prefix)
    is_copy = {
        name: inner in network and np.array_equal(tensors[name], network[inner]) for name, inner in others.items()
    }
    return network, [name for name in others if is_copy[name]], [name for name in others if not is_copy[name]]


def _take_normalization(tensors: Tensors) -> tuple[Normalization | None, Tensors]:
    found = {
        role: {
            name: tuple(value.astype(float).ravel().tolist())
            for name, value in tensors.items()
            if pattern.fullmatch(name) and value.size in (1, 3)
        }
        for role, pattern in _STORED.items()
    }
    if not all(found.values()):
        return None, tensors
    names = [*found["mean"], *found["std"]]
    (mean, *other_means), (std, *other_stds) = (set(found[role].values()) for role in _STORED)
    if other_means or other_stds or not np.isfinite(mean + std).all() or min(std) <= 0:
        raise InputError(
            f"The normalisation stored in {mapping.listing(names)} is contradictory or invalid. "
            "Fetch the file again, or save it without those tensors."
        )
    return Normalization(mean, std), {name: value for name, value in tensors.items() if name not in names}
