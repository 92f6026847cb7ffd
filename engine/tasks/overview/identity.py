"""Says in one sentence what a model is, and what it takes and gives. It says only what names and shapes show."""

import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from ...base.frozen import frozen
from ...base.wording import counted
from ...core.checkpoint import Checkpoint
from ...core.optimizers import find_optimizers
from ...core.package import class_named
from ...targets.identify import Candidate
from ..fixing.merge_offer import is_adapter
from .layers import Kind
from .structure import Block, models_in

FULLY_CONNECTED = "A fully connected network"
_WEIGHTED = (Kind.CONVOLUTION, Kind.LINEAR, Kind.MATRIX, Kind.EMBEDDING, Kind.LSTM, Kind.GRU, Kind.RECURRENT)
_RECURRENT = (Kind.LSTM, Kind.GRU, Kind.RECURRENT)
_STEM = re.compile(r"conv1|stem|patch|embedder|conv_in|conv_proj|features\.0", re.I)
_WORDS = re.compile(r"word|tok(?!en_type)|wte|vocab|^shared$|embed_in", re.I)
_HEAD = re.compile(r"(^|[./])(fc\d*|heads?|lm_head|classifier|linear|score|logits|output)(\.\w+)?\.(weight|bias)$")
_ENCODER = re.compile(r"(^|[./])encoder[./]")
_CLASS_COUNT = re.compile(r"(num|n|nb)_?(classes|labels)", re.I)
_IMAGES = {1: "A grey image", 3: "A colour image"}


class Port(NamedTuple):
    """What goes into a model or comes out of it."""

    what: str
    size: str


@frozen()
class Identity:
    sentence: str
    takes: Port | None = None
    gives: Port | None = None


def identity_of(
    checkpoint: Checkpoint, root: Block, candidates: Sequence[Candidate], settings: Mapping[str, str]
) -> Identity:
    if not checkpoint.weights.entries:
        if any(find_optimizers(checkpoint.tree)):
            return Identity("An optimizer's state, without a model's weights")
        return Identity(f"A file with {counted(len(checkpoint.tensors), 'tensor')} and no model's weights")
    if is_adapter(checkpoint):
        return Identity(_adapter_sentence(checkpoint))
    if (count := len(models_in(checkpoint))) > 1:
        return Identity(f"{count} sets of weights with different layouts")
    layers = [block for block in root.walk() if block.layer.kind in _WEIGHTED]
    if not layers:
        return Identity(f"{counted(len(checkpoint.weights.entries), 'tensor')}, in no layout that is recognised")
    image = _image_input(layers, is_ordered=checkpoint.ordered)
    tables = [block for block in layers if block.layer.kind is Kind.EMBEDDING and _WORDS.search(block.name)]
    words = max(tables, key=lambda block: block.layer.weight[0], default=None)
    family = _family(root, takes_image=bool(image and not words))
    head = _head(layers, is_ordered=checkpoint.ordered)
    outputs = head.layer.weight[0] if head else 0
    if image and words:
        return Identity(f"{family} for both images and text")
    if words:
        vocabulary = words.layer.weight[0]
        tokens = Port("Tokens", f"vocabulary of {vocabulary:,}")
        if "decoder" in words.key and any(_ENCODER.search(block.key) for block in layers):
            # Only the decoder is known to have tokens. The encoder may take sound, as Whisper's does.
            return Identity(f"{family} with an encoder and a decoder")
        if _predicts_tokens(checkpoint, layers, words):
            sentence = "A language model" if family == "A network" else f"{family} language model"
            return Identity(sentence, tokens, Port("A score for each token", f"{vocabulary:,}"))
        if head and _are_classes(head, candidates, settings):
            return Identity(f"{family} that sorts text into {outputs:,} classes", tokens, _scores(outputs))
        return Identity(f"{family} that reads tokens", tokens)
    if image and head and _are_classes(head, candidates, settings):
        return Identity(f"{family} that sorts images into {outputs:,} classes", image, _scores(outputs))
    if image and head:
        numbers = Port("Numbers", f"{outputs:,}")
        return Identity(f"{family} that turns an image into {counted(outputs, 'number')}", image, numbers)
    if image:
        return Identity(f"{family} that takes images", image)
    if head and checkpoint.ordered and family == FULLY_CONNECTED and _is_chain(layers):
        inputs = layers[0].layer.weight[1]
        sentence = f"{family} that turns {counted(inputs, 'number')} into {outputs:,}"
        return Identity(sentence, Port("Numbers", f"{inputs:,}"), Port("Numbers", f"{outputs:,}"))
    return Identity(f"{family} with {counted(_count(root, _WEIGHTED), 'weighted layer')}")


