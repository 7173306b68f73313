"""Distribution shifts: Gaussian noise, and the common corruptions, generated or read from the published files."""

import concurrent.futures
import dataclasses
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxrobust import corruptions
from jaxrobust.compute import tiles
from jaxrobust.data import corrupted
from jaxrobust.data.dataset import Dataset
from jaxrobust.errors import InputError
from jaxrobust.inputs import as_sigma


class Shift(NamedTuple):
    """ "gaussian" with a standard deviation, or a corruption with a severity from 1 to 5."""

    name: str
    level: float
    spelling: str = ""  # Of the level, so that a row is labelled as the user wrote it.

    def __str__(self) -> str:
        return f"{self.name}:{self.spelling or format(self.level, '.12g')}"


def parse(texts: Sequence[str]) -> list[Shift]:
    """Reads `gaussian:0.25`, `fog:3`, `fog` (five severities), `all:3` and `all` (the 15 corruptions)."""
    shifts: list[Shift] = []
    for text in texts:
        name, _, level = (part.strip() for part in text.lower().partition(":"))
        if name == "gaussian":
            try:
                sigma = float(level)
            except ValueError:
                raise InputError(f"The shift {text!r} needs a noise level. Write it as gaussian:0.25.") from None
            shifts.append(Shift(name, as_sigma(sigma), level))
        elif name in (*corrupted.NAMES, "all") and level in ("", *corrupted.SEVERITIES):
            names = corruptions.NAMES if name == "all" else [name]
            shifts += [Shift(each, int(severity)) for each in names for severity in level or corrupted.SEVERITIES]
        else:
            raise InputError(
                f"Unknown shift {text!r}. Write gaussian:SIGMA, or a corruption with an optional severity from 1 to 5, "
                f"such as fog:3. The corruptions are {', '.join(corruptions.NAMES)}; or all."
            )
    return list(dict.fromkeys(shifts))


def generate(data: Dataset, shift: Shift, seed: int) -> Dataset:
    """`data` under a shift. Each image's draw depends on the seed and its position alone. Noise is not clipped."""
    if shift.name not in (*corruptions.NAMES, "gaussian"):
        raise InputError(f"{shift.name} is not generated. Give the published files with --corrupted_data.")

    def shifted(images: np.ndarray, positions: np.ndarray) -> np.ndarray:
        seeds = np.array([(seed, zlib.crc32(shift.name.encode()), position) for position in positions], np.uint32)
        if shift.name != "gaussian":
            return corruptions.corrupt(images, shift.name, int(shift.level), seeds)
        noise = [np.random.default_rng(row).standard_normal(images.shape[1:], np.float32) for row in seeds]
        return images + np.float32(shift.level) * np.stack(noise)

    def read(rows: np.ndarray) -> np.ndarray:
        parts = min(len(rows), tiles.cores())
        with concurrent.futures.ThreadPoolExecutor(parts) as pool:
            split = (np.array_split(array, parts) for array in (data.read(rows), data.positions[rows]))
            return np.concatenate(list(pool.map(shifted, *split)))

    return dataclasses.replace(data, read=read)
