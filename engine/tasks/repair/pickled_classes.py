"""Finds where the classes that a pickle names live today."""

import sys
from pathlib import Path

from ...core.checkpoint import Checkpoint
from ...export.objects.exporting import Homes
from ...export.objects.graph import main_pickle
from ...export.objects.old_layers import name_today
from ...formats.pickles.machine import Name
from ...probe.client import Probe
from ...targets.resolving import TargetRequest


def homes_for(source: Checkpoint, code: TargetRequest | None, out: Path, probe: Probe) -> list[Homes]:
    """Returns the ways to give the pickle its classes, best first. It runs none of the user's code."""
    return [Homes(absent=tuple(_not_installed(source, probe)))]


def _not_installed(source: Checkpoint, probe: Probe) -> list[Name]:
    assert source.pickled
    if source.format == "torchscript":  # Its classes are in the file.
        return []
    names = sorted(main_pickle(source.pickled).names, key=str)
    # The file is for a machine that has torch and NumPy, even if this one has not.
    names = [name for name in names if _package(name_today(name)) not in ("torch", "numpy", *sys.stdlib_module_names)]
    if not names:
        return []
    installed = probe.run("programs.packages", {"packages": sorted(set(map(_package, names)))}, probe.timeout)
    return [name for name in names if _package(name) not in installed]


def _package(name: Name) -> str:
    return name.module.partition(".")[0]
