"""Loads a mended pickle under restrictions, and runs the models in it."""

from __future__ import annotations

import re
import sys
from typing import Any, Callable, Iterator

from ..runnable import Arrays, CannotRun, RunnableModule
from ..samples import find_sample
from ..user_code.confinement import lock_for_good
from .unpickling import RestrictedLoader

# Torch declares these, and an old layer runs without them.
UNUSED_CONSTANTS = {"name", "in_channels", "out_channels", "output_padding", "num_features", "num_parameters"}


class WatchedModel(RunnableModule):
    """Remembers an attribute that a layer lacks. The search for an input would take that error for a wrong shape."""

    lacking = ""

    def call(self, args: list[Any], kwargs: Arrays) -> Any:
        try:
            return super().call(args, kwargs)
        except AttributeError as error:
            match = re.match(r"'(\w+)' object has no attribute '(\w+)'", str(error))
            if match and any(type(layer).__name__ == match[1] for layer in self.model.modules()):
                self.lacking = f"{match[1]}.{match[2]}"
            raise


def run(request: dict[str, Any], send: Callable[..., None]) -> dict[str, Any]:
    import torch

    if request["chosen"]:
        lock_for_good()
    sys.path[:0] = request["roots"]
    loader = RestrictedLoader(request["chosen"], request["module_classes"])
    answer: dict[str, Any] = {"torch": torch.__version__, "gone": loader.gone, "lacking": [], "runs": []}
    try:
        loaded = loader.load(request["path"], is_plain_pickle=request["is_plain_pickle"])
    except ImportError as error:
        return {**answer, "import_error": f"{type(error).__name__}: {error}"}
    except Exception as error:
        return {**answer, "load_error": f"{type(error).__name__}: {error}", "stand_ins": list(loader.stand_ins)}
    for route in request["routes"]:
        model = loader.model_at(loaded, route)
        if model is not None:
            lacking = list(lacking_attributes(model))
            outcome = {} if lacking else _run_model(model, request)
            answer["lacking"] += lacking + outcome.pop("lacking", [])
            answer["runs"].append(outcome)
    return {**answer, "stand_ins": list(loader.stand_ins), "encoding": loader.encoding}


def lacking_attributes(model: Any) -> Iterator[str]:
    """Yields each setting that a layer of torch declares as a constant, and that the pickled layer lacks."""
    for layer in model.modules():
        if type(layer).__module__.startswith("torch.nn.modules."):
            names = set(getattr(layer, "__constants__", ())) - UNUSED_CONSTANTS
            yield from (f"{type(layer).__name__}.{name}" for name in sorted(names) if not hasattr(layer, name))


def _run_model(model: Any, request: dict[str, Any]) -> dict[str, Any]:
    unknown = sorted({layer.pickled_name for layer in model.modules() if hasattr(type(layer), "pickled_name")})
    if unknown:
        return {"why_not": f"the code of {', '.join(unknown[:3])} was not chosen, so it is not run"}
    watched = None
    try:
        watched = WatchedModel(unwrapped(model))
        return {"input": find_sample(request, [watched], [[]]).sample.describe()}
    except CannotRun as reason:
        return {
            "why_not": str(reason),
            "failed": True,
            "lacking": [watched.lacking] if watched and watched.lacking else [],
        }


def unwrapped(model: Any) -> Any:
    import torch

    while isinstance(model, torch.nn.DataParallel):
        model = model.module
    return model
