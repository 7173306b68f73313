"""What every reader returns: a whole split in its original order, with no pixel read yet."""

import contextlib
import dataclasses
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxrobust.errors import InputError

SPLITS = ("train", "validation", "test")
# As a split: the training images of a source that has splits, and all of one that has none.
TRAIN_IF_ANY = "train, if any"
Take = Callable[[np.ndarray], np.ndarray]


@dataclasses.dataclass(frozen=True)
class Rows:
    """An array that is read a few rows at a time.

    Attributes:
      window: from a range of rows to a function that fetches rows, counted from the start of that range.
    """

    shape: tuple[int, ...]
    dtype: np.dtype
    window: Callable[[range], Take]

    @classmethod
    def of(cls, array: np.ndarray) -> "Rows":
        return cls(array.shape, array.dtype, lambda span: lambda rows: array[span.start + rows])

    def part(self, start: int, count: int) -> "Rows":
        def window(span: range) -> Take:
            return self.window(range(start + span.start, start + span.stop))

        return Rows((count, *self.shape[1:]), self.dtype, window)


class Photos(NamedTuple):
    """Image files.

    Attributes:
      encoded: from a position to the bytes of that file.
      cropped: the publisher has already taken the centre crop.
    """

    length: int
    encoded: Callable[[int], bytes]
    cropped: bool = False


class Source(NamedTuple):
    """Images, their labels if any, and their names if they have others than their positions."""

    images: Rows | Photos
    labels: Any = None
    names: np.ndarray | None = None


@contextlib.contextmanager
def blaming(where: object) -> Iterator[None]:
    """Puts `where` in front of any complaint about input, the file system's included."""
    try:
        yield
    except (InputError, OSError) as error:
        raise InputError(f"{where}: {error}") from error


def pick_split(available: Collection[str], split: str | None) -> str:
    """The split asked for, or by default the held-out one. "val", "valid" and "validation" are one name."""
    by_name = {standard_split(name): name for name in available}
    split = "train" if split == TRAIN_IF_ANY else split
    for wanted in [standard_split(split)] if split else ["test", "validation"]:
        if wanted in by_name:
            return by_name[wanted]
    if split is None and len(available) == 1:
        return next(iter(available))
    missing = f"no split {split!r}" if split else "no test or validation split"
    raise InputError(f"There is {missing}. Set split to one of: {', '.join(sorted(available))}.")


def standard_split(name: str) -> str:
    return "validation" if name.lower() in ("val", "valid") else name.lower()


def refuse_split(split: str | None) -> None:
    if split not in (None, TRAIN_IF_ANY):
        raise InputError(f"This data has no splits, so {split!r} cannot be picked. Leave split out.")
