"""Stops the conversion of a GGUF model whose values llama.cpp's converter may have changed."""

from collections.abc import Iterator

from ...base.findings import Finding, Topic
from ...matching.conventions import ROTARY_OF_GGUF
from ...matching.gguf_names import gguf_architecture
from ...matching.layers import layers_of
from ..check import Check, Stage, has_target
from ..context import CheckContext

CODES = {
    "gguf-architecture": "llama.cpp's converter changes the values of some families of models, and this family is not "
    "known to be stored plainly. Its weights are not given a model's names.",
}
# The converter only renames, transposes or regroups the tensors of these, beside those whose rotary order is known.
_PLAIN_WITHOUT_ROTARY = ("bert", "bloom", "gpt2", "gptj", "mpt", "refact", "starcoder", "t5", "t5encoder")


def check(context: CheckContext) -> Iterator[Finding]:
    checkpoint, target = context.checkpoint, context.target
    if not target or not context.fit.missing or not context.fit.unexpected:
        return
    if not any(key.startswith(("blk.", "token_embd.")) for key in context.fit.unexpected):
        return
    model_type = str(target.config.get("model_type", ""))
    architecture = gguf_architecture(layers_of(checkpoint.weights.shapes), checkpoint.metadata, model_type)
    is_gguf = checkpoint.format == "gguf" or bool(model_type)
    if is_gguf and architecture and architecture not in (*ROTARY_OF_GGUF, *_PLAIN_WITHOUT_ROTARY):
        detail = (
            "For some families, llama.cpp's converter stores other values than the model has, such as -exp(A_log) or "
            "a norm's weight plus one. Renamed, they would load and compute something else. Use the model's original "
            "weights, or load this file with from_pretrained(gguf_file=...) where transformers supports it."
        )
        title = f"The values of a GGUF model of the {architecture[:50]} architecture cannot be restored"
        yield Finding("gguf-architecture", "error", title, detail, topic=Topic.VALUES, stops_checks=True)


CHECK = Check("gguf_values", check, Stage.REPAIRS, CODES, applies=has_target, after=("wrapper_prefix",))
