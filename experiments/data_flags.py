"""The flags that pick images."""

from typing import TYPE_CHECKING, Any

from absl import flags

if TYPE_CHECKING:
    from jaxrobust import Classifier
    from jaxrobust.data import Dataset

DATA = flags.DEFINE_string("data", None, "tfds:NAME, or a file or folder of images. See docs/data.md.")
SPLIT = flags.DEFINE_string("split", None, "The split of --data. Default: its test or validation images.")
N = flags.DEFINE_integer("n", None, "How many images, in the original order. Default: all.", lower_bound=1)
OFFSET = flags.DEFINE_integer("offset", 0, "How many images to skip first.", lower_bound=0)


def load(model: "Classifier", default_n: int | None = None) -> "Dataset | None":
    """The images that the flags pick, or None without --data. `default_n` caps them where --n is absent."""
    if DATA.value is None:
        return None
    data = open_data(DATA.value, model, split=SPLIT.value, n=N.value, offset=OFFSET.value)
    if N.value is None and default_n is not None and len(data) > default_n:
        return open_data(DATA.value, model, split=SPLIT.value, n=default_n, offset=OFFSET.value)
    return data


def open_data(source: str, model: "Classifier", **selection: Any) -> "Dataset":
    """Any source, prepared for `model`."""
    from checkpoints_convert.reading import read_file
    from jaxrobust.data import load_data

    known = model.preprocessing
    classes = model.classes((known.size, known.size, 3)) if known else None
    return load_data(source, preprocessing=known, classes=classes, read_torch=read_file, **selection)
