"""Starts the process for a proof before our own imports. Importing torch is the longest step of most repairs."""

import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from ...engine.base.findings import BadRequest
from ...engine.base.frameworks import MINDSPORE, TORCH
from ...engine.probe.client import Probe


def probe_of(arguments: Namespace) -> Probe:
    given = vars(arguments)
    return given.get("started_probe") or Probe(given.get("python"), given.get("timeout", 60))


@contextmanager
def head_start(arguments: Namespace) -> Iterator[None]:
    """Starts the proof's process early if a repair is likely to need it. A wrong guess costs one idle process."""
    probe = probe_of(arguments)
    must_search = getattr(sys, "frozen", False) and not probe.python
    with ExitStack() as stack:
        if _expects_proof_by_torch(arguments) and not must_search:
            with suppress(BadRequest):  # the command will say that the interpreter cannot be run
                arguments.started_probe = stack.enter_context(probe.warmed_up("proving", TORCH.name))
        yield


def _expects_proof_by_torch(arguments: Namespace) -> bool:
    if arguments.no_verify or arguments.dry_run or arguments.keep_objects:
        return False
    return arguments.to != MINDSPORE.format and not arguments.output.endswith(MINDSPORE.suffix)
