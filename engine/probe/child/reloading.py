"""Loads an exported folder as its user would. No code that comes with the folder is run."""

from __future__ import annotations

import importlib
import json
import os
from typing import Any, Callable

from .building import UnknownModel, borrows_model, model_class, trusted


def run(request: dict[str, Any], send: Callable[..., None]) -> dict[str, Any]:
    if "source" in request:  # One process serves both, since importing the library takes longest.
        from .library_judging import compare

        return compare(request, send)
    missing: list[str] = []
    loader = ""
    try:
        for folder in request["folders"]:
            loader, keys = _load(folder["library"], folder["name"], folder["path"])
            missing += keys
        if request["pipeline"]:
            loader = _load_pipeline(request["pipeline"])
    except (UnknownModel, ImportError, MemoryError) as error:
        return {"unknown": " ".join(str(error).split()) or type(error).__name__}
    except Exception as error:  # Whatever it is, the user would meet it too.
        return {"refused": f"{type(error).__name__}: {error}"}
    return {"loader": loader, "missing": missing}


def _json(folder: str, name: str) -> Any:
    with open(os.path.join(folder, name), "rb") as file:
        return json.load(file)


def _load(library: str, name: str, path: str) -> tuple[str, list[str]]:
    """Returns the name of the loader, and the keys that it had to make up."""
    module = importlib.import_module(library)
    config = _json(path, "config.json")
    if trusted(config) != config:
        raise UnknownModel("its config names kernels or files that are not the library's own")
    if library == "timm":
        if not module.is_model(name) or not hasattr(module.models._hub, "load_model_config_from_path"):
            raise UnknownModel(f"timm {module.__version__} cannot load {name} from a folder")
        module.create_model(f"local-dir:{path}", pretrained=True)
        return f"timm.create_model (timm {module.__version__})", []
    model = model_class(library, name)
    options: dict[str, Any] = {"trust_remote_code": False} if library == "transformers" else {}
    if library == "transformers" and borrows_model(model, config):
        options["config"] = module.AutoConfig.from_pretrained(path, trust_remote_code=False)
    _, info = model.from_pretrained(path, output_loading_info=True, **options)
    return f"{name}.from_pretrained ({library} {module.__version__})", sorted(info["missing_keys"])


def _load_pipeline(path: str) -> str:
    import diffusers

    index = _json(path, "model_index.json")
    name = index.get("_class_name")
    libraries = {entry[0] for entry in index.values() if isinstance(entry, list) and len(entry) == 2 and entry[0]}
    foreign = {lib for lib in libraries - {"diffusers", "transformers"} if not hasattr(diffusers.pipelines, str(lib))}
    has_code = any(file.endswith(".py") for _, _, files in os.walk(path) for file in files)
    if foreign or has_code or not isinstance(name, str):
        raise UnknownModel("the pipeline has code of its own, which is never run here")
    if not hasattr(diffusers, name):
        raise UnknownModel(f"diffusers {diffusers.__version__} has no {name}")
    diffusers.DiffusionPipeline.from_pretrained(path)
    return f"{name}.from_pretrained (diffusers {diffusers.__version__})"
