"""Reads a layer's job from the words in its name."""

from collections import defaultdict
from collections.abc import Mapping
from functools import lru_cache

from ..base.lazy_pattern import lazy_pattern
from ..core.names import leaf, natural_order, parent
from .layers import Layer

_SYNONYMS = {
    "query": "q query wq queries",
    "key": "k key wk keys",
    "value": "v value wv values",
    "fused": "qkv wqkv",
    "kv": "kv wkv",
    "gateup": "gateup w12 w13",
    "out": "o out output wo down",
    "up": "up intermediate wi expand",
    "gate": "gate",
    "attention": "attn attention att sa mha selfattention attentions",
    "cross": "cross crossattention encdecattention xattn",
    "mlp": "mlp ffn ff ffwd ffw feedforward densereludense",
    "norm": "norm ln layernorm layrnorm groupnorm bn batchnorm normalization gn rmsnorm",
    "conv": "conv convolution",
    "shortcut": "shortcut downsample skip",
    "head": "head classifier logits heads score",
    "pooler": "pooler",
    "language": "lm predictions unembed",
    "distillation": "dist distillation",
    "backward": "backward reverse bw",
    "sentence": "relationship nsp",
    "auxiliary": "aux auxiliary auxlogits",
    "embedding": "embed embedding embeddings emb embd embedder",
    "position": "pos position positions positional wpe",
    "word": "word tok tokens wte vocab",
    "class": "cls class",
    "stem": "stem",
    "encoder": "encoder enc",
    "decoder": "decoder dec",
    "scale": "ls layerscale",
    "1": "before pre input first",
    "2": "after post second",
}
_MEANING = {word: meaning for meaning, words in _SYNONYMS.items() for word in words.split()}
# The meaning of these names is not the sum of their words.
_PHRASES = {
    "post_attention_layernorm": "norm_after",
    "feed_forward": "mlp",
    "encoder_attn": "cross",
    "multihead_attn": "cross",
    "layer_scale": "ls",
    "in_proj": "qkv",
    "c_attn": "qkv",
    "c_fc": "up",
    "c_proj": "out",
    "query_key_value": "qkv",
    "W_pack": "qkv",
    "key_value": "kv",
    "dense_h_to_4h": "up",
    "dense_4h_to_h": "out",
    "embed_in": "word_embed",
    "embed_out": "lm",
    "token_emb": "word_emb",
    "gate_up": "gateup",
    "token_type": "segment",
    "pre_classifier": "bottleneck",
    "up_blocks": "ascent",
    "down_blocks": "descent",
}
_PHRASE = lazy_pattern("|".join(_PHRASES))
_WORD = lazy_pattern(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W\da-zA-Z_]+")
_LAST_NUMBER = lazy_pattern(r"\d+$")
PROJECTIONS = frozenset({"query", "key", "value", "fused", "kv", "gateup", "out", "up", "gate", "stem"})
BRANCHES = frozenset({"attention", "mlp"})
ORDINALS = frozenset({"1", "2", "3", "4"})
TABLES = frozenset({"position", "word", "segment"})
# Two layers that carry different members of one of these sets are not the same layer.
EXCLUSIVE = (
    PROJECTIONS,
    BRANCHES,
    ORDINALS,
    TABLES,
    frozenset({"pooler", "language", "sentence", "head", "bottleneck"}),
    frozenset({"forward", "backward"}),
)
# One task has these parts and another lacks them. Their shapes recur by chance, so shape alone never pairs them.
TASK_PARTS = frozenset({"pooler", "language", "sentence", "auxiliary", "bottleneck"})
GENERIC = frozenset({"layer", "layers", "block", "blocks", "dense", "linear", "proj", "self", "model", "norm", "conv"})


@lru_cache(1 << 16)
def segment_words(segment: str) -> frozenset[str]:
    text = _PHRASE.sub(lambda match: _PHRASES[match[0]], segment)
    if text.lower() in _MEANING:
        return frozenset({_MEANING[text.lower()]})
    return frozenset(_MEANING.get(word.lower(), word.lower()) for word in _WORD.findall(text))


