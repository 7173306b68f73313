"""The saved chunks of one pass over a data set."""

import hashlib
import math
import zipfile
from typing import Any

import numpy as np
from etils import epath

from jaxrobust.runs import folder as folder_lib


class Stage:
    """The finished chunks of one pass over a data set. An array named "images" stays on disk until asked for."""

    def __init__(self, name: str, count: int, folder: epath.Path | None) -> None:
        self._folder = folder and folder / "chunks" / hashlib.sha256(name.encode()).hexdigest()[:16]
        self._sources: list[tuple[np.ndarray, Any]] = []
        self._image_shape: tuple[int, ...] = ()
        self._seen: set[str] = set()
        self._arrays: dict[str, np.ndarray] = {}
        self.done = np.zeros(count, bool)
        self.warnings: set[str] = set()

    def __getitem__(self, name: str) -> np.ndarray:
        """One array, in the data set's order."""
        return self._arrays[name]

    @property
    def seconds(self) -> float:
        """Time spent in the job, without compiling, summed over hosts."""
        return float(self["seconds"].sum())

    def add(self, arrays: dict[str, np.ndarray]) -> None:
        """Saves a chunk. Its .npz file comes last, and marks it as finished."""
        rows, images = arrays["rows"], arrays.pop("images", None)
        arrays["image_shape"] = np.array(() if images is None else images.shape[1:], int)
        if self._folder is None:
            return self._absorb(arrays, images)
        path = self._folder / f"{rows[0]}-{hashlib.sha256(rows.tobytes()).hexdigest()[:16]}.npz"
        if images is not None:
            with folder_lib.writing(path.with_suffix(".f32")) as file:
                file.write(images.astype("<f4").tobytes())
        folder_lib.write_arrays(path, arrays)
        self._seen.add(path.name)
        self._absorb(arrays, path.with_suffix(".f32"))

    def refresh(self) -> int:
        """Takes in the chunks that earlier runs and other hosts have saved. Returns how many images are done."""
        for path in self._folder.glob("*.npz") if self._folder and self._folder.exists() else ():
            if path.name not in self._seen and (arrays := _read_chunk(path)):
                self._seen.add(path.name)
                self._absorb(arrays, path.with_suffix(".f32"))
        return int(self.done.sum())

    def images(self, rows: np.ndarray) -> np.ndarray:
        """Some of the images that the job returned."""
        found = np.empty((len(rows), *self._image_shape), np.float32)
        for held, source in self._sources:
            if (wanted := np.isin(rows, held)).any():
                places = np.searchsorted(held, rows[wanted])
                in_memory = isinstance(source, np.ndarray)
                found[wanted] = source[places] if in_memory else _read_rows(source, places, self._image_shape)
        return found

    def _absorb(self, arrays: dict[str, np.ndarray], source: Any) -> None:
        rows, self._image_shape = arrays["rows"], tuple(arrays["image_shape"].tolist())
        self.warnings.update(map(str, arrays.get("warnings", ())))
        for name in arrays.keys() - {"rows", "warnings", "image_shape"}:
            array = arrays[name]
            whole = self._arrays.get(name, np.zeros((len(self.done), *array.shape[1:]), array.dtype))
            self._arrays[name] = whole.astype(np.result_type(whole, array), copy=False)
            self._arrays[name][rows] = array
        self._sources.append((rows, source))
        self.done[rows] = True


def _read_chunk(path: epath.Path) -> dict[str, np.ndarray] | None:
    """None if the chunk was damaged after it was written, so that its images are done again."""
    try:
        with path.open("rb") as file, np.load(file) as saved:
            arrays = dict(saved)
        size = 4 * len(arrays["rows"]) * math.prod(arrays["image_shape"].tolist())
        return arrays if not arrays["image_shape"].size or path.with_suffix(".f32").stat().length == size else None
    except (zipfile.BadZipFile, EOFError, ValueError, FileNotFoundError):
        return None


def _read_rows(path: epath.Path, rows: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    size, pieces = 4 * math.prod(shape), []
    with path.open("rb") as file:
        for row in rows.tolist():
            file.seek(row * size)
            pieces.append(file.read(size))
    return np.frombuffer(b"".join(pieces), "<f4").reshape(-1, *shape)
