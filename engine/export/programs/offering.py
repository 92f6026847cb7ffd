"""Proves staged weight files together with their snippet, and gives the snippet that the user gets."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ..job import ExportJob
from ..proof import UNPROVED, Proof, prove
from ..snippets.construction import Construction
from ..snippets.snippet import Snippet, Weights, snippet_with_imports, snippet_with_module, snippet_without_model


class Places(NamedTuple):
    """Says where an export's files lie: first in the staging folder, and then under their own names."""

    weights: Sequence[Path]
    module: Path  # The model's definitions go here, if the user's own files cannot be imported.


class Offer(NamedTuple):
    proof: Proof
    snippet: str
    needs_module: bool = False  # The snippet imports the staged file of definitions, so that must be kept.


def prove_with_snippet(job: ExportJob, staged: Places, final: Places) -> Offer:
    """Runs the snippet on the staged files, unless verification is off. Only its paths differ from the user's copy.

    A snippet that imports the user's files comes first. If those need a package that is absent, the one with a
    file of definitions may still run.
    """
    payload, target, model = job.payload, job.target, job.model
    loader = payload.writer.loader_for(payload.framework)
    weights = Weights((), loader, payload.route, job.has_lost_weights, is_for_lightning=payload.writer.is_for_lightning)
    if model and target and target.framework is not loader.framework:
        model = None
    tried = _snippets(weights, model, staged) if model else []
    if model and _may_need_module(model) and not staged.module.exists():
        staged.module.write_text(model.definitions, encoding="utf-8")
    proof, chosen = UNPROVED, 0
    if job.where.verify:
        proof = prove(
            staged.weights,
            payload.writer.name,
            payload.framework,
            payload.stream,
            payload.route,
            target,
            job.probe,
            tried,
        )
        chosen = proof.snippet_run or 0
    if not model:
        return Offer(proof, snippet_without_model(replace(weights, files=final.weights)).text)
    needs_module = _may_need_module(model) and chosen == len(tried) - 1
    return Offer(proof, _snippets(weights, model, final)[chosen].text, needs_module)


def _may_need_module(model: Construction) -> bool:
    return model.imports is None or model.import_root is not None


def _snippets(weights: Weights, model: Construction, places: Places) -> list[Snippet]:
    weights = replace(weights, files=places.weights)
    snippets = [] if model.imports is None else [snippet_with_imports(weights, model)]
    if _may_need_module(model):
        snippets.append(snippet_with_module(weights, model, places.module))
    return snippets
