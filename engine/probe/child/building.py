"""Builds the model that a target names. Nothing is downloaded."""

from __future__ import annotations

import ast
import contextlib
import copy
import importlib
import inspect
import sys
from typing import Any, Callable, Iterator

# With these, a config could have a library fetch kernels or open other files.
UNTRUSTED_SETTINGS = (
    "attn_implementation",
    "attn_implementation_internal",
    "experts_implementation",
    "checkpoint_path",
    "pretrained_cfg_overlay",
)


class UnknownModel(Exception):
    """The library has no such model."""


def build(target: dict[str, Any]) -> Any:
    """Returns the model with real parameters."""
    if is_user_code(target):
        return _user_model(target, lambda construct: checked(construct()))
    return checked(_constructor(target)())


def build_hollow(target: dict[str, Any]) -> Any:
    """Returns a model whose parameters take no memory, where its code allows that."""
    if is_user_code(target):
        return _user_model(target, lambda construct: hollow(construct, target["library"]))
    return hollow(_constructor(target), target["library"])


def hollow(construct: Callable[[], Any], library: str) -> Any:
    """Calls `construct` so that the parameters of the model that it returns take no memory, if it allows that."""
    if "torch" in sys.modules:
        import torch

        # Old releases of torch lack one or both of these, and then the model is built in full.
        ways: list[Callable[[], Any]] = [_hollow_parameters, lambda: torch.device("meta")]
        if library in ("transformers", "diffusers"):
            ways.reverse()  # they allocate tensors larger than memory before they register them
        for way in ways:
            with contextlib.suppress(Exception), way():
                return checked(construct())
    return checked(construct())


def is_user_code(target: dict[str, Any]) -> bool:
    return "settings" in target


def _user_model(target: dict[str, Any], make: Callable[[Callable[[], Any]], Any]) -> Any:
    from .user_code.confinement import run_confined
    from .user_code.loading import Loader
    from .user_code.settings import Usage, define_registered, make_model

    def construct() -> Any:
        loader = Loader(target["root"], target["library"], target["name"], target["line"])
        define_registered(loader, target["registered"])
        return make_model(loader, target["name"], ast.literal_eval(target["settings"]), target["globals"], Usage())

    with contextlib.suppress(ImportError):  # The code will say so, if it needs it.
        importlib.import_module(target["framework"])
    return run_confined(lambda: make(construct), target["root"])


def is_cell(model: Any) -> bool:
    return any(cls.__name__ == "Cell" and cls.__module__.startswith("mindspore") for cls in type(model).__mro__)


