"""Makes the standard unpickler inert: a name stays a name, and a call becomes a record of that call."""

import _compat_pickle
import math
import operator
import pickle
import struct
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, BinaryIO, ClassVar

from ...base import limits
from ...base.frozen import frozen
from ...base.progress import allow_cancel
from ...core.blobs import Blob
from .dense_records import RUN_BYTES, RecordReader, enforce_limit_ahead
from .step_count import enforce_step_limit_ahead

INLINE = 1024  # longer bytes stay in the file
INLINE_TEXT = 1 << 14
MANY_TENSORS = 50_000  # from here it pays to count the rest before reading them
MANY_STEPS = 500_000  # and the same holds for steps


@frozen(slots=True)
class Name:
    module: str
    name: str

    def __str__(self) -> str:
        return f"{self.module}.{self.name}"

    def __call__(self, *args: Any) -> "Call":
        return Call(self, args)


class Call:
    """Dicts and sets are calls too, so that nothing from the file is hashed before it has been looked at."""

    __slots__ = ("args", "function", "items", "pairs", "state")

    def __init__(self, function: Any, args: tuple[Any, ...] = ()) -> None:
        self.function, self.args = function, args
        self.state: Any = None
        self.items: list[Any] = []
        self.pairs: list[tuple[Any, Any]] = []

    def __call__(self, *args: Any) -> "Call":
        return Call(self, args)

    def __del__(self) -> None:
        """Lets the window's thread run while a large index is freed, which would otherwise be one long call in C."""

    def __setitem__(self, key: Any, value: Any) -> None:
        self.pairs.append((key, value))

    def append(self, item: Any) -> None:
        self.items.append(item)

    add = append

    def extend(self, items: Iterable[Any]) -> None:
        self.items += items


@frozen(slots=True)
class LongText:
    """UTF-8 left in the file. Protocol 2 stores an array's bytes as text."""

    blob: Blob


DICT = Name("", "dict")
SET = Name("", "set")
FROZENSET = Name("", "frozenset")
PERSISTENT = Name("", "persistent_id")
ORDERED_DICT = Name("collections", "OrderedDict")
REBUILD_TENSOR = Name("torch._utils", "_rebuild_tensor_v2")
JOBLIB_ARRAY = Name("joblib.numpy_pickle", "NumpyArrayWrapper")
_BY_IDENTITY = {name: name for name in (ORDERED_DICT, REBUILD_TENSOR, JOBLIB_ARRAY)}


@dataclass
class Pickle:
    value: Any
    end: int
    names: set[Name]
    opcodes: set[int]
    references: list[Any]  # the persistent ids
    # On request: the opcode, start and end of each step that made a value, and that value.
    places: list[tuple[int, int, int, Any]] = field(default_factory=list)


def unpickle(blob: Blob, start: int = 0, locate: bool = False) -> Pickle:
    machine = _Machine(blob, start, locate)
    try:
        return machine.run()
    finally:
        del machine.read  # a cycle, which would keep the whole memo


def _sized(layout: str, make: Callable[["_Machine", int], Any]) -> Callable[[Any], None]:
    size = struct.Struct(layout)
    return lambda self: self.append(make(self, size.unpack(self.exactly(size.size))[0]))


