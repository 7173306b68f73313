"""Turns a pickle into a record of what it asks for. Nothing is imported and nothing is called.

`pickle.Unpickler` with a strict `find_class` is not enough: it allocates whatever a length field or memo
index claims, and hashes keys of any depth. So `pickletools` decodes, and this module applies.
"""

import dataclasses
import io
import mmap
import pickletools
from collections.abc import Sequence
from typing import Any, NamedTuple

from checkpoints_convert.reading import limits

# Reads from these return what there is; a real file would first allocate the length asked for.
Stream = io.BytesIO | mmap.mmap

PERSISTENT = "persistent id"

_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
_LITERAL_SUFFIXES = (
    "INT",
    "INT1",
    "INT2",
    "LONG",
    "LONG1",
    "LONG4",
    "FLOAT",
    "STRING",
    "UNICODE",
    "UNICODE8",
)
_LITERALS = {
    opcode.name for opcode in pickletools.opcodes if opcode.name.endswith(_LITERAL_SUFFIXES) or "BYTE" in opcode.name
}


@dataclasses.dataclass(eq=False, repr=False, slots=True)
class Inert:
    """A class, function or object that the file names, kept as data.

    Attributes:
        name: Such as "argparse.Namespace".
        args: What it would have been called with; None for a class or function that is only named.
        state: Its attributes, usually a dict.
        items: Its contents, if it is like a dict or a list.
    """

    name: str
    args: tuple[Any, ...] | None = None
    state: Any = None
    items: Any = None

    def __repr__(self) -> str:
        return f"Inert({self.name!r})"


class Pickle(NamedTuple):
    root: Any
    references: list[Any]  # The persistent ids, by which PyTorch points at data outside the pickle.


def parse(stream: Stream) -> Pickle:
    """Reads one pickle, and leaves `stream` just after it."""
    machine = _Machine()
    try:
        for count, (opcode, argument, _) in enumerate(pickletools.genops(stream)):  # type: ignore[arg-type]
            if count == limits.MAX_INSTRUCTIONS:
                raise limits.excessive(f"its pickle has more than {limits.MAX_INSTRUCTIONS:,} instructions")
            machine.apply(opcode.name, argument)
    except ValueError as error:
        if stream.read(1):
            raise limits.damaged("its pickle cannot be decoded") from error
        raise limits.truncated("its pickle runs past the end of the data") from error
    return Pickle(machine.stack.pop(), machine.references)


def safe_key(key: Any) -> Any:
    """The key itself if it is cheap to hash and compare, or else a wrapper that hashes by identity."""
    if isinstance(key, str | bytes):
        cheap = len(key) <= limits.MAX_NAME_LENGTH
    elif isinstance(key, int):
        cheap = key.bit_length() <= 64
    else:
        cheap = key is None or isinstance(key, float | Inert)
    return key if cheap else Inert("key", (key,))


class _Machine:
    """The pickle stack machine. Sets become lists, so that only dict keys are ever hashed."""

    def __init__(self) -> None:
        self.stack: list[Any] = []
        self.marks: list[int] = []
        self.memo: dict[Any, Any] = {}
        self.references: list[Any] = []

    def apply(self, name: str, argument: Any) -> None:
        stack = self.stack
        match name:
            case _ if name in _LITERALS:
                stack.append(argument)
            case "BINPUT" | "LONG_BINPUT" | "PUT":
                self.memo[safe_key(argument)] = stack[-1]
            case "MEMOIZE":
                self.memo[len(self.memo)] = stack[-1]
            case "BINGET" | "LONG_BINGET" | "GET":
                stack.append(self.memo[argument])
            case "MARK":
                self.marks.append(len(stack))
            case "POP" if self.marks and self.marks[-1] == len(stack):
                self.marks.pop()
            case "POP":
                stack.pop()
            case "POP_MARK":
                self._marked()
            case "DUP":
                stack.append(stack[-1])
            case "APPEND" | "APPENDS" | "ADDITEMS":
                values = self._top(1) if name == "APPEND" else self._marked()
                _contents(stack[-1], list).extend(values)
            case "SETITEM" | "SETITEMS":
                values = self._top(2) if name == "SETITEM" else self._marked()
                _contents(stack[-1], dict).update(_pairs(values))
            case "BUILD":
                state = stack.pop()
                stack[-1].state = state
            case "PROTO" | "FRAME" | "STOP" | "READONLY_BUFFER":
                pass
            case _:
                stack.append(self._create(name, argument))

    def _create(self, name: str, argument: Any) -> Any:
        match name:
            case _ if name in _CONSTANTS:
                return _CONSTANTS[name]
            case "EMPTY_TUPLE":
                return ()
            case "EMPTY_LIST" | "EMPTY_SET":
                return []
            case "EMPTY_DICT":
                return {}
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                return tuple(self._top(int(name[-1])))
            case "TUPLE":
                return tuple(self._marked())
            case "LIST" | "FROZENSET":
                return self._marked()
            case "DICT":
                return _pairs(self._marked())
            case "GLOBAL":
                return _named(*argument.split(" ", 1))
            case "STACK_GLOBAL":
                return _named(*self._top(2))
            case "REDUCE" | "NEWOBJ":
                return _called(*self._top(2))
            case "NEWOBJ_EX":
                return _called(*self._top(3)[:2])
            case "INST":
                return _called(_named(*argument.split(" ", 1)), tuple(self._marked()))
            case "OBJ":
                kind, *args = self._marked()
                return _called(kind, tuple(args))
            case "BINPERSID":
                self.references.append(self.stack.pop())
                return Inert(PERSISTENT, (self.references[-1],))
        raise limits.damaged(f"its pickle uses {name}, which torch.save does not write")

    def _top(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def _marked(self) -> list[Any]:
        start = self.marks.pop()
        values = self.stack[start:]
        del self.stack[start:]
        return values


def _named(module: Any, name: Any) -> Inert:
    if not all(isinstance(part, str) and len(part) <= limits.MAX_NAME_LENGTH for part in (module, name)):
        raise limits.damaged("its pickle has a malformed class name")
    module = "builtins" if module == "__builtin__" else module.replace("numpy._core", "numpy.core")
    return Inert(f"{module}.{name}")


def _called(function: Any, args: Any) -> Inert:
    if not isinstance(function, Inert) or not isinstance(args, tuple):
        raise limits.damaged("its pickle has a malformed call")
    # dill stores a script's classes as calls that would create them.
    return Inert(function.name if function.args is None else "object", args)


def _contents(target: Any, kind: type) -> Any:
    if not isinstance(target, Inert):
        return target
    if target.items is None:
        target.items = kind()
    return target.items


def _pairs(values: Sequence[Any]) -> dict[Any, Any]:
    return dict(zip(map(safe_key, values[::2]), values[1::2], strict=True))
