"""Refuses a destination whose other files would change what a library loads from it.

An export is proved in a folder of its own. That proof holds for the destination only if the library would read nothing
else there. Such files are the user's, so they are named and never removed.
"""

import json
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ..base.findings import BadRequest
from ..base.paths import is_same_path
from ..base.wording import short_list
from ..core.package import PEFT, TRANSFORMERS
from ..formats.model_folder.companions import QUANTIZER_FILES, TRAINING
from ..formats.model_folder.weight_files import form_of


class _Family(NamedTuple):
    """Files that a library reads together."""

    pattern: re.Pattern[str]
    changes_the_model: bool  # If false, the files may serve a new model with the same vocabulary.


_FAMILIES = (
    _Family(re.compile(r"adapter_config\.json"), changes_the_model=True),
    _Family(re.compile(r"config\.json|model_index\.json|modules\.json"), changes_the_model=True),
    _Family(re.compile("|".join(map(re.escape, (*QUANTIZER_FILES, "hf_quant_config.json")))), changes_the_model=True),
    _Family(re.compile(r"generation_config\.json"), changes_the_model=True),
    _Family(
        re.compile(
            r"tokenizer(_config)?\.(json|model)|(special_tokens_map|added_tokens|tekken)\.json|vocab\.(json|txt)"
            r"|merges\.txt|(spiece|sentencepiece\.bpe|spm)\.model|chat_template\.(jinja|json)"
            r"|additional_chat_templates/.*"
        ),
        changes_the_model=False,
    ),
    _Family(re.compile(r"(video_)?(pre)?processor_config\.json"), changes_the_model=False),
    _Family(TRAINING, changes_the_model=False),
)


def require_no_leftovers(folder: Path, new: Collection[str], config: Mapping[str, Any]) -> None:
    """Refuses a folder with leftovers. `new` names the files that the export brings, and `config` is its config."""
    if not folder.is_dir():
        return
    paths = [*folder.iterdir(), *folder.glob("additional_chat_templates/*")]
    old = sorted({path.relative_to(folder).as_posix() for path in paths if path.is_file()} - set(new))
    is_adapter = PEFT.config_file in new and TRANSFORMERS.config_file not in new  # It may be put beside its base.
    is_other_model = _identity(config) != _identity(config_in(folder) or config)
    leftovers: list[str] = []
    for family in _FAMILIES:
        is_replaced = any(map(family.pattern.fullmatch, new))
        if is_replaced or (not is_adapter and (family.changes_the_model or is_other_model)):
            leftovers += filter(family.pattern.fullmatch, old)
    if leftovers:
        raise BadRequest.of(
            "cannot-write",
            f"{folder} holds files that would change the export",
            f"The library would read {short_list(leftovers, 6)} together with the new weights, though the export has "
            "no such file. Move what is there out of the way, or choose another folder.",
            leftovers,
        )


def config_in(folder: Path) -> dict[str, Any]:
    """Returns the folder's config.json, or an empty dict if it has no readable one."""
    try:
        return dict(json.loads((folder / TRANSFORMERS.config_file).read_bytes()))
    except (OSError, ValueError, TypeError, RecursionError):
        return {}


def _identity(config: Mapping[str, Any]) -> list[Any]:
    return [config.get("model_type"), config.get("vocab_size")]


def require_no_rival_weights(out: Path, own: Collection[Path], inputs: Collection[Path], *, overwrite: bool) -> None:
    """Refuses a file that would lie beside other weights under a library's name, as `from_pretrained` loads only one.

    The files in `own` are the source's. Putting a converted copy beside those is what a user means to do.
    """
    form = form_of(out.name)
    if not form or not form.is_standard:
        return
    for path in sorted(out.parent.glob("*")):
        other = form_of(path.name)
        if not other or not other.is_standard or other.suffix not in ("safetensors", "bin") or path.name == out.name:
            continue
        if (other.variant, other.is_adapter) != (form.variant, form.is_adapter):
            continue
        if any(is_same_path(path, file) for file in own):
            continue
        is_input = any(is_same_path(path, file) for file in inputs)
        if is_input or not overwrite:
            raise BadRequest.of(
                "cannot-write",
                f"{out} would compete with {path.name} beside it",
                "from_pretrained loads only one of the two, and does not say that it passes over the other. "
                "Choose another name or folder.",
                hint="" if is_input else "--force writes it all the same.",
            )
