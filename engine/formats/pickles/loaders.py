"""Libraries whose own loader needs the objects in a pickle, and so fails on its plain form."""

from typing import Any

from ...base.wording import short_list
from .machine import Call, Name, Pickle
from .notes import Loader
from .vetting import is_accepted

# The module that defines a library's model, and the call that expects to unpickle one.
_PICKLED_MODELS = {
    "ultralytics.nn.tasks": "YOLO(path)",
    "models.yolo": "YOLOv5's attempt_load(path)",
    "fastai.learner": "fastai's load_learner(path)",
}
_LIGHTNING = "Lightning's load_from_checkpoint(path)"
_PARAMETER = Name("torch._utils", "_rebuild_parameter")
_AS_GOOD_AS_PLAIN = ("", "builtins", "collections", "numpy", "lightning", "lightning_fabric", "pytorch_lightning")


def loader_of(loaded: Pickle) -> Loader | None:
    for name in loaded.names:
        if name.module in _PICKLED_MODELS:
            return Loader(_PICKLED_MODELS[name.module], "the pickled model")
    if not isinstance(loaded.value, Call):
        return None
    record = {key: value for key, value in loaded.value.pairs if isinstance(key, str)}
    if "pytorch-lightning_version" not in record:
        return None
    names = names_in(record.get("hyper_parameters"))
    objects = [name for name in names if not is_accepted(name) and _package(name) not in _AS_GOOD_AS_PLAIN]
    if not objects:
        return None
    listed = short_list(sorted({name.name for name in objects}))
    # Small objects can be given again as keywords. A whole configuration, or a trained network, cannot. A layer
    # with no weights would become an empty dict, which `act or nn.ReLU()` silently replaces with the default.
    is_essential = _PARAMETER in names or any(_package(name) in ("omegaconf", "torch") for name in objects)
    return Loader(_LIGHTNING, f"the objects among its hyperparameters ({listed})", is_essential)


def _package(name: Name) -> str:
    return name.module.partition(".")[0]


def names_in(node: Any) -> set[Name]:
    """Returns the classes and functions that this part of a pickle names."""
    names: set[Name] = set()
    entered: set[int] = set()
    stack = [node]
    while stack:
        node = stack.pop()
        if isinstance(node, Name):
            names.add(node)
        elif isinstance(node, Call | list | tuple) and id(node) not in entered:
            entered.add(id(node))
            stack += [node.function, node.args, node.state, node.items, node.pairs] if isinstance(node, Call) else node
    return names
