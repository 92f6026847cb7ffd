"""Works with a model that lives in this process. Its framework is already imported by its owner."""

import os
import sys
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ..core.architecture import Architecture
from ..core.dtypes import DTYPES
from ..core.scratch import spill
from ..core.tensor import Tensor
from .child.layout import describe
from .child.raw import mindspore_bytes


def architecture_of(model: Any) -> Architecture:
    target = Architecture.from_layout(type(model).__name__, describe(model), None)
    # bitsandbytes keeps a layer's settings as the bytes of a JSON text, whose length depends on the values.
    texts = {key: slot._replace(shape=None) for key, slot in target.slots.items() if ".quant_state." in key}
    return replace(target, slots={**target.slots, **texts})


def is_first_rank() -> bool:
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return bool(distributed.get_rank() == 0)
    return (os.environ.get("RANK") or os.environ.get("RANK_ID") or "0") == "0"


def cell_values(cell: Any) -> dict[str, Tensor]:
    """Holds a copy of a MindSpore Cell's parameters, in a temporary file."""
    values = {}
    for parameter in cell.get_parameters():
        dtype = DTYPES[str(parameter.dtype).lower()]
        data = mindspore_bytes(_retried(parameter.init_data))
        values[parameter.name] = Tensor(dtype, tuple(parameter.shape), spill([data]))
    return values


def fill_cell(cell: Any, tensors: Mapping[str, Tensor]) -> None:
    import mindspore

    for parameter in cell.get_parameters():
        if tensor := tensors.get(parameter.name):
            values = tensor.values().reshape(tensor.shape).copy()
            parameter.set_data(_retried(mindspore.Tensor, values, parameter.dtype))


def _retried(function: Any, *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except SystemError:  # MindSpore 2.10's first call in a process fails under NumPy 2.
        return function(*arguments)
