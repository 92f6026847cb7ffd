"""Brings each of several checkpoints to one bare state dict, with the same names."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from ..architecture import Architecture
from ..checkpoint import Checkpoint
from ..checks.case import Options
from ..findings import Refusal
from ..repair import mend

# Fixes that neither lose nor make up a weight.
FAITHFUL = ("renamed-keys", "transposed", "executes-code", "wrapper-prefix", "bad-header", "nested-weights")


@contextmanager
def about(name: str) -> Iterator[None]:
    """Puts a file's name on whatever stops the work."""
    try:
        yield
    except Refusal as refusal:
        raise type(refusal)(replace(f, title=f"{name}: {f.title}") for f in refusal.findings) from refusal


def bare_weights(checkpoint: Checkpoint, target: Architecture | None, options: Options) -> Checkpoint:
    accept = [code for code in FAITHFUL if code in options.accept or "all" in options.accept]
    with about(str(checkpoint.path)):
        return mend(checkpoint, target, replace(options, accept=accept, one_set=True, dtype=None)).mended
