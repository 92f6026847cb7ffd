"""Turns the command line's options into the place that a command writes to."""

from argparse import Namespace

from ...engine.export.destination import Destination
from ...engine.tasks.repair.destinations import destination_for
from ...engine.tasks.request import Request


def destination_of(arguments: Namespace, request: Request) -> Destination:
    return destination_for(
        request,
        arguments.output,
        to=arguments.to,
        shard_size=arguments.shard_size,
        nest=arguments.nest,
        force=arguments.force,
        verify=not arguments.no_verify,
    )
