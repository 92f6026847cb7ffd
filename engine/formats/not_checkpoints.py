"""Says what a file is when it is no checkpoint, and what to do next."""

import html
import re
from itertools import islice
from typing import NoReturn

from ..base.findings import Refusal
from ..base.lazy_pattern import lazy_pattern
from ..base.wording import in_bytes
from .damage import not_a_checkpoint
from .other.protobuf import Wire
from .reader import FolderReader
from .source import Archive, Source

_DOWNLOAD = "Download the file again, from its direct link."
_ORBAX = (
    "This is an orbax checkpoint, which is not read here",
    "Restore it with orbax.checkpoint, and save the tree with flax.serialization.msgpack_serialize.",
)
_ORBAX_FILES = ("_CHECKPOINT_METADATA", "_METADATA", "manifest.ocdbt")
# An object or a table, numbered 1, and then a version or a count. Lua Torch can also write those as text.
_LUA_TORCH = lazy_pattern(b"\4\0{3}\1\0{3}\3\0{3}V [0-9]|\3\0{3}\1\0{3}...\0[\1\2]\0{3}|4\n1\n3\nV [0-9]\n", re.S)
_DARKNET = lazy_pattern(b"\0{4}[\1\2]\0{3}[\0-\x20]\0{3}.{4}", re.S)  # its version: major, minor and revision
_SIGNATURES = {
    **dict.fromkeys(
        (b"\xd8\x5e\x3a\x7f", b"\xd9\x5e\x3a\x7f", b"\xda\x5e\x3a\x7f"),
        ("The file is an encrypted MindSpore checkpoint", "Load it with its key (dec_key) and save it without one."),
    ),
    b"7z\xbc\xaf": ("The file is a 7-Zip archive", "Unpack it, then open what is inside."),
    b"Rar!": ("The file is a RAR archive", "Unpack it, then open what is inside."),
    b"\x28\xb5\x2f\xfd": ("The file is a Zstandard archive", "Unpack it, then open what is inside."),
    b"\x04\x22\x4d\x18": ("The file is an LZ4 archive", "Unpack it with `lz4 -d`, then open what is inside."),
    b"\x12\x01" + bytes(14): (
        "The file holds MXNet parameters",
        "Load it with mxnet.nd.load, and save its arrays as .npz.",
    ),
    b"\x0c\xdb\x3a\x2a": _ORBAX,
    b"\x89PNG": ("The file is a PNG image, not a checkpoint", ""),
    b"\xff\xd8\xff": ("The file is a JPEG image, not a checkpoint", ""),
    b"%PDF": ("The file is a PDF document, not a checkpoint", ""),
    b"\0\5\x16\7": ("This is a macOS resource file", "Open the file of the same name without the leading ._"),
    **dict.fromkeys((b"lmgg", b"tjgg", b"fmgg"), ("The file is GGML from before GGUF", "Convert it to GGUF first.")),
}


def explain(source: Source) -> Refusal:
    head = source.head
    if not head:
        return not_a_checkpoint(
            "The file is empty", "A save or a download failed before it wrote anything.", code="empty-file"
        )
    for signature, (title, advice) in _SIGNATURES.items():
        if head.startswith(signature):
            return not_a_checkpoint(title, advice)
    if not any(head):
        detail = "Space was set aside for it and never filled, as by a download that did not finish. Fetch it again."
        return not_a_checkpoint("The file starts with nothing but zeros", detail)
    if b"PK\3\4".startswith(head[:4]) or b"\x80\2\x8a\x0a\x6c\xfc\x9c\x46".startswith(head[:8]):
        return Refusal.of("truncated", "The file is cut short", "Only its first bytes are left. Fetch it again.")
    if _is_strategy(source):
        detail = "It says how a model is split across devices, and holds no weights. Open the rank's own .ckpt."
        return not_a_checkpoint("This is a MindSpore parallel-strategy file", detail)
    if _LUA_TORCH.match(head):
        return not_a_checkpoint(
            "This is a Lua Torch file, from before PyTorch", "The torchfile package reads its arrays."
        )
    if _DARKNET.match(head) and not source.blob.size % 4:
        detail = "It is bare numbers; only its .cfg gives them names and shapes. Convert the two together."
        return not_a_checkpoint("The file holds Darknet weights", detail)
    if _is_caffe(source):
        return not_a_checkpoint(
            "The file is a Caffe model", "Convert it to ONNX together with its .prototxt, and open that."
        )
    if head[4:8] == b"TFL3":
        return not_a_checkpoint("The file is a TensorFlow Lite model", "Open the checkpoint it was converted from.")
    # Dropping NULs and what is not ASCII reads a BOM and UTF-16 as well as plain text.
    return _explain_text(head.decode("ascii", "ignore").replace("\0", "").strip(), source.blob.size)


