"""Examines the files beside a model's weights: what each is for, whether it is whole, and whether it may be copied."""

import json
import re
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ...base.findings import Finding, Refusal, Topic, errors_in
from ...base.lazy_pattern import lazy_pattern
from ...base.progress import cancellable
from ...base.wording import short_list
from ...core.blobs import Blob, Memory
from ...core.checkpoint import Checkpoint
from ...core.lineage import LeftOut
from ...core.package import DIFFUSERS, PEFT, TRANSFORMERS, Companion, Library, Package, Role, library_of
from ...core.secrets import places_of
from ..damage import with_finding
from ..source import Archive, Open, member_source, small
from .weight_files import Form, form_of

CONFIG = TRANSFORMERS.config_file
LONGEST_PARSED = 1 << 20  # of a longer JSON file, such as a tokenizer, only the ends are looked at
CHECKPOINT = lazy_pattern(r".*\.(pth?|ckpt|bin|safetensors|pkl|npz|gguf)", re.IGNORECASE)
# What Trainer, Accelerate, DeepSpeed and FSDP resume from.
TRAINING = lazy_pattern(
    r"(training_args|optimizer|scheduler|scaler|sampler|dl_state_dict|rng_state|random_states|custom_checkpoint"
    r"|pytorch_model_fsdp)(_\d+)?(\.(bin|pth?|pkl)|/.*)|trainer_state\.json|latest|global_step\d+/.*"
)
_OTHER_RUNTIMES = lazy_pattern(
    r"(onnx|openvino|coreml)/.*|rust_model\.ot|(model|openvino_model)[^/]*\.(onnx\w*|bin|xml)"
)
_PICKLE = lazy_pattern(r".*\.(pickle|joblib|dill|p|th|sav|npy|pd(params|opt)|(pth?|ckpt)\.tar|(pkl|pickle)\.\w+)", re.I)
_PASSWORDS = lazy_pattern(
    r"(.*/)?((.*\.env|\.env\.(?!example|sample|template).*)|\.envrc|[._]netrc|\.(git-credentials|pypirc|npmrc|pgpass)"
    r"|\.?(hf_)?token(\.txt)?|stored_tokens|kaggle\.json|\.?(credentials|secrets?)(\.(json|ya?ml|toml|txt|ini))?"
    r"|id_(rsa|dsa|ecdsa|ed25519)|.*\.(pem|p12|pfx))",
    re.I,
)
_PLAIN_TEXT = lazy_pattern(r".*\.(json|ya?ml|toml|ini|cfg|txt|md|log|py|sh|ipynb)", re.I)
_VOCABULARY = lazy_pattern(r"(.*/)?(tokenizer\.json|vocab\.\w+|merges\.txt)")
_LIBRARY_TEXT = lazy_pattern(r"(.*/)?(vocab\.txt|merges\.txt|.*\.jinja)")
_CONFIG_MARKS = {"model_type", "_class_name", "neuron", "architectures", "pretrained_cfg", "quantization_config"}
# AutoGPTQ and AutoAWQ keep their settings apart from the model's config.
QUANTIZER_FILES = {"quantize_config.json": "gptq", "quant_config.json": "awq"}
MEANING_FILES = (PEFT.config_file, *QUANTIZER_FILES)  # These say what the stored values mean.
# Trainer unpickles its own state without restrictions, and onto its own device.
_NO_FAULT_IN_A_COMPANION = (Topic.OBJECTS, Topic.DEVICE, Topic.PACKING)


def json_object(archive: Archive, name: str) -> dict[str, Any] | None:
    """Returns the file's JSON object, or None if the file is absent or holds anything else."""
    try:
        content = archive.json(name) if name in archive else None
    except (OSError, ValueError, RecursionError, Refusal):
        return None
    return content if isinstance(content, dict) else None


def model_config(archive: Archive) -> dict[str, Any] | None:
    """Returns the config of a Hugging Face model. A config.json of any other kind is not ours to judge."""
    config = json_object(archive, CONFIG)
    if not config or not (config.keys() & _CONFIG_MARKS or config.keys() >= {"architecture", "num_classes"}):
        return None
    return config


