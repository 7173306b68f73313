"""What every reader returns: a whole split in its original order, with no pixel read yet."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxrobust.errors import InputError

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
