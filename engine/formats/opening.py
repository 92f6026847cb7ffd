"""From a path on disk to a Checkpoint."""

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
from .damage import any_absent, lost_names, with_finding, with_loss
from .model_folder.companions import CONFIG, QUANTIZER_FILES, library_in, model_config, with_configs, with_package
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
    """A file that cannot be read becomes an empty checkpoint whose findings say why."""
    try:
        return open_checkpoint(path)
    except BadRequest:
        raise
    except Refusal as refusal:
        return _located(Checkpoint(UNREADABLE, {}, refusal.findings), path, [path])


def open_loose_files(path: Path, parts: Collection[str]) -> Checkpoint:
    """A pipeline's files outside the subfolders in `parts`, as a package without weights."""
    files: list[Path] = []
    folder, unfollowed = _with_links(path, files)
    members = {name: member for name, member in folder.members.items() if name.partition("/")[0] not in parts}
    with damage_as_findings():
        loose = with_package(Checkpoint("pipeline", {}), replace(folder, members=members), read_source, Package(), ())
    return _located(replace(loose, left_out=tuple(e for e in unfollowed if e.name not in parts)), path, files)


def _with_links(path: Path, files: list[Path]) -> tuple[Archive, list[LeftOut]]:
    """A subfolder that is a link is followed if it is a tokenizer or a module. Any other may be a whole data set."""
    folder = open_folder(path, files)
    members = dict(folder.members)
    unfollowed = []
    is_model = CONFIG in folder or "model_index.json" in folder or "modules.json" in folder
    for link in sorted(filter(Path.is_symlink, path.iterdir())):
        if not is_model or link.is_file():
            continue
        if any(link.glob("*config.json")) and not link.samefile(path):
            linked = open_folder(link, files, recursive=False)
            members |= {f"{link.name}/{name}": member for name, member in linked.members.items()}
        else:
            unfollowed.append(
                LeftOut(link.name, "It is a link to a folder" if link.exists() else "It is a broken link")
            )
    return replace(folder, members=members), unfollowed


def _read_folder(path: Path, files: list[Path]) -> Checkpoint:
    folder, unfollowed = _with_links(path, files)
    checkpoint = read_archive(folder)
    checkpoint = replace(checkpoint, left_out=(*checkpoint.left_out, *unfollowed))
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
    if checkpoint.package:  # a packed folder has its own config
        return checkpoint
    beside = (path.with_name(name) for name in (CONFIG, PEFT.config_file, *QUANTIZER_FILES))
    configs = {file.name: Member(partial(load, file)) for file in beside if file.is_file()}
    return with_configs(checkpoint, Archive("folder", configs))


def _located(checkpoint: Checkpoint, path: Path, files: list[Path]) -> Checkpoint:
    unique = tuple(dict.fromkeys(files))
    return replace(checkpoint, path=path, files=unique, stamps=tuple(stamp(file.stat()) for file in unique))


def _with_name_checked(checkpoint: Checkpoint, path: Path) -> Checkpoint:
    shard = SHARD.fullmatch(path.name)
    if (shard and int(shard[3]) > 1) or path.suffix == ".distcp":
        detail = f"It holds only a part of the model. Open its folder, {path.absolute().parent}, for all of it."
        checkpoint = with_finding(
            checkpoint,
            Finding("lone-shard", "warning", "One shard of several", detail, open_instead=path.absolute().parent),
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
