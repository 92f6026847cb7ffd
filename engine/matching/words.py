"""What the words in a layer's name say about its job."""

import re
from functools import lru_cache

_SYNONYMS = {
    "query": "q query wq queries",
    "key": "k key wk keys",
    "value": "v value wv values",
    "fused": "qkv wqkv",
    "out": "o out output wo down",
    "up": "up intermediate wi expand",
    "gate": "gate",
    "attention": "attn attention att sa mha selfattention attentions",
    "cross": "cross crossattention encdecattention xattn",
    "mlp": "mlp ffn ff feedforward densereludense",
    "norm": "norm ln layernorm bn batchnorm normalization gn rmsnorm",
    "conv": "conv convolution",
    "shortcut": "shortcut downsample skip",
    "head": "head classifier logits heads score",
    "pooler": "pooler",
    "language": "lm predictions",
    "sentence": "relationship nsp",
    "auxiliary": "aux auxiliary auxlogits",
    "embedding": "embed embedding embeddings emb embedder",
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
# Names whose meaning is not the sum of their words.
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
    "query_key_value": "interleaved",
    "gate_up": "gateup",
    "token_type": "segment",
    "pre_classifier": "bottleneck",
    "up_blocks": "ascent",
    "down_blocks": "descent",
}
_PHRASE = re.compile("|".join(_PHRASES))
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W\da-zA-Z_]+")
# Two layers that carry different members of one of these sets are not the same layer.
EXCLUSIVE = (
    frozenset({"query", "key", "value", "fused", "interleaved", "gateup", "out", "up", "gate", "stem"}),
    frozenset({"attention", "mlp"}),
    frozenset({"1", "2", "3", "4"}),
    frozenset({"position", "word", "segment"}),
    frozenset({"pooler", "language", "sentence", "head", "bottleneck"}),
)
# Parts that one task has and another lacks. Their shapes recur by chance, so shape alone never pairs them.
TASK_PARTS = frozenset({"pooler", "language", "sentence", "auxiliary", "bottleneck", "interleaved"})
GENERIC = frozenset({"layer", "layers", "block", "blocks", "dense", "linear", "proj", "self", "model", "norm", "conv"})


@lru_cache(1 << 16)
def segment_words(segment: str) -> frozenset[str]:
    text = _PHRASE.sub(lambda match: _PHRASES[match[0]], segment)
    if text.lower() in _MEANING:
        return frozenset({_MEANING[text.lower()]})
    return frozenset(_MEANING.get(word.lower(), word.lower()) for word in _WORD.findall(text))


def words(path: str, ordinal: int | None) -> frozenset[str]:
    """`ordinal` is its place, from 1, among siblings such as norm1 and norm2."""
    segments = path.split(".")
    found = set().union(*map(segment_words, segments))
    own = segment_words(segments[-1])
    # Positions, projections and heads are told by the innermost name that says one.
    for kind in (EXCLUSIVE[0], EXCLUSIVE[1], EXCLUSIVE[3]):
        innermost = next((kind & segment_words(s) for s in reversed(segments) if kind & segment_words(s)), frozenset())
        found -= kind - innermost
    found -= EXCLUSIVE[2] - own
    if "language" in found:
        found.discard("head")
    if "norm" in found:
        found -= {"out"} if "attention" in found else set()
        if "attention" in found and "cross" not in found and not own & {"query", "key"} and ordinal is None:
            found |= set() if found & EXCLUSIVE[2] else {"1"}
    elif found & {"query", "key", "value"}:
        found.add("attention")
    if own == {"fc"} and len(segments) == 1 and ordinal is None:
        found.add("head")
    if ordinal is not None:
        found = found - EXCLUSIVE[2] | {str(ordinal)}
        if "mlp" in found and own & {"fc", "lin", "linear", "dense"} and ordinal <= 2:
            found.add("up" if ordinal == 1 else "out")
    return frozenset(found)


def contradict(a: frozenset[str], b: frozenset[str]) -> bool:
    return any(a & kind and b & kind and not a & b & kind for kind in EXCLUSIVE)