def checked(model: Any) -> Any:
    if is_cell(model) or ("torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module)):
        return model
    raise TypeError(f"it gave a {type(model).__name__}, not an nn.Module or a MindSpore Cell")


@contextlib.contextmanager
def _hollow_parameters() -> Iterator[None]:
    """Moves each new parameter to the meta device. Buffers and the constructor's own arithmetic stay real."""
    import torch

    moved: dict[int, Any] = {}

    def to_meta(module: Any, name: str, parameter: Any) -> Any:
        if type(parameter) is not torch.nn.Parameter or parameter.device.type == "meta":
            return None
        # The original is kept so that its id stays unique and a shared parameter stays shared.
        hollow = torch.nn.Parameter(parameter.to("meta"), parameter.requires_grad)
        entry = moved.setdefault(id(parameter), (parameter, hollow))
        parameter.data = torch.empty(1, dtype=parameter.dtype).expand(parameter.shape)
        return entry[1]

    with torch.nn.modules.module.register_module_parameter_registration_hook(to_meta):
        yield


def _constructor(target: dict[str, Any]) -> Callable[[], Any]:
    library, name, args = target["library"], target["name"], target["args"]
    if "source" in target:  # This code was written from a pickled model.
        names: dict[str, Any] = {"__name__": "model"}
        exec(target["source"], names)
        return names["build"]  # type: ignore[no-any-return]
    if library == "timm":
        import timm

        if target.get("config") and not timm.is_model(name):
            raise UnknownModel(f"timm {timm.__version__} has no model {name}")
        settings = {**timm_settings(target.get("config") or {}), **args, "pretrained": False}
        return lambda: timm.create_model(name, **settings)
    if library == "diffusers":
        diffusers_class = model_class("diffusers", name)
        return lambda: diffusers_class.from_config({**target.get("config", {}), **args})
    if library == "torchvision":
        import torchvision

        builder = torchvision.models.get_model_builder(name)
        quiet = {key: None for key in ("weights", "weights_backbone") if key in inspect.signature(builder).parameters}
        return lambda: builder(**{**args, **quiet})
    if library == "transformers":
        return _transformers_constructor(name, {**trusted(target.get("config", {})), **args})
    raise UnknownModel(f"{library} is not a library that Checkpoint Doctor knows")


def model_class(library: str, name: str) -> Any:
    """Returns a library's class.

    The name may come from a folder, so nothing but one of the library's own models will do.
    """
    module = importlib.import_module(library)
    base = module.PreTrainedModel if library == "transformers" else module.ModelMixin
    found = getattr(module, name, None)
    if not inspect.isclass(found) or not issubclass(found, base):
        raise UnknownModel(f"{library} {module.__version__} has no model {name}")
    return found


def trusted(config: dict[str, Any]) -> dict[str, Any]:
    kept = {key: value for key, value in config.items() if _is_harmless(str(key), value)}
    return {key: trusted(value) if isinstance(value, dict) else value for key, value in kept.items()}


def _is_harmless(key: str, value: Any) -> bool:
    return not key.endswith(UNTRUSTED_SETTINGS) or value in (None, "eager", "sdpa")


def timm_settings(config: dict[str, Any]) -> dict[str, Any]:
    """Returns the arguments that timm takes from the config of a hub folder."""
    if not config:
        return {}
    described = config.get("pretrained_cfg", config)
    settings = {"num_classes": config.get("num_classes", described.get("num_classes"))}
    if described.get("input_size"):
        settings["in_chans"] = described["input_size"][0]
        if described.get("fixed_input_size"):
            settings["img_size"] = tuple(described["input_size"][1:])
    return {**settings, **trusted(config.get("model_args") or {})}


def _transformers_constructor(name: str, settings: dict[str, Any]) -> Callable[[], Any]:
    import transformers

    if "num_labels" in settings:
        settings = {key: value for key, value in settings.items() if key not in ("id2label", "label2id")}
    if name.startswith("AutoModel"):
        automatic = getattr(transformers, name)
        config = transformers.AutoConfig.for_model(**settings)
        return lambda: automatic.from_config(config, trust_remote_code=False)
    model = model_class("transformers", name)
    config_class = config_class_of(model, settings.get("model_type"))
    return lambda: model(config_class(**copy.deepcopy(settings)))


def borrows_model(model: Any, settings: dict[str, Any]) -> bool:
    """Says whether these settings are of a family that uses this transformers model with a config class of its own."""
    return config_class_of(model, settings.get("model_type")) is not model.config_class


def config_class_of(model: Any, model_type: Any) -> Any:
    """Returns the config class for a transformers model. A family may share another's model, but not its config."""
    from transformers.models.auto import configuration_auto, modeling_auto

    if not isinstance(model_type, str) or model_type == model.config_class.model_type:
        return model.config_class
    mappings = [mapping for name, mapping in vars(modeling_auto).items() if name.endswith("MAPPING_NAMES")]
    if not any(mapping.get(model_type) == model.__name__ for mapping in mappings):
        return model.config_class
    stated = configuration_auto.CONFIG_MAPPING[model_type]
    is_a_part = model.config_class in getattr(stated, "sub_configs", {}).values()  # as a multimodal model's text is
    return model.config_class if is_a_part else stated
