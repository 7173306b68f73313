"""Makes NumPy arrays from the descriptions of PyTorch tensors and pickled NumPy arrays."""

import math
import re
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from checkpoints_convert.reading import limits
from checkpoints_convert.reading.pickles import Inert

_STORAGES = {
    "Bool": "bool",
    "Byte": "uint8",
    "Char": "int8",
    "Short": "int16",
    "Int": "int32",
    "Long": "int64",
    "Half": "float16",
    "BFloat16": "bfloat16",
    "Float": "float32",
    "Double": "float64",
    "ComplexFloat": "complex64",
    "ComplexDouble": "complex128",
    "Untyped": "uint8",
    # Quantised tensors stay inert, but a legacy file cannot be walked without their element size.
    "QInt8": "int8",
    "QUInt8": "uint8",
    "QInt32": "int32",
    "QUInt4x2": "uint8",
    "QUInt2x4": "uint8",
}
_FLOAT8 = ("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu")
_DTYPES = {
    name: np.dtype(getattr(ml_dtypes, name, name))
    for name in (*_STORAGES.values(), "uint16", "uint32", "uint64", *_FLOAT8)
}
_MAX_AXES = 32


class Storage(NamedTuple):
    """The bytes that one or more tensors are views of."""

    data: memoryview
    dtype: np.dtype
    swapped: bool  # Whether the bytes are in the opposite order to this machine's.


def torch_dtype(kind: Inert) -> np.dtype | None:
    """The equivalent of `torch.float32` or `torch.FloatStorage`, if NumPy has one."""
    name = kind.name.rpartition(".")[2]
    return _DTYPES.get(_STORAGES.get(name.removesuffix("Storage"), name))


def storage_dtype(kind: Inert) -> np.dtype:
    dtype = torch_dtype(kind)
    if dtype is None:
        raise limits.Refusal(f"stores data as {kind.name!r}, an unknown type. Save it again as float32.")
    return dtype


def tensor(storage: Storage, offset: Any, shape: Any, strides: Any, budget: limits.Budget) -> np.ndarray:
    """A view of `storage`, with `offset` and `strides` in elements. Only swapping bytes makes a copy."""
    dtype = storage.dtype
    if not (are_sizes((offset,)) and are_sizes(shape) and are_sizes(strides) and len(shape) == len(strides)):
        raise limits.damaged("a tensor has a malformed shape")
    # A view is free, but with strides of 0 it can stand for terabytes that its user would then copy.
    budget.spend(math.prod(shape) * dtype.itemsize)
    if 0 in shape:
        return np.empty(shape, dtype)
    last = offset + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    if (last + 1) * dtype.itemsize > len(storage.data):
        raise limits.damaged("a tensor reaches outside its storage")
    # Unlike np.ndarray(buffer=...), frombuffer holds on to the buffer, so the map cannot close under it.
    flat = np.frombuffer(storage.data, np.uint8)
    view = np.ndarray(shape, dtype, flat, offset * dtype.itemsize, [s * dtype.itemsize for s in strides])
    if not storage.swapped:
        return view
    return view.byteswap() if dtype.kind == "c" else view.view(f"u{dtype.itemsize}").byteswap().view(dtype)


def numpy_array(data: Any, kind: Inert, shape: Any, fortran: bool, budget: limits.Budget) -> np.ndarray | None:
    """A pickled array of numbers or text. Arrays of objects, records and dates give None."""
    match kind:
        case Inert("numpy.dtype", (str(code), *_), (_, "<" | ">" | "|" | "=" as order, *_)) if re.fullmatch(
            r"[biufcSU][1-9]\d{0,5}", code
        ):
            dtype = np.dtype(order + code)
        case _:
            return None
    budget.spend(len(data))
    if isinstance(data, str):  # Python 2 had one type for text and bytes.
        data = data.encode("latin1")
    if not are_sizes(shape) or math.prod(shape) * dtype.itemsize != len(data):
        raise limits.damaged("a NumPy array's shape does not match its data")
    array = np.frombuffer(data, dtype).reshape(shape, order="F" if fortran else "C")
    return array.astype(dtype.newbyteorder("="), copy=False)


def are_sizes(values: Any) -> bool:
    return (
        isinstance(values, tuple | list)
        and len(values) <= _MAX_AXES
        and all(isinstance(value, int) and 0 <= value < 2**63 for value in values)
    )
