"""The one chunk loop. It saves each chunk as it ends, skips those already saved, and shares the rest among hosts."""

import concurrent.futures
import dataclasses
import hashlib
import io
import math
import time
import zipfile
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from etils import epath

from jaxrobust import keys as keys_lib
from jaxrobust.compute import compiling, tiles
from jaxrobust.data import Dataset
from jaxrobust.runs import folder as folder_lib

# The most that a chunk's images may take in host memory, unless the caller sets its size.
_CHUNK_BYTES = 2**27
# Forward passes that each lane does in a chunk, for each image of a tile: some tens of seconds.
_CHUNK_WORK = 5000
_ADAPTIVE_BATCH = 500
_POLL_SECONDS = 0.5


class Chunk(NamedTuple):
    """Some images of a data set, with their labels (or None) and a raw key for each."""

    images: np.ndarray
    labels: Any
    keys: np.ndarray
    rows: np.ndarray


# From a chunk to arrays with a row for each image. "warnings" is the exception: any number of strings.
Job = Callable[[Chunk], dict[str, Any]]


@dataclasses.dataclass(frozen=True)
class Run:
    """Where a job keeps its work, and how it reports.

    Attributes:
      folder: a claimed folder; or None, to keep chunks in memory.
      batch_size: images in a chunk. The default suits the job and the devices.
      progress: called with a stage's name, the images done, and their total.
      say: called with a line for the user.
    """

    folder: epath.Path | None = None
    seed: int = 0
    batch_size: int | None = None
    progress: Callable[[str, int, int], None] = lambda stage, done, total: None
    say: Callable[[str], None] = lambda line: None

    def keys(self, positions: np.ndarray) -> np.ndarray:
        """Raw keys that depend on the seed and on each image's place in its source, and on nothing else."""
        seed = np.asarray(jax.random.key_data(jax.random.key(self.seed)))
        return keys_lib.fold_in(seed[None], positions, np.zeros(len(positions), np.int32))

    def plan(self, data: Dataset, cost: float, fewest_waves: int = 1) -> list[np.ndarray]:
        """Chunks for a job that treats images alone, at `cost` forward passes each.

        The first are small, so that the time left is known early. A job that drops images as it goes asks for
        several waves of tiles, so that the lanes stay full.
        """
        wave = len(tiles.lanes()) * tiles.tile_size(data.image_shape)
        size = int(wave * np.clip(_CHUNK_WORK / cost, fewest_waves, 64))
        size -= size % wave if size > wave else 0
        size = max(1, min(size, _CHUNK_BYTES // (4 * math.prod(data.image_shape))))
        size = self.batch_size or min(size, -(-len(data) // jax.process_count()))
        first = size if self.batch_size or size < 4 * wave else size // 4
        return np.split(np.arange(len(data)), np.arange(first, len(data), size))

    def batches(self, data: Dataset) -> list[np.ndarray]:
        """Shuffled batches of nearly equal size, for a job whose answer depends on an image's companions."""
        order = np.random.default_rng(self.seed).permutation(len(data))
        return [np.sort(rows) for rows in np.array_split(order, -(-len(data) // (self.batch_size or _ADAPTIVE_BATCH)))]

    def stage(self, name: str, job: Job, data: Dataset, plan: list[np.ndarray]) -> "Stage":
        """Runs `job` on this host's share of the unfinished chunks, then waits for the other hosts' share."""
        stage = Stage(name, len(data), self.folder)
        self.progress(name, stage.refresh(), len(data))
        mine = [rows[~stage.done[rows]] for rows in plan[jax.process_index() :: jax.process_count()]]
        for images, rows in _prefetched(data, [rows for rows in mine if rows.size]):
            chunk = Chunk(
                images, None if data.labels is None else data.labels[rows], self.keys(data.positions[rows]), rows
            )
            with compiling.stopwatch() as watch:
                arrays = {key: np.asarray(value) for key, value in job(chunk).items()}
            stage.add({**arrays, "rows": rows, "seconds": np.full(len(rows), watch.working / len(rows))})
            self.progress(name, stage.refresh() if jax.process_count() > 1 else int(stage.done.sum()), len(data))
        while not stage.done.all():
            time.sleep(_POLL_SECONDS)
            self.progress(name, stage.refresh(), len(data))
        return stage


class Stage:
    """The finished chunks of one pass over a data set. An array named "images" stays on disk until asked for."""

    def __init__(self, name: str, count: int, folder: epath.Path | None) -> None:
        self._folder = folder and folder / "chunks" / hashlib.sha256(name.encode()).hexdigest()[:16]
        self._sources: list[tuple[np.ndarray, Any]] = []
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
        if self._folder is None:
            return self._absorb(arrays, arrays.get("images"))
        rows = arrays["rows"]
        path = self._folder / f"{rows[0]}-{hashlib.sha256(rows.tobytes()).hexdigest()[:16]}.npz"
        buffer = io.BytesIO()  # A bucket's files cannot seek, and a zip writer needs to.
        np.savez(buffer, allow_pickle=False, **arrays)
        with folder_lib.writing(path) as file:
            file.write(buffer.getbuffer())
        self._seen.add(path.name)
        self._absorb(arrays, path)

    def refresh(self) -> int:
        """Takes in the chunks that earlier runs and other hosts have saved. Returns how many images are done."""
        for path in self._folder.glob("*.npz") if self._folder and self._folder.exists() else ():
            if path.name not in self._seen:
                self._seen.add(path.name)
                try:
                    with path.open("rb") as file, np.load(file) as saved:
                        self._absorb({name: saved[name] for name in saved if name != "images"}, path)
                except (zipfile.BadZipFile, EOFError, ValueError):
                    self._seen.remove(path.name)  # Damaged since it was written: its images are done again.
        return int(self.done.sum())

    def images(self, rows: np.ndarray) -> np.ndarray:
        """Some of the images that the job returned."""
        found = None
        for held, source in self._sources:
            wanted = np.isin(rows, held)
            if wanted.any():
                if not isinstance(source, np.ndarray):
                    with source.open("rb") as file, np.load(file) as saved:
                        source = saved["images"]
                found = np.empty((len(rows), *source.shape[1:]), source.dtype) if found is None else found
                found[wanted] = source[np.searchsorted(held, rows[wanted])]
        assert found is not None
        return found

    def _absorb(self, arrays: dict[str, np.ndarray], source: Any) -> None:
        rows = arrays["rows"]
        self.warnings.update(map(str, arrays.get("warnings", ())))
        for name in arrays.keys() - {"rows", "warnings", "images"}:
            array = arrays[name]
            whole = self._arrays.get(name, np.zeros((len(self.done), *array.shape[1:]), array.dtype))
            self._arrays[name] = whole.astype(np.result_type(whole, array), copy=False)
            self._arrays[name][rows] = array
        self._sources.append((rows, source))
        self.done[rows] = True


def _prefetched(data: Dataset, plan: list[np.ndarray]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Reads each chunk while the one before it is worked on."""
    with concurrent.futures.ThreadPoolExecutor(1) as reader:
        upcoming = [reader.submit(data.read, rows) for rows in plan[:1]]
        for number, rows in enumerate(plan, 1):
            images = upcoming.pop().result()
            upcoming = [reader.submit(data.read, rows) for rows in plan[number : number + 1]]
            yield images, rows
