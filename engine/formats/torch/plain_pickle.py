"""Reads a plain pickle of tensors or arrays, which is also how Paddle and joblib save."""

import re
from dataclasses import replace
from typing import Any

from ...base.findings import Topic
from ...base.frameworks import PADDLE
from ...core.blobs import Joined
from ...core.checkpoint import Checkpoint
from ...core.tensor import Tensor
from ..containers.members import with_trailing_bytes
from ..damage import not_a_checkpoint, with_cut
from ..pickles.machine import JOBLIB_ARRAY, unpickle
from ..pickles.notes import Notes
from ..pickles.verdict import pickled_checkpoint
from ..reader import FileReader, Format
from ..source import Source
from .torch_pickles import converter, no_storages

PICKLE = Format("pickle", "Pickle", loader="pickle.load", suffixes=(".pt", ".pth"))
JOBLIB = Format("joblib", "joblib", loader="joblib.load")
PADDLE_FORMAT = Format("paddle", "Paddle", loader="paddle.load", suffixes=(".pdparams",))
# Protocols 0 and 1 have no header: they open a container or name a class.
_START = re.compile(rb"\x80[\2-\5]|\([dl]p\d+\n|[}\]]q[\0\1]|c[\w.]+\n\w+\n[pq]")
PADDLE_NAMES, PADDLE_SLICES = "StructuredToParameterName@@", "UnpackBigParamInfor@@"


def matches(source: Source) -> bool:
    return bool(_START.match(source.head))


def read(source: Source) -> Checkpoint:
    notes = Notes()
    position = 0
    values: list[Any] = []
    while not values or source.blob.peek(position, 1) == b"\x80":  # dump may have been called several times
        loaded = unpickle(source.blob, position)
        values.append(converter(notes, no_storages).plain(loaded))
        position = loaded.end
    tree = values[0] if len(values) == 1 else values
    if JOBLIB_ARRAY in notes.names:
        checkpoint = pickled_checkpoint(JOBLIB.name, tree, notes, "It was written by joblib.dump, not torch.save.")
    else:
        refused = "It was written by pickle.dump, not torch.save."
        checkpoint = pickled_checkpoint(PICKLE.name, tree, notes, refused, pickled=source.blob)
    checkpoint = with_cut(with_trailing_bytes(checkpoint, source.blob, position))
    if isinstance(tree, dict) and (PADDLE_NAMES in tree or source.name.endswith((".pdparams", ".pdopt"))):
        findings = checkpoint.findings_except(Topic.OBJECTS)
        return replace(checkpoint, format=PADDLE_FORMAT.name, framework=PADDLE, tree=_paddle(tree), findings=findings)
    if not checkpoint.tensors and not notes.dangerous:
        raise not_a_checkpoint("The pickle holds no tensors or arrays")
    return checkpoint


def _paddle(tree: dict[Any, Any]) -> dict[Any, Any]:
    """Returns Paddle's state dict. Paddle slices a parameter over 1 GiB, and may pair an array with its inner name."""
    state = {key: value for key, value in tree.items() if key not in (PADDLE_NAMES, PADDLE_SLICES)}
    for key, cut in tree.get(PADDLE_SLICES, {}).items():
        slices = [state.pop(name) for name in cut["slices"]]
        state[key] = Tensor(slices[0].dtype, tuple(cut["OriginShape"]), Joined([part.data for part in slices]))
    named = [k for k, v in state.items() if isinstance(v, tuple) and [type(item) for item in v] == [str, Tensor]]
    return state | {key: state[key][1] for key in named}


READER = FileReader(matches, read, formats=(PICKLE, JOBLIB, PADDLE_FORMAT))
