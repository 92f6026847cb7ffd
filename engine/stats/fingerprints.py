"""Tells which checkpoints hold the same weights, while reading as little of them as it can."""

import hashlib
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import NamedTuple, TypeVar

from ..base.progress import cancellable, report
from ..core.checkpoint import Checkpoint
from ..core.names import WRAPPERS, without
from ..core.tensor import Tensor
from ..core.tree import walk
from ..core.weights import is_average

SAMPLED_TENSORS = 48
SAMPLED_BYTES = 256
K = TypeVar("K", bound=Hashable)


class Fingerprint(NamedTuple):
    layout: bytes  # This digest of the names and shapes is the same for all saves of one model.
    sample: bytes  # This digest of a few values tells most saves of one model apart.


def fingerprint_of(checkpoint: Checkpoint) -> Fingerprint | None:
    """Returns None if the checkpoint has no weights, or has lost some of them."""
    weights = _weights(checkpoint)
    if not weights or any(tensor.is_absent for _, tensor in weights):
        return None
    layout = hashlib.sha256(repr([(name, tensor.shape) for name, tensor in weights]).encode())
    # The same factors make another adapter under another scale.
    adapter = checkpoint.adapter_config or {}
    sample = hashlib.sha256(
        repr([adapter.get(name) for name in ("lora_alpha", "alpha_pattern", "use_rslora")]).encode()
    )
    for _, tensor in weights[:: len(weights) // SAMPLED_TENSORS + 1]:
        sample.update(tensor.data.peek(0, SAMPLED_BYTES))
    return Fingerprint(layout.digest(), sample.digest())


def digest_of(checkpoint: Checkpoint) -> bytes:
    """Reads all of the weights. The format, the device, a wrapper's prefix and the optimizer make no difference."""
    weights = _weights(checkpoint)
    digest = hashlib.sha256()
    for done, (_, tensor) in enumerate(weights):
        report("Looking for copies", done, len(weights))
        scales = [item for item in tensor.quantization if isinstance(item, int | float)]
        digest.update(repr((tensor.dtype.name, scales)).encode())
        for chunk in tensor.data.chunks():
            digest.update(chunk)
    return digest.digest()


def find_copies(fingerprints: Mapping[K, Fingerprint | None], digest: Callable[[K], bytes | None]) -> list[list[K]]:
    """Returns each group of checkpoints with the same weights. Only those whose samples agree are read in full."""
    suspects = _groups(fingerprints, fingerprints.get)
    return [copies for group in suspects for copies in _groups(group, digest)]


def _groups(members: Iterable[K], mark_of: Callable[[K], Hashable | None]) -> list[list[K]]:
    groups: dict[Hashable, list[K]] = {}
    for member in members:
        if mark := mark_of(member):
            groups.setdefault(mark, []).append(member)
    return [group for group in groups.values() if len(group) > 1]


def _weights(checkpoint: Checkpoint) -> list[tuple[str, Tensor]]:
    """Lists the tensors of every model in the file. A moving average is passed over, as a bare copy has none."""
    sets = [weights for weights in checkpoint.weight_sets if not is_average(weights.name)] or checkpoint.weight_sets
    named = []
    for weights in sets:
        tensors = ((without(str(route[0]), WRAPPERS), tensor) for route, tensor in walk(weights.entries))
        named += sorted(cancellable(tensors), key=lambda entry: entry[0])
    return named
