"""Proves a staged folder by its library's own `from_pretrained`."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..base.findings import Refusal
from ..base.progress import report
from ..base.wording import short_list
from ..core.checkpoint import Checkpoint
from ..core.names import is_regenerated, summarise
from ..core.package import PEFT, SPARE_KEY, Package, class_named
from ..probe.client import Probe
from ..probe.runner import ProbeFailed
from .proof import NO_MODEL, Claim, Proof

CHECK = "from-pretrained"
_SLOW_IMPORTS = {"transformers": "transformers.modeling_utils", "diffusers": "diffusers", "timm": "timm"}
BYTES_A_PARAMETER = 5  # as float32, with room for the library


def loading_probe(probe: Probe, package: Package, is_needed: bool) -> AbstractContextManager[Probe]:
    """Returns a probe that imports the folder's library while the weights are copied."""
    if not is_needed or not package.config or _why_not(package):
        return nullcontext(probe)
    return probe.warmed_up("reloading", _SLOW_IMPORTS[package.library.name])


def prove_pretrained(
    proof: Proof, root: Path, models: Mapping[str, Checkpoint], probe: Probe, is_pipeline: bool = False
) -> Proof:
    """Adds to a proof of the weight files. `models` are those in the folder, by subfolder."""
    import psutil

    if CHECK in proof.checks:  # A judge has loaded the folder already.
        return proof
    packages = {name: model.package or Package() for name, model in models.items()}
    if not any(package.config for package in packages.values()):
        return proof
    if reason := next(filter(None, map(_why_not, packages.values())), ""):
        return _unproved(proof, reason)
    parameters = sum(model.parameter_count for model in models.values())
    if parameters * BYTES_A_PARAMETER > psutil.virtual_memory().available:
        return _unproved(proof, "the model would not fit in free memory")
    folders = [
        {"path": str(root / name), "library": package.library.name, "name": package.loading_class(models[name].tensors)}
        for name, package in packages.items()
    ]
    request = {"folders": folders, "pipeline": str(root) if is_pipeline else None}
    report("Loading it with from_pretrained")
    try:
        answer = probe.run("reloading", request, 120 + probe.timeout * len(folders) + parameters / 2e6)
    except ProbeFailed as failure:
        return _unproved(proof, f"{failure.absent} is not installed" if failure.absent else str(failure))
    if "unknown" in answer:
        return _unproved(proof, answer["unknown"])
    fault = answer.get("refused") or _misfit(answer)
    if fault and any(_may_need_more(package) for package in packages.values()):
        return _unproved(proof, fault)
    if fault:
        title = "from_pretrained does not load the export, so it was discarded"
        raise Refusal.of("proof-failed", title, f"{fault[:1500].rstrip('.')}.")
    proof = replace(proof, claims=tuple(claim for claim in proof.claims if claim != NO_MODEL))
    return proof.with_claim(Claim("Its library loads the folder", f"Loaded by {answer['loader']}."), CHECK)


def _why_not(package: Package) -> str:
    if package.library is PEFT:
        return "an adapter needs its base model"
    if PEFT.config_file in package.companions:
        return "it would load the adapter that lies beside the model"
    return "" if class_named(package.config) else "the config names no class"


def _may_need_more(package: Package) -> bool:
    """Tells whether a failed load may be no fault: a quantized model may need a GPU, and remote code is never run."""
    return any(key in package.config for key in ("quantization_config", "compression_config", "auto_map"))


def _misfit(answer: Mapping[str, Any]) -> str:
    missing = [key for key in answer["missing"] if not SPARE_KEY.search(key) and not is_regenerated(key, None)]
    return f"It would make up values for {short_list(summarise(missing))}" if missing else ""


def _unproved(proof: Proof, reason: str) -> Proof:
    detail = f"Not checked with from_pretrained: {reason[:300].rstrip('.')}."
    return proof.with_claim(Claim("Whether its library loads the folder", detail, confirmed=False))
