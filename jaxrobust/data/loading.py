"""The two ways to get a data set: from a name or path, and from arrays.

Readers are imported on first use, which keeps Pillow and TFDS out of `import jaxrobust`.
"""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from jaxrobust.data.dataset import Dataset
from jaxrobust.data.preprocessing import Preprocessing
from jaxrobust.data.source import Rows, Source, blaming


def load_data(
    source: str | os.PathLike[str],
    *,
    split: str | None = None,
    n: int | None = None,
    offset: int = 0,
    at_most: int | None = None,
    preprocessing: Preprocessing | None = None,
    classes: int | None = None,
    read_torch: Callable[[Path], Any] | None = None,
    check: bool = True,
) -> Dataset:
    """Opens images and checks them, without holding them in memory. docs/data.md lists the layouts.

    Args:
      source: "tfds:NAME", or a file or folder.
      split: by default the test or validation images. "fog:3" picks a corruption and its severity.
      n: how many images, in the source's original order. More than exist is an error.
      offset: how many images to skip first.
      at_most: a cap on the number of images where `n` is None.
      preprocessing: the model's. Photos always get it; uint8 arrays do if they have another size.
      classes: the model's class count, against which labels and class folders are checked.
      read_torch: from a PyTorch file to a tree of NumPy arrays.
      check: look at every selected image now. Of several hosts, one is enough.
    """
    from jaxrobust.data.paths import open_path
    from jaxrobust.data.selection import select

    name = os.fspath(source)
    with blaming(name):
        if name.startswith("tfds:"):
            from jaxrobust.data.tfds_source import open_tfds

            opened = open_tfds(name.removeprefix("tfds:"), split)
        else:
            opened = open_path(Path(name).expanduser(), split, classes, read_torch)
    return select(
        opened, name, n=n, offset=offset, at_most=at_most, preprocessing=preprocessing, classes=classes, check=check
    )


def from_arrays(images: Any, labels: Any = None) -> Dataset:
    """Wraps NHWC images, uint8 or floats in [0, 1], without copying them."""
    from jaxrobust.data.selection import select

    return select(Source(Rows.of(np.atleast_1d(images)), labels), "The arrays")
