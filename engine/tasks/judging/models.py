"""Has the library load both the source and the staged export of a merge, a dequantizing or a change of config."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path
from typing import Any

from ...base.edit import Edit
from ...base.frozen import frozen
from ...base.progress import report
from ...base.wording import counted, short_list
from ...core.checkpoint import Checkpoint
from ...core.configs import with_changes
from ...core.names import summarise
from ...core.package import TRANSFORMERS, library_of
from ...edits.adapter import MergeAdapter
from ...edits.base import apply_edits
from ...export.folder_proof import CHECK as FROM_PRETRAINED
from ...export.proof import NO_MODEL, Claim, Proof
from ...export.writers.registry import Writer
from ...groups.discovery import groups_of
from ...probe.client import Probe
from ...probe.handover import memory_shortfall, parse_input
from ...probe.runner import ProbeFailed
from ..fixing.fixes import Repair
from ..revision import Revision
from .sides import NoReading, Side, adapter_side, class_to_load, export_side, source_side
from .verdicts import SAME_OUTPUTS, SAME_WEIGHTS, difference, not_compared, share_in_words

# These are the relative steps between neighbouring values. A quantizer's own floats may be as coarse as bfloat16.
_STEPS = {"float16": 2.0**-10, "bfloat16": 2.0**-7}
_QUANTIZERS_STEP = _STEPS["bfloat16"]


@dataclass
class _Source:
    """Says how the library reads the source: a base, and the adapters that PEFT applies to it in turn."""

    base: Checkpoint
    adapters: list[Side] = field(default_factory=list)
    model_class: str = ""
    sizes: dict[str, int] = field(default_factory=dict)


@frozen()
class ModelJudge:
    revision: Revision
    result: Repair
    writer: Writer
    reference: str  # This names what the export is compared with, such as "the base with its adapter in PEFT".
    _: KW_ONLY
    changes_config: bool
    has_new_head: bool  # The outputs can then be compared only where they enter the head.

    def __call__(self, proof: Proof, files: Sequence[Path], folder: Path | None, probe: Probe) -> Proof:
        try:
            request = self._request(files, folder)
            report(f"Comparing it with {self.reference}")
            answer = probe.run("reloading", request, 240 + 2 * probe.timeout + self.result.fixed.parameter_count / 5e5)
        except NoReading as reason:
            return proof.with_claim(not_compared(self.reference, str(reason)))
        except ProbeFailed as failure:
            why = f"{failure.absent} is not installed" if failure.absent else f"the run failed ({str(failure)[:300]})"
            return proof.with_claim(not_compared(self.reference, why))
        export = request["export"]
        # timm's folders are loaded here from their files, so they still need the proof of its own loader.
        if export["folder"] and export["library"] != "timm" and answer.get("missing") == []:
            if not request["first_block_only"]:
                proof = replace(proof, claims=tuple(claim for claim in proof.claims if claim != NO_MODEL))
                detail = f"Loaded by {export['name']}.from_pretrained ({answer['library']})."
                proof = proof.with_claim(Claim("Its library loads the folder", detail), FROM_PRETRAINED)
        if "cannot" in answer:
            return proof.with_claim(not_compared(self.reference, answer["cannot"]))
        return self._with_verdict(proof, answer, is_partial=request["first_block_only"])

    def _request(self, files: Sequence[Path], folder: Path | None) -> dict[str, Any]:
        fixed = self.result.fixed
        source = _read_source(self.revision.source, [*self.revision.edits, *self.result.edits])
        config = self._exported_config()
        if not config:
            raise NoReading("no config describes the export")
        name = source.model_class or class_to_load(fixed, config)
        if "auto_map" in config and not source.model_class:
            raise NoReading("the model's code comes with the folder, and is never run here")
        return {
            "source": source_side(source.base, source.model_class),
            "adapters": source.adapters,
            "sizes": source.sizes,
            "export": export_side(fixed, config, name, files, folder, self.writer),
            "first_block_only": _needs_cutting(fixed, config),
            "compares_weights": not self.changes_config,
            "up_to_head": self.has_new_head,
            "rounding": _rounding(source, fixed),
            "input": parse_input(self.revision.model_input),
        }

    def _exported_config(self) -> Mapping[str, Any]:
        fixed, target = self.result.fixed, self.revision.target
        if self.result.diagnosis.options.as_folder and fixed.package:
            return fixed.package.config
        config = target.pretrained.config if self.changes_config and target and target.pretrained else fixed.config
        return with_changes(config, fixed.config_changes) if config else {}

    def _with_verdict(self, proof: Proof, answer: Mapping[str, Any], *, is_partial: bool) -> Proof:
        part = ""
        if is_partial:
            part = " Only its first block and the layers around the blocks were compared, since memory holds no more."
        if answer["differing"] or answer["outputs_differ"]:
            accept = self.result.diagnosis.options.accept
            return proof.with_claim(difference(self.reference, self._cause(answer) + part, answer["differing"], accept))
        weights = f"The library gives the same {counted(answer['weights'], 'tensor')}, up to rounding."
        if answer["error"] is None and not answer["weights"]:
            why = answer["input"] if answer["input"].startswith("no ") else "the two models have no output in common"
            return proof.with_claim(not_compared(self.reference, why))
        if answer["error"] is None:
            detail = f"It was compared with {self.reference}. {weights} The models were not run.{part}"
            return proof.with_claim(Claim("It has the weights that its library computes", detail), SAME_WEIGHTS)
        precision = f"to {share_in_words(answer['error'])}" if answer["error"] else "exactly"
        extent = ", up to the head" if self.has_new_head else ""
        rounding = ", which rounding explains" if answer["is_rounded"] else ""
        detail = f"On {answer['input']} it gives the outputs of {self.reference}{extent}, {precision}{rounding}.{part}"
        if is_partial:
            return proof.with_claim(Claim("Its first block computes what the source's did", detail), "same-first-block")
        return proof.with_claim(Claim("It computes what the source did", detail), SAME_OUTPUTS)

    def _cause(self, answer: Mapping[str, Any]) -> str:
        if answer["differing"]:
            return f"The library computes other values for {short_list(summarise(answer['differing']))}."
        outputs = f"On {answer['input']} the outputs differ by up to {share_in_words(answer['error'])}."
        if self.changes_config:
            return f"{outputs} The keys fit, but the two configs describe different models."
        return (
            f"{outputs} The weights are those that the library's own merge gives, so the model uses one of them in a "
            "way that bypasses its adapter."
        )


def _read_source(source: Checkpoint, edits: Sequence[Edit]) -> _Source:
    found = _Source(source)
    for place, edit in enumerate(edits):
        if not isinstance(edit, MergeAdapter):
            continue
        plan = edit.plan(apply_edits(source, edits[:place]))
        if plan.adapter.holds_its_base:
            raise NoReading("the file holds its own base, which PEFT does not load")
        found.base = edit.base or found.base
        if not found.base.config:
            raise NoReading("no config names the base's model")
        found.adapters.append(adapter_side(edit.adapter or source, plan, edit.strength))
        found.model_class = plan.merge.model_class
        found.sizes |= plan.merge.sizes
    return found


def _needs_cutting(fixed: Checkpoint, config: Mapping[str, Any]) -> bool:
    """Returns whether only the first block fits in memory. Raises NoReading if not even that can be loaded."""
    why = memory_shortfall(fixed.parameter_count)
    if not why:
        return False
    tensors = fixed.weights.tensors.items()
    first = sum(tensor.count for key, tensor in tensors if next(filter(str.isdigit, key.split(".")), "0") == "0")
    if library_of(config) is not TRANSFORMERS or memory_shortfall(first):
        raise NoReading(why)
    return True


def _rounding(source: _Source, fixed: Checkpoint) -> float:
    """Returns by what share the export's values may differ from those that the library computes in float32."""
    dtypes = {tensor.dtype for tensor in fixed.weights.tensors.values() if tensor.dtype.kind == "float"}
    if any(dtype.size == 1 for dtype in dtypes):
        raise NoReading("8-bit floats are too coarse for a comparison to tell anything")
    if any(group.is_quantized for group in groups_of(source.base)):
        return _QUANTIZERS_STEP
    stored = {tensor.dtype for tensor in source.base.weights.tensors.values()}
    rounded = dtypes if source.adapters or len(stored) > 1 else dtypes - stored
    return max((_STEPS.get(dtype.name, 0) for dtype in rounded), default=0)
