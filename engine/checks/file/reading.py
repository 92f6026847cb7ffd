"""Reports what reading the file showed."""

from collections.abc import Iterator
from dataclasses import replace

from ...base.findings import Finding, Fix, Topic
from ...formats.pickles.models import is_pickled_model
from ..check import Check, Stage
from ..context import CheckContext

CODES = {
    "pickled-objects": "The default `torch.load` refuses the pickle: it names classes or NumPy values, or uses another "
    "protocol. The safe fix makes plain data; `--keep-objects` keeps the objects.",
    "executes-code": "The pickle names something that runs code or reaches the system. The fix drops it. The list of "
    "such names cannot be complete, so no pickle is ever called harmless.",
    "own-loader": "A library's loader, such as `YOLO(path)` or Lightning's, needs the pickled objects. Use "
    "`--keep-objects` or `--weights-only`; the fix makes plain data all the same.",
    "opaque-weights": "Weights are tensor subclasses or packed objects that only their own code can use. The fix keeps "
    "the plain tensors inside them, which the model cannot load.",
    "custom-operators": "A saved program calls operators that another package must register first.",
    "unknown-dtype": "Tensors are of a type that is not known here. The file may be sound. The fix keeps the others.",
    "device-in-code": "Tracing wrote a device into TorchScript's code. With `--keep-objects`, the fix rewrites it.",
    "truncated": "The file is cut short or has a gap. The fix keeps the whole tensors; `keys` lists the lost ones.",
    "missing-shard": "A file of a sharded checkpoint is absent or unreadable. The fix keeps the other tensors.",
    "damaged": "The structure cannot be read, or a tensor has the wrong number of bytes.",
    "no-values": "Tensors were saved from the meta device.",
    "bad-header": "The safetensors library refuses the header. An export writes a sound one.",
    "bad-index": "The index of the shards is absent or wrong. An export with `--shard-size` writes a new one.",
    "wrapped": "The checkpoint is inside an archive, or is a torch zip that was unpacked.",
    "recompressed": "A torch zip was compressed again, so `mmap=True` reads wrong values.",
    "wrong-extension": "The name promises another format.",
    "unloadable-dtype": "MindSpore saved a dtype that it cannot load.",
    "stale-file": "An old single file lies beside shards, and `from_pretrained` prefers it.",
    "lone-shard": "One shard was opened by itself. Open its folder.",
    "neuron-compiled": "A model compiled for AWS Neuron. It cannot run on a CPU.",
    "empty-file": "The file has no bytes.",
    "lfs-pointer": "A Git LFS pointer stands in for the file.",
    "web-page": "A web page or a server's error was saved in place of the file.",
    "not-a-checkpoint": "The content is of no known format, or of one that holds no readable weights.",
    "over-limit": "The file is past one of the stated limits.",
    "unreadable": "The file cannot be read, or changed while it was open.",
}


def check(context: CheckContext) -> Iterator[Finding]:
    for finding in context.checkpoint.findings:
        if finding.code == "pickled-objects" and finding.fix:
            yield _about_the_model(finding, finding.fix, context)
        # Whoever asks for bare weights does not mean them for the library's own loader.
        elif not (finding.topic is Topic.LOADER and context.options.weights_only):
            yield finding


def _about_the_model(finding: Finding, fix: Fix, context: CheckContext) -> Finding:
    """Says what plain data costs where the file holds a whole model."""
    checkpoint, options = context.checkpoint, context.options
    if options.writes_model and checkpoint.modules:
        detail = "Its weights are taken from the pickle without running any of its code."
        return replace(finding, detail=detail, hint="", fix=replace(fix, title="Take the weights"), is_caveat=False)
    if is_pickled_model(checkpoint):
        hint = "--keep-objects keeps it a model, and --to code writes its layers out as code."
        return replace(finding, fix=replace(fix, title="Keep only the weights", cost="lossy"), hint=hint)
    return finding


CHECK = Check("reading", check, Stage.FILE, CODES)
