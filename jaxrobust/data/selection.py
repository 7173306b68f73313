"""From a source to a checked selection of its images."""

import hashlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from jaxrobust.data.dataset import Dataset
from jaxrobust.data.source import Take, blaming
from jaxrobust.errors import InputError
from jaxrobust.inputs import as_images, as_labels

MAX_IMAGES = 100_000_000
_BLOCK_BYTES = 1 << 22


class _Pixels(NamedTuple):
    shape: tuple[int, ...]
    take: Take
    content: Callable[[], Iterator[bytes]]


def select(source, name, *, n=None, offset=0, preprocessing=None, classes=None):
    with blaming(name):
        count = source.images.shape[0]
        if offset + (n or 1) > count:
            raise InputError(f"There are only {count} images. Lower n or offset.")
        span = range(offset, count if n is None else offset + n)
        take = source.images.window(span)
        labels = source.labels
        if labels is not None:
            labels = as_labels(labels, count, classes or 2**31)[span.start : span.stop]
        for i in range(0, len(span), 256):
            as_images(take(np.arange(i, min(i + 256, len(span)))))

    def digest():
        state = hashlib.sha256(b"" if labels is None else labels.tobytes())
        for i in range(0, len(span), 256):
            state.update(take(np.arange(i, min(i + 256, len(span)))).tobytes())
        return state.hexdigest()

    positions = np.arange(span.start, span.stop)
    return Dataset(
        positions,
        positions,
        labels,
        source.images.shape[1:],
        lambda rows: as_images(take(np.asarray(rows))),
        digest,
    )
