"""Builds the model that a target names. Nothing is downloaded."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import inspect
import os
import sys
from typing import Any, Callable, Iterator


def build(target: dict[str, Any]) -> Any:
    """A model with real parameters."""
    return _checked(_constructor(target)())


def build_hollow(target: dict[str, Any]) -> Any:
    """A model whose parameters take no memory, where its code allows that."""
    construct = _constructor(target)
    if "torch" in sys.modules:
        import torch

        ways = [_hollow_parameters(), torch.device("meta")]
        # transformers allocates tensors larger than memory before it registers them.
        for way in reversed(ways) if target["library"] == "transformers" else ways:
            with contextlib.suppress(Exception), way:
                return _checked(construct())
    return _checked(construct())


def is_cell(model: Any) -> bool:
    return any(cls.__name__ == "Cell" and cls.__module__.startswith("mindspore") for cls in type(model).__mro__)


def _checked(model: Any) -> Any:
    if is_cell(model) or ("torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module)):
        return model
    raise TypeError(f"it gave a {type(model).__name__}, not an nn.Module or a MindSpore Cell")


@contextlib.contextmanager
def _hollow_parameters() -> Iterator[None]:
    """Unlike the meta device, this leaves buffers and the constructor's own arithmetic real."""
    import torch

    moved: dict[int, Any] = {}

    def to_meta(module: Any, name: str, parameter: Any) -> Any:
        if type(parameter) is not torch.nn.Parameter or parameter.is_meta:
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
    if library == "timm":
        import timm

        return lambda: timm.create_model(name, **{**args, "pretrained": False})
    if library == "torchvision":
        import torchvision

        builder = torchvision.models.get_model_builder(name)
        quiet = {key: None for key in ("weights", "weights_backbone") if key in inspect.signature(builder).parameters}
        return lambda: builder(**{**args, **quiet})
    if library == "transformers":
        return _transformers_constructor(name, {**target.get("config", {}), **args})
    return _file_constructor(library, name, args)


def _transformers_constructor(name: str, settings: dict[str, Any]) -> Callable[[], Any]:
    import transformers

    if "num_labels" in settings:
        settings = {key: value for key, value in settings.items() if key not in ("id2label", "label2id")}
    if name.startswith("AutoModel"):
        automatic = getattr(transformers, name)
        config = transformers.AutoConfig.for_model(**settings)
        return lambda: automatic.from_config(config, trust_remote_code=False)
    model_class = getattr(transformers, name)
    return lambda: model_class(model_class.config_class(**settings))


def _file_constructor(path: str, name: str, args: dict[str, Any]) -> Callable[[], Any]:
    folder, file = os.path.split(os.path.abspath(path))
    module_name = os.path.splitext(file)[0]
    sys.argv = [path]  # research code often parses arguments on import
    sys.path[:0] = [folder]
    sys.path.append(os.getcwd())
    if os.path.exists(os.path.join(folder, "__init__.py")):
        # Inside a package, the file's relative imports need the package.
        while os.path.exists(os.path.join(folder, "__init__.py")):
            folder, package = os.path.split(folder)
            module_name = f"{package}.{module_name}"
        sys.path.insert(0, folder)
        module = importlib.import_module(module_name)
    else:
        spec = importlib.util.spec_from_file_location(module_name, path)
        assert spec and spec.loader
        module = importlib.util.module_from_spec(spec)
        sys.modules.setdefault(module_name, module)
        spec.loader.exec_module(module)
    made = getattr(module, name)
    already_built = not inspect.isclass(made) and (hasattr(made, "state_dict") or is_cell(made))
    return lambda: made if already_built else made(**args)
