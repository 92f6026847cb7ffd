"""Keeps a mapped file of weights from counting as a second copy of the model while it is loaded."""

from __future__ import annotations

import contextlib
from typing import Any, Iterator

from .building import is_cell
from .mapped import MappedFiles


@contextlib.contextmanager
def releasing_pages(model: Any, stored: dict[str, Any], file: str) -> Iterator[None]:
    """Gives back each layer's pages as soon as load_state_dict has copied them. `stored` has each key's bytes."""
    mapped = MappedFiles([file])
    by_layer: dict[str, list[Any]] = {}
    for key, data in stored.items():
        if len(data):
            by_layer.setdefault(key.rpartition(".")[0], []).append(data)
    with contextlib.ExitStack() as hooks:
        for name, module in [] if is_cell(model) else model.named_modules():

            def release(*_: Any, name: str = name) -> None:
                for data in by_layer.get(name, ()):
                    mapped.release(data)

            # Old releases of torch have no such hook, and a scripted module refuses it.
            with contextlib.suppress(AttributeError, RuntimeError):
                hooks.callback(module.register_load_state_dict_post_hook(release).remove)
        yield
