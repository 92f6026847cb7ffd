"""Finds the tensors that a cast must spare, because the model's library keeps them in float32."""

from dataclasses import replace

from ...base.findings import Finding
from ...base.wording import counted, short_list
from ...core.configs import with_changes
from ...core.dtypes import DType
from ...core.names import summarise
from ...core.package import TIMM, class_named, library_of
from ..context import CheckContext

CODES = {
    "kept-in-float32": "The model's library keeps these tensors in float32 whatever type it loads, so `--dtype` leaves "
    "them as they are.",
}
_UNKNOWN = Finding(
    "kept-in-float32",
    "info",
    "The cast rounds every float",
    "Some models keep delicate layers in float32. No installed library knows this model, so nothing tells which.",
    is_caveat=True,
)


def kept_in_float32(context: CheckContext, dtype: DType) -> Finding | None:
    """Returns a finding whose keys from_pretrained would not round to `dtype`, or that says that nothing can tell."""
    checkpoint, target = context.checkpoint, context.target
    config = target.pretrained.config if target and target.pretrained else checkpoint.config
    if dtype.size > 2 or not config or not checkpoint.ask_library or library_of(config) is TIMM:
        return None
    facts = checkpoint.ask_library(replace(checkpoint, config=with_changes(config, checkpoint.config_changes)), None)
    if not facts:
        return _UNKNOWN if class_named(config) else None
    # What is too delicate for 16 bits is too delicate for 8.
    name = dtype.name if dtype.size == 2 else "float16"
    tensors = checkpoint.weights.tensors
    floats = [key for key, tensor in tensors.items() if tensor.dtype.kind == "float" and tensor.dtype != dtype]
    keys = tuple(key for key in floats if facts.keeps_in_float32(key, name))
    if not keys:
        return None
    title = f"The cast leaves {counted(len(keys), 'tensor')} unrounded"
    detail = f"from_pretrained keeps them in float32 too: {short_list(summarise(keys))}."
    return Finding("kept-in-float32", "info", title, detail, keys, is_caveat=True)
