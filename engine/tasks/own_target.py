"""Gives a model's folder the model that its own config names, where the user chose no target."""

from collections.abc import Sequence
from dataclasses import replace

from ..base.findings import Finding
from ..core.architecture import Architecture
from ..probe.client import Probe
from ..targets.own import own_targets
from .revision import Revision


def with_own_target(revision: Revision, probe: Probe) -> Revision:
    """Gives a revision with no target the model that its folder's config names. It may start a child process.

    If it cannot be had, the source gains a finding that says why.
    """
    return with_own_targets([revision], probe)[0]


def with_own_targets(revisions: Sequence[Revision], probe: Probe) -> list[Revision]:
    # Lost tensors would be told of twice, the second time as missing keys.
    wanting = [r for r in revisions if not r.target and not any(f.loses_tensors for f in r.source.findings)]
    found = dict(zip(wanting, own_targets([revision.source for revision in wanting], probe), strict=True))
    return [with_target_or_reason(revision, found.get(revision)) for revision in revisions]


def with_target_or_reason(revision: Revision, own: Architecture | Finding | None) -> Revision:
    if isinstance(own, Architecture):
        return replace(revision, target=own)
    source = revision.source
    if own and all(finding.title != own.title for finding in source.findings):
        return replace(revision, source=replace(source, findings=(*source.findings, own)))
    return revision
