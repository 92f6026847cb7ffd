"""Reports storage that is tagged with the device that it was saved from."""

from collections.abc import Iterator

from ...base.findings import Finding, Fix, Topic
from ...base.wording import counted, short_list
from ...edits.whole import Retag
from ..check import Check, Stage
from ..context import CheckContext

CODES = {"device-storage": "Tensors are tagged for a GPU or another device. The safe fix changes the tag alone."}
_CUDA = "RuntimeError: Attempting to deserialize object on a CUDA device but torch.cuda.is_available() is False."


def check(context: CheckContext) -> Iterator[Finding]:
    tagged = {name: t.device for name, t in context.checkpoint.tensors.items() if t.device != "cpu"}
    if not tagged:
        return
    devices = sorted(set(tagged.values()))
    kind = devices[0].partition(":")[0]
    symptom = {"cuda": _CUDA, "mps": "RuntimeError: Storage device not recognized: mps"}.get(
        kind, f"RuntimeError: torch cannot restore data tagged with {devices[0]}"
    )
    yield Finding(
        "device-storage",
        "error",
        f"Saved on {'a GPU' if kind in ('cuda', 'mps', 'xpu') else 'an accelerator'} ({short_list(devices)})",
        f"torch puts {counted(len(tagged), 'tensor')} back on that device, and fails on a machine without it. "
        "Only a tag says so; the values stay as they are.",
        tuple(tagged),
        Fix("Move to CPU", (Retag(),)),
        symptom=symptom,
        topic=Topic.DEVICE,
    )


CHECK = Check("device_storage", check, Stage.FILE, CODES, after=("reading",))
