"""Picks one set of weights from a checkpoint."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from checkpoints_convert.reading import limits
from checkpoints_convert.reading.averages import is_average, split_copies
from checkpoints_convert.reading.files import Source, locate, read_file
from checkpoints_convert.reading.pickles import Inert
from checkpoints_convert.reading.state_dicts import Entry, StateDict, find_state_dicts
from jaxrobust.errors import InputError

# In order of preference, after any average. "" is the top of the file.
_USUAL_ENTRIES = (
    "",
    "model_state_dict",
    "model",
    "state_dict",
    "model_state",
    "net",
    "network",
    "last",
    "best",
)
_MAX_LISTED = 20


class Weights(NamedTuple):
    """One state dict, and where it came from.

    Attributes:
        tensors: Arrays by name, in PyTorch's layout. Floats narrower than float32 are widened to it.
        path: The local file.
        entry: The entry that was taken, with "/" between nested keys; "" for a bare state dict.
        others: The file's other sets of weights, any of which `weights=` selects.
    """

    tensors: dict[str, np.ndarray]
    path: Path
    entry: str
    others: tuple[str, ...]


def read_weights(source: Source, *, weights: str | None = None, prefer: Sequence[str] = ()) -> Weights:
    """Reads one state dict from a torch.save or safetensors file, without running anything in it.

    Args:
        source: A file, or "hf:REPO[/FILE]".
        weights: The entry to take. By default an average of the weights wins over the raw ones.
        prefer: Entries to take if the file has them, ahead of the defaults.
    """
    path = locate(source)
    tree = read_file(path)
    try:
        sets = _weight_sets(tree)
        entry = _choose(list(sets), weights, prefer)
        tensors = _detach(sets[entry])
    except limits.Refusal as refusal:
        raise InputError(f"{path} {refusal}") from None
    return Weights(tensors, path, "/".join(entry), tuple("/".join(other) for other in sets if other != entry))


def _weight_sets(tree: Any) -> dict[Entry, StateDict]:
    sets: dict[Entry, StateDict] = {}
    for entry, state in find_state_dicts(tree).items():
        sets |= {(*entry, name): copy for name, copy in split_copies(state).items()} or {entry: state}
    if sets:
        return sets
    if isinstance(tree, dict):
        found = f"the entries {_listing(key for key in tree if isinstance(key, str | int)) or '(none)'}"
    else:
        found = f"a single {tree.name if isinstance(tree, Inert) else type(tree).__name__}"
    raise limits.Refusal(f"holds no model weights, only {found}. Give a file with a model's state_dict().")


def _choose(entries: list[Entry], weights: str | None, prefer: Sequence[str]) -> Entry:
    """Narrows the entries down, one level of nesting at a time."""
    if weights is not None:
        if not (named := _named(entries, weights)):
            raise limits.Refusal(f"has no weights called {weights!r}. Choose among {_listing(map('/'.join, entries))}.")
        entries = named
    entries = next(filter(None, (_named(entries, name) for name in prefer)), entries)
    level = 0
    while len(entries) > 1:
        branches: dict[str, list[Entry]] = {}
        for entry in entries:
            branches.setdefault(entry[level] if level < len(entry) else "", []).append(entry)
        best = _best_branch(list(branches))
        if best is None or level > max(map(len, entries)):
            raise limits.Refusal(
                f"holds several sets of weights: {_listing(map('/'.join, entries))}. Choose one with "
                "--weights (weights= in Python)."
            )
        entries, level = branches[best], level + 1
    return entries[0]


def _named(entries: list[Entry], name: str) -> list[Entry]:
    """The entry with this full name; failing that, those under it; failing that, those that end with it."""
    paths = {entry: "/".join(entry) for entry in entries}
    return (
        [entry for entry, path in paths.items() if path == name]
        or [entry for entry, path in paths.items() if path.startswith(f"{name}/")]
        or [entry for entry, path in paths.items() if path.endswith(f"/{name}")]
    )


def _best_branch(names: list[str]) -> str | None:
    contenders = [name for name in names if is_average(name)] or names
    if len(contenders) == 1:
        return contenders[0]
    return next((name for name in ("state_dict_ema", *_USUAL_ENTRIES) if name in contenders), None)


def _detach(state: StateDict) -> dict[str, np.ndarray]:
    """Copies the tensors out of the mapped file. Those that are one view in the file share one copy."""
    copies: dict[tuple[Any, ...], np.ndarray] = {}
    tensors = {}
    for name, value in state.items():
        if isinstance(value, Inert):
            raise limits.Refusal(
                f"stores {name!r} as a sparse, quantised, meta or other special tensor ({value.name}). Save "
                "the model again with ordinary float tensors."
            )
        view = (value.ctypes.data, value.shape, value.strides, value.dtype)
        if view not in copies:
            dtype = np.dtype(np.float32) if _is_narrow_float(value.dtype) else value.dtype
            copies[view] = value.astype(dtype, order="C", copy=dtype != value.dtype or not value.flags.owndata)
        tensors[name] = copies[view]
    return tensors


def _is_narrow_float(dtype: np.dtype) -> bool:
    return dtype == np.float16 or dtype.type.__module__ == ml_dtypes.__name__


def _listing(names: Iterable[object]) -> str:
    shown = [repr(name) for name in names]
    return ", ".join(shown[:_MAX_LISTED]) + (", ..." if len(shown) > _MAX_LISTED else "")
