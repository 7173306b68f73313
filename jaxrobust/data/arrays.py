"""Images saved as arrays, by NumPy or PyTorch: which array is which, and how its axes lie."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxrobust.data import npy
from jaxrobust.data.source import (
    SPLITS,
    Rows,
    Source,
    Take,
    blaming,
    pick_split,
    refuse_split,
    standard_split,
)
from jaxrobust.errors import InputError

TorchReader = Callable[[Path], Any]
MAX_TORCH_BYTES = 32 << 30
# "targets" comes last: beside "labels" it means the classes that an attack aimed at.
_LABEL_KEYS = ("labels", "label", "y", "ys", "y_true", "true_labels", "lbl", "gt", "targets", "target")


def open_npy(path: Path, split: str | None) -> Source:
    """One array of images. images.npy takes its labels from a labels.npy beside it."""
    refuse_split(split)
    labels = labels_beside(path) if path.name == "images.npy" else None
    return Source(_batched(npy.npy_rows(path)), labels)


def labels_beside(path: Path) -> np.ndarray | None:
    file = path.with_name("labels.npy")
    with blaming(file.name):
        return npy.whole(npy.npy_rows(file)) if file.exists() else None


def open_npz(path: Path, split: str | None) -> Source:
    arrays = npy.npz_arrays(path)
    images, labels = _pick({key: rows.shape for key, rows in arrays.items()}, split)
    return Source(_batched(arrays[images]), npy.whole(arrays[labels]) if labels else None)


def open_torch(path: Path, split: str | None, read_torch: TorchReader | None) -> Source:
    """A tensor, or a tuple or dict of tensors, NCHW unless the shape rules that out."""
    if read_torch is None:
        raise InputError("To read a PyTorch file, pass read_torch=checkpoints_convert.reading.read_file.")
    if path.stat().st_size > MAX_TORCH_BYTES:
        raise InputError(
            f"PyTorch files are read whole, up to {MAX_TORCH_BYTES >> 30} GiB. Save the images as NHWC .npy."
        )
    arrays = _named(read_torch(path))
    if any(key.endswith(".weight") for key in arrays):
        raise InputError("This file holds a model's weights. Pass it as the model, and images as the data.")
    key, labels = _pick({key: array.shape for key, array in arrays.items()}, split)
    images = arrays[key]
    if images.shape[-3] in (1, 3):
        images = np.moveaxis(images.reshape(-1, *images.shape[-3:]), 1, -1)
    return Source(_batched(Rows.of(images)), np.atleast_1d(arrays[labels]) if labels else None)


def _named(tree: Any) -> dict[str, np.ndarray]:
    """The top-level arrays, with unnamed ones called as np.savez calls them."""
    if not isinstance(tree, Mapping):
        items = tree if isinstance(tree, list | tuple) else [tree]
        tree = {f"arr_{index}": item for index, item in enumerate(items)}
    return {
        str(key): np.asarray(value)
        for key, value in tree.items()
        if isinstance(value, np.ndarray) or (isinstance(value, list) and set(map(type, value)) == {int})
    }


def _pick(shapes: dict[str, tuple[int, ...]], split: str | None) -> tuple[str, str | None]:
    """The keys of the images and of their labels."""
    candidates = [key for key, shape in shapes.items() if len(shape) in (3, 4)]
    if not candidates:
        found = ", ".join(f"{key} {shape}" for key, shape in list(shapes.items())[:8]) or "no numeric arrays"
        raise InputError(
            f"There are no images, only: {found}. Save one numeric array of shape (batch, height, width, channels)."
        )
    splits = {part for key in candidates if (part := _parse(key)[0])}
    if split in candidates:
        candidates = [split]
    elif splits and (split or all(_parse(key)[0] for key in candidates)):
        chosen = pick_split(splits, split)
        candidates = [key for key in candidates if _parse(key)[0] == chosen]
    elif len(candidates) == 1:
        refuse_split(split)
    if len(candidates) > 1:
        raise InputError(f"Several arrays could be the images. Set split to one of: {', '.join(candidates[:8])}.")
    return candidates[0], _label_key([key for key, shape in shapes.items() if len(shape) < 3], candidates[0])


def _label_key(keys: list[str], images: str) -> str | None:
    parsed = {_parse(key): key for key in keys}
    for part in (_parse(images)[0], None):
        for word in _LABEL_KEYS:
            if (part, word) in parsed:
                return parsed[part, word]
    unnamed = [key for key in keys if key.startswith("arr_")]
    if len(unnamed) > 1:
        raise InputError("Several unnamed arrays could be the labels. Save them by name: images and labels.")
    return unnamed[0] if unnamed else None


def _parse(key: str) -> tuple[str | None, str]:
    """A key as its split, if it names one, and the rest: "X_val" gives ("validation", "x")."""
    words = [standard_split(word) for word in re.split(r"[_\W]+", key)]
    return next((word for word in words if word in SPLITS), None), "_".join(w for w in words if w not in SPLITS)


def _batched(images: Rows) -> Rows:
    """Three axes are one RGB image or a batch of grey ones."""
    if len(images.shape) != 3:
        return images
    if images.shape[-1] == 3:
        return Rows.of(npy.whole(images)[None])
    if images.shape[0] == 3:
        raise InputError(
            f"Shape {images.shape} is one CHW image or three grey ones. Save (batch, height, width, channels)."
        )

    def window(span: range) -> Take:
        take = images.window(span)
        return lambda rows: take(rows)[..., None]

    return Rows((*images.shape, 1), images.dtype, window)
