"""Separates a model from a running average of it, where one state dict holds both."""

import re
from collections import Counter

from checkpoints_convert.reading.state_dicts import StateDict

_AVERAGE = re.compile(r"(^|[_.])(ema|swa|avg|average|averaged)([_.\d]|$)", re.IGNORECASE)
_COUNTERS = ("initted", "step", "num_updates", "decay")
_MAX_COPIES = 8


def is_average(name: str) -> bool:
    return _AVERAGE.search(name) is not None


def split_copies(state: StateDict) -> dict[str, StateDict]:
    """The model and each average by name, or nothing if `state` holds a single model.

    Every set has the raw model's keys. Whatever an average lacks, such as a normaliser kept beside the model
    or buffers that were not averaged, is taken from the raw set.
    """
    pairs: dict[str, str] = {}
    for prefix in _average_prefixes(state):
        if not prefix.startswith(tuple(pairs)) and (original := _original_prefix(state, prefix)) is not None:
            pairs[prefix] = original
    if not pairs:
        return {}
    original = next(iter(pairs.values()))
    holders = tuple(_holder(prefix, source) for prefix, source in pairs.items())
    raw = {
        key: value
        for key, value in state.items()
        if not key.startswith(holders) and not (key.rpartition(".")[2] in _COUNTERS and not _shape(value))
    }
    sets = {original.rstrip(".").rpartition(".")[2] or "model": raw}
    for prefix, source in pairs.items():
        average = {source + key: value for key, value in _under(state, prefix).items()}
        sets[prefix.rstrip(".")] = {key: average.get(key, value) for key, value in raw.items()}
    return sets


def _average_prefixes(state: StateDict) -> list[str]:
    """Such as "ema.", and "ema.model." for a holder that wraps the copy."""
    sizes: Counter[str] = Counter()
    for key, value in state.items():
        path = key.split(".")[:-1][:2]
        for length in range(1, len(path) + 1):
            if any(map(is_average, path[:length])):
                sizes[".".join(path[:length]) + "."] += _size(value)
    # A layer may be called "avg" too, but it does not hold a whole model's share of the numbers.
    total = sum(map(_size, state.values()))
    return [prefix for prefix, size in sizes.items() if size * _MAX_COPIES > total]


def _original_prefix(state: StateDict, prefix: str) -> str | None:
    """Where the tensors under `prefix` occur again with the same shapes, as the bulk of what is there."""
    shapes = {key: _shape(value) for key, value in _under(state, prefix).items() if _shape(value)}
    if len(shapes) < 2 or "online" in prefix:  # ema-pytorch keeps the raw model as "ema.online_model".
        return None
    first = next(iter(shapes))
    candidates = [key.removesuffix(first) for key in state if f".{key}".endswith(f".{first}")]
    size = sum(_size(state[prefix + key]) for key in shapes)
    for candidate in sorted(candidates, key=len)[:_MAX_COPIES]:
        if candidate.startswith(prefix) or is_average(candidate.rstrip(".").rpartition(".")[2]):
            continue
        others = {k: v for k, v in _under(state, candidate).items() if not is_average(k.partition(".")[0])}
        mirrored = all(key in others and _shape(others[key]) == shape for key, shape in shapes.items())
        if mirrored and 2 * size > sum(map(_size, others.values())):
            return candidate
    return None


def _holder(prefix: str, original: str) -> str:
    """What leaves the raw set with an average: its whole outer object, unless the model is in there too."""
    outer = prefix.partition(".")[0]
    return f"{outer}." if is_average(outer) and not original.startswith(f"{outer}.") else prefix


def _under(state: StateDict, prefix: str) -> StateDict:
    return {key.removeprefix(prefix): value for key, value in state.items() if key.startswith(prefix)}


def _shape(value: object) -> tuple[int, ...]:
    return getattr(value, "shape", ())


def _size(value: object) -> int:
    return getattr(value, "size", 0)
