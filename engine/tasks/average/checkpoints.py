"""Writes the mean of several checkpoints' weights. The values are computed as they are written."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...base.findings import BadRequest, Finding
from ...base.wording import counted, short_list
from ...checks.context import Options
from ...core.architecture import Architecture
from ...core.checkpoint import Checkpoint
from ...core.checksums import Checksum
from ...core.lineage import LeftOut
from ...core.names import leaf
from ...core.tree import like
from ...edits.groups import Dequantize
from ...export.destination import Destination
from ...groups.discovery import groups_of
from ...probe.client import Probe
from ...targets.resolving import from_checkpoint
from ..fixing.bare_weights import bare_repair, prefix_errors_with
from ..fixing.fixes import Repair
from ..judging.means import judge_mean, with_claim
from ..repair.single import repair
from ..revision import Input
from .adapters import averageable
from .mean import Part, mean_state
from .members import count_copies_once, describe_mean, require_same_meanings

BATCH_NORM = Finding(
    "batchnorm-statistics",
    "info",
    "BatchNorm statistics need a new pass over data",
    "The mean of running statistics is not the statistic of the mean model. Run torch.optim.swa_utils.update_bn.",
)


def average(
    inputs: Sequence[Input],
    shares: Sequence[float],
    options: Options,
    where: Destination,
    probe: Probe,
    dry_run: bool = False,
) -> Repair:
    """Writes the mean. With no `shares`, all count alike, and a copy counts once. All use the first input's target."""
    if shares and len(shares) != len(inputs):
        title = f"There are {counted(len(inputs), 'file')} and {counted(len(shares), 'share')}"
        raise BadRequest.of("bad-request", title, "Give one share for each file, or none.")
    with prefix_errors_with(str(inputs[0].path)):
        first = inputs[0].open()
        checkpoints = [first.replay()]
    checkpoints += [_replayed(given) for given in inputs[1:]]
    accepted = require_same_meanings(checkpoints, options.accept)
    checkpoints, copies = count_copies_once(checkpoints, has_shares=bool(shares))
    shares = shares or [1.0] * len(checkpoints)
    mean = mean_of(checkpoints, shares, first.target, options)
    mean = replace(mean, findings=(describe_mean(checkpoints, shares), *copies, *accepted, *mean.findings))
    # The inputs have had their fixes. Only a conversion to the output's framework can be left to accept.
    output = Options(weights_only=True, dtype=options.dtype, accept=set(options.accept) & {"renamed-keys"})
    claim = judge_mean(checkpoints, shares, mean, options.accept, probe) if where.verify and not dry_run else None
    result = repair(replace(first, source=mean, edits=()), output, where, probe, dry_run=dry_run)
    result = with_claim(result, claim)
    # Warnings are shown as part of the diagnosis already.
    return replace(result, notices=tuple(finding for finding in mean.findings if finding.severity == "info"))


def _replayed(given: Input) -> Checkpoint:
    with prefix_errors_with(str(given.path)):
        return given.open().replay()


def mean_of(
    checkpoints: Iterable[Checkpoint], shares: Sequence[float], target: Architecture | None, options: Options
) -> Checkpoint:
    """Returns the mean as a checkpoint. Its `left_out` names what the inputs hold and it does not."""
    if not all(0 <= share < math.inf for share in shares) or not 0 < sum(shares) < math.inf:
        raise BadRequest.of("bad-request", "Shares must be zero or more, and not all zero")
    given = averageable(checkpoints, shares, target, options)
    first: Checkpoint | None = None
    parts: list[Part] = []
    files: list[Path] = []
    checksums: list[Checksum] = []
    left_out: dict[LeftOut, None] = {}
    quantized = []
    for checkpoint, share in zip(given.checkpoints, shares, strict=True):
        result = bare_repair(checkpoint, target, options)
        bare = result.fixed
        first = first or bare
        target = target or replace(from_checkpoint(first), ties=())
        parts.append(Part(str(checkpoint.path), share / sum(shares), bare.tree, groups_of(bare)))
        files += checkpoint.files
        checksums += checkpoint.checksums
        left_out.update(dict.fromkeys(result.left_out))
        if any(isinstance(edit, Dequantize) for edit in result.edits):
            quantized.append(checkpoint.path.name)
    assert first
    state = mean_state(parts)
    return replace(
        first,
        tree=like(first.tree, state.items()),
        findings=(*given.notices, *_notices(state, quantized)),
        files=tuple(files),
        checksums=tuple(checksums),
        metadata=given.metadata,
        left_out=tuple(left_out),
        steps=(),
        original=None,
    )


def _notices(state: dict[str, Any], quantized: list[str]) -> tuple[Finding, ...]:
    notices = []
    if any(leaf(key) in ("running_mean", "moving_mean") for key in state):
        notices.append(BATCH_NORM)
    if quantized:
        detail = f"The weights of {short_list(quantized)} were dequantized first, since scales cannot be blended."
        notices.append(Finding("quantized", "info", "The mean is not quantized", detail))
    return tuple(notices)
