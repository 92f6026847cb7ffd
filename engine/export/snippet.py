"""The lines of Python that load an export."""

from collections.abc import Callable
from pathlib import Path

from ..base.frameworks import MINDSPORE, Framework
from ..core.tree import Route
from .writers.registry import Writer


def load_snippet(files: list[Path], writer: Writer, framework: Framework, route: Route) -> str:
    """Names come from the user and the file, so each goes through repr."""
    loaders: dict[str, tuple[str, Callable[[str], str]]] = {
        "safetensors": ("from safetensors.torch import load_file", "load_file({})".format),
        "npz": ("import numpy, torch", "{{k: torch.from_numpy(v) for k, v in numpy.load({}).items()}}".format),
    }
    imports, load = loaders.get(writer.name, ("import torch", "torch.load({})".format))
    fill = "model.load_state_dict({})"
    if framework is MINDSPORE:
        option = ', format="safetensors"' if writer.name == "safetensors" else ""
        imports, load = "import mindspore", f"mindspore.load_checkpoint({{}}{option})".format
        fill = "mindspore.load_param_into_net(model, {}, strict_load=True)"
    paths = [str(file.absolute()) for file in files]
    state = load(repr(paths[0])) + "".join(f"[{key!r}]" for key in route)
    if len(files) > 1:
        state = f"{{k: v for path in {paths!r} for k, v in {load('path')}.items()}}"
    return f"{imports}\n{fill.format(state)}"
