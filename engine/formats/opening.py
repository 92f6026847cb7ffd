"""Opens a path on disk as a Checkpoint."""

from collections.abc import Collection
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from ..base.findings import BadRequest, Finding, Refusal
from ..base.limits import TENSORS, enforce
from ..base.progress import report
from ..core.blobs import File, stamp
from ..core.checkpoint import UNREADABLE, Checkpoint
from ..core.lineage import LeftOut
from ..core.package import PEFT, Package
from ..core.tree import tensors_in
from .containers.archives import open_folder
from .containers.members import with_left_out
from .damage import any_absent, lost_names, with_finding, with_loss
from .model_folder.companions import (
    CONFIG,
    QUANTIZER_FILES,
    library_in,
    model_config,
    with_configs,
    with_package,
    with_unread_configs,
)
from .model_folder.weight_files import INDEX, SHARD, is_weights_file
from .registry import FORMATS, damage_as_findings, read_archive, read_source
from .sharded import shards
from .source import Archive, Member, Source


def open_checkpoint(path: Path, label: str = "") -> Checkpoint:
    """Reads the index alone. Raises a Refusal, with findings, if nothing in it can be read."""
    report(label or f"Opening {path.name}")
    if not path.is_file() and not path.is_dir():
        raise BadRequest.of("bad-request", f"There is no file or folder {path}")
    files: list[Path] = []
    if path.is_dir():
        checkpoint = _read_folder(path, files)
    elif path.name.endswith(".metadata"):
        checkpoint = _read_folder(path.parent, files)
    elif INDEX.fullmatch(path.name):
        with damage_as_findings():
            checkpoint = shards.read(open_folder(path.parent, files), read_source, path.name)
    else:
        checkpoint = _read_file(path, files)
    tensors = tensors_in([checkpoint.tree, checkpoint.left_behind])
    enforce(len(tensors), TENSORS, "tensors")
    if any_absent(tensors) and lost_names(checkpoint, "no-values"):
        detail = "They were saved from the meta device, so only their shapes were ever written."
        checkpoint = with_loss(checkpoint, "no-values", "Some tensors have no values", detail)
    return _located(checkpoint, path, files)


def open_or_explain(path: Path) -> Checkpoint:
    """Opens the path. A file that cannot be read becomes an empty checkpoint whose findings say why."""
    try:
        return open_checkpoint(path)
    except BadRequest:
        raise
    except Refusal as refusal:
        return _located(Checkpoint(UNREADABLE, {}, refusal.findings), path, [path])


def open_loose_files(path: Path, parts: Collection[str]) -> Checkpoint:
    """Opens a pipeline's files outside the subfolders in `parts`, as a package without weights."""
    files: list[Path] = []
    folder = _with_links(path, files)
    members = {name: member for name, member in folder.members.items() if name.partition("/")[0] not in parts}
    with damage_as_findings():
        loose = with_package(Checkpoint("pipeline", {}), replace(folder, members=members), read_source, Package(), ())
    passed_over = [entry for entry in folder.passed_over if entry.name.partition("/")[0] not in parts]
    return _located(replace(loose, left_out=(*loose.left_out, *passed_over)), path, files)


def _with_links(path: Path, files: list[Path]) -> Archive:
    """Opens the folder. A linked subfolder is followed if it has a config, since any other may be a whole data set."""
    folder = open_folder(path, files)
    if not (CONFIG in folder or "model_index.json" in folder or "modules.json" in folder):
        return folder
    members = dict(folder.members)
    passed_over = []
    for entry in folder.passed_over:
        link = path / entry.name
        if "/" not in entry.name and link.is_symlink() and any(link.glob("*config.json")) and not link.samefile(path):
            linked = open_folder(link, files, recursive=False)
            members |= {f"{link.name}/{name}": member for name, member in linked.members.items()}
            inside = sorted(inner.name for inner in link.iterdir() if inner.name not in linked)
            passed_over += [LeftOut(f"{link.name}/{name}", "It is no file of the linked folder") for name in inside]
        else:
            passed_over.append(entry)
    return replace(folder, members=members, passed_over=tuple(passed_over))


def _read_folder(path: Path, files: list[Path]) -> Checkpoint:
    folder = _with_links(path, files)
    checkpoint = read_archive(folder)
    if checkpoint.package or not model_config(folder):
        return checkpoint
    # Such as DeepSpeed's or torch's distributed files, which Trainer saves beside a config and a tokenizer.
    read = {file.relative_to(path).as_posix() for file in files} - {CONFIG}
    package = Package(library_in(folder, ()), weights=tuple(sorted(read)))
    with damage_as_findings():
        return with_package(checkpoint, folder, read_source, package, set(filter(is_weights_file, folder)))


def _read_file(path: Path, files: list[Path]) -> Checkpoint:
    def load(file: Path) -> File:
        files.append(file)
        return File(file)

    source = Source(load(path), path.name, cache(lambda: open_folder(path.parent, files, recursive=False)))
    checkpoint = _with_name_checked(read_source(source), path)
    checkpoint = with_left_out(checkpoint, _rest_of_saved_model(path), "It is part of the SavedModel, and no weight")
    if checkpoint.package:  # a packed folder has its own config
        return checkpoint
    beside = (path.with_name(name) for name in (CONFIG, PEFT.config_file, *QUANTIZER_FILES))
    configs = {file.name: Member(partial(load, file)) for file in beside if file.is_file()}
    folder = Archive("folder", configs)
    return with_unread_configs(with_configs(checkpoint, folder), folder, path.name)


def _rest_of_saved_model(path: Path) -> list[str]:
    """Names the graph and the assets that TensorFlow keeps beside the weights' subfolder, "variables"."""
    home = path.absolute().parent.parent
    if path.absolute().parent.name != "variables" or not (home / "saved_model.pb").is_file():
        return []
    return sorted(entry.name for entry in home.iterdir() if entry.name != "variables")


def _located(checkpoint: Checkpoint, path: Path, files: list[Path]) -> Checkpoint:
    unique = tuple(dict.fromkeys(files))
    return replace(checkpoint, path=path, files=unique, stamps=tuple(stamp(file.stat()) for file in unique))


def _with_name_checked(checkpoint: Checkpoint, path: Path) -> Checkpoint:
    shard = SHARD.fullmatch(path.name)
    if (shard and int(shard[3]) > 1) or path.suffix == ".distcp":
        detail = f"It holds only a part of the model. Open its folder, {path.absolute().parent}, for all of it."
        checkpoint = with_finding(
            checkpoint,
            Finding(
                "lone-shard", "warning", "The file is one shard of several", detail, open_instead=path.absolute().parent
            ),
        )
    promised = [form for form in FORMATS.values() if path.suffix.lower() in form.suffixes]
    actual = FORMATS.get(checkpoint.format)
    if promised and actual and actual not in promised:
        title = f"The file is named {path.suffix}, but its format is {actual.title}"
        detail = (
            f"A loader that goes by the name will fail. Rename it and load it with {actual.loader}, or export it "
            "in the format that you expected."
        )
        checkpoint = with_finding(checkpoint, Finding("wrong-extension", "warning", title, detail))
    return checkpoint
