"""Has PEFT confirm that a mean of adapters, read with its own config, adds the mean of what the adapters add."""

import tempfile
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...base.progress import report
from ...base.wording import counted, short_list
from ...core.checkpoint import Checkpoint
from ...edits.cast import Cast
from ...export.proof import Claim
from ...groups.adapters.adapter import read_adapter
from ...groups.adapters.keys import is_adapter
from ...probe.client import Probe
from ...probe.handover import write_arrays
from ...probe.runner import ProbeFailed
from ..fixing.fixes import Repair
from .sides import NoReading
from .verdicts import SAME_WEIGHTS, difference, not_compared

_REFERENCE = "the mean of the adapters in PEFT"


def judge_mean(
    adapters: Sequence[Checkpoint], shares: Sequence[float], mean: Checkpoint, accept: Collection[str], probe: Probe
) -> Claim | None:
    """Returns the claim for the proof of a mean of adapters. Raises a Refusal if PEFT computes something else."""
    if not is_adapter(mean.weights.entries):
        return None
    report(f"Comparing it with {_REFERENCE}")
    try:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            request = {
                "adapters": [_for_peft(adapter, Path(folder, str(place))) for place, adapter in enumerate(adapters)],
                "shares": [share / sum(shares) for share in shares],
                "mean": _for_peft(mean, Path(folder, "mean")),
            }
            differing = probe.run("averaging_adapters", request, 120 + probe.timeout + mean.parameter_count / 1e5)
    except ProbeFailed as failure:
        return not_compared(_REFERENCE, f"{failure.absent} is not installed" if failure.absent else str(failure)[:300])
    except (NoReading, OSError) as reason:
        return not_compared(_REFERENCE, str(reason))
    if differing:
        return difference(_REFERENCE, f"PEFT adds other values to {short_list(differing)}.", differing, accept)
    layers = counted(len(read_adapter(mean).layers), "layer")
    return Claim("It is the mean of the adapters", f"In PEFT it adds the mean of what the adapters add, to {layers}.")


def with_claim(result: Repair, claim: Claim | None) -> Repair:
    if not claim or not result.export:
        return result
    proof = result.export.proof.with_claim(claim, SAME_WEIGHTS if claim.confirmed else "")
    return replace(result, export=replace(result.export, proof=proof))


def _for_peft(checkpoint: Checkpoint, file: Path) -> dict[str, Any]:
    """Writes an adapter's factors for the child, and describes the layers that they belong to."""
    adapter = read_adapter(Cast("float32").apply(checkpoint))
    if not checkpoint.adapter_config or not all(layer.is_pefts and layer.config.values for layer in adapter.layers):
        raise NoReading(f"{checkpoint.path.name} is not saved as PEFT saves an adapter")
    factors = {layer.keys[part]: tensor for layer in adapter.layers for part, tensor in layer.tensors.items()}
    layers = [
        {
            "name": layer.name_in_config,
            "inputs": layer.tensors["down"].shape[1],
            "outputs": layer.outputs,
            "kernel": layer.tensors["down"].shape[2:],
            "is_embedding": layer.is_embedding,
        }
        for layer in adapter.layers
    ]
    return {"arrays": write_arrays(factors, file), "config": dict(checkpoint.adapter_config), "layers": layers}
