"""Compares an export with its library's own reading of the source. Only one of the two is in memory at a time."""

from __future__ import annotations

import gc
import importlib
from typing import Any, Callable, Dict

from .library_loading import add_adapter, load, stand_in
from .runnable import CannotRun, RunnableModule
from .samples import find_sample

TOLERANCE = 3e-4  # This share of the largest output value is put down to float32's own arithmetic.
WHOLE = 1 << 14  # A tensor of more values than this is compared by its product with a few random vectors.
SMALLEST_HALF = 6e-8  # float16 has no steps finer than this.
INNER = "bare model's "
Tensors = Dict[str, Any]


def compare(request: dict[str, Any], send: Callable[..., None]) -> dict[str, Any]:
    import torch

    library = request["export"]["library"]
    with torch.no_grad():
        try:
            export = _Export(request)
        except Exception as error:  # The proof that the export loads will report this, if it is a fault.
            return {"cannot": _reason("the export", error)}
        answer = {"library": f"{library} {importlib.import_module(library).__version__}", "missing": export.missing}
        gc.collect()
        try:
            return {**answer, **_beside_the_source(request, export)}
        except Exception as error:  # Each library has its own errors for a source that it cannot read on this machine.
            return {**answer, "cannot": _reason("the source", error)}


def _reason(subject: str, error: Exception) -> str:
    if isinstance(error, CannotRun):
        return str(error)
    if isinstance(error, ModuleNotFoundError):
        return f"{error.name} is not installed"
    return f"the library cannot load {subject} here ({type(error).__name__}: {' '.join(str(error).split())[:200]})"


class _Export:
    """Holds what the comparison needs of the exported model, so that the model itself can be freed."""

    def __init__(self, request: dict[str, Any]) -> None:
        model, self.missing = load(request["export"], first_block_only=request["first_block_only"], sizes={})
        self.weights = _fingerprints(model) if request["compares_weights"] else {}
        self.call: Any = None
        self.outputs: Tensors = {}
        try:
            # A classifier with no padding token takes only one text at a time.
            accepted = find_sample({"input": request["input"]}, [RunnableModule(model)], [[]], batch=1)
        except CannotRun as reason:
            self.input = str(reason)
        else:
            self.call, self.input = accepted.calls[0], accepted.sample.describe()
            self.outputs = _outputs(model, self.call)


def _beside_the_source(request: dict[str, Any], export: _Export) -> dict[str, Any]:
    first_block_only = request["first_block_only"]
    model, missing = load(request["source"], first_block_only=first_block_only, sizes=request["sizes"])
    merge = None
    for adapter in request["adapters"]:
        if merge:
            merge()
        merge = add_adapter(model, adapter, first_block_only=first_block_only)
    expected = _outputs(model, export.call)  # The last adapter still runs as it did in training.
    if request["up_to_head"]:
        expected = {name: value for name, value in expected.items() if name.startswith(f"{INNER}last_hidden_state")}
    if merge:
        merge()
    state = model.state_dict()
    for key in set(missing).intersection(state).difference(export.missing):
        if state[key].equal(stand_in(key, state[key].shape)):
            raise CannotRun(f"the library finds no {key} in the source")
    weights = _fingerprints(model) if export.weights else {}
    differing = [key for key in weights if not _agree(weights[key], export.weights.get(key), request["rounding"])]
    error = _difference(expected, export.outputs)
    allowed = TOLERANCE
    if error is not None and error > allowed and request["rounding"]:
        allowed += 3 * _effect_of_rounding(model, export.call, request["rounding"])
    return {
        "input": export.input,
        "error": error,
        "outputs_differ": error is not None and error > allowed,
        "is_rounded": allowed > TOLERANCE,
        "weights": len(weights),
        "differing": differing,
    }


def _outputs(model: Any, call: Any) -> Tensors:
    """Returns the model's float outputs by name, and those of the bare model inside it, for where the heads differ."""
    if call is None:
        return {}
    runnable = RunnableModule(model)
    outputs: Tensors = {}

    def keep(output: Any, prefix: str = "") -> None:
        fields = output if isinstance(output, dict) else {"output": output}
        for name, value in fields.items():
            for number, tensor in enumerate(runnable.floats_in({name: value})):
                outputs[f"{prefix}{name}.{number}"] = tensor

    bare = getattr(model, "base_model", model)
    with bare.register_forward_hook(lambda module, args, output: keep(output, INNER)):
        args = [runnable.tensor(array.copy()) for array in call.args]
        keep(runnable.call(args, {name: runnable.tensor(array.copy()) for name, array in call.kwargs.items()}))
    return outputs


def _difference(expected: Tensors, got: Tensors) -> float | None:
    """Returns the largest difference as a share of the largest value, or None if no output has a counterpart."""
    import torch

    shared = [name for name, tensor in expected.items() if name in got and got[name].shape == tensor.shape]
    errors = []
    for name in [name for name in shared if not name.startswith(INNER)] or shared:
        finite = torch.isfinite(expected[name])  # A mask may leave infinities among the scores.
        if finite.any():
            gap = (expected[name] - got[name])[finite].abs().nan_to_num(float("inf")).max()
            errors.append(min(float(gap) / (float(expected[name][finite].abs().max()) + 1e-30), 1e30))
    return max(errors, default=None)


def _effect_of_rounding(model: Any, call: Any, step: float) -> float:
    """Measures how far the outputs move when every weight moves as much as rounding would move it."""
    import torch

    before = _outputs(model, call)
    torch.manual_seed(0)
    for parameter in model.parameters():
        parameter.mul_(torch.empty_like(parameter).uniform_(1 - step / 2, 1 + step / 2))
    return _difference(before, _outputs(model, call)) or 0


def _fingerprints(model: Any) -> Tensors:
    """Returns each learned tensor, or for a large one its product with seeded vectors, with its number of values."""
    import torch

    # A quantizer puts a Linear in place of transformers' Conv1D, which keeps its weight transposed.
    turned = {f"{name}.weight" for name, module in model.named_modules() if type(module).__name__ == "Conv1D"}
    prints = {}
    for key, tensor in model.state_dict().items():
        if isinstance(tensor, torch.Tensor) and tensor.is_floating_point():
            values = tensor.T if key in turned else tensor
            if values.numel() > WHOLE and values.dim() > 1:
                rows = values.reshape(len(values), -1)
                values = rows @ torch.randn(rows.shape[1], 4, generator=torch.Generator().manual_seed(0))
            prints[key] = values.nan_to_num(0, 0, 0), tensor.numel()
    return prints


def _agree(expected: Any, got: Any, step: float) -> bool:
    if got is None or got[0].shape != expected[0].shape:
        return False
    values, count = expected
    allowed = (step + 1e-5) * float(values.norm()) + (SMALLEST_HALF * (4 * count) ** 0.5 if step else 0)
    return float((values - got[0]).norm()) <= allowed
