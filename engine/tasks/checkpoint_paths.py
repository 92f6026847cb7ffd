"""Finds the checkpoints in a folder, and gives names to them and to their exports."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, count
from pathlib import Path

from ..base.lazy_pattern import lazy_pattern
from ..base.paths import is_reserved
from ..base.progress import allow_cancel
from ..core.names import natural_order, numberless
from ..export.hub_cache import hub_repository
from ..formats.model_folder.weight_files import INDEX, SHARD, is_weights_file

_CHECKPOINT = lazy_pattern(
    r"\.(pth?|th|ckpt|bin|safetensors|pkl|pickle|jit|pt2|npz|gguf|h5|hdf5|keras|onnx|msgpack|pdparams|index|neuron|tar"
    r"|zip|nemo|joblib|incomplete|partial)(\.(gz|bz2|xz))?$",
    re.I,
)
_PIECES = (".metadata", "_model_states.pt", ".distcp", "_CHECKPOINT_METADATA", "manifest.ocdbt")
_PACKAGE_MARKS = lazy_pattern(
    r"((adapter|tokenizer|generation|preprocessor)_)?config\.json|trainer_state\.json|random_states_\d+\.pkl"
)
_KEPT_SUFFIXES = (".pt", ".pth", ".bin", ".ckpt", ".safetensors", ".npz")
_NOT_ON_WINDOWS = lazy_pattern(r'[<>:"/\\|?*\x00-\x1f]')
_SAVE_FOLDER = lazy_pattern(r"(checkpoint|ckpt|epoch|(global_)?step|iter)[-_=]?\d+", re.I)
# RLlib saves dozens of pickles in one checkpoint, and only those of its modules or policies hold weights.
_RAY_MARKS = {"rllib_checkpoint.json", "class_and_ctor_args.pkl"}
_RAY_WEIGHTS = lazy_pattern(r"(module|policy)_state\.(pkl|pt|msgpack)")
_NOT_MODELS = lazy_pattern(
    r"(training_args|optimizer|scheduler|scaler|rng_state.*)\.(bin|pth?)|(tuner|trainable|search(er|_gen)[-_]state.*)\.pkl"
)


def checkpoints_in(path: Path) -> list[Path]:
    """Lists the checkpoints in a training folder or a cache. A file or a model's folder stands for itself."""
    if not path.is_dir():
        return [path]
    found = list(_search(path))
    if unfinished := _unfinished_saves(path, found):
        found = sorted([*found, *unfinished], key=lambda one: natural_order(str(one)))
    return found or [path]


def _unfinished_saves(root: Path, found: list[Path]) -> list[Path]:
    """Finds folders that are named like their neighbours' saves and hold no weights, as when a run was killed."""
    occupied = {folder for path in found for folder in (path, *path.parents)}
    saves = [folder for folder in occupied if root in folder.parents and _SAVE_FOLDER.fullmatch(folder.name)]
    patterns = {(folder.parent, numberless(folder.name)) for folder in saves}
    # Some releases of transformers write a save under this prefix, and rename it when it is whole.
    return [
        folder
        for parent, pattern in patterns
        for folder in parent.iterdir()
        if folder not in occupied and numberless(folder.name.removeprefix("tmp-")) == pattern and folder.is_dir()
    ]


def _search(root: Path) -> Iterator[Path]:
    for name, folders, files in os.walk(root):
        allow_cancel()
        folder = Path(name)
        folders[:] = sorted((f for f in folders if not f.startswith(".") and f != "site-packages"), key=natural_order)
        if _is_one_model(files):
            folders[:] = [f for f in folders if f.startswith("checkpoint") and "model_index.json" not in files]
            yield folder
        elif _RAY_MARKS.intersection(files):
            folders.clear()
            yield from sorted(file for file in folder.rglob("*") if _RAY_WEIGHTS.fullmatch(file.name))
        else:
            named = (file for file in files if _CHECKPOINT.search(file) and not _NOT_MODELS.fullmatch(file))
            yield from (folder / file for file in sorted(named, key=natural_order) if not file.startswith("._"))


