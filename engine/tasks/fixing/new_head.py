"""Joins the missing and the unexpected keys of a replaced head, so that a user settles them in one step."""

import re
from dataclasses import replace

from ...base.findings import Finding, Fix
from ...base.wording import short_list
from ...checks.diagnosis import Diagnosis
from ...core.names import parent

_HEAD = re.compile(r"(^|\.)(\w*heads?|\w*classifier|cls|score|pooler|qa_outputs|logits)($|\.)|^(fc|linear)\d*($|\.)")


def with_head_as_one_finding(diagnosis: Diagnosis) -> Diagnosis:
    """Returns the diagnosis unchanged unless the file and the model differ in nothing but their heads' keys."""
    by_code = {finding.code: finding for finding in diagnosis.steps}
    missing = by_code.get("missing-keys")
    unexpected = by_code.get("unexpected-keys")
    if not (missing and missing.fix and unexpected and unexpected.fix):
        return diagnosis
    if not all(_HEAD.search(key) for key in (*missing.keys, *unexpected.keys)):
        return diagnosis
    evidence = [f"Left out: {line}" for line in unexpected.fix.evidence]
    evidence += [f"New and untrained: {line}" for line in missing.fix.evidence]
    edits = (*unexpected.fix.edits, *missing.fix.edits)
    joined = replace(
        missing,
        title="The model has another head than the file",
        detail=f"The file has {_layers(unexpected)}, and the model has {_layers(missing)}. To train for a new task, "
        "start a new head. To use the model as it was trained, choose the model that has the file's head.",
        keys=(*missing.keys, *unexpected.keys),
        fix=Fix("Start a new head", edits, "review", "needs training", tuple(evidence)),
        doubts_target=True,
    )

    def swapped(findings: tuple[Finding, ...]) -> tuple[Finding, ...]:
        return tuple(joined if finding is missing else finding for finding in findings if finding is not unexpected)

    order = {**diagnosis.order, joined: diagnosis.order[missing]}
    return replace(diagnosis, findings=swapped(diagnosis.findings), steps=swapped(diagnosis.steps), order=order)


def _layers(finding: Finding) -> str:
    return short_list(dict.fromkeys(parent(key) or key for key in finding.keys))
