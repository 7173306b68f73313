"""TFDS data sets, put back in their original order: TFDS stores examples sorted by a hash of their key."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from tensorflow_datasets.core import hashing

from jaxrobust.data import corrupted, photos, tfds_records
from jaxrobust.data.source import Photos, Rows, Source, Take, pick_split
from jaxrobust.errors import InputError

_CORRUPTED = "cifar10_corrupted"
_CIFAR_TEST_SIZE = 10_000
_CIFAR_TEST_LABELS = [3, 8, 8, 0, 6, 6, 1, 6, 3, 1]


def open_tfds(name: str, split: str | None) -> Source:
    """`name` is NAME[/CONFIG][:VERSION]."""
    match = re.fullmatch(r"(\w+)(?:/([\w.-]+))?(:[\d.*]+)?", name)
    if match is None:
        raise InputError("This is not a TFDS name. Write tfds:NAME or tfds:NAME/CONFIG, and set split apart.")
    if match[1] == _CORRUPTED:
        corruption, severity = corrupted.parse(match[2] or split, corrupted.NAMES)
        config = f"{corrupted.TFDS_NAMES.get(corruption, corruption)}_{severity}"
        name, split = f"{_CORRUPTED}/{config}{match[3] or ''}", split if match[2] else None
    builder = tfds_records.prepared_builder(name)
    splits, features = list(builder.info.splits), builder.info.features
    if not isinstance(features, tfds.features.FeaturesDict) or "image" not in features:
        raise InputError("The data set has no feature called image. Pick one for image classification.")
    if split is None and builder.name.startswith("imagenet") and "validation" in splits:
        split = "validation"  # Its test split has no labels.
    split = pick_split(splits, split)
    record = tfds_records.records(builder, split)
    # TFDS would decode with OpenCV where that is installed, and give other pixels.
    is_file = isinstance(features["image"], tfds.features.Image)
    decoders = {"image": tfds.decode.SkipDecoding()} if is_file else None

    def example(stored: int) -> dict[str, Any]:
        return features.deserialize_example_np(record(int(stored)), decoders=decoders)

    columns = _columns(example, builder.info.splits[split].num_examples, features)
    order = _original_order(builder.name, split, columns)
    labels = columns["label"][order] if "label" in columns and columns["label"].max() >= 0 else None
    _check_order(builder.name, labels)
    images = _images(lambda position: example(order[position])["image"], len(order), features["image"])
    return Source(images, labels, columns["file_name"][order] if "file_name" in columns else None)


def _images(image: Callable[[int], Any], count: int, feature: Any) -> Rows | Photos:
    """Images of one fixed shape, such as CIFAR's, count as arrays, and the others as photos."""
    shape, is_file = tuple(feature.shape), isinstance(feature, tfds.features.Image)
    if None in shape and is_file:
        return Photos(count, image)
    if None in shape:
        raise InputError("The images are tensors of varying shape. Store them as tfds.features.Image.")

    def pixels(position: int) -> np.ndarray:
        return np.asarray(photos.decode(image(position)))[..., : shape[-1]] if is_file else image(position)

    def window(span: range) -> Take:
        return lambda rows: np.stack([pixels(position) for position in span.start + rows])

    return Rows((count, *shape), np.dtype(np.uint8 if is_file else feature.np_dtype), window)


def _columns(example: Callable[[int], dict[str, Any]], count: int, features: Any) -> dict[str, np.ndarray]:
    """Everything but the pixels, in the stored order."""
    columns: dict[str, list[Any]] = {key: [] for key in ("label", "id", "file_name") if key in features}
    for stored in map(example, range(count)):
        for key, column in columns.items():
            column.append(stored[key].decode() if isinstance(stored[key], bytes) else stored[key])
    return {"stored": np.arange(count)} | {key: np.array(column) for key, column in columns.items()}


def _original_order(name: str, split: str, columns: dict[str, np.ndarray]) -> np.ndarray:
    """For each original position, the stored one."""
    if name == _CORRUPTED:
        # No feature records the key, but it was the original position, so the shuffle can be replayed.
        hasher = hashing.Hasher(split)
        return np.argsort(sorted(range(len(columns["stored"])), key=hasher.hash_key))
    if "id" in columns:
        ids = columns["id"].astype(str)
        return np.lexsort((ids, np.char.str_len(ids)))
    if "file_name" in columns:
        return np.lexsort([columns[key] for key in ("file_name", "label") if key in columns])
    return columns["stored"]


def _check_order(name: str, labels: np.ndarray | None) -> None:
    if name != _CORRUPTED or labels is None or len(labels) != _CIFAR_TEST_SIZE:
        return
    if labels[: len(_CIFAR_TEST_LABELS)].tolist() != _CIFAR_TEST_LABELS:
        raise InputError(
            "The original order could not be restored: the labels do not match CIFAR-10's. "
            "Prepare the data again with TFDS's default shuffling, or pass the published CIFAR-10-C folder."
        )
