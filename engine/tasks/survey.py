"""Many files at once: finding them, and saying which was the last healthy one."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from ..base.progress import allow_cancel
from ..core.names import natural_order
from ..formats import shards

_CHECKPOINT = re.compile(
    r"\.(pth?|th|ckpt|bin|safetensors|pkl|pickle|jit|pt2|npz|gguf|h5|hdf5|keras|onnx|msgpack|pdparams|index|neuron|tar"
    r"|zip|incomplete|partial)(\.(gz|bz2|xz))?$",
    re.I,
)
_MARKS = (".metadata", "data.pkl", "model_index.json")
_NOT_MODELS = re.compile(r"(training_args|optimizer|scheduler|scaler|rng_state.*)\.(bin|pth?)")


def checkpoints_in(path: Path) -> list[Path]:
    """A file or a model's folder is itself. A training folder or a cache is the checkpoints in it."""
    return list(_search(path)) or [path] if path.is_dir() else [path]


def _search(root: Path) -> Iterator[Path]:
    for name, folders, files in os.walk(root):
        allow_cancel()
        folder = Path(name)
        folders[:] = sorted((f for f in folders if not f.startswith(".") and f != "site-packages"), key=natural_order)
        if _is_one_model(files):
            folders[:] = [f for f in folders if f.startswith("checkpoint") and "model_index.json" not in files]
            yield folder
        else:
            named = (file for file in files if _CHECKPOINT.search(file) and not _NOT_MODELS.fullmatch(file))
            yield from (folder / file for file in sorted(named, key=natural_order) if not file.startswith("._"))


def _is_one_model(files: list[str]) -> bool:
    parts = (
        shards.SHARD.fullmatch(f) or shards.INDEX.fullmatch(f) or f.endswith(("_model_states.pt", ".distcp"))
        for f in files
    )
    single = "config.json" in files and not set(files).isdisjoint(shards.SINGLE_FILES)
    return single or any(parts) or any(mark in files for mark in _MARKS)


def latest(times: Mapping[Path, int]) -> Path | None:
    """By the numbers in their names where all have some, since copying changes times; else by time."""
    numbered = all(re.search(r"\d", path.stem) for path in times)
    return max(times, key=lambda path: natural_order(str(path)) if numbered else f"{times[path]:024}", default=None)


def output_names(paths: Iterable[Path], suffix: str | None) -> dict[Path, str]:
    """A name for each repaired file, with its folder's name in front where two would clash."""
    names: dict[Path, str] = {}
    for path in paths:
        kept = path.suffix if path.suffix in (".pt", ".pth", ".bin", ".ckpt", ".safetensors", ".npz") else ""
        stem, ending = (
            path.absolute().name.removesuffix(kept),
            suffix or kept or (".safetensors" if path.is_dir() else ".pt"),
        )
        options = (stem, f"{path.absolute().parent.name}-{stem}", f"{stem}-{len(names)}")
        names[path] = next(name + ending for name in options if name + ending not in names.values())
    return names


def model_caches() -> dict[str, Path]:
    """Where downloads land, and where cut-off ones hide."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    hub = os.environ.get("HF_HUB_CACHE") or Path(os.environ.get("HF_HOME") or cache / "huggingface") / "hub"
    return {
        "torch hub cache": Path(os.environ.get("TORCH_HOME") or cache / "torch") / "hub" / "checkpoints",
        "Hugging Face cache": Path(hub),
    }
