"""Gives a parsed pickle its meaning: known calls become arrays and containers, and the rest stay inert."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from checkpoints_convert.reading import arrays, limits
from checkpoints_convert.reading.arrays import Storage
from checkpoints_convert.reading.pickles import PERSISTENT, Inert, safe_key

# Finds the data of a storage from its key, element type and element count.
FindStorage = Callable[[str, np.dtype, int], Storage]


class Reference(NamedTuple):
    """A pickle's pointer to a storage. Early files may point at a `window` of it: (start, count)."""

    key: str
    dtype: np.dtype
    elements: int
    window: tuple[int, int] | None


def storage_reference(persistent_id: Any) -> Reference | None:
    """None for the other kind of persistent id, which is a module's class with its source text."""
    match persistent_id:
        case ("module", Inert(), *_):
            return None
        case ("storage", Inert() as kind, str(key), _, int(count), *rest) if (
            arrays.are_sizes([count]) and len(key) <= limits.MAX_NAME_LENGTH
        ):
            match rest:
                case [] | [None]:
                    return Reference(key, arrays.storage_dtype(kind), count, None)
                case [(_, int(start), int(length))] if start >= 0 and 0 <= length <= count - start:
                    return Reference(key, arrays.storage_dtype(kind), count, (start, length))
    raise limits.damaged("its pickle has a malformed reference to a storage")


def resolve(root: Any, find_storage: FindStorage, budget: limits.Budget) -> Any:
    """Rebuilds the tree under `root`. What the pickle shares stays shared, and cycles stay cycles."""
    return _Resolver(find_storage, budget).visit(root, 0)


class _Visited(NamedTuple):
    value: Any
    size: int
    height: int


class _Resolver:
    """Visits each object once, but charges for it at every mention, as a later walk of the tree would pay."""

    def __init__(self, find_storage: FindStorage, budget: limits.Budget) -> None:
        self.find_storage = find_storage
        self.bytes = budget
        self.objects = limits.Budget(
            limits.MAX_OBJECTS, f"its shared parts expand to more than {limits.MAX_OBJECTS:,} objects"
        )
        self.visited: dict[int, _Visited] = {}
        self.deepest = 0

    def visit(self, node: Any, depth: int) -> Any:
        if not isinstance(node, list | tuple | dict | Inert):
            self.objects.spend(1)
            return node
        known = self.visited.get(id(node))
        reach = depth + (known.height if known else 0)
        if reach > limits.MAX_DEPTH:
            raise limits.excessive(f"its objects are nested more than {limits.MAX_DEPTH} deep")
        self.objects.spend(known.size if known else 1)
        if known:
            self.deepest = max(self.deepest, reach)
            return known.value
        if len(self.visited) >= limits.MAX_CONTAINERS:
            raise limits.excessive(f"it has more than {limits.MAX_CONTAINERS:,} containers")
        left, outer, self.deepest = self.objects.left, self.deepest, depth
        value = self._copy(node, depth + 1)
        self.visited[id(node)] = _Visited(value, 1 + left - self.objects.left, self.deepest - depth)
        self.deepest = max(self.deepest, outer)
        return value

    def _copy(self, node: Any, depth: int) -> Any:
        if isinstance(node, tuple):
            return tuple([self.visit(child, depth) for child in node])
        # Registered before it is filled, since its children may point back at it.
        copy: Any = Inert(node.name) if isinstance(node, Inert) else type(node)()
        self.visited[id(node)] = _Visited(copy, 1, 0)
        if isinstance(node, list):
            copy.extend([self.visit(child, depth) for child in node])
        elif isinstance(node, dict):
            copy.update({safe_key(self.visit(k, depth)): self.visit(v, depth) for k, v in node.items()})
        else:
            copy.args = self.visit(node.args, depth)
            copy.state = self.visit(node.state, depth)
            copy.items = self.visit(node.items, depth)
            return self._rebuild(copy)
        return copy

    def _rebuild(self, call: Inert) -> Any:
        if call.args is None:
            return call
        if call.name == PERSISTENT:
            return self._storage(call.args[0])
        rebuilder = {"torch": _from_torch, "numpy": _from_numpy, "dill": _from_numpy}
        value = rebuilder.get(call.name.partition(".")[0], _from_python)(call, self.bytes)
        return call if value is None else value

    def _storage(self, persistent_id: Any) -> Any:
        reference = storage_reference(persistent_id)
        if reference is None:
            return persistent_id[1]
        storage = self.find_storage(reference.key, reference.dtype, reference.elements)
        if reference.window:
            start, length = (number * storage.dtype.itemsize for number in reference.window)
            storage = storage._replace(data=storage.data[start : start + length])
        return storage


