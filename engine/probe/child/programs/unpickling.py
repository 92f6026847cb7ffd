"""Loads a pickled model without letting the pickle call anything but the functions that rebuild data.

Layers of torch and of the model libraries, and the classes of the code that the user chose, are made without their
constructors. Every other name becomes an inert stand-in, and its module is never imported.
"""

from __future__ import annotations

import _compat_pickle
import enum
import functools
import importlib
import importlib.util
import io
import pickle
import re
import types
import warnings
import zipfile
from typing import Any, ClassVar, Collection

from ..loaders import by_plain_name

_DATA = re.compile(
    r"collections\.(OrderedDict|Counter|defaultdict|deque)|_codecs\.encode|argparse\.Namespace|types\.SimpleNamespace"
    r"|builtins\.(set|frozenset|complex|bytes|bytearray|slice|range|list|dict|tuple|int|float|bool|str|object)"
    r"|functools\.partial|pathlib\.(Pure)?(Posix|Windows)?Path|datetime\.(date|datetime|timedelta)"
    r"|numpy\.(dtype|ndarray|_?core\.(multiarray\.(_reconstruct|scalar)|numeric\._frombuffer))"
    r"|torch\._utils\._rebuild_(tensor(_v[23])?|parameter(_with_state)?|qtensor|sparse_tensor)"
    r"|torch\.(Size|device|\w*Tensor|(storage\.)?\w+Storage|serialization\._get_layout|nn\.parameter\.Parameter)"
    r"|torch\.(bool|per_\w+|(b?float|q?u?int|complex)\d\w*)|torch\.nn\.backends\.thnn\._get_thnn_function_backend"
)
_MODEL_LIBRARY = re.compile(
    r"torch\.(nn|ao\.nn|ao\.quantization|_C\._nn)(\.[a-z_]\w*)*|torchvision\.(models|ops)(\.[a-z_]\w*)*"
    r"|timm\.(models|layers)(\.[a-z_]\w*)*|transformers\.(models(\.\w+)+|activations|pytorch_utils)"
)
_FUNCTIONS_OF_TENSORS = ("torch.nn.functional", "torch._C._nn", "timm.layers.activations", "transformers.activations")
_STOCK_STEPS: dict[int, Any] = pickle._Unpickler.dispatch
_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C.to_bytes(10, "little")
_TORCH_FUNCTIONS = "torch._C._VariableFunctionsClass"  # torch.relu and the like are pickled as its attributes.
_ACTIVATIONS = ("relu", "sigmoid", "tanh", "selu", "celu", "softmax", "log_softmax", "sin", "cos", "exp", "abs")


class StandIn:
    """Takes the place of an object, a class or a function, and does nothing."""

    pickled_name = "an object"

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        return object.__new__(cls)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, dict):
            vars(self).update(state)

    def _ignore(self, *args: Any) -> None:
        pass

    __setitem__ = append = extend = add = _ignore


