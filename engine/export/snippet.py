"""Writes the lines of Python that load an export."""

from pathlib import Path

from ..base.frameworks import MINDSPORE
from ..core.tree import Route
from .writers.writer import Loader


def load_snippet(files: list[Path], loader: Loader, route: Route) -> str:
    """Names come from the user and the file, so each goes through repr."""
    fill = "model.load_state_dict({})"
    if loader.framework is MINDSPORE:
        fill = "mindspore.load_param_into_net(model, {}, strict_load=True)"
    paths = [str(file.absolute()) for file in files]
    state = loader.expression(repr(paths[0])) + "".join(f"[{key!r}]" for key in route)
    if len(files) > 1:
        state = f"{{k: v for path in {paths!r} for k, v in {loader.expression('path')}.items()}}"
    return "\n".join([*loader.imports, fill.format(state)])
