"""Lists the formats that can be written. To add one, describe its `Writer` in a module and list it here."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...base.findings import BadRequest, Refusal
from ...base.frameworks import Framework
from ...base.wording import is_unicode, short_list
from ...core.tensor import Tensor
from ...core.tree import route_name, walk
from .lightning_file import LIGHTNING
from .mindspore_file import MINDSPORE_CKPT
from .npz_file import NPZ
from .programs import CODE, ONNX, PT2
from .safetensors_file import SAFETENSORS
from .torch_files import TORCH_LEGACY, TORCH_ZIP
from .writer import Writer

__all__ = ["WRITERS", "Writer", "choose_writer", "require_fit", "writer_for_folder", "writers_of_suffix"]

CODES = {
    "unsupported-tensor": "The chosen format, or an average, cannot hold this kind of tensor.",
}
# Where several writers share a suffix, the earlier one is the default.
WRITERS = {
    writer.name: writer
    for writer in (
        TORCH_ZIP,
        SAFETENSORS,
        MINDSPORE_CKPT,
        TORCH_LEGACY,
        NPZ,
        LIGHTNING,
        CODE,
        ONNX,
        PT2,
    )
}
# People give torch files any suffix (model.best, epoch_0.93), so only those that name another format are refused.
_FORMATS_NOT_WRITTEN = {
    "ONNX Runtime": (".ort",),
    "GGUF": (".gguf", ".ggml"),
    "Keras": (".h5", ".hdf5", ".keras"),
    "TensorFlow": (".pb", ".tflite", ".index"),
    "Flax": (".msgpack",),
    "Paddle": (".pdparams", ".pdmodel", ".pdiparams"),
    "MindSpore graph": (".mindir", ".air", ".om"),
    "TorchScript": (".torchscript", ".jit", ".ptl"),
    "ExecuTorch": (".pte",),
    "TensorRT": (".engine", ".trt", ".plan"),
    "Core ML": (".mlmodel", ".mlpackage"),
    "Caffe": (".caffemodel",),
    "Lua Torch": (".t7",),
    "NeMo": (".nemo",),
    "single NumPy array": (".npy",),
    "MATLAB": (".mat",),
    "joblib": (".joblib",),
    "compressed": (".gz", ".tgz", ".bz2", ".xz", ".zst", ".7z"),
    "text": (".json", ".yaml", ".yml", ".xml", ".csv", ".txt", ".py"),
}


def writers_of_suffix(suffix: str) -> list[Writer]:
    return [writer for writer in WRITERS.values() if suffix and suffix.lower() in writer.suffixes]


def choose_writer(out: Path, name: str | None, framework: Framework) -> Writer:
    """Returns the writer that `name` asks for, or else the one that the suffix of `out` means.

    `framework` is the target's, or else the source's. It decides what a shared suffix such as .ckpt means.
    """
    if name and name not in WRITERS:
        title = f"{name} is not a format that can be written"
        raise BadRequest.of("bad-request", title, f"Choose from {', '.join(WRITERS)}.")
    owners = writers_of_suffix(out.suffix)
    if not owners:
        _refuse_other_formats(out)
    if name:
        writer = WRITERS[name]
    else:
        of_framework = [owner for owner in owners if owner.framework is framework]
        writer = (of_framework or owners or [TORCH_ZIP])[0]
    if writer.is_code and owners:
        raise BadRequest.of("bad-request", "The model's code is written as a folder", "Give a folder's name.")
    names_another_format = bool(owners) and writer not in owners
    is_refused_by_loader = writer.needs_its_suffix and out.suffix not in ("", *writer.suffixes)
    if names_another_format or is_refused_by_loader:
        title = f"Under the name {out.name}, the format {writer.name} would not load"
        raise BadRequest.of("bad-request", title, f"End its name with {writer.suffix}.")
    return writer


def writer_for_folder(name: str | None, framework: Framework) -> Writer:
    writer = choose_writer(Path("model"), name or SAFETENSORS.name, framework)
    if writer.exporter or writer.is_for_lightning:
        detail = f"Give a name that ends with {writer.suffix}."
        raise BadRequest.of("bad-request", f"The format {writer.name} is one file, and not a folder", detail)
    return writer


def _refuse_other_formats(out: Path) -> None:
    for title, suffixes in _FORMATS_NOT_WRITTEN.items():
        if out.suffix.lower() in suffixes:
            usual = ", ".join(dict.fromkeys(writer.suffix for writer in WRITERS.values() if writer.suffix))
            raise BadRequest.of(
                "bad-request",
                f"Checkpoint Doctor does not write {out.suffix} files ({title})",
                f"End its name with one of {usual}.",
            )


def require_fit(writer: Writer, tree: Any) -> None:
    unfit = {route_name(route): tensor.dtype.name for route, tensor in walk(tree) if not writer.holds(tensor)}
    if writer.flat:
        unfit |= _unfit_entries(writer, tree)
    if unfit:
        listed = short_list([f"{name} ({why})" for name, why in unfit.items()])
        detail = f"{listed}. Choose another format, or cast the floats."
        raise Refusal.of(
            "unsupported-tensor",
            f"The format {writer.name} cannot hold some tensors",
            detail,
            unfit,
            hint="--dtype casts them.",
        )


def _unfit_entries(writer: Writer, state: Mapping[str, Any]) -> dict[str, str]:
    unfit = {}
    for key, value in state.items():
        is_text = isinstance(value, str) and writer.holds_text
        if not (isinstance(value, Tensor) or is_text):
            unfit[key] = "not a dense tensor"
        elif key in ("", "__metadata__") or "\0" in key or not is_unicode(key):
            unfit[key] = "a name that it does not allow"
    return unfit
