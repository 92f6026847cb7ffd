"""Tells whether the code of two models differs only in its wording, by tracing them or by running them."""

from __future__ import annotations

import contextlib
from typing import Any

from .behaviour import behaviour

# A second, larger input shows the activations that differ only far from zero, as ReLU and ReLU6 do.
INPUT_SCALES = (1, 30)


def give_same_outputs(first: Any, second: Any) -> bool:
    """Returns False wherever neither their traces nor a run with equal weights shows that they do."""
    # The user's `forward` raises whatever it likes at a stand-in for a tensor, or at a made-up input.
    with contextlib.suppress(Exception):
        if _steps(first) == _steps(second):
            return True
    with contextlib.suppress(Exception):
        return _compare(first, second)
    return False


def _steps(model: Any) -> list[Any]:
    """Returns the operations that `forward` does, which torch.fx can list without an input."""
    import torch.fx

    graph = torch.fx.Tracer().trace(model.eval())
    places = {node: number for number, node in enumerate(graph.nodes)}
    steps = []
    for node in graph.nodes:
        target = None if node.op == "placeholder" else node.target
        if node.op == "get_attr" and target not in model.state_dict():
            raise ValueError("a tensor that no checkpoint holds may differ between the two")
        layer = behaviour(model.get_submodule(target)) if node.op == "call_module" else None
        steps.append(
            (node.op, target, layer, torch.fx.node.map_arg((node.args, node.kwargs), lambda one: [places[one]]))
        )
    return steps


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
