"""The two ways to get a data set: from a name or path, and from arrays."""

from pathlib import Path

import numpy as np

from jaxrobust.data import npy
from jaxrobust.data.selection import select
from jaxrobust.data.source import Rows, Source, blaming


def load_data(source, *, split=None, n=None, offset=0, preprocessing=None, classes=None, read_torch=None):
    path = Path(source)
    with blaming(source):
        labels = npy.whole(npy.npz_rows(path, "labels")) if "labels" in npy.npz_keys(path) else None
        opened = Source(npy.npz_rows(path, "images"), labels)
    return select(opened, str(source), n=n, offset=offset, preprocessing=preprocessing, classes=classes)


def from_arrays(images, labels=None):
    return select(Source(Rows.of(np.asarray(images)), labels), "The arrays")
