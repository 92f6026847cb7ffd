"""The frameworks' own loaders, as a user would call them. Each gives its name and what it loaded."""

from __future__ import annotations

import contextlib
import os
import pickle
import re
import types
from typing import Any, Iterator

# All that our own pickler names.
_WRITTEN = re.compile(
    r"collections\.(OrderedDict|Counter)|(__builtin__|builtins)\.(set|complex)|_codecs\.encode"
    r"|torch\._utils\._rebuild_\w+|torch\.serialization\._get_layout|torch\.(storage\.)?\w+Storage"
    r"|torch\.(Size|device|bool|per_\w+|(b?float|q?u?int|b?complex|bits)\d\w*)"
)


def load_torch(form: str, files: list[str]) -> tuple[str, Any]:
    import torch

    parts = []
    for file in files:
        with _by_plain_name(file) as name:
            loader, part = _load_torch_file(form, name)
        parts.append(part)
    joined = parts[0] if len(parts) == 1 else {name: value for part in parts for name, value in part.items()}
    return f"{loader} (torch {torch.__version__})", joined


def _load_torch_file(form: str, file: str) -> tuple[str, Any]:
    import torch

    if form == "safetensors":
        from safetensors.torch import load_file

        return "safetensors.torch.load_file", load_file(file)
    if form == "npz":
        import numpy

        return "numpy.load", {name: torch.from_numpy(array) for name, array in numpy.load(file).items()}
    release = tuple(int(part) for part in torch.__version__.split(".")[:2])
    options: dict[str, Any] = {"weights_only": True}
    if release < (2, 6):
        # There the default load has no restrictions, and weights_only, if it exists, refuses much that is sound.
        options = {"pickle_module": _restricted_pickle()}
    if form == "torch" and release >= (2, 1):
        options["mmap"] = True
    return "torch.load", torch.load(file, **options)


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
def _by_plain_name(file: str) -> Iterator[str]:
    """Mapping a file takes its path as UTF-8, which a folder's name may not be. Our staged names are ASCII."""
    if file.isascii():
        yield file
        return
    before = os.getcwd()
    os.chdir(os.path.dirname(file))
    try:
        yield os.path.basename(file)
    finally:
        os.chdir(before)


def load_mindspore(form: str, files: list[str]) -> tuple[str, Any]:
    import mindspore

    # MindSpore 2.10's first exchange with NumPy 2 fails, and later ones work.
    with contextlib.suppress(SystemError):
        mindspore.Tensor([1.0]).asnumpy()
    options = {"format": "safetensors"} if form == "safetensors" else {"crc_check": True}
    loaded = {name: value for file in files for name, value in mindspore.load_checkpoint(file, **options).items()}
    return f"mindspore.load_checkpoint (MindSpore {mindspore.__version__})", loaded
