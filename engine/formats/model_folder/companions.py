"""The files beside a model's weights: its config, what each of the others is for, and whether it is whole."""

import json
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from ...base.findings import Finding, Refusal, Topic, errors_in
from ...base.progress import cancellable
from ...core.blobs import Blob
from ...core.checkpoint import Checkpoint
from ...core.package import DIFFUSERS, PEFT, TRANSFORMERS, Companion, Library, Package, Role, library_of
from ..source import Archive, Open, member_source, small
from .weight_files import Form

CONFIG = TRANSFORMERS.config_file
LONGEST_PARSED = 1 << 20  # of a longer JSON file, such as a tokenizer, only the ends are looked at
CHECKPOINT = re.compile(r".*\.(pth?|ckpt|bin|safetensors|pkl|npz|gguf)", re.IGNORECASE)
# What Trainer, Accelerate, DeepSpeed and FSDP resume from.
TRAINING = re.compile(
    r"(training_args|optimizer|scheduler|scaler|sampler|dl_state_dict|rng_state|random_states|custom_checkpoint"
    r"|pytorch_model_fsdp)(_\d+)?(\.(bin|pth?|pkl)|/.*)|trainer_state\.json|latest|global_step\d+/.*"
)
_OTHER_RUNTIMES = re.compile(r"(onnx|openvino|coreml)/.*|rust_model\.ot|(model|openvino_model)[^/]*\.(onnx\w*|bin|xml)")
_CONFIG_MARKS = {"model_type", "_class_name", "neuron", "architectures", "pretrained_cfg", "quantization_config"}
# AutoGPTQ and AutoAWQ keep their settings apart from the model's config.
QUANTIZER_FILES = {"quantize_config.json": "gptq", "quant_config.json": "awq"}
# Trainer unpickles its own state without restrictions, and onto its own device.
_NO_FAULT_IN_A_COMPANION = (Topic.OBJECTS, Topic.DEVICE, Topic.PACKING)


def json_object(archive: Archive, name: str) -> dict[str, Any] | None:
    """None if the file is absent, or holds anything else."""
    try:
        content = archive.json(name) if name in archive else None
    except (OSError, ValueError, RecursionError, Refusal):
        return None
    return content if isinstance(content, dict) else None


def model_config(archive: Archive) -> dict[str, Any] | None:
    """The config of a Hugging Face model; a file of that name that is anything else is not ours to judge."""
    config = json_object(archive, CONFIG)
    if not config or not (config.keys() & _CONFIG_MARKS or config.keys() >= {"architecture", "num_classes"}):
        return None
    return config


def with_configs(checkpoint: Checkpoint, folder: Archive) -> Checkpoint:
    """With what the folder around it says of the model and of an adapter."""
    config = model_config(folder)
    for name, method in QUANTIZER_FILES.items():
        if config and "quantization_config" not in config and (settings := json_object(folder, name)):
            config = {**config, "quantization_config": {"quant_method": method, **settings}}
    return replace(checkpoint, config=config, adapter_config=json_object(folder, PEFT.config_file))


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
    for name in cancellable(archive):
        top, slash, _ = name.partition("/")
        if name in weights:
            continue
        if slash and top.startswith("checkpoint"):
            subfolders[top] = None
            continue
        role = Role.VARIANT if name in variants else _role(name, package.library)
        companions[name] = _examined(archive, name, role, open_source)
    config = json_object(archive, PEFT.config_file) if package.library is PEFT else model_config(archive)
    package = replace(
        package, config=config or {}, dtype=main_dtype(checkpoint), companions=companions, subfolders=tuple(subfolders)
    )
    return replace(with_configs(checkpoint, archive), package=package)


def main_dtype(checkpoint: Checkpoint) -> str | None:
    """The type that most of its floats have, among those that a model can be built in."""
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
        if CHECKPOINT.fullmatch(name) and not _OTHER_RUNTIMES.fullmatch(name):
            inner = open_source(member_source(archive, name))
            inner_checksums = (checksum for tensor in inner.tensors.values() for checksum in tensor.checksums)
            checksums = dict.fromkeys((*inner.checksums, *inner_checksums))
            return replace(companion, checksums=tuple(checksums), fault=_damage(inner.findings))
        if companion.blob.peek(0, 24).startswith(b"version https://git-lfs"):
            open_source(member_source(archive, name))  # which explains it
        if name.endswith(".json") and (role is Role.CONFIG or _is_read_by_libraries(name)):
            return replace(companion, fault=_json_fault(companion.blob))
    except Refusal as refusal:
        fault = refusal.findings[0]
        is_unknown = fault.topic is Topic.NO_CHECKPOINT and companion.blob.size > 1024
        if is_unknown and role in (Role.CHECKPOINT, Role.SUPPORT):  # anything may be called .bin
            return replace(companion, role=Role.SUPPORT)
        return replace(companion, fault=fault)
    return companion


def _damage(findings: Collection[Finding]) -> Finding | None:
    for finding in errors_in(findings):
        if finding.topic not in _NO_FAULT_IN_A_COMPANION:
            return finding
    return None


def _is_read_by_libraries(name: str) -> bool:
    """Logs and results are often named .json and hold one object a line."""
    return bool(re.search(r"config|tokenizer|vocab|tokens|modules|trainer_state|chat_template|model_index", name))


def _json_fault(blob: Blob) -> Finding | None:
    try:
        if blob.size <= LONGEST_PARSED:
            json.loads(small(blob))
        elif not blob.peek(blob.size - 64, 64).replace(b"\0", b"").rstrip().endswith((b"}", b"]")):
            raise ValueError("It ends before its last bracket")
    except (ValueError, RecursionError) as error:
        return Finding("damaged", "error", "It is not valid JSON", f"{error}.")
    return None