def words(path: str, ordinal: int | None, implied: str | None = None) -> frozenset[str]:
    """Returns the role words of a layer's path.

    `ordinal` is its place, from 1, among siblings such as norm1 and norm2. `implied` is a role that shapes tell.
    """
    segments = [segment_words(segment) for segment in path.split(".")]
    found = set().union(*segments)
    own = segments[-1]
    # Positions, projections and heads are told by the innermost name that says one.
    for kind in (PROJECTIONS, BRANCHES, TABLES):
        innermost = next((kind & segment for segment in reversed(segments) if kind & segment), frozenset())
        found -= kind - innermost
    found -= ORDINALS - own
    if "language" in found:
        found.discard("head")
    if "norm" in found:
        found = _norm_words(found, own, ordinal)
    elif found & {"query", "key", "value"}:
        found.add("attention")
    if own == {"fc"} and len(segments) == 1 and ordinal is None:
        found.add("head")
    if implied:
        return frozenset(found - ORDINALS - PROJECTIONS - {"head"} | {implied})
    if ordinal is not None:
        found = found - ORDINALS | {str(ordinal)}
        if "mlp" in found and own & {"fc", "lin", "linear", "dense"} and ordinal <= 2:
            found.add("up" if ordinal == 1 else "out")
    return frozenset(found)


def _norm_words(found: set[str], own: frozenset[str], ordinal: int | None) -> set[str]:
    found = found - {"pooler"}  # A pooler's norm is the model's last, and belongs to no one task.
    if "cross" in own and ordinal is None and not found & ORDINALS:
        return found | {"2"}
    if "attention" not in found:
        return found
    found.discard("out")
    is_of_block = "cross" not in found and not own & {"query", "key"}
    if is_of_block and ordinal is None and not found & ORDINALS:
        found.add("1")
    return found


def gated_roles(layers: Mapping[str, Layer]) -> dict[str, str]:
    """Returns gate, up or out for the layers of each MLP whose three matrices have only numbers for names.

    Such names are w1, w2 and w3, or wi_0, wi_1 and wo. The two of one shape are the gate and the up projection. The
    gate has the lower number, except in the first Qwen.
    """
    families = defaultdict(list)
    for path, layer in layers.items():
        if len(layer.weight_shape) == 2:
            families[parent(path)].append(layer)
    roles: dict[str, str] = {}
    for container, family in families.items():
        if len(family) != 3 or not _is_mlp(container, family):
            continue
        family.sort(key=lambda layer: natural_order(layer.path))
        for out in family:
            gate, up = (layer for layer in family if layer is not out)
            stems = {_LAST_NUMBER.sub("", leaf(layer.path)) for layer in (gate, up)}
            is_numbered = len(stems) == 1 and "" not in stems
            if not is_numbered or gate.weight_shape != up.weight_shape or gate.weight_shape == out.weight_shape:
                continue
            if gate.weight_shape == out.weight_shape[::-1]:
                if [leaf(layer.path) for layer in family] == ["c_proj", "w1", "w2"]:
                    gate, up = up, gate
                roles |= {gate.path: "gate", up.path: "up", out.path: "out"}
    return roles


def language_heads(layers: Mapping[str, Layer]) -> dict[str, str]:
    """Finds the one matrix that has the shape of the table of words, whatever it is called."""
    by_shape = defaultdict(list)
    for path, layer in layers.items():
        if len(set(layer.weight_shape)) == len(layer.weight_shape) == 2:
            by_shape[layer.weight_shape].append(path)
    heads = {}
    for paths in by_shape.values():
        others = [path for path in paths[:5] if not is_table(path)]
        if len(others) == 1 and 1 < len(paths) < 5 and not any("position" in words(path, None) for path in paths):
            heads[others[0]] = "language"
    return heads


def _is_mlp(container: str, family: list[Layer]) -> bool:
    names = {leaf(layer.path) for layer in family}
    return names == {"w1", "w2", "w3"} or "mlp" in segment_words(leaf(container))


def contradict(a: frozenset[str], b: frozenset[str]) -> bool:
    return any(a & kind and b & kind and not a & b & kind for kind in EXCLUSIVE)


def is_table(path: str) -> bool:
    """Returns whether a layer's name says that its weight is looked up, and not multiplied by."""
    own = segment_words(leaf(path.replace("/", ".")))
    return bool(own & {"embedding", "word", "position", "table", "token", "shared"}) and "proj" not in own
