"""Runs two models of one layout with the same random weights, to see whether their code differs only in its wording."""

from __future__ import annotations

import contextlib
from typing import Any

# A second, larger input shows the activations that differ only far from zero, as ReLU and ReLU6 do.
INPUT_SCALES = (1, 30)


def give_same_outputs(first: Any, second: Any) -> bool:
    """Returns False wherever a run cannot show that they do, as for a large model or one whose input is not known."""
    with contextlib.suppress(Exception):  # The user's `forward` raises whatever it likes at a made-up input.
        return _compare(first, second)
    return False


def _compare(first: Any, second: Any) -> bool:
    import numpy as np
    import torch

    from ..runnable import RunnableModule
    from ..samples import find_sample

    models = [RunnableModule(first), RunnableModule(second)]
    for key, tensor in models[0].slots.items():
        if tensor.is_floating_point():
            noise = torch.randn(tensor.shape) / max(tensor[0].numel() if tensor.ndim else 1, 1) ** 0.5
            tensor.data.copy_(noise.abs() + 0.5 if key.endswith("running_var") else noise)
        models[1].slots[key].data.copy_(tensor)
    accepted = find_sample({}, list(models), [(), ()])
    for scale in INPUT_SCALES:
        outputs = []
        for model, call in zip(models, accepted.calls):

            def scaled(array: Any, model: Any = model, scale: int = scale) -> Any:
                return model.tensor(array * scale if array.dtype.kind == "f" else array)

            result = model.call([*map(scaled, call.args)], {name: scaled(one) for name, one in call.kwargs.items()})
            outputs.append([model.array(tensor) for tensor in model.floats_in(result)])
        if [one.shape for one in outputs[0]] != [one.shape for one in outputs[1]]:
            return False
        if not any(one.std() > 0 for one in outputs[0]):
            return False
        if not all(np.abs(a - b).max() <= 1e-5 * np.abs(a).max() for a, b in zip(*outputs)):
            return False
    return True
