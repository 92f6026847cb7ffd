"""Runs written code beside the model that it was written from, with the same weights."""

from __future__ import annotations

from typing import Any, Callable

from ..building import build
from ..runnable import CannotRun, RunnableModule
from ..samples import find_sample
from ..user_code.confinement import confined, lock_for_good
from .cases import Case, Mismatch, compare


def run(request: dict[str, Any], send: Callable[..., None]) -> dict[str, str]:
    from safetensors.torch import load_file

    original = build(request["target"])
    lock_for_good()
    names: dict[str, Any] = {"__name__": "model"}
    exec(request["source"], names)
    with confined():
        copy = names["build"]()
    for model in (original, copy):
        model.load_state_dict(load_file(request["weights"]))
    try:
        return {"input": input_with_same_outputs(request, RunnableModule(original), RunnableModule(copy))}
    except CannotRun as reason:
        return {"why_not": str(reason)}
    except Mismatch as mismatch:
        return {"mismatch": str(mismatch)}


def input_with_same_outputs(request: dict[str, Any], original: RunnableModule, copy: RunnableModule) -> str:
    """Describes the input that both were run on. Raises CannotRun if none fits, and Mismatch if they differ."""
    sample, (call,), _ = find_sample(request, [original], [[]])

    def outputs(model: RunnableModule) -> list[Any]:
        args = [model.tensor(array.copy()) for array in call.args]
        kwargs = {name: model.tensor(array.copy()) for name, array in call.kwargs.items()}
        return [model.array(tensor) for tensor in model.floats_in(model.call(args, kwargs))]

    expected = outputs(original)
    if not expected:
        raise CannotRun("the model returns no floats to compare")
    compare(lambda _: outputs(copy), [Case(sample.batch, {}, expected)])
    return sample.describe()
