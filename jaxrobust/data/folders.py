"""Photos on disk: one file, a folder of them, class folders, or a folder with a table of labels."""

import os
import re
from pathlib import Path

import numpy as np

from jaxrobust.data import corrupted
from jaxrobust.data.classes import class_indices
from jaxrobust.data.label_table import read_table
from jaxrobust.data.source import Photos, Source, blaming
from jaxrobust.errors import InputError

# HEIC is listed so that such photos are refused by name, not passed over.
_PHOTO = re.compile(r"\.(jpe?g|jfif|png|bmp|gif|webp|avif|tiff?|p[pg]m|heic)$", re.IGNORECASE)
MAX_FILE_BYTES = 1 << 30


def listing(folder: Path) -> tuple[list[str], list[str]]:
    """The sorted names of subfolders and of files, without hidden ones and those that archivers add."""
    folders: list[str] = []
    files: list[str] = []
    with os.scandir(folder) as entries:
        for entry in entries:
            if not entry.name.startswith(".") and entry.name not in ("__MACOSX", "__pycache__", "@eaDir"):
                (folders if entry.is_dir() else files).append(entry.name)
    return sorted(folders), sorted(files)


def is_photo(name: str) -> bool:
    return _PHOTO.search(name) is not None


def open_photo(path: Path) -> Source:
    return _source(path.parent, [path.name], None)


def open_table(path: Path, classes: int | None) -> Source:
    with blaming(path.name):
        names, labels = read_table(path, _photos_below(path.parent), classes)
    return _source(path.parent, names, labels)


def open_folder(folder: Path, classes: int | None) -> Source:
    """Class folders in torchvision's order, or unlabelled photos by name."""
    names = _photos_below(folder)
    if not names:
        raise InputError("The folder holds no images, nor any other layout listed in docs/data.md.")
    loose, nested = [name for name in names if "/" not in name], [name for name in names if "/" in name]
    if not nested:
        return _source(folder, names, None)
    if loose:
        raise InputError(
            f"There are images both in the folder ({loose[0]}) and below it ({nested[0]}). "
            "Move them all into class folders or all out, or list those you mean in a labels.csv."
        )
    indices = class_indices(listing(folder)[0], classes)
    return _source(folder, names, np.array([indices[name.partition("/")[0]] for name in names]))


def _photos_below(folder: Path, above: tuple[Path, ...] = ()) -> list[str]:
    real = folder.resolve()
    if real in above:  # A link back to a parent.
        return []
    folders, files = listing(folder)
    names = [name for name in files if is_photo(name)]
    for child in folders:
        names += [f"{child}/{name}" for name in _photos_below(folder / child, (*above, real))]
    return names


def _source(folder: Path, names: list[str], labels: np.ndarray | None) -> Source:
    folder, ids = folder.resolve(), np.array(names)

    def encoded(position: int) -> bytes:
        path = folder / str(ids[position])
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"The file is over {MAX_FILE_BYTES >> 30} GiB. Scale the image down.")
        return path.read_bytes()

    return Source(Photos(len(ids), encoded, corrupted.is_cropped(folder)), labels, ids)