def _from_torch(call: Inert, budget: limits.Budget) -> Any:
    match call.name.rpartition(".")[2], call.args:
        case "_rebuild_tensor" | "_rebuild_tensor_v2", (Storage() as storage, offset, shape, strides, *rest):
            return _apply_flags(arrays.tensor(storage, offset, shape, strides, budget), *rest[2:3])
        case "_rebuild_tensor_v3", (
            Storage() as storage,
            offset,
            shape,
            strides,
            _,
            _,
            Inert() as kind,
            *rest,
        ):
            if (dtype := arrays.torch_dtype(kind)) is None:
                return None
            view = arrays.tensor(storage._replace(dtype=dtype), offset, shape, strides, budget)
            return _apply_flags(view, *rest[:1])
        case "_rebuild_tensor" | "_rebuild_tensor_v2" | "_rebuild_tensor_v3", _:
            raise limits.damaged("a tensor has no storage")
        case "_rebuild_parameter" | "_rebuild_parameter_with_state" | "Parameter", (data, *_):
            return data
        case "_rebuild_from_type" | "_rebuild_from_type_v2", (Inert() as function, _, tuple(args), _):
            inner = Inert(function.name, args)
            value = None if "_from_type" in inner.name else _from_torch(inner, budget)
            return inner if value is None else value
        case (
            "_rebuild_device_tensor_from_cpu_tensor" | "_rebuild_device_tensor_from_numpy" | "_rebuild_xla_tensor",
            (np.ndarray() as data, Inert() as kind, *_),
        ):
            dtype = arrays.storage_dtype(kind)
            budget.spend(data.size * dtype.itemsize)
            return data.astype(dtype, copy=False)
        case "Size", (tuple(sizes),):
            return sizes
    return None


def _apply_flags(array: np.ndarray, flags: dict[str, bool] | None = None) -> np.ndarray:
    """PyTorch negates and conjugates lazily, and saves the flag rather than the result."""
    if flags and flags.get("conj"):
        array = np.asarray(np.conj(array))
    if flags and flags.get("neg"):
        array = np.asarray(np.negative(array))
    return array


def _from_numpy(call: Inert, budget: limits.Budget) -> Any:
    match call:
        case Inert("numpy.core.multiarray._reconstruct", _, (_, shape, kind, fortran, data)):
            return arrays.numpy_array(data, kind, shape, bool(fortran), budget)
        case Inert("dill._dill._create_array", (_, _, (_, shape, kind, fortran, data), *_)):
            return arrays.numpy_array(data, kind, shape, bool(fortran), budget)
        case Inert("numpy.core.numeric._frombuffer", (data, kind, shape, "C" | "F" as order, *_)):
            return arrays.numpy_array(data, kind, shape, order == "F", budget)
        case Inert("numpy.core.numeric._frombuffer", (data, kind, shape, "K", tuple(axes))):
            array = arrays.numpy_array(data, kind, shape, False, budget)
            return None if array is None else array.transpose(axes)
        case Inert("numpy.core.multiarray.scalar", (kind, data)):
            array = arrays.numpy_array(data, kind, (), False, budget)
            return None if array is None else array[()]
    return None


def _from_python(call: Inert, budget: limits.Budget) -> Any:
    match call.name, call.args:
        case "collections.OrderedDict", (list(pairs),):  # As Python 2 wrote it.
            budget.spend(200 * len(pairs))
            return {safe_key(key): value for key, value in pairs}
        case "collections.OrderedDict" | "collections.defaultdict", _:
            return {} if call.items is None else call.items
        case "builtins.set" | "builtins.frozenset", (list(members),):
            return members
        case "builtins.bytes", ():
            return b""
        case "_codecs.encode", (str(text), "latin1"):  # Protocol 2 has no instruction for bytes.
            budget.spend(len(text))
            return text.encode("latin1")
    return None
