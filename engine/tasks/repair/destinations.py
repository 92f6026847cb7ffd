"""Validates where the user wants an export to go."""

from typing import Any

from ...base.paths import extended
from ...export.destination import Destination, names_a_folder
from ...export.writers.registry import WRITERS
from ..request import Request, parse_size
from ..validation import as_path, as_text, require


def destination_for(
    request: Request,
    out: Any,
    *,
    to: str | None,
    shard_size: int | str | None,
    force: bool,
    verify: bool,
    nest: str | None = None,
) -> Destination:
    require(as_text(out), "The output's path is empty")
    require(to in (None, *WRITERS), f"{to} is not a format that can be written", f"Choose from {', '.join(WRITERS)}.")
    require(nest is None or (isinstance(nest, str) and nest), "The key to nest the weights under must be text")
    return Destination(
        extended(as_path(out)),
        to=to,
        shard_size=None if shard_size is None else parse_size(str(shard_size)),
        overwrite=force,
        verify=verify,
        protected=request.files,
        nest=nest,
        as_folder=names_a_folder(out),
    )
