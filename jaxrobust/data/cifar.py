"""The pickled batches of CIFAR-10 and CIFAR-100, as torchvision downloads them. Nothing in them is run."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np

from jaxrobust.data.source import Rows, Source, blaming, pick_split
from jaxrobust.errors import InputError

FOLDERS = ("cifar-10-batches-py", "cifar-100-python")
MAX_BATCH_BYTES = 1 << 30
_LAYOUTS = (
    {"test": ["test_batch"], "train": [f"data_batch_{number}" for number in range(1, 6)]},
    {"test": ["test"], "train": ["train"]},
)


def splits(folder: Path) -> dict[str, list[str]]:
    """The files of each split that `folder` holds."""
    return {split: files for layout in _LAYOUTS for split, files in layout.items() if (folder / files[0]).is_file()}


def open_cifar(folder: Path, split: str | None) -> Source:
    available = splits(folder)
    images, labels = zip(*(_batch(folder / name) for name in available[pick_split(available, split)]), strict=True)
    return Source(Rows.of(np.concatenate(images).transpose(0, 2, 3, 1)), np.concatenate(labels))


class _Record:
    """Stands for a NumPy array or type, and only remembers what it was given."""

    def __init__(self, *state: Any) -> None:
        self.state = state

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.state = state


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.split(".")[0] == "numpy" and name in ("_reconstruct", "_frombuffer", "ndarray", "dtype"):
            return _Record
        if (module, name) == ("_codecs", "encode"):  # Python 3 writes bytes this way in protocol 2.
            return lambda text, _: text.encode("latin1")
        raise pickle.UnpicklingError(f"it refers to {module}.{name}, which was not run")


def _batch(path: Path) -> tuple[np.ndarray, np.ndarray]:
    with blaming(path.name), path.open("rb") as file:
        if path.stat().st_size > MAX_BATCH_BYTES:
            raise InputError("The file is far larger than a CIFAR batch. Save such data as .npz.")
        try:
            stored = _Unpickler(file, encoding="bytes").load()
            batch = {key.decode() if isinstance(key, bytes) else key: value for key, value in stored.items()}
            labels = np.array(batch["fine_labels" if "fine_labels" in batch else "labels"], np.int64)
            pixels = next(item for item in batch["data"].state if isinstance(item, bytes | bytearray))
            return np.frombuffer(pixels, np.uint8).reshape(len(labels), 3, 32, 32), labels
        except Exception as error:  # A damaged pickle can raise anything.
            raise InputError(f"This is not a CIFAR batch ({error}). Download it again.") from error