class _Machine(pickle._Unpickler):
    stack: list[Any]
    memo: dict[int, Any]
    pop_mark: Callable[[], list[Any]]
    load_mark: Callable[[], None]

    def __init__(self, blob: Blob, start: int, locate: bool) -> None:
        self.blob = blob
        self.locate = locate
        self.file: BinaryIO = blob.open()
        self.file.seek(start)
        super().__init__(self.file, encoding="utf-8", errors="surrogateescape")
        self.read = self.exactly
        self.stack = []
        self.proto = 0
        self.metastack: list[Any] = []
        self.append = self.stack.append
        self.names: set[Name] = set()
        self.references: list[Any] = []
        self.records = RecordReader(self.memo, REBUILD_TENSOR, ORDERED_DICT)

    def run(self) -> Pickle:
        read = self.file.read
        dispatch = self.dispatch
        locate = self.locate
        opcodes: set[int] = set()
        places: list[tuple[int, int, int, Any]] = []
        counted_to = 0
        for step in range(limits.PICKLE_STEPS):
            if not step % 4096:
                allow_cancel()
                if step >= MANY_STEPS and self.file.tell() > counted_to:
                    counted_to = enforce_step_limit_ahead(self.blob, self.file.tell(), step)
            start = self.file.tell() if locate else 0
            if not (code := read(1)):
                raise EOFError
            if code == pickle.STOP:
                return Pickle(self.stack.pop(), self.file.tell(), self.names, opcodes, self.references, places)
            opcodes.add(code[0])
            dispatch[code[0]](self)
            if locate:
                places.append((code[0], start, self.file.tell(), self.stack[-1] if self.stack else None))
        limits.enforce(limits.PICKLE_STEPS + 1, limits.PICKLE_STEPS, "steps in a pickle")
        raise AssertionError

    def exactly(self, size: int) -> bytes:
        """Reads this many bytes. The declared size is checked before anything is allocated for it."""
        if size > INLINE_TEXT:
            self.blob.part(self.file.tell(), size)
            limits.enforce(size, limits.HEADER_BYTES, "bytes in one pickled value")
        data = self.file.read(size)
        if len(data) != size:
            raise EOFError
        return data

    def readline(self) -> bytes:
        line = self.file.readline(limits.HEADER_BYTES + 1)
        limits.enforce(len(line), limits.HEADER_BYTES, "bytes in one pickled value")
        if not line.endswith(b"\n"):
            raise EOFError
        return line

    def skipped(self, size: int) -> Blob:
        part = self.blob.part(self.file.tell(), size)
        self.file.seek(size, 1)
        return part

    def find_class(self, module: str, name: str) -> Name:
        # Protocols 0 to 2 use Python 2's names.
        module, name = _compat_pickle.NAME_MAPPING.get((module, name), (module, name))
        module = _compat_pickle.IMPORT_MAPPING.get(module, module)
        found = Name(module.replace("sklearn.externals.joblib", "joblib"), name)
        if not found.module:
            raise ValueError("a name without a module")
        self.names.add(found)
        return _BY_IDENTITY.get(found, found)

    def persistent_load(self, pid: Any) -> Call:
        self._refer([pid])
        return Call(PERSISTENT, (pid,))

    def _refer(self, pids: list[Any]) -> None:
        were_few = len(self.references) < MANY_TENSORS
        self.references += pids
        if were_few and len(self.references) >= MANY_TENSORS:
            enforce_limit_ahead(self.blob, self.file.tell(), len(self.references))

    def _mark(self) -> None:
        if self.stack and self.stack[-1] is REBUILD_TENSOR and not self.locate:
            allow_cancel()
            data = self.file.read(RUN_BYTES)
            values, length = self.records.read_run(data)
            self.file.seek(length - len(data), 1)
            if values:
                self.stack[-1:] = values
                self._refer([dense.pid for dense in values[::2]])
                return
        self.load_mark()

    def _instantiate(self, function: Any, args: list[Any]) -> None:
        self.append(Call(function, tuple(args)))

    def _bytes(self, size: int) -> bytes | Blob:
        return self.exactly(size) if size < INLINE else self.skipped(size)

    def _text(self, size: int) -> str | LongText:
        return str(self.exactly(size), "utf-8", "surrogatepass") if size < INLINE_TEXT else LongText(self.skipped(size))

    def _python2_text(self, size: int) -> str | Blob:
        return str(self.exactly(size), "utf-8", "surrogateescape") if size < INLINE_TEXT else self.skipped(size)

    def _call(self) -> None:
        args = self.stack.pop()
        if type(args) is not tuple:
            raise ValueError("a call without a tuple of arguments")
        self.stack[-1] = Call(self.stack[-1], args)

    def _call_with_keywords(self) -> None:
        keywords = self.stack.pop()
        self._call()
        self.stack[-1].pairs = keywords.pairs

    def _build(self) -> None:
        state = self.stack.pop()
        if not isinstance(self.stack[-1], Call):
            raise ValueError("state for something that is not an object")
        self.stack[-1].state = state
        if self.stack[-1].function is JOBLIB_ARRAY:
            self.stack[-1].args = (self._joblib_values(state),)

    def _joblib_values(self, state: Call) -> Any:
        """Reads an array's bytes, which joblib writes into the stream straight after the object that describes them."""
        fields = {key: value for key, value in state.pairs if isinstance(key, str)}
        dtype = fields["dtype"]
        # A dtype's state has the size of a text or a record, and flags that say whether it holds objects.
        code, stated_size, flags = dtype.args[0], dtype.state[5], dtype.state[7]
        if flags & 1:
            inner = unpickle(self.blob, self.file.tell())
            self.names |= inner.names
            self.file.seek(inner.end)
            return inner.value
        if fields.get("numpy_array_alignment_bytes") is not None:
            self.exactly(self.exactly(1)[0])
        limits.enforce(len(fields["shape"]), limits.RANK, "axes in one tensor")
        item_size = stated_size if stated_size >= 0 else int(code[1:])
        return self.skipped(math.prod(map(operator.index, (item_size, *fields["shape"]))))

    def _marked(self, kind: Name) -> None:
        items = self.pop_mark()
        made = Call(kind)
        if kind is DICT:
            made.pairs = list(zip(items[::2], items[1::2], strict=True))
        else:
            made.items = items
        self.append(made)

    def _unsupported(self) -> None:
        raise ValueError("the pickle needs data from outside the file")

    _own: ClassVar[dict[bytes, Callable[[Any], Any]]] = {
        pickle.MARK: _mark,
        pickle.FRAME: lambda self: self.exactly(8),
        pickle.BINBYTES: _sized("<I", _bytes),
        pickle.BINBYTES8: _sized("<Q", _bytes),
        pickle.BYTEARRAY8: _sized("<Q", _bytes),
        pickle.BINUNICODE: _sized("<I", _text),
        pickle.BINUNICODE8: _sized("<Q", _text),
        pickle.BINSTRING: _sized("<I", _python2_text),
        pickle.EMPTY_DICT: lambda self: self.append(Call(DICT)),
        pickle.EMPTY_SET: lambda self: self.append(Call(SET)),
        pickle.DICT: lambda self: self._marked(DICT),
        pickle.FROZENSET: lambda self: self._marked(FROZENSET),
        pickle.REDUCE: _call,
        pickle.NEWOBJ: _call,
        pickle.NEWOBJ_EX: _call_with_keywords,
        pickle.BUILD: _build,
        pickle.READONLY_BUFFER: lambda self: None,
        **dict.fromkeys((pickle.EXT1, pickle.EXT2, pickle.EXT4, pickle.NEXT_BUFFER), _unsupported),
    }
    dispatch: ClassVar[dict[int, Callable[[Any], Any]]] = {
        **pickle._Unpickler.dispatch,
        **{code[0]: step for code, step in _own.items()},
    }