def _count(root: Block, kinds: Sequence[Kind]) -> int:
    return sum(root.layers[kind] for kind in kinds) * root.copies if root.layers else 0


def _family(root: Block, *, takes_image: bool) -> str:
    convolutions = _count(root, [Kind.CONVOLUTION])
    matrices = _count(root, [Kind.LINEAR, Kind.MATRIX])
    kinds = {block.layer.kind for block in root.walk()}
    if Kind.ATTENTION in kinds or Kind.TRANSFORMER in kinds:
        if 3 * convolutions > matrices:
            return "A convolutional network with attention"
        return "A vision transformer" if takes_image else "A transformer"
    if _count(root, _RECURRENT):
        return "A recurrent network"
    if convolutions and (takes_image or _parameters_in(root, [Kind.CONVOLUTION]) > root.total / 4):
        return "A convolutional network"
    return FULLY_CONNECTED if _parameters_in(root, (Kind.LINEAR, Kind.MATRIX)) > 0.9 * root.total else "A network"


def _parameters_in(block: Block, kinds: Sequence[Kind]) -> int:
    if block.layer.kind in kinds:
        return block.total
    return block.copies * sum(_parameters_in(child, kinds) for child in block.children)


def _image_input(layers: Sequence[Block], *, is_ordered: bool) -> Port | None:
    """Looks at the first layer. Where a format loses the order, only a name can show which layer is the first."""
    stems = [block for block in layers if _STEM.search(block.key) and block.layer.weight[1:2] == (3,)]
    for block in [layers[0], *stems] if is_ordered else stems:
        weight = block.layer.weight
        if block.layer.kind is Kind.CONVOLUTION and len(weight) == 4 and weight[1] in _IMAGES:
            return Port(_IMAGES[weight[1]], counted(weight[1], "channel"))
    return None


def _head(layers: Sequence[Block], *, is_ordered: bool) -> Block | None:
    """Returns the last layer if it is linear and the model's only output, as far as the names show."""
    linear = [block for block in layers if block.layer.kind is Kind.LINEAR and block.copies == 1]
    shallow = [block for block in linear if _HEAD.search(block.key) and not re.search(r"\.\d+\.[a-z]+\d*\.", block.key)]
    if is_ordered:
        last = layers[-1]
        return last if last in shallow or (last in linear and _is_chain(layers)) else None
    is_one_head = len({re.sub(r"\.\d+\.\w+$", "", block.key) for block in shallow}) == 1  # As in classifier.0 and .3.
    return shallow[-1] if is_one_head else None


def _is_chain(layers: Sequence[Block]) -> bool:
    """Says whether these are linear layers of which each takes what the one before it gives."""
    if any(block.layer.kind is not Kind.LINEAR for block in layers):
        return False
    weights = [block.layer.weight for block in layers]
    return all(before[0] == after[1] for before, after in pairwise(weights))


def _are_classes(head: Block, candidates: Sequence[Candidate], settings: Mapping[str, str]) -> bool:
    """Says whether anything shows that the outputs are classes. They might be coordinates or features."""
    outputs = head.layer.weight[0]
    stated: list[tuple[str, object]] = list(settings.items())
    # timm also calls the width of CLIP's embeddings num_classes. Such widths are multiples of 128.
    if candidates and outputs % 128:
        stated += candidates[0].args.items()
    is_stated = any(_CLASS_COUNT.search(name) and str(value) == str(outputs) for name, value in stated)
    return outputs > 1 and (is_stated or "classifier" in head.key.lower())


def _predicts_tokens(checkpoint: Checkpoint, layers: Sequence[Block], words: Block) -> bool:
    """Says whether it scores each token. A tied head is often not stored, and then only the config shows it."""
    if re.search(r"LM(HeadModel)?$", class_named(checkpoint.config or {}) or ""):
        return True
    others = [block for block in layers if block.layer.kind is not Kind.EMBEDDING]
    return any(block.layer.weight == words.layer.weight for block in others)


def _scores(classes: int) -> Port:
    return Port("A score for each class", f"{classes:,}")


def _adapter_sentence(checkpoint: Checkpoint) -> str:
    config = checkpoint.adapter_config or {}
    is_lora = any("lora" in key for key in checkpoint.weights.entries)
    base = config.get("base_model_name_or_path")
    adapter = "A LoRA adapter" if is_lora else "An adapter"
    return f"{adapter} for {base[:80]}" if isinstance(base, str) and base else f"{adapter}, which needs its base model"
