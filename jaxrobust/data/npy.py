"""Rows of .npy and .npz files, read with seeks: the pages of a memory map would count as memory in use."""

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
MAX_ARRAYS = 256
_BLOCK = 1 << 20
_DAMAGE = (ValueError, EOFError, RuntimeError, tokenize.TokenError, zipfile.BadZipFile, zlib.error)
_PICKLED = "The array holds pickled Python objects, which are never loaded. Save it with a numeric type."
_TRUNCATED = "The file is cut short: it holds less than its header claims. Save or download it again."


def npy_rows(path: Path) -> Rows:
    """The array in a .npy file."""
    return _rows(lambda: path.open("rb"), path.stat().st_size, lambda: (path.open("rb"), 0))


def npz_arrays(path: Path) -> dict[str, Rows]:
    """The arrays of a .npz file, compressed or not."""
    with _numpy_format(), zipfile.ZipFile(path) as archive:
        members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
    if len(members) > MAX_ARRAYS:
        raise InputError(f"The file holds over {MAX_ARRAYS} arrays. Stack the images into one.")
    return {member.filename.removesuffix(".npy"): _member_rows(path, member) for member in members}


def _member_rows(path: Path, member: zipfile.ZipInfo) -> Rows:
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


def _rows(stream: Callable[[], IO[bytes]], size: int, in_place: Callable[[], tuple[IO[bytes], int]] | None) -> Rows:
    """`stream` opens the `size` bytes in order; `in_place` gives a seekable file and their offset in it."""
    with _numpy_format(), stream() as file:
        form = np.lib.format
        read_header = form.read_array_header_1_0 if form.read_magic(file)[0] == 1 else form.read_array_header_2_0
        shape, by_column, dtype = read_header(file)
        start, total = file.tell(), math.prod(shape) * dtype.itemsize
    if not dtype.hasobject and not 0 <= total <= size - start:
        raise InputError(_TRUNCATED)
    shape = shape or (1,)
    stride = math.prod(shape[1:]) * dtype.itemsize

    def window(span: range) -> Take:
        if dtype.hasobject:
            raise InputError(_PICKLED)
        if by_column:
            _check_fits(total, "It is in Fortran order: save np.ascontiguousarray(images).")
            with _numpy_format(), stream() as packed:
                return Rows.of(form.read_array(packed)).window(span)
        first = start + span.start * stride
        if in_place is None:
            return _reader(_unpacked(stream, first, len(span) * stride), 0, shape[1:], dtype)
        if len(span) == shape[0]:
            _verify_checksum(stream)
        file, base = in_place()
        return _reader(file, base + first, shape[1:], dtype)

    return Rows(shape, dtype, window)


def _verify_checksum(stream: Callable[[], IO[bytes]]) -> None:
    """A member of a .npz file is checked when it is read to its end. A .npy file has no checksum."""
    with _numpy_format(), stream() as file:
        while isinstance(file, zipfile.ZipExtFile) and file.read(_BLOCK):
            pass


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
