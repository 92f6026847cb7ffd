"""Keeps a mapped file of weights from counting as a second copy of the model while it is loaded."""

from __future__ import annotations

import contextlib
import sys
from typing import Any

from .mapped import MappedFiles
from .raw import torch_bytes

RUN = 1 << 22  # So many values are copied before their pages are given back.


def releasing_pages(file: str) -> contextlib.AbstractContextManager[Any]:
    """Makes each copy out of the mapped file give back its pages as it goes, as those of load_state_dict then do."""
    mapped = MappedFiles([file])
    if not mapped.ranges or "torch" not in sys.modules:
        return contextlib.nullcontext()
    import torch
    from torch.overrides import TorchFunctionMode

    class CopyInRuns(TorchFunctionMode):  # type: ignore[misc]
        is_file_changed = False

        def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            if self.is_file_changed or not args or not _is_plain(args[0]):
                return function(*args, **(kwargs or {}))
            if not mapped.holds(args[0].data_ptr()):
                if function is torch.Tensor.copy_ and len(args) == 2 and _can_copy_in_runs(*args):
                    return _copy_in_runs(args[0], args[1], mapped)
                return function(*args, **(kwargs or {}))
            # A model's hook may change stored values in place. Pages that we gave back would lose that change.
            version = args[0]._version
            result = function(*args, **(kwargs or {}))
            self.is_file_changed = args[0]._version != version or function is torch.Tensor.numpy
            return result

    return CopyInRuns()


def _is_plain(value: Any) -> bool:
    import torch

    if type(value) not in (torch.Tensor, torch.nn.Parameter) or value.device.type != "cpu":
        return False
    return value.layout == torch.strided and not (value.is_quantized or value.is_nested or value.is_inference())


def _can_copy_in_runs(destination: Any, source: Any) -> bool:
    if not _is_plain(source) or source.shape != destination.shape:
        return False
    return bool(source.is_contiguous() and destination.is_contiguous())


def _copy_in_runs(destination: Any, source: Any, mapped: MappedFiles) -> Any:
    flat_destination = destination.detach().view(-1)
    flat_source = source.detach().view(-1)
    for start in range(0, source.numel(), RUN):
        stop = start + RUN
        flat_destination[start:stop].copy_(flat_source[start:stop])
        mapped.release(torch_bytes(flat_source[:stop]))  # A read also maps some pages before it again.
    return destination
