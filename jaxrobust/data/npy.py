"""Rows of .npy and .npz files, read with plain seeks: pages of a memory map would count as the process's own."""

import contextlib
import math
import shutil
import struct
import tempfile
import threading
import tokenize
import weakref
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

import numpy as np

from jaxrobust.data.source import Rows, Take
from jaxrobust.errors import InputError

MAX_IN_MEMORY = 4 << 30
_BLOCK = 1 << 20
_DAMAGE = (ValueError, EOFError, RuntimeError, tokenize.TokenError, zipfile.BadZipFile, zlib.error)
_TRUNCATED = "The file is cut short: it holds less than its header claims. Save or download it again."


def npy_rows(path: Path) -> Rows:
    """The array in a .npy file."""
    return _rows(lambda: path.open("rb"), path.stat().st_size, lambda: (path.open("rb"), 0))


def npz_keys(path: Path) -> list[str]:
    with _numpy_format(), zipfile.ZipFile(path) as archive:
        return [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]


def npz_rows(path: Path, key: str) -> Rows:
    """One array of a .npz file, compressed or not."""
    with zipfile.ZipFile(path) as archive:
        member = archive.getinfo(f"{key}.npy")

    def stream() -> IO[bytes]:
        with zipfile.ZipFile(path) as archive:
            return archive.open(member)

    def in_place() -> tuple[IO[bytes], int]:
        file = path.open("rb")
        # A member's own header has 30 fixed bytes, which end with the lengths of two more fields.
        file.seek(member.header_offset + 26)
        return file, member.header_offset + 30 + sum(struct.unpack("<HH", file.read(4)))

    return _rows(stream, member.file_size, in_place if member.compress_type == zipfile.ZIP_STORED else None)


def whole(rows: Rows) -> np.ndarray:
    """All of a small array, such as labels."""
    _check_fits(math.prod(rows.shape) * rows.dtype.itemsize, "Labels should be one class index per image.")
    return rows.window(range(rows.shape[0]))(np.arange(rows.shape[0]))


@contextlib.contextmanager
def _numpy_format() -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except _DAMAGE as error:
        raise InputError(
            f"This is not a NumPy file of the kind its name says, or it is damaged ({error}). "
            "Download it again, or write it with np.save or np.savez."
        ) from error


def _check_fits(size: int, remedy: str) -> None:
    if size > MAX_IN_MEMORY:
        raise InputError(f"An array of {size / 2**30:.1f} GiB would have to be read whole. {remedy}")


def _rows(
    stream: Callable[[], IO[bytes]], size: int, in_place: Callable[[], tuple[IO[bytes], int]] | None
) -> Rows:
    """`stream` opens the `size` bytes in order; `in_place` gives a seekable file and where they start in it."""
    with _numpy_format(), stream() as file:
        form = np.lib.format
        read_header = (
            form.read_array_header_1_0 if form.read_magic(file)[0] == 1 else form.read_array_header_2_0
        )
        shape, by_column, dtype = read_header(file)
        start, total = file.tell(), math.prod(shape) * dtype.itemsize
        if dtype.hasobject:
            raise InputError(
                "The array holds pickled Python objects, which are never loaded. "
                "Stack the images into one numeric array, or save them as image files."
            )
        if not 0 <= total <= size - start:
            raise InputError(_TRUNCATED)
        if by_column or not shape:
            _check_fits(total, "It is in Fortran order: save np.ascontiguousarray(images).")
            return Rows.of(np.frombuffer(file.read(total), dtype).reshape(shape or 1, order="F"))
    stride = math.prod(shape[1:]) * dtype.itemsize

    def window(span: range) -> Take:
        first = start + span.start * stride
        if in_place is None:
            return _reader(_unpacked(stream, first, len(span) * stride), 0, shape[1:], dtype)
        file, base = in_place()
        return _reader(file, base + first, shape[1:], dtype)

    return Rows(shape, dtype, window)


def _unpacked(stream: Callable[[], IO[bytes]], start: int, size: int) -> IO[bytes]:
    """Compressed data has no random access, so the selected part goes to a temporary file once."""
    if size > shutil.disk_usage(tempfile.gettempdir()).free:
        raise InputError(
            f"Unpacking needs {size / 2**30:.1f} GiB, more than {tempfile.gettempdir()} has free. "
            "Set TMPDIR to a larger disk, pick fewer images, or save them with np.savez, uncompressed."
        )
    with contextlib.ExitStack() as on_failure, _numpy_format(), stream() as packed:
        copy = on_failure.enter_context(tempfile.TemporaryFile())
        for done in range(0, start, _BLOCK):
            packed.read(min(_BLOCK, start - done))
        for done in range(0, size, _BLOCK):
            copy.write(packed.read(min(_BLOCK, size - done)))
        on_failure.pop_all()
    return copy


def _reader(file: IO[bytes], start: int, shape: tuple[int, ...], dtype: np.dtype) -> Take:
    stride = math.prod(shape) * dtype.itemsize
    lock = threading.Lock()

    def take(rows: np.ndarray) -> np.ndarray:
        data = bytearray()
        with lock:
            for run in np.split(rows, np.flatnonzero(np.diff(rows) != 1) + 1) if len(rows) else ():
                file.seek(start + int(run[0]) * stride)
                data += file.read(len(run) * stride)
        if len(data) != len(rows) * stride:
            raise InputError(_TRUNCATED)
        return np.frombuffer(data, dtype).reshape(len(rows), *shape)

    weakref.finalize(take, file.close)
    return take
