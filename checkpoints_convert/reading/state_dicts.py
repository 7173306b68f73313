"""Finds the state dicts in a checkpoint's object tree."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from checkpoints_convert.reading import limits
from checkpoints_convert.reading.pickles import Inert

# The keys that lead to a state dict; empty for a bare one.
Entry = tuple[str, ...]
# A tensor that NumPy cannot hold stays in as an Inert, so that it is reported rather than lost.
StateDict = dict[str, np.ndarray | Inert]

_MAX_ENTRY_DEPTH = 4
_OPTIMISER = re.compile(r"(^|_)(opt|optim|optimi[sz]ers?|exp_avg|square_avg)(_|\d|$)", re.IGNORECASE)
_WRAPPERS = ("module", "_orig_mod")  # DataParallel and AveragedModel; torch.compile.


def find_state_dicts(tree: Any) -> dict[Entry, StateDict]:
    """Every set of weights, in the file's order and without wrapper segments."""
    steps = limits.Budget(limits.MAX_INSTRUCTIONS, "its containers are shared too many times")
    names = limits.Budget(limits.MAX_NAMES, f"it has more than {limits.MAX_NAMES:,} named weights and modules")
    found = {entry: state for entry, state in _search(tree, (), steps, names) if state}
    # A plain dict of matrices may be a model without layers, but not when it sits beside one with them.
    layered = {entry: state for entry, state in found.items() if _names_layers(state)}
    return {entry: _unwrap(state) for entry, state in (layered or found).items()}


def _search(node: Any, entry: Entry, steps: limits.Budget, names: limits.Budget) -> Iterator[tuple[Entry, StateDict]]:
    contents = _contents(node)
    steps.spend(len(contents))
    if not contents or "param_groups" in contents:
        return
    if _is_module(contents):
        yield entry, _module_state(contents, names)
        return
    if _names_layers(contents) or _holds_only_tensors(contents):
        state = {key: value for key, value in contents.items() if isinstance(key, str) and _is_tensor(value)}
        names.spend(len(state))
        yield entry, state
    if len(entry) == _MAX_ENTRY_DEPTH:
        return
    for key, child in contents.items():
        searchable = isinstance(key, str | int) and isinstance(child, dict | list | tuple | Inert)
        if searchable and not _OPTIMISER.search(str(key)):
            yield from _search(child, (*entry, str(key)), steps, names)


def _contents(node: Any) -> dict[Any, Any]:
    """A container's items, or an object's attributes."""
    if isinstance(node, Inert):
        node = node.items or node.state
    if isinstance(node, list | tuple):
        return dict(enumerate(node))
    return node if isinstance(node, dict) else {}


def _is_tensor(value: Any) -> bool:
    return isinstance(value, np.ndarray) or (isinstance(value, Inert) and "._rebuild_" in value.name)


def _names_layers(contents: dict[Any, Any]) -> bool:
    """Whether an array is named like a layer's, which metrics and random state are not."""
    return any(
        isinstance(key, str) and ("." in key or key == "weight") and _is_tensor(value) and _rank(value) > 0
        for key, value in contents.items()
    )


def _holds_only_tensors(contents: dict[Any, Any]) -> bool:
    tensors = all(isinstance(key, str) and _is_tensor(value) for key, value in contents.items())
    return tensors and any(_rank(value) >= 2 for value in contents.values())


def _rank(tensor: np.ndarray | Inert) -> int:
    return tensor.ndim if isinstance(tensor, np.ndarray) else 1


def _is_module(contents: dict[Any, Any]) -> bool:
    return all(isinstance(contents.get(name), dict) for name in ("_parameters", "_buffers", "_modules"))


def _module_state(root: dict[Any, Any], names: limits.Budget) -> StateDict:
    """What `state_dict()` gives for a pickled nn.Module that does not override it."""
    state: StateDict = {}
    pending = [("", root)]
    while pending:
        prefix, module = pending.pop()
        if len(prefix) > limits.MAX_NAME_LENGTH:
            raise limits.excessive("its modules contain themselves or are nested too deeply")
        transient = _contents(module.get("_non_persistent_buffers_set")).values()
        tensors, children = module["_parameters"] | module["_buffers"], module["_modules"]
        names.spend(len(transient) + len(tensors) + len(children))
        skipped = {name for name in transient if isinstance(name, str)}
        state |= {f"{prefix}{k}": v for k, v in tensors.items() if _is_tensor(v) and k not in skipped}
        for name, child in reversed(children.items()):
            if child is None:
                continue
            if not (isinstance(child, Inert) and isinstance(child.state, dict) and _is_module(child.state)):
                raise limits.Refusal(
                    f"holds a whole model whose part {f'{prefix}{name}'!r} pickles itself in its own way. "
                    "Save model.state_dict() in PyTorch instead."
                )
            pending.append((f"{prefix}{name}.", child.state))
    return state


def _unwrap(state: StateDict) -> StateDict:
    """Drops wrapper segments wherever they are, since a part of a model can be wrapped on its own."""
    kept = {key: value for key, value in state.items() if key.rpartition(".")[2] != "n_averaged"}
    unwrapped = {_plain_name(key): value for key, value in kept.items()}
    # If names collide, "module" was a real layer.
    return unwrapped if len(unwrapped) == len(kept) else kept


def _plain_name(key: str) -> str:
    *path, leaf = key.split(".")
    return ".".join([*(segment for segment in path if segment not in _WRAPPERS), leaf])
