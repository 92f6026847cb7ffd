"""Converts pairs of models that the matcher was not developed on, and judges each result by the model's outputs.

Each pair is converted twice: by names alone, and beside its source model. No guess is accepted, and no input is given.
Each model gets seeded random weights, so nothing is downloaded.

Usage: python scripts/bench_unseen.py [PATTERN]
"""

import inspect
import re
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import checkpoint_doctor
import torch
import transformers
from bench_matching import ACCEPTED, TOLERANCE, with_random_weights
from pairs.network import Implementation, Network


def spec(implementation: Implementation) -> str:
    return f"{inspect.getfile(implementation.build)}:{implementation.build.__name__}"


def convert(network: Network, folder: Path, *, beside_source: bool) -> tuple[str, str]:
    """Converts the network's first implementation to its second, and returns the outcome with a remark."""
    source, target = network.implementations
    torch.manual_seed(0)
    inputs = network.inputs()
    original = with_random_weights(source, inputs)
    expected = source.output(original, *inputs)
    path = source.save(original, inputs, folder)
    # Without verifying, not even a source model that the catalogue knows is run.
    options: dict[str, Any] = {"source_arch": spec(source)} if beside_source else {"verify": False}
    try:
        report = checkpoint_doctor.repair(path, folder / "out.pt", spec(target), accept=ACCEPTED, **options)
    except checkpoint_doctor.CheckpointError as error:
        codes = {finding.code for finding in error.report.findings if finding.severity == "error"}
        return "stopped", " ".join(sorted(codes - set(ACCEPTED)))
    model = target.build().eval()
    model.load_state_dict(torch.load(folder / "out.pt"))
    difference = float((target.output(model, *inputs) - expected).abs().max() / expected.abs().max())
    if not difference < TOLERANCE:
        return "wrong", f"{difference:.0e}"
    return "right and proved" if "same-outputs" in report.proof_checks else "right", f"{difference:.0e}"


def measure(networks: Sequence[Network], pattern: str = "") -> None:
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.set_grad_enabled(False)
    outcomes: dict[str, Counter[str]] = {"by names": Counter(), "beside the source": Counter()}
    for network in networks:
        if not re.search(pattern, network.name):
            continue
        for beside_source, (method, counts) in zip((False, True), outcomes.items(), strict=True):
            with tempfile.TemporaryDirectory() as folder:
                outcome, remark = convert(network, Path(folder), beside_source=beside_source)
            counts[outcome] += 1
            print(f"{outcome:17}{network.name}, {method}  ({remark})", flush=True)
    for method, counts in outcomes.items():
        print(f"{counts.total()} pairs {method}: {dict(counts)}")


if __name__ == "__main__":
    from pairs.unseen import NETWORKS

    measure(NETWORKS, *sys.argv[1:])