def is_model_folder(path: Path) -> bool:
    """Says whether a library loads the folder as a whole, in which case its repair is a folder too."""
    files = os.listdir(path) if path.is_dir() else []
    return _is_package(files) and "model.neuron" not in files


def _is_package(files: list[str]) -> bool:
    if "model_index.json" in files or {"modules.json", "config_sentence_transformers.json"} <= set(files):
        return True
    return any(map(_PACKAGE_MARKS.fullmatch, files)) and any(map(is_weights_file, files))


def _is_one_model(files: list[str]) -> bool:
    return _is_package(files) or any(map(_is_piece, files))


def _is_piece(file: str) -> bool:
    return bool(SHARD.fullmatch(file) or INDEX.fullmatch(file) or file == "data.pkl" or file.endswith(_PIECES))


def distinct_names(paths: Iterable[Path]) -> dict[Path, str]:
    """Names each checkpoint by as many of the last parts of its path as it takes to tell it from the others."""
    parts = {path: (*Path(os.path.abspath(path)).parent.parts, _display_name(path)) for path in paths}
    names: dict[Path, str] = {}
    for length in range(1, max(map(len, parts.values()), default=0) + 1):
        uses = Counter(whole[-length:] for whole in set(parts.values()))
        for path, whole in parts.items():
            if path not in names and uses[whole[-length:]] == 1:
                names[path] = "/".join(whole[-length:])
        if len(names) == len(parts):
            break
    return names


def output_names(paths: Iterable[Path], suffix: str | None) -> dict[Path, str]:
    """Gives each repaired file a name, with its folder's name in front where two would clash.

    With no `suffix`, a model's folder keeps its name, and is written as a folder.
    """
    names: dict[Path, str] = {}
    taken: set[str] = set()  # in lower case, as Windows and macOS compare them
    for path in dict.fromkeys(paths):
        kept = path.suffix if path.suffix in _KEPT_SUFFIXES else ""
        stem = _display_name(path).removesuffix(kept)
        ending = "" if (path / "model_index.json").is_file() else suffix or kept or _usual_suffix(path)
        numbered = (f"{stem}-{number}" for number in count(len(names)))
        for option in chain([stem, f"{path.absolute().parent.name}-{stem}"], numbered):
            name = _portable(option + ending)
            if name.casefold() not in taken:
                break
        names[path] = name
        taken.add(name.casefold())
    return names


def _usual_suffix(path: Path) -> str:
    if is_model_folder(path):
        return ""
    return ".safetensors" if path.is_dir() else ".pt"


def _portable(name: str) -> str:
    """Returns a name that Windows allows. It takes aux.pt for a device, and forbids some characters."""
    name = _NOT_ON_WINDOWS.sub("_", name).rstrip(". ") or "model"
    return f"_{name}" if is_reserved(name) else name


def _display_name(path: Path) -> str:
    """Returns the name, or the repository's name for a snapshot in the Hugging Face cache."""
    path = Path(os.path.abspath(path))
    if path.parent.name == "snapshots" and hub_repository(path):
        return path.parent.parent.name.rpartition("--")[2]
    return path.name


def suggested_output(path: Path, suffix: str) -> Path:
    """Suggests a path beside the source, unless that is in the Hugging Face cache. A folder has an empty `suffix`."""
    stem = _display_name(path) if path.is_dir() else path.stem
    folder = Path.home() if hub_repository(path) else path.absolute().parent
    return folder / f"{stem}-fixed{suffix}"


def model_caches() -> dict[str, Path]:
    """Lists the folders that libraries download into, where an interrupted download may be left."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    hub = os.environ.get("HF_HUB_CACHE") or Path(os.environ.get("HF_HOME") or cache / "huggingface") / "hub"
    return {
        "torch hub cache": Path(os.environ.get("TORCH_HOME") or cache / "torch") / "hub" / "checkpoints",
        "Hugging Face cache": Path(hub),
    }
