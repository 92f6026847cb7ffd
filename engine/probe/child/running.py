"""Runs one model with its weights, and measures each layer's output."""

from __future__ import annotations

from typing import Any, Callable

import numpy as np

from .judging import relative_error
from .language import text_loss
from .paging import releasing_pages
from .runnable import CannotRun, Runnable, read_arrays, runnable
from .samples import NoInput, find_sample, is_image
from .tracing import Call

BATCH = 4
FLOAT16_MAX = 65504
FEWEST_CHANNELS = 16  # a correlation of fewer says little
LEAST_CONTRAST = 0.1


def run(request: dict[str, Any], send: Callable[..., None]) -> dict[str, Any]:
    try:
        return _run(request, send)
    except CannotRun as reason:
        return {"cannot": str(reason), "needs_input": isinstance(reason, NoInput)}


def _run(request: dict[str, Any], send: Callable[..., None]) -> dict[str, Any]:
    model = runnable(request["target"])
    missing = _load(model, request["weights"])
    if len(missing) > request["may_lack"]:
        return {"missing": missing}
    sample, (call,), _ = find_sample(request, [model], [[]], BATCH)
    # Noise is like nothing that a model was trained on, so stored statistics owe it no fit.
    is_natural = sample.is_own or any(is_image(array.shape) for array in sample.arrays.values())
    layers, outputs = _measure(model, call, is_natural, send)
    return {
        "input": sample.describe(),
        "layers": layers,
        "made_up": missing,
        "has_statistics": any(_stored(module) for _, module in model.modules()),
        "is_natural": is_natural,
        "is_finite": not any(np.isnan(output).any() or np.isposinf(output).any() for output in outputs),
        "is_constant": sample.batch > 1 and _is_constant(outputs, sample.batch),
        "language": text_loss(model, request["folder"], outputs),
    }


def _load(model: Runnable, stored: dict[str, Any]) -> list[str]:
    """Fills the model from the file that the engine wrote, and returns the keys that it lacked."""
    arrays = read_arrays(stored)
    with releasing_pages(stored["file"]):
        return model.load_as_published(arrays)


def _measure(model: Runnable, call: Call, is_natural: bool, send: Callable[..., None]) -> tuple[list[Any], list[Any]]:
    """Lists the innermost modules, and any other module that is the first to give a NaN or to overflow."""
    names = [name for name, _ in model.modules()]
    parents = {name.rpartition(".")[0] for name in names if name}
    owners = {key.rpartition(".")[0] for key in model.slots}
    rows: list[dict[str, Any]] = []
    uses: dict[str, int] = {}
    faults: set[str] = set()

    def watch(name: str, module: Any, args: Any, output: Any) -> None:
        tensors = [tensor for tensor in model.floats_in(output) if 0 not in tensor.shape]
        if not tensors:
            return
        row: dict[str, Any] = {"name": name or type(module).__name__, "kind": type(module).__name__}
        row.update(_statistics(model.array(tensors[0])))
        new_faults = _faults(row) - faults
        faults.update(new_faults)
        uses[name] = uses.get(name, 0) + 1
        if new_faults or (uses[name] == 1 and (name not in parents or name in owners)):
            if is_natural and uses[name] == 1:
                row.update(_fit(model, module, args))
            rows.append(row)
            send(progress=[len(uses), len(names)])

    with model.watching(watch):
        output = model.call([model.tensor(a) for a in call.args], {n: model.tensor(a) for n, a in call.kwargs.items()})
    return rows, [model.array(tensor) for tensor in model.floats_in(output)]


def _statistics(values: Any) -> dict[str, Any]:
    is_finite = np.isfinite(values)
    finite = values if is_finite.all() else values[is_finite]
    nan = int(np.isnan(values).sum())
    figures: dict[str, Any] = dict.fromkeys(("min", "max", "mean", "std"))
    if finite.size:
        figures.update(min=float(finite.min()), max=float(finite.max()))
        figures.update(mean=float(finite.mean(dtype=float)), std=float(finite.std(dtype=float)))
    counts = {"nan": nan, "inf": values.size - finite.size - nan, "zeros": int((values == 0).sum())}
    return {"shape": list(values.shape), **figures, **counts}


def _faults(row: dict[str, Any]) -> set[str]:
    faults = set()
    if row["nan"]:
        faults.add("nan")
    if row["inf"] or max(abs(row["min"] or 0), abs(row["max"] or 0)) > FLOAT16_MAX:
        faults.add("overflow")
    return faults


def _stored(module: Any) -> tuple[Any, Any] | None:
    """Returns a norm layer's stored means and variances."""
    for names in (("running_mean", "running_var"), ("moving_mean", "moving_variance")):
        means, variances = (getattr(module, name, None) for name in names)
        if means is not None and variances is not None:
            return means, variances
    return None


def _fit(model: Runnable, module: Any, args: Any) -> dict[str, float]:
    """Compares the means that a norm layer has stored with those that it sees, over all its channels."""
    stored = _stored(module)
    if not stored or not args or not model.is_float(args[0]):
        return {}
    means, variances = (model.array(tensor).ravel() for tensor in stored)
    fed = model.array(args[0])
    if len(means) < FEWEST_CHANNELS or fed.ndim < 2 or fed.shape[1] != len(means) or not np.isfinite(fed).all():
        return {}
    seen = fed.mean(axis=(0, *range(2, fed.ndim)))
    spread = np.sqrt(np.abs(variances) + 1e-5)
    # Means that are all near zero, as after a model's first convolution, tell nothing.
    if not (means / spread).std() > LEAST_CONTRAST or not seen.std() > 0:
        return {}
    shift = np.median(np.abs(seen - means) / spread)
    return {"statistics_fit": float(np.corrcoef(means, seen)[0, 1]), "statistics_shift": float(shift)}


def _is_constant(outputs: list[Any], batch: int) -> bool:
    by_sample = [output for output in outputs if output.shape[:1] == (batch,) and output.size]
    return bool(by_sample) and all(relative_error(output, output[:1]) < 1e-6 for output in by_sample)