def with_configs(checkpoint: Checkpoint, folder: Archive) -> Checkpoint:
    """Adds what the folder around the checkpoint says of the model and of an adapter."""
    config = model_config(folder)
    for name, method in QUANTIZER_FILES.items():
        if config and "quantization_config" not in config and (settings := json_object(folder, name)):
            config = {**config, "quantization_config": {"quant_method": method, **settings}}
    return replace(checkpoint, config=config, adapter_config=json_object(folder, PEFT.config_file))


def with_unread_configs(checkpoint: Checkpoint, folder: Archive, name: str) -> Checkpoint:
    """Reports each config beside the one file `name` that belongs to it and cannot be read."""
    form = form_of(name)
    if form.is_adapter if form else any("lora_" in key for key in checkpoint.weights.entries):
        configs = [PEFT.config_file]
    else:
        configs = [CONFIG, *QUANTIZER_FILES] if form else []
    for config in configs:
        if config in folder and (fault := _json_fault(folder[config], is_config=True)):
            checkpoint = with_finding(checkpoint, unread_config(config, fault))
    return checkpoint


def unread_config(name: str, fault: Finding) -> Finding:
    """Reports an unreadable config. An adapter's or a quantizer's says what the values mean, so it stops the job."""
    if name == CONFIG:
        detail = f"{fault.title}. {fault.detail} Its settings were not used, and from_pretrained will fail on it."
        return Finding("bad-config", "warning", f"{name} cannot be read", detail, (name,))
    detail = f"{fault.title}. {fault.detail} It says what the stored values mean, so mend it or fetch it again."
    return Finding("bad-config", "error", f"{name} cannot be read", detail, (name,), stops_checks=True)


def library_in(archive: Archive, forms: Collection[Form]) -> Library:
    if forms and all(form.is_adapter for form in forms):
        return PEFT
    if config := model_config(archive):
        return library_of(config)
    if any(form.stem == DIFFUSERS.safetensors_stem for form in forms):
        return DIFFUSERS
    return TRANSFORMERS


def with_package(
    checkpoint: Checkpoint, archive: Archive, open_source: Open, package: Package, variants: Collection[str]
) -> Checkpoint:
    """Completes a package that has its library and weights. `variants` are files of the same model in other forms."""
    weights = set(package.weights)
    subfolders: dict[str, None] = {}
    companions = {}
    withheld = []
    for name in cancellable(archive):
        top, slash, _ = name.partition("/")
        if name in weights:
            continue
        if slash and top.startswith("checkpoint"):
            subfolders[top] = None
            continue
        if _PASSWORDS.fullmatch(name):
            withheld.append(LeftOut(name, "Files of this name hold passwords or keys, so it is never copied"))
            continue
        role = Role.VARIANT if name in variants else _role(name, package.library)
        companions[name] = _examined(archive, name, role, open_source)
    config = json_object(archive, PEFT.config_file) if package.library is PEFT else model_config(archive)
    package = replace(
        package, config=config or {}, dtype=main_dtype(checkpoint), companions=companions, subfolders=tuple(subfolders)
    )
    return replace(with_configs(checkpoint, archive), package=package, left_out=(*checkpoint.left_out, *withheld))


def main_dtype(checkpoint: Checkpoint) -> str | None:
    """Returns the type that most of its floats have, among those that a model can be built in."""
    counts: Counter[str] = Counter()
    for tensor in checkpoint.weights.tensors.values():
        if tensor.dtype.kind == "float" and tensor.dtype.size > 1:
            counts[tensor.dtype.name] += tensor.count
    return max(counts, key=counts.__getitem__, default=None)


def _role(name: str, library: Library) -> Role:
    if name == library.config_file:
        return Role.CONFIG
    if TRAINING.fullmatch(name):
        return Role.TRAINING
    if _OTHER_RUNTIMES.fullmatch(name):
        return Role.VARIANT
    # sentence-transformers keeps its further modules in 2_Dense and the like.
    if CHECKPOINT.fullmatch(name) and not re.match(r"\d+_\w+/", name):
        return Role.CHECKPOINT
    return Role.SUPPORT


