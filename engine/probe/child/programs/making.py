"""Traces a model into a portable program, with as many free axes as its code allows."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import os
from typing import Any, Callable, Iterator, NamedTuple

import numpy as np

from ..loaders import by_plain_name, careful_loading
from ..runnable import CannotRun, Runnable, runnable
from ..samples import NoInput, find_sample
from .cases import (
    Case,
    Inputs,
    Mismatch,
    batch_of,
    compare,
    is_sequence,
    is_sequence_first,
    save_cases,
    swapped,
    varied,
)
from .example import Example, call_arguments, named_arrays, named_inputs, plain_output

TRACED_BATCH = 2  # An exporter takes an axis of size 1 to be fixed.
PROVED_BATCHES = (1, 3, 5)


class Freedom(NamedTuple):
    batch: bool
    length: bool
    is_sequence_first: bool = False

    def arrange(self, inputs: Inputs) -> Inputs:
        """Turns batch-first inputs into those that the model takes, and the other way round."""
        return swapped(inputs) if self.is_sequence_first else inputs


def run(request: dict[str, Any], send: Callable[..., None]) -> dict[str, Any]:
    absent = [name for name in ("torch", *request["packages"]) if not importlib.util.find_spec(name)]
    if absent:
        return {"absent": absent}
    try:
        return _make(request)
    except CannotRun as reason:
        return {"cannot": str(reason), "needs_input": isinstance(reason, NoInput)}


def _make(request: dict[str, Any]) -> dict[str, Any]:
    import torch

    if not hasattr(getattr(getattr(torch, "export", None), "Dim", None), "DYNAMIC"):
        raise CannotRun(f"its exporters need torch 2.6 or later, and the chosen Python has {torch.__version__}")
    model = _loaded_model(request)
    inputs, keywords = _find_inputs(request, model)
    module = model.model
    module.register_forward_hook(lambda _, __, output: plain_output(output))
    if request["verify"]:
        _require_repeatable(module, inputs, keywords)
    has_such_layers = any(getattr(layer, "batch_first", True) is False for layer in module.modules())
    is_swapped = has_such_layers and is_sequence_first(lambda given: _outputs(module, given, keywords), inputs)
    usual = Freedom(batch=True, length=False, is_sequence_first=is_swapped)
    inputs = usual.arrange(inputs)  # From here on they are batch-first.
    freedoms = [usual, usual._replace(batch=False)]
    if any(map(is_sequence, inputs.values())):
        freedoms.insert(0, usual._replace(length=True))
    reason = ""
    for freedom in freedoms:
        try:
            with torch.no_grad():
                return _attempt(request, module, inputs, keywords, freedom)
        except Exception as error:
            reason = _reason(error)
    raise CannotRun(reason)


def _loaded_model(request: dict[str, Any]) -> Runnable:
    import torch

    model = runnable(request["target"])
    with careful_loading("torch"), by_plain_name(request["weights"]) as name:
        state = torch.load(name)
    arrays = {
        key: (value.float() if value.is_floating_point() else value).detach().numpy() for key, value in state.items()
    }
    missing = model.load_as_published(arrays)
    if missing:
        raise CannotRun(f"the file has no weights for {', '.join(missing[:3])}")
    for _, module in model.modules():
        if hasattr(getattr(module, "config", None), "use_cache"):  # A decoder's cache is no tensor.
            module.config.use_cache = False
    return model


def _find_inputs(request: dict[str, Any], model: Runnable) -> tuple[Inputs, list[str]]:
    sample, (call,), _ = find_sample(request, [model], [[]], TRACED_BATCH)
    inputs, keywords = named_inputs(model.signature(), call.args, call.kwargs)
    if "input_ids" not in inputs or sample.is_own:
        return inputs, keywords
    # A tokenizer gives these too, and texts of different lengths cannot share a batch without the mask.
    parameters = model.signature().parameters
    if "attention_mask" in parameters:
        inputs.setdefault("attention_mask", np.ones_like(inputs["input_ids"]))
    if "token_type_ids" in parameters and getattr(getattr(model.model, "config", None), "type_vocab_size", 0) > 1:
        inputs.setdefault("token_type_ids", np.ones_like(inputs["input_ids"]))
        inputs["token_type_ids"][:, 0] = 0
    if not set(inputs) <= set(parameters):
        return named_inputs(model.signature(), call.args, call.kwargs)
    return named_inputs(model.signature(), [], inputs)


def _outputs(module: Any, inputs: Inputs, keywords: list[str]) -> list[Any]:
    import torch

    args, kwargs = call_arguments(inputs, keywords)
    with torch.no_grad():
        return [array for _, array in named_arrays(module(*args, **kwargs))]


def _require_repeatable(module: Any, inputs: Inputs, keywords: list[str]) -> None:
    first = _outputs(module, inputs, keywords)
    if any(array.dtype.kind == "f" and np.isnan(array).any() for array in first):
        raise CannotRun("its outputs hold NaN, so a program cannot be compared with it")
    try:
        compare(lambda again: _outputs(module, again, keywords), [Case(batch_of(inputs), inputs, first)])
    except Mismatch:
        raise CannotRun(
            "in eval mode it gives other outputs at each call, so a program cannot be compared with it. "
            "F.dropout(x) without training=self.training does that, and so does sampling"
        ) from None


def _attempt(
    request: dict[str, Any], module: Any, inputs: Inputs, keywords: list[str], freedom: Freedom
) -> dict[str, Any]:
    form = importlib.import_module(f".{request['module']}", __package__)
    given_batch = batch_of(inputs)
    free_axes = {name: _free_axes(array, given_batch, freedom) for name, array in inputs.items()}
    traced = freedom.arrange(varied(inputs, TRACED_BATCH if freedom.batch else given_batch, seed=0))
    folder = os.path.dirname(request["path"])
    for name in os.listdir(folder):  # An earlier attempt may have left files.
        os.remove(os.path.join(folder, name))
    with _symbolic_len(module):
        form.write(Example(module, traced, keywords, free_axes), request["path"])
    differs_for_one = False
    if request["verify"]:
        cases = _cases(module, inputs, keywords, freedom)
        program = form.load(request["path"])
        differs_for_one = compare(lambda given: form.call(program, given, keywords), cases).differs_for_one
        save_cases(cases, keywords, request["cases"])
    described = [
        {
            "name": name,
            "shape": array.shape,
            "axes": [free_axes[name].get(axis, size) for axis, size in enumerate(array.shape)],
            "dtype": array.dtype.name,
            "is_keyword": name in keywords,
        }
        for name, array in traced.items()
    ]
    return {"inputs": described, "is_batch_free": freedom.batch, "differs_for_one": differs_for_one}


def _free_axes(array: Any, batch: int, freedom: Freedom) -> dict[int, str]:
    batch_axis, length_axis = (1, 0) if freedom.is_sequence_first and array.ndim > 1 else (0, 1)
    axes = {}
    if freedom.batch and array.ndim and len(array) == batch:
        axes[batch_axis] = "batch"
    if freedom.length and is_sequence(array):
        axes[length_axis] = "length"
    return axes


def _cases(module: Any, inputs: Inputs, keywords: list[str], freedom: Freedom) -> list[Case]:
    """Returns inputs that the program was not traced on, with the model's outputs for them."""
    batches = PROVED_BATCHES if freedom.batch else (batch_of(inputs),) * 2
    cases = []
    for seed, batch in enumerate(batches, 1):
        shortest = min((array.shape[1] for array in inputs.values() if is_sequence(array)), default=0)
        shorter_by = min(seed - 1, shortest - 1) if freedom.length else 0
        given = freedom.arrange(varied(inputs, batch, seed, shorter_by))
        try:
            cases.append(Case(batch, given, _outputs(module, given, keywords)))
        except Exception:
            if batch > 1 or not freedom.batch:  # Only a single sample may be more than the model itself takes.
                raise
    return cases


@contextlib.contextmanager
def _symbolic_len(model: Any) -> Iterator[None]:
    """Makes len(x) mean x.shape[0] in the model's own code. Python's len must return a number, which fixes the axis."""
    import torch

    def length(value: Any) -> Any:
        return value.shape[0] if isinstance(value, torch.Tensor) and value.ndim else len(value)

    forwards = [type(module).forward for module in model.modules() if not type(module).__module__.startswith("torch.")]
    scopes = {id(scope): scope for scope in (getattr(forward, "__globals__", {}) for forward in forwards)}
    patched = [scope for scope in scopes.values() if "len" not in scope]
    for scope in patched:
        scope["len"] = length
    try:
        yield
    finally:
        for scope in patched:
            del scope["len"]


def _reason(error: BaseException) -> str:
    if isinstance(error, Mismatch):
        return str(error)
    while error.__cause__:
        error = error.__cause__
    if "data-dependent" in str(error).lower():
        return (
            "its forward branches on the values of a tensor, and a program would keep only one side. "
            "Write that branch with torch.where or torch.cond"
        )
    first_line = (str(error).strip().splitlines() or [""])[0]
    return f"torch's exporter raised {type(error).__name__}: {first_line[:400]}"
