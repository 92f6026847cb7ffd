"""Pairs llama.cpp's names with a model's, by the table in its own library."""

import re
from collections import Counter
from collections.abc import Mapping

from .layers import Layer
from .signatures import sizes

_BLOCK = re.compile(r"blk\.(\d+)\.")
# Models that llama.cpp files under another one's name.
_FILED_AS = {"mistral": "llama", "mixtral": "llama", "gpt_neox": "gptneox", "phi": "phi2", "gemma3_text": "gemma3"}


def gguf_architecture(file: Mapping[str, Layer], metadata: Mapping[str, object], model_type: str) -> str:
    """Returns the architecture, if the names are GGUF's. Weights that have left the format go by their model."""
    if "token_embd" not in file and not any(map(_BLOCK.match, file)):
        return ""
    return str(metadata.get("general.architecture") or _FILED_AS.get(model_type, model_type) or "unknown")


def listed_paths(file: Mapping[str, Layer], model: Mapping[str, Layer], architecture: str) -> dict[str, str]:
    """Returns the model's path for each of the file's paths that the table knows."""
    import gguf

    codes = {name: code for code, name in gguf.MODEL_ARCH_NAMES.items() if code in gguf.MODEL_TENSORS}
    if architecture not in codes:
        return {}
    blocks = {match[1] for match in map(_BLOCK.match, file) if match}
    table = gguf.get_tensor_name_map(codes[architecture], len(blocks))
    names = {path: table.get_name(path) or table.get_name(f"model.{path}") for path in model if path not in file}
    claims = Counter(names.values())
    return {
        name: path
        for path, name in names.items()
        if name in file and claims[name] == 1 and sizes(file[name]) == sizes(model[path])
    }
