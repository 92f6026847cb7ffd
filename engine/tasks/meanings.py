"""Reads what a checkpoint's rows stand for, its labels and its words, and finds where two checkpoints disagree."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ..base.findings import Finding, Refusal
from ..base.wording import counted, short_list
from ..core.blobs import Memory
from ..core.checkpoint import Checkpoint
from ..formats.model_folder.weight_files import is_weights_file
from ..formats.other.protobuf import Wire

CODES = {
    "labels-differ": "The same output stands for another class in another file. It stops an average.",
    "vocabularies-differ": "The same token id stands for another word in another file. It stops an average.",
    "configs-differ": "The files' configs build models that compute differently. It stops an average.",
}
_LABEL_KEYS = ("class_to_idx", "id2label", "label2id", "idx_to_class", "classes", "class_names", "label_names")
_LABEL_KEYS_OF_DETECTORS = ("names", "CLASSES")
_WORD_KEYS = ("itos", "stoi", "vocab", "word2idx", "idx2word", "char2idx", "idx2char", "chars")
_RECORD_KEYS = ("meta", "config", "args", "hyper_parameters", "hparams")
_SENTENCEPIECE_FILES = ("tokenizer.model", "spiece.model", "sentencepiece.bpe.model")
_PLACEHOLDER = re.compile(r"LABEL_\d+")
# These settings of a config have no effect on what the model computes from one input in evaluation mode.
_HARMLESS_SETTING = re.compile(
    r"^_|version$|dtype$|drop|token_id$|^(use_cache|architectures|auto_map|id2label|label2id|label_names|problem_type"
    r"|finetuning_task|task_specific_params|initializer_range|gradient_checkpointing|quantization_config|pretrained_cfg"
    r"|max_length|min_length|num_beams|do_sample|temperature|top_[kp]|return_dict|output_\w+|\w*suppress_tokens"
    r"|forced_decoder_ids|max_position_embeddings|transformers\.js_config|\w*attn_implementation\w*)$"
)
Names = dict[int, str]


class Meanings(NamedTuple):
    """Each part is empty where the checkpoint does not state it."""

    labels: Names
    words: Names
    settings: dict[str, Any]


def meanings_of(checkpoint: Checkpoint) -> Meanings:
    words = _stored_names(checkpoint, _WORD_KEYS) or _tokenizer_words(checkpoint.path)
    return Meanings(labels_of(checkpoint), words, dict(_settings(checkpoint.config or {})))


def labels_of(checkpoint: Checkpoint) -> Names:
    """Returns the class of each output, from the checkpoint or from the config beside it."""
    labels = _stored_names(checkpoint, (*_LABEL_KEYS, *_LABEL_KEYS_OF_DETECTORS))
    return {} if all(map(_PLACEHOLDER.fullmatch, labels.values())) else labels


def disagreements(first: Meanings, second: Meanings, first_name: str, second_name: str) -> Iterator[Finding]:
    """Yields a warning for each part that both checkpoints state, and state differently."""
    tables = (
        ("labels-differ", "output", "classes", first.labels, second.labels),
        ("vocabularies-differ", "token id", "words", first.words, second.words),
    )
    for code, noun, things, ours, theirs in tables:
        if numbers := sorted(number for number in ours.keys() & theirs.keys() if ours[number] != theirs[number]):
            number = numbers[0]
            detail = (
                f"They disagree on {counted(len(numbers), noun)}. For example, {noun} {number} is "
                f"{ours[number][:60]!r} in {first_name} and {theirs[number][:60]!r} in {second_name}."
            )
            yield Finding(
                code, "warning", f"The rows of {first_name} and {second_name} stand for other {things}", detail
            )
    shared = (name for name in first.settings if name in second.settings)
    if names := [name for name in shared if first.settings[name] != second.settings[name]]:
        title = f"The configs of {first_name} and {second_name} describe different models"
        yield Finding("configs-differ", "warning", title, f"They disagree on {short_list(names, 6)}.")


def _stored_names(checkpoint: Checkpoint, keys: tuple[str, ...]) -> Names:
    tree = checkpoint.tree if isinstance(checkpoint.tree, dict) else {}
    for record in (tree, *map(tree.get, _RECORD_KEYS), checkpoint.config):
        if isinstance(record, Mapping):
            for key in keys:
                if names := _names_by_number(record.get(key)):
                    return names
    return {}


def _names_by_number(table: Any) -> Names:
    """Reads a list of names, a dict from names to numbers, or a dict from numbers to names."""
    if isinstance(table, list | tuple):
        pairs = list(enumerate(table))
    elif not isinstance(table, dict):
        return {}
    elif all(isinstance(number, int) for number in table.values()):
        pairs = [(number, name) for name, number in table.items()]
    else:
        pairs = [(int(number), name) for number, name in table.items() if re.fullmatch(r"[0-9]{1,9}", str(number))]
    return {number: str(name) for number, name in pairs if isinstance(name, str | int)}


def _tokenizer_words(path: Path) -> Names:
    """Reads the tokenizer of a model's folder. One that lies beside a file of any other name may be another model's."""
    if not path.is_dir() and not is_weights_file(path.name):
        return {}
    folder = path if path.is_dir() else path.parent
    try:
        if (file := folder / "tokenizer.json").is_file():
            tokenizer = json.loads(file.read_bytes())
            vocabulary = tokenizer["model"]["vocab"]
            if isinstance(vocabulary, list):  # A unigram model lists each piece with its score.
                vocabulary = [piece for piece, _ in vocabulary]
            added = {token["id"]: token["content"] for token in tokenizer.get("added_tokens", ())}
            return _names_by_number(vocabulary) | added
        if (file := folder / "vocab.json").is_file():
            return _names_by_number(json.loads(file.read_bytes()))
        if (file := folder / "vocab.txt").is_file():
            lines = file.read_bytes().splitlines()
            return {number: line.decode("utf-8-sig", "replace") for number, line in enumerate(lines)}
        for name in _SENTENCEPIECE_FILES:
            if (file := folder / name).is_file():
                return dict(enumerate(_sentencepiece_words(file)))
    except (ValueError, KeyError, TypeError, AttributeError, EOFError) as error:
        raise Refusal.of("damaged", f"The tokenizer in {file} cannot be read", f"{error}.") from error
    return {}


def _sentencepiece_words(file: Path) -> list[str]:
    """Field 1 of SentencePiece's model lists the pieces, and field 1 of each piece is its text."""
    wire = Wire(Memory(file.read_bytes()))
    pieces = [piece for number, piece in wire.fields() if number == 1]
    return [wire.text(wire.grouped(piece)[1][0]) for piece in pieces]


def _settings(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in config.items():
        if _HARMLESS_SETTING.search(key):
            continue
        if isinstance(value, dict):
            yield from _settings(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
