"""Reads a Hugging Face model folder, which has one weights file or shards with an index."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ...base.findings import Finding, Refusal, Topic
from ...base.wording import counted, short_list
from ...core.blobs import Absent
from ...core.checkpoint import Checkpoint
from ...core.dtypes import DTYPES
from ...core.package import Package
from ...core.tensor import Tensor
from ...core.tree import StateDict
from ..damage import fixed_by_export, with_cut, with_finding, with_loss
from ..joined_files import merged_findings
from ..model_folder.companions import library_in, model_config, with_package
from ..model_folder.weight_files import SHARD, Form, by_preference, forms_in, is_weights_file
from ..reader import FolderReader
from ..source import Archive, Open, member_source

SHARDS = "shards"  # This word follows the name of the shards' own format.
_OUTSIDE = re.compile(r"^/|^\w:|(^|/)\.\.(/|$)")


def matches(archive: Archive) -> bool:
    return any(map(is_weights_file, archive))


def read(archive: Archive, open_source: Open, index: str | None = None) -> Checkpoint:
    """Reads the weights that the folder's library would, or those of the `index` that the user named."""
    config = model_config(archive) or {}
    forms = forms_in(archive)
    named = config.get("transformers_weights")
    if isinstance(named, str) and named in archive and not is_weights_file(named):
        forms.append(Form("model", "", "safetensors", single=named))
    library = library_in(archive, forms)
    forms = by_preference(forms, library, config)
    # A folder may hold the model twice, and only one form may have been downloaded.
    chosen = next((form for form in forms if form.has_weights), forms[0])
    chosen = next((form for form in forms if form.index == index), chosen)
    if chosen.single:
        checkpoint = open_source(member_source(archive, chosen.single))
    else:
        checkpoint = _sharded(archive, open_source, chosen)
    rivals = [form for form in forms if form is not chosen and _is_same_model(form, chosen)]
    if finding := _confusion(forms, chosen, rivals):
        checkpoint = with_finding(checkpoint, finding)
    package = Package(library, weights=tuple(chosen.files), variant=chosen.variant)
    return with_package(checkpoint, archive, open_source, package, {name for form in rivals for name in form.files})


def _is_same_model(form: Form, chosen: Form) -> bool:
    if form.is_standard and chosen.is_standard:
        return form.is_adapter == chosen.is_adapter
    return form.stem == chosen.stem


def _confusion(forms: Sequence[Form], chosen: Form, rivals: Sequence[Form]) -> Finding | None:
    """Reports weights that the library would pass over without a word, or an index whose shards are gone."""
    for rival in rivals:
        if rival.variant != chosen.variant:
            continue
        comes_first = forms.index(rival) < forms.index(chosen)
        if comes_first and not rival.has_weights:
            detail = f"from_pretrained opens it before {chosen.files[0]}, and fails. Remove it, or fetch its shards."
            return fixed_by_export(
                "bad-index", f"{rival.index} lists shards that are not there", detail, "Leave it out"
            )
        if rival.suffix == chosen.suffix and rival.has_weights:
            single = rival.single or chosen.single
            first = rival if comes_first else chosen
            preferred = "it and ignores the shards" if first.single else "the shards"
            read_here = "the single file is" if chosen.single else "the shards are"
            detail = f"from_pretrained prefers {preferred}, and {read_here} read here. Remove the stale one."
            if chosen.single and rival.index:
                detail += f" To look at the shards, open {rival.index}."
            return Finding("stale-file", "warning", f"{single} lies beside shards", detail)
    return None


def _sharded(archive: Archive, open_source: Open, form: Form) -> Checkpoint:
    shards, broken = {}, {}
    for file in _shard_names(archive, form):
        try:
            if file not in archive:
                raise Refusal.of("missing-shard", "missing")
            shards[file] = open_source(member_source(archive, file))
        except Refusal as refusal:
            if refusal.findings[0].topic is Topic.UNREAD:
                raise
            broken[file] = refusal.findings[0]
    state, places = _joined(shards, form.weight_map)
    lost = [key for key in form.weight_map if key not in state]
    placeholder: Any = Tensor(DTYPES["uint8"], (0,), Absent(0, "missing-shard"))  # an index gives no shapes
    state.update(dict.fromkeys(lost, placeholder))
    first = next(iter(shards.values()), Checkpoint("", {}))
    checkpoint = replace(
        first,
        format=f"{first.format} {SHARDS}".strip(),
        tree=state,
        findings=merged_findings(f for shard in shards.values() for f in shard.findings_except(Topic.CUT)),
        left_behind={file: shard.left_behind for file, shard in shards.items() if shard.left_behind} or None,
        pickled=None,
        ordered=False,
        checksums=tuple(checksum for shard in shards.values() for checksum in shard.checksums),
        left_out=tuple(entry for shard in shards.values() for entry in shard.left_out),
    )
    short = [file for file, shard in shards.items() if shard.has_finding(Topic.CUT)]
    checkpoint = with_cut(checkpoint, bool(short), f"The cut is in {short_list(short, 10)}.")
    if broken or lost:
        title = f"{counted(len(broken), 'shard')} cannot be read" if broken else "The shards lack indexed tensors"
        detail = short_list([f"{file} ({finding.title})" for file, finding in broken.items()], 10)
        checkpoint = with_loss(checkpoint, "missing-shard", title, detail and f"{detail}.", "FileNotFoundError")
    wrong = [key for key, file in places.items() if form.weight_map.get(key) != file]
    if (form.flaw or wrong) and first.format != "gguf":
        detail = form.flaw or f"It misplaces or omits {counted(len(wrong), 'tensor')} ({short_list(wrong)})."
        fault = fixed_by_export("bad-index", "The index does not describe the shards", detail, "Rebuild the index")
        checkpoint = with_finding(checkpoint, fault)
    return checkpoint


def _shard_names(archive: Archive, form: Form) -> list[str]:
    """Returns the names of all the shards that there should be."""
    listed = sorted(set(form.weight_map.values()))
    if outside := [file for file in listed if _OUTSIDE.search(file)]:
        detail = f"It names {short_list(outside)}, which was not opened. Put the shards beside the index."
        raise Refusal.of("missing-shard", f"{form.index} points outside the model's folder", detail)
    shard = SHARD.fullmatch(form.shards[0]) if form.shards else None
    if shard and not any(file in archive for file in listed):  # the index is absent or belongs to other files
        numbers = range(1, int(shard[3]) + 1)
        return [f"{shard[1]}-{number:05}-of-{shard[3]}{shard[4]}" for number in numbers] or [shard[0]]
    if not listed:
        raise Refusal.of("missing-shard", "The folder has an index and no shards", form.flaw)
    return listed


def _joined(shards: dict[str, Checkpoint], weight_map: dict[str, str]) -> tuple[StateDict, dict[str, str]]:
    """Returns the entries of all the shards, and the file that each was taken from."""
    state = StateDict()
    places: dict[str, str] = {}
    for file, shard in shards.items():
        if not isinstance(shard.tree, dict):
            raise Refusal.of("damaged", f"{file} holds no state dict", "It cannot be a shard of this model.")
        for key, value in shard.tree.items():
            if key in places and weight_map.get(key) not in (file, places[key]):
                raise Refusal.of("damaged", f"{key} is in both {places[key]} and {file}", "No index says which counts.")
            if key not in places or weight_map[key] == file:
                state[key] = value
                places[key] = file
    return state, places


READER = FolderReader(matches, read, formats=())
