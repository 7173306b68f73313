"""The two layouts that torch.save writes. Tensors come back as views of the mapped file."""

import functools
import io
import mmap
import struct
import sys
import zipfile
from typing import Any, BinaryIO

import numpy as np

from checkpoints_convert.reading import limits, objects, pickles
from checkpoints_convert.reading.arrays import Storage

LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_LEGACY_VERSION = 1001
_LOCAL_HEADER = struct.Struct("<4s22xHH")


def read_legacy(content: mmap.mmap) -> Any:
    """Five pickles, then each storage as an element count and its little-endian data."""
    magic, version, _ = (pickles.parse(content).root for _ in range(3))
    if (magic, version) != (LEGACY_MAGIC, _LEGACY_VERSION):
        raise limits.damaged("its header is not one that torch.save writes")
    pickle = pickles.parse(content)
    keys = pickles.parse(content).root
    references = {found.key: found for found in map(objects.storage_reference, pickle.references) if found}
    if not isinstance(keys, list) or not all(isinstance(key, str) and key in references for key in keys):
        raise limits.damaged("its list of storages does not match its tensors")

    rest, records = memoryview(content)[content.tell() :], {}
    for key in keys:
        reference = references[key]
        end = 8 + reference.elements * reference.dtype.itemsize
        if end > len(rest):
            raise limits.truncated("a storage claims more data than the file holds")
        if int.from_bytes(rest[:8], "little") != reference.elements:
            raise limits.damaged("a storage's size differs from the one in its pickle")
        records[key], rest = rest[8:end], rest[end:]

    def find_storage(key: str, dtype: np.dtype, elements: int) -> Storage:
        return _storage(records.get(key), dtype, elements, "little")

    return objects.resolve(pickle.root, find_storage, limits.byte_budget(len(content)))


def read_zip(file: BinaryIO, content: mmap.mmap) -> Any:
    """One folder with `data.pkl`, and a file per storage under `data/`."""
    try:
        archive = zipfile.ZipFile(file)
    except zipfile.BadZipFile as error:
        raise limits.truncated("the index at the end of its zip archive is missing or broken") from error
    names = set(archive.namelist())
    folder = _folder(names)
    budget = limits.byte_budget(len(content))

    @functools.cache
    def record(name: str) -> memoryview | None:
        return _record(archive, folder + name, content, budget) if folder + name in names else None

    byteorder = bytes(record("byteorder") or b"little").decode()
    if byteorder not in ("little", "big"):
        raise limits.damaged("its byte order is neither little nor big")

    def find_storage(key: str, dtype: np.dtype, elements: int) -> Storage:
        return _storage(record(f"data/{key}"), dtype, elements, byteorder)

    return objects.resolve(pickles.parse(io.BytesIO(record("data.pkl") or b"")).root, find_storage, budget)


def _folder(names: set[str]) -> str:
    """The top folder, which is named after whatever the file was first saved as."""
    folders = [name.removesuffix("data.pkl") for name in names if name.partition("/")[2] == "data.pkl"]
    if any(f"{folder}constants.pkl" in names for folder in folders):
        raise limits.Refusal(
            "is a TorchScript program, not a checkpoint. Extract its weights in PyTorch with "
            "torch.save(torch.jit.load(FILE).state_dict(), NEW_FILE)."
        )
    if len(folders) == 1:
        return folders[0]
    if names and all(name.endswith(".npy") for name in names):
        raise limits.Refusal("is a NumPy .npz archive, not a PyTorch file. Give a file from torch.save.")
    raise limits.Refusal("is a zip archive that torch.save did not write. Unpack it and give the file inside.")


def _record(archive: zipfile.ZipFile, name: str, content: mmap.mmap, budget: limits.Budget) -> memoryview:
    info = archive.getinfo(name)
    if info.compress_type == zipfile.ZIP_DEFLATED:
        budget.spend(info.file_size)
        with archive.open(info) as member:
            # With an explicit size, a member that lies about its length is not inflated beyond it.
            return memoryview(member.read(info.file_size))
    if info.compress_type != zipfile.ZIP_STORED:
        raise limits.damaged("it is compressed in a way that PyTorch does not use")
    signature, name_length, extra_length = _LOCAL_HEADER.unpack_from(content, info.header_offset)
    start = info.header_offset + _LOCAL_HEADER.size + name_length + extra_length
    if signature != b"PK\x03\x04" or info.header_offset < 0 or start + info.file_size > len(content):
        raise limits.damaged("the index of its zip archive does not match the contents")
    return memoryview(content)[start : start + info.file_size]


def _storage(data: memoryview | None, dtype: np.dtype, elements: int, byteorder: str) -> Storage:
    if data is None:
        raise limits.damaged("the data of a tensor is missing")
    if elements * dtype.itemsize > len(data):
        raise limits.damaged("a storage claims more data than the file holds")
    return Storage(data[: elements * dtype.itemsize], dtype, swapped=byteorder != sys.byteorder)