def _explain_text(text: str, size: int) -> Refusal:
    if re.match(r"version https://(git-lfs|hawser)\.github\.com/spec", text):
        promised = re.search(r"^size (\d{1,18})", text, re.M)
        what = f"{int(promised[1]):,} bytes ({in_bytes(int(promised[1]))})" if promised else "the real file"
        detail = f"It stands in for {what}. Run `git lfs pull` in the repository, or download the file itself."
        return Refusal.of("lfs-pointer", "The file is a Git LFS pointer, not the checkpoint", detail)
    if re.match(r"<(!doctype|!--|\?xml|html|head|body|meta|script|title|error)", text, re.I):
        title = re.search(r"<(?:title|message)[^>]*>([^<]{1,200})", text, re.I)
        said = f'The server sent "{html.unescape(title[1]).strip()}". ' if title else ""
        advice = "On Hugging Face use /resolve/ in place of /blob/, and on GitHub /raw/; you may need to sign in."
        return not_a_checkpoint(
            "The file is a web page, not the checkpoint", f"{said}{_DOWNLOAD} {advice}", code="web-page"
        )
    if size < 2048 and (link := re.search(r"(?:^|URL=)(https?://\S+)", text)):
        return not_a_checkpoint("The file is a link saved as text", f"Download {link[1]} and open that.")
    if size < 2048 and re.fullmatch(r"(\.{0,2}/|[\w.-]+/)[\w./=+ -]+|[\w-]+\.(pth?|ckpt|bin|safetensors)", text):
        detail = f"It points to {text}. Open that file; for git-annex, run `git annex get`."
        return not_a_checkpoint("The file is a symbolic link saved as text", detail)
    if size < 2048 and re.search(r"not found|denied|restricted|unauthori[sz]ed|invalid user|forbidden", text, re.I):
        return not_a_checkpoint(
            "The file is a server's error, not the checkpoint", f'It says "{text[:200]}". {_DOWNLOAD}', code="web-page"
        )
    return not_a_checkpoint("The file is not a checkpoint", "Its content is of no format that is known here.")


def is_orbax(archive: Archive) -> bool:
    return any(name in archive for name in _ORBAX_FILES)


def refuse_orbax(*_: object) -> NoReturn:
    raise not_a_checkpoint(*_ORBAX)


def _is_caffe(source: Source) -> bool:
    """Recognises Caffe by a name and some inputs, followed by layers in field 100, or in field 2 in old files."""
    wire = Wire(source.blob)
    try:
        number, layer = next(field for field in islice(wire.fields(), 32) if field[0] not in (1, 3, 4, 5, 6, 8))
        fields = dict(islice(wire.fields(layer), 2 if number == 100 else 4))
        if number == 100:
            return wire.text(fields[2]).isidentifier()
        return number == 2 and wire.text(fields[4]).isprintable() and isinstance(fields[5], int)
    except (EOFError, ValueError, KeyError, TypeError, AttributeError, StopIteration):
        return False


def _is_strategy(source: Source) -> bool:
    """Recognises a strategy file by its stage number, followed by messages that each start with a name."""
    wire = Wire(source.blob)
    try:
        (stage, _), (kind, item) = islice(wire.fields(), 2)
        return stage == 1 and kind in (2, 3) and wire.text(wire.grouped(item)[1][0]).isprintable()
    except (EOFError, ValueError, KeyError, TypeError, AttributeError):
        return False


ORBAX_READER = FolderReader(is_orbax, refuse_orbax, formats=())
