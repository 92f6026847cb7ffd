"""Writes the code of a pickled model, and proves that it builds the same model."""

from __future__ import annotations

import warnings
from typing import Any, Callable

from ..layout import describe
from ..runnable import CannotRun, RunnableModule
from .cases import Mismatch
from .trying import WatchedModel, unwrapped
from .twins import input_with_same_outputs
from .unpickling import RestrictedLoader


def run(request: dict[str, Any], send: Callable[..., None]) -> dict[str, Any]:
    from .model_source import ModelSource

    warnings.simplefilter("ignore")
    loader = RestrictedLoader((), request["module_classes"])
    loaded = loader.load(request["path"], is_plain_pickle=request["is_plain_pickle"])
    pickled = unwrapped(loader.model_at(loaded, request["route"]))
    if pickled is None:
        raise CannotRun("the model lies inside an object that only its own code can load")
    source = ModelSource(pickled)
    names: dict[str, Any] = {"__name__": "model"}
    exec(source.text, names)
    built = names["build"]()
    layout = describe(built)
    missing, unexpected = built.load_state_dict(pickled.state_dict(), strict=False)
    unlike = [key for key in (*missing, *unexpected) if not key.endswith("num_batches_tracked")]
    if unlike:
        raise CannotRun(f"code cannot be written for the layer of {unlike[0]}")
    is_whole = not (source.unknown_forwards or source.lost_hooks)
    return {
        "name": type(pickled).__name__,
        "text": source.text,
        "layout": layout,
        "unknown_forwards": source.unknown_forwards,
        "lost_hooks": source.lost_hooks,
        "left_out": list(dict.fromkeys(source.left_out)),
        "compared_on": _compare(request, pickled, built) if is_whole else "",
    }


def _compare(request: dict[str, Any], pickled: Any, built: Any) -> str:
    """Returns the input on which the two give the same outputs, or nothing if no input could be found."""
    original = WatchedModel(pickled)
    try:
        return input_with_same_outputs(request, original, RunnableModule(built))
    except Mismatch as mismatch:
        raise CannotRun(f"the code would not be the pickled model: {mismatch}") from None
    except CannotRun:
        if original.lacking:
            raise CannotRun(f"the pickled model lacks {original.lacking}, which its library needs today") from None
        return ""