class RestrictedLoader:
    def __init__(self, chosen: Collection[str], module_classes: Collection[str]) -> None:
        """Takes the names of the user's code as `chosen`, and the names that the file uses as nn.Modules."""
        self.chosen, self.module_classes = chosen, module_classes
        self.callables: list[Any] = []
        self.stand_ins: dict[str, Any] = {}
        self.gone: list[str] = []  # An installed model library no longer has these names.
        self.encoding = "utf-8"

    def load(self, path: str, *, is_plain_pickle: bool) -> Any:
        with warnings.catch_warnings(), by_plain_name(path) as name:
            warnings.simplefilter("ignore")
            try:
                return self._load(name, is_plain_pickle)
            except UnicodeDecodeError:  # Python 2 wrote an array's bytes as text.
                self.encoding = "latin1"
                return self._load(name, is_plain_pickle)

    def _load(self, source: Any, is_plain_pickle: bool) -> Any:
        import torch

        unpickler: Any = type("Unpickler", (_Unpickler,), {"loader": self})
        if is_plain_pickle:
            with open(source, "rb") if isinstance(source, str) else source as file:
                return unpickler(file, encoding=self.encoding).load()
        module = types.ModuleType("restricted_pickle")
        vars(module).update(Unpickler=unpickler, load=lambda file, **options: unpickler(file, **options).load())
        release = tuple(int(part) for part in torch.__version__.split(".")[:2])
        options: dict[str, Any] = {"weights_only": False} if release >= (1, 13) else {}
        if release >= (2, 1) and isinstance(source, str) and zipfile.is_zipfile(source):
            options["mmap"] = True
        return torch.load(source, pickle_module=module, encoding=self.encoding, **options)

    def model_at(self, loaded: Any, route: list[Any]) -> Any:
        """Returns the module that these keys or attributes lead to, or None if they lead to something else."""
        import torch

        for key in route:
            if isinstance(loaded, (list, tuple)) and isinstance(key, int):
                loaded = loaded[key]
            else:
                entries = loaded if isinstance(loaded, dict) else getattr(loaded, "__dict__", {})
                loaded = entries.get(key)
            if isinstance(loaded, bytes):  # skorch keeps its model as a checkpoint within the pickle.
                is_torch_file = loaded.startswith(b"PK") or _LEGACY_MAGIC in loaded[:32]
                loaded = self._load(io.BytesIO(loaded), is_plain_pickle=not is_torch_file)
        return loaded if isinstance(loaded, torch.nn.Module) else None

    def find(self, module: str, name: str) -> Any:
        dotted = f"{module}.{name}"
        replacement = self._replacements().get(dotted)
        if replacement or _DATA.fullmatch(dotted):
            found = replacement or getattr(importlib.import_module(module), name)
            self.callables.append(found)
            return found
        if dotted in self.chosen:
            return functools.reduce(getattr, name.split("."), importlib.import_module(module))
        if _MODEL_LIBRARY.fullmatch(module) and "__" not in module and is_installed(module):
            try:
                found = getattr(importlib.import_module(module), name)
            except (ImportError, AttributeError):
                self.gone.append(dotted)
            else:
                if _is_model_part(module, found):
                    return found
        return self._stand_in(dotted)

    def call(self, function: Any, args: Any) -> Any:
        is_enum = isinstance(function, type) and issubclass(function, enum.Enum)
        if is_enum or any(function is allowed for allowed in self.callables):
            return function(*args)
        name = getattr(function, "pickled_name", None) or getattr(function, "__name__", StandIn.pickled_name)
        return self._stand_in(str(name), may_be_module=False)()

    def _replacements(self) -> dict[str, Any]:
        """Returns safe forms of the functions that would let a pickle reach or call anything."""
        return {
            "builtins.getattr": self._attribute,
            "copyreg._reconstructor": _reconstructed,
            "torch.storage._load_from_bytes": lambda data: self._load(io.BytesIO(data), is_plain_pickle=False),
            "torch._tensor._rebuild_from_type_v2": lambda rebuild, _, args, __: self.call(rebuild, args),
        }

    def _attribute(self, owner: Any, name: str) -> Any:
        import torch

        if getattr(owner, "pickled_name", "") == _TORCH_FUNCTIONS and name in _ACTIVATIONS:
            self.stand_ins.pop(_TORCH_FUNCTIONS, None)
            return getattr(torch, name)
        return self._stand_in(f"the method {name}")

    def _stand_in(self, name: str, *, may_be_module: bool = True) -> Any:
        import torch

        is_module = may_be_module and name in self.module_classes
        known = self.stand_ins.get(name)
        if known is None or issubclass(known, torch.nn.Module) != is_module:
            base = torch.nn.Module if is_module else StandIn
            self.stand_ins[name] = type(name.rpartition(".")[2] or "Unnamed", (base,), {"pickled_name": name})
        return self.stand_ins[name]


def is_installed(module: str) -> bool:
    """Tells whether the module's top package is there, without importing it."""
    package = module.partition(".")[0]
    return package != "__main__" and package.isidentifier() and importlib.util.find_spec(package) is not None


def _is_model_part(module: str, found: Any) -> bool:
    import torch

    if not isinstance(found, type):
        return module in _FUNCTIONS_OF_TENSORS and isinstance(found, (types.FunctionType, types.BuiltinFunctionType))
    is_own_class = bool(_MODEL_LIBRARY.fullmatch(found.__module__))
    is_hook = module.startswith("torch.nn.utils.")
    is_setting = issubclass(found, enum.Enum) or found.__name__.endswith("Config")
    return is_own_class and (issubclass(found, torch.nn.Module) or is_hook or is_setting)


def _reconstructed(kind: Any, base: Any, state: Any) -> Any:
    """Makes an object as protocols 0 and 1 do, but calls no constructor other than a plain container's."""
    if base not in (dict, list) or not issubclass(kind, base):
        return kind.__new__(kind)
    made = base.__new__(kind)
    base.__init__(made, state)
    return made


class _Unpickler(pickle._Unpickler):
    """This is Python's own unpickler, in the pure Python form whose steps can be replaced."""

    loader: RestrictedLoader
    stack: list[Any]

    def find_class(self, module: str, name: str) -> Any:
        module, name = _compat_pickle.NAME_MAPPING.get((module, name), (module, name))
        return self.loader.find(_compat_pickle.IMPORT_MAPPING.get(module, module), name)

    def _instantiate(self, kind: Any, args: Any) -> None:
        self.stack.append(self.loader.call(kind, args))

    def _reduce(self) -> None:
        args = self.stack.pop()
        self.stack[-1] = self.loader.call(self.stack[-1], args)

    def _build(self) -> None:
        if isinstance(self.stack[-2], (type, types.FunctionType, types.MethodType)):
            raise pickle.UnpicklingError("the pickle would change a class or a function")
        _STOCK_STEPS[pickle.BUILD[0]](self)

    dispatch: ClassVar[dict[int, Any]] = {**_STOCK_STEPS, pickle.REDUCE[0]: _reduce, pickle.BUILD[0]: _build}