def _examined(archive: Archive, name: str, role: Role, open_source: Open) -> Companion:
    companion = Companion(archive[name], role)
    try:
        head = companion.blob.peek(0, 24)
        if CHECKPOINT.fullmatch(name) and not _OTHER_RUNTIMES.fullmatch(name):
            inner = open_source(member_source(archive, name))
            inner_checksums = (checksum for tensor in inner.tensors.values() for checksum in tensor.checksums)
            checksums = dict.fromkeys((*inner.checksums, *inner_checksums))
            return replace(companion, checksums=tuple(checksums), fault=_hazard(inner) or _damage(inner.findings))
        if head.startswith(b"version https://git-lfs"):
            open_source(member_source(archive, name))  # This refuses, with the explanation.
        if _PICKLE.fullmatch(name) or re.match(rb"\x80[\2-\5]", head):
            with suppress(Refusal):  # No library loads it with the model, so only a hazard matters.
                if hazard := _hazard(open_source(member_source(archive, name))):
                    return replace(companion, role=Role.CHECKPOINT, fault=hazard)
        is_json = name.endswith(".json") and (role is Role.CONFIG or _is_read_by_libraries(name))
        if is_json:
            is_config = role is Role.CONFIG or name in MEANING_FILES
            companion = replace(companion, fault=_json_fault(companion.blob, is_config=is_config))
        if (is_json or _LIBRARY_TEXT.fullmatch(name)) and not companion.fault:
            companion = _as_plain_utf8(companion, head)
    except Refusal as refusal:
        fault = refusal.findings[0]
        is_unknown = fault.topic is Topic.NO_CHECKPOINT and companion.blob.size > 1024
        if is_unknown and role in (Role.CHECKPOINT, Role.SUPPORT):  # Anything may be called .bin.
            return replace(companion, role=Role.SUPPORT)
        return replace(companion, fault=fault)
    is_text = _PLAIN_TEXT.fullmatch(name) and not _VOCABULARY.fullmatch(name) and role is not Role.CONFIG
    return replace(companion, is_plain_text=bool(is_text) and companion.blob.size <= LONGEST_PARSED)


def _as_plain_utf8(companion: Companion, head: bytes) -> Companion:
    """Gives a text file as plain UTF-8, which alone the libraries read. Notepad and PowerShell write other forms."""
    encoding = json.detect_encoding(head)
    if encoding == "utf-8":
        return companion
    try:
        text = small(companion.blob).decode(encoding)
    except UnicodeDecodeError as error:
        return replace(companion, fault=Finding("damaged", "error", "It is not valid text", f"{error}."))
    return replace(companion, blob=Memory(text.encode()), stored_encoding=encoding)


def _hazard(inner: Checkpoint) -> Finding | None:
    """Says why a pickled file must not be passed on. It is copied whole or not at all, so it cannot be cleaned."""
    if code := next((finding for finding in inner.findings if finding.topic is Topic.CODE), None):
        return code
    if places := list(places_of([inner.tree, dict(inner.metadata)], "secret")):
        names = [place.partition("/")[2] for place in places]
        return Finding("secret", "warning", "It holds an access token or a password", f"See {short_list(names)}.")
    return None


def _damage(findings: Collection[Finding]) -> Finding | None:
    for finding in errors_in(findings):
        if finding.topic not in _NO_FAULT_IN_A_COMPANION:
            return finding
    return None


def _is_read_by_libraries(name: str) -> bool:
    """Logs and results are often named .json and hold one object a line."""
    return bool(re.search(r"config|tokenizer|vocab|tokens|modules|trainer_state|chat_template|model_index", name))


def _json_fault(blob: Blob, *, is_config: bool) -> Finding | None:
    try:
        if blob.size <= LONGEST_PARSED:
            content = json.loads(small(blob))
            if is_config and not isinstance(content, dict):
                raise ValueError("It holds no object")
        elif not blob.peek(blob.size - 64, 64).replace(b"\0", b"").rstrip().endswith((b"}", b"]")):
            raise ValueError("It ends before its last bracket")
    except (ValueError, RecursionError) as error:
        return Finding("damaged", "error", "It is not valid JSON", f"{error}.")
    return None
