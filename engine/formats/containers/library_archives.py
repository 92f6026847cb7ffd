"""Recognises the archives that libraries save a model as: a checkpoint together with the model's settings."""

import re

from ...core.checkpoint import OwnFormat
from ..source import Archive

_SETTINGS = "the model's settings"
# Each library is known by these members.
_KNOWN = {
    ("model_params.json", "network.pt"): OwnFormat("a TabNet model", "TabNet's load_model", _SETTINGS),
    ("model_config.yaml", "model_weights.ckpt"): OwnFormat("a NeMo model", "NeMo's restore_from", _SETTINGS),
    ("config.json", "weights.th"): OwnFormat("an AllenNLP model", "AllenNLP's load_archive", _SETTINGS),
    ("MAR-INF/MANIFEST.json",): OwnFormat("a TorchServe archive", "TorchServe", "its manifest and handler"),
}
_SETTINGS_FILE = re.compile(r"[^/]*(config|param|setting|manifest|meta)[^/]*\.(json|ya?ml|toml)", re.I)


def own_format_of(archive: Archive) -> OwnFormat | None:
    """Describes the archive if a library that is known here opens it as it is."""
    return next((own for members, own in _KNOWN.items() if all(name in archive for name in members)), None)


def suspected_format_of(archive: Archive) -> OwnFormat | None:
    """Describes an archive with settings beside its checkpoint, which some other library may open as it is."""
    name = next(filter(_SETTINGS_FILE.fullmatch, archive), None)
    if name is None:
        return None
    return OwnFormat("an archive of weights and settings", "the library that saved it, if one did", name)
