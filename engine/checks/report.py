"""Writes a diagnosis up as a line of facts, as Markdown or as HTML. Whatever came from the file stays text."""

import re
from collections.abc import Sequence

from ..base.findings import Finding
from ..base.verdict import MARKS, headline
from ..base.wording import counted, in_bytes, in_parameters, in_percent, printable
from ..core.checkpoint import Checkpoint
from ..formats.registry import format_title

_STYLE = "body{font:16px/1.5 system-ui;max-width:50rem;margin:2rem auto;color-scheme:light dark}code{opacity:.8}"


def facts(checkpoint: Checkpoint, share: float | None = None) -> str:
    parts = [format_title(checkpoint), in_bytes(checkpoint.size)]
    if checkpoint.tensors:
        parts.append(counted(len(checkpoint.tensors), "tensor"))
    if checkpoint.parameter_count:
        parts.append(f"{in_parameters(checkpoint.parameter_count)} parameters")
    if share is not None:
        # A load is all or nothing, and other keys can fail it too. This says only what the file holds.
        parts.append("holds the whole model" if share >= 1 else f"holds only {in_percent(share)} of the model")
    return " · ".join(parts)


def _paragraphs(finding: Finding) -> list[str]:
    symptom = [f"The error it causes: {finding.symptom}"] if finding.symptom else []
    fix = [f"Fix: {finding.fix.title} ({finding.fix.safety}, {finding.fix.cost})"] if finding.fix else []
    return [text for text in (finding.detail, *symptom, *fix) if text]


def _title(finding: Finding) -> str:
    return f"{MARKS[finding.severity]} {finding.title} ({finding.severity}: {finding.code})"


def as_markdown(name: str, facts: str, findings: Sequence[Finding]) -> str:
    def text(raw: str) -> str:
        return re.sub(r"[\\`*_\[\]<>#|~&!$@]|^[-+=]|(?<=\w):(?=//)", r"\\\g<0>", printable(raw))

    blocks = [f"# {text(name)}", f"**{headline(findings)}**", text(facts)]
    for finding in findings:
        blocks += [f"## {text(_title(finding))}", *map(text, _paragraphs(finding))]
    return "\n\n".join(blocks) + "\n"


def as_html(name: str, facts: str, findings: Sequence[Finding]) -> str:
    import html  # Every diagnosis imports this module, and few are saved as a page.

    def tag(kind: str, raw: str) -> str:
        return f"<{kind}>{html.escape(printable(raw))}</{kind}>"

    blocks = [tag("title", name), tag("h1", name), tag("strong", headline(findings)), tag("p", facts)]
    for finding in findings:
        blocks += [tag("h2", _title(finding)), *(tag("p", text) for text in _paragraphs(finding))]
    return "\n".join(['<!doctype html><meta charset="utf-8">', f"<style>{_STYLE}</style>", *blocks, ""])
