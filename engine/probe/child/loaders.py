"""Runs a framework's own loader on files that Checkpoint Doctor wrote."""

from __future__ import annotations

import contextlib
import functools
import os
import pickle
import re
import sys
import types
from typing import Any, Callable, Iterator

# All that our own pickler names.
_WRITTEN = re.compile(
    r"collections\.(OrderedDict|Counter)|(__builtin__|builtins)\.(set|complex)|_codecs\.encode"
    r"|torch\._utils\._rebuild_\w+|torch\.serialization\._get_layout|torch\.(storage\.)?\w+Storage"
    r"|torch\.(Size|device|bool|per_\w+|(b?float|q?u?int|b?complex|bits)\d\w*)"
)


def load_files(loader: dict[str, Any], files: list[str], framework: str) -> tuple[str, Any]:
    """Runs a writer's loading call on each file. Returns the loader's name, and what it read with shards joined."""
    names: dict[str, Any] = {}
    parts = []
    with careful_loading(framework):
        exec("\n".join(loader["imports"]), names)
        for file in files:
            with by_plain_name(file) as names["path"]:
                parts.append(eval(loader["call"], names))
    joined = parts[0] if len(parts) == 1 else {name: value for part in parts for name, value in part.items()}
    title = "MindSpore" if framework == "mindspore" else framework
    return f"{loader['name']} ({title} {sys.modules[framework].__version__})", joined


@contextlib.contextmanager
def careful_loading(framework: str) -> Iterator[None]:
    """Makes a plain torch.load map its file, and read nothing but data, whatever the release of torch."""
    if framework == "mindspore":
        _warm_up_mindspore()
        yield
        return
    import torch

    stock_load = torch.load
    torch.load = functools.partial(_load_as_data, stock_load)
    try:
        yield
    finally:
        torch.load = stock_load


def _load_as_data(stock_load: Callable[..., Any], file: Any, *arguments: Any, **options: Any) -> Any:
    import torch

    release = tuple(int(part) for part in torch.__version__.split(".")[:2])
    if release < (2, 6):
        # There the default load has no restrictions, and weights_only, if it exists, refuses much that is sound.
        options.pop("weights_only", None)
        options["pickle_module"] = _restricted_pickle()
    else:
        options["weights_only"] = True
    if release >= (2, 1) and isinstance(file, str) and _is_zip(file):
        options["mmap"] = True
    return stock_load(file, *arguments, **options)


def _is_zip(path: str) -> bool:
    with open(path, "rb") as file:
        return file.read(2) == b"PK"


def _restricted_pickle() -> types.ModuleType:
    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            if not _WRITTEN.fullmatch(f"{module}.{name}"):
                raise pickle.UnpicklingError(f"{module}.{name} is not plain data")
            return super().find_class(module, name)

    module = types.ModuleType("restricted_pickle")
    vars(module).update(Unpickler=Unpickler, load=lambda file, **options: Unpickler(file, **options).load())
    return module


@contextlib.contextmanager
def by_plain_name(file: str) -> Iterator[str]:
    """Yields an ASCII name for a staged file.

    torch maps a file by its path as UTF-8, which a folder's name may not be.
    """
    if file.isascii():
        yield file
        return
    before = os.getcwd()
    os.chdir(os.path.dirname(file))
    try:
        yield os.path.basename(file)
    finally:
        os.chdir(before)


def _warm_up_mindspore() -> None:
    """Gets MindSpore 2.10's first exchange with NumPy 2 out of the way. That one fails, and later ones work."""
    import mindspore

    with contextlib.suppress(SystemError):
        mindspore.Tensor([1.0]).asnumpy()
