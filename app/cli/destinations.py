"""From options to the place that a command writes to."""

from argparse import Namespace
from pathlib import Path

from ...engine.base.paths import extended
from ...engine.export.destination import Destination, names_a_folder
from ...engine.tasks.request import Request, parse_size


def destination_of(arguments: Namespace, request: Request) -> Destination:
    size = parse_size(arguments.shard_size) if arguments.shard_size else None
    out, as_folder = extended(Path(arguments.output)), names_a_folder(arguments.output)
    return Destination(out, arguments.to, size, arguments.force, not arguments.no_verify, request.files, as_folder)
