"""Transformers stores some models under their old names and renames the layers as it loads them.

An adapter has the names of the release that trained it. Spelled as here, the old and the new are alike.
"""

import re

_ALIKE = {
    # The vision transformers.
    r"encoder\.layers?(?=\.\d)": "layers",
    r"(attention|self)\.query": "q_proj",
    r"(attention|self)\.key": "k_proj",
    r"(attention|self)\.value": "v_proj",
    r"attention\.output\.dense": "attention.o_proj",
    r"intermediate\.dense": "mlp.fc1",
    r"output\.dense": "mlp.fc2",
    # A language model with a vision tower, whose parts have moved in and out of their holders.
    r"vision_tower\.vision_model": "vision_tower",
    r"embed_out": "lm_head",
    r"block_sparse_moe": "mlp",
}
_RULES = [(re.compile(rf"(?<![^.]){old}(?![^.])"), new) for old, new in _ALIKE.items()]
_HOLDERS = {"model", "language_model"}
OLD_LEAVES = {"weight": "gamma", "bias": "beta"}  # of a LayerNorm


def in_any_release(module: str) -> str:
    for old, new in _RULES:
        module = old.sub(new, module)
    return ".".join(segment for segment in module.split(".") if segment not in _HOLDERS)
