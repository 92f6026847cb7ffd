"""Averages adapters by their products, since mean(B) @ mean(A) is something else.

Factors set side by side have the sum of the products as their product, so the mean is exact at the sum of the ranks.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ...base.findings import Finding, Refusal
from ...core.checkpoint import Checkpoint
from ...core.dtypes import DTYPES
from ...core.lineage import Move, Step
from ...core.strides import concatenated
from ...core.tensor import Tensor
from ...core.tree import StateDict
from .adapter import Adapter, Layer, read_adapter, require_lora
from .arithmetic import have_same_values, scaled
from .config import is_pefts_file
from .converting import adapter_scale, alpha_tensor, pair_layers, saved_names, shaped_like
from .describing import described
from .keys import Part, has_factors, other_method
from .placing import wrong_base

CODES = {
    "adapter-rank": "The mean of adapters has the sum of their ranks, and needs the config that was written with it.",
}
_FLOAT32 = DTYPES["float32"]


def ready_to_average(
    checkpoints: Sequence[Checkpoint], weights: Sequence[float], alpha: float | None = None
) -> tuple[list[Checkpoint], list[Finding]]:
    """Returns state dicts whose plain weighted mean is the mean of the adapters, with notices for the user.

    The weights add up to one. Checkpoints that hold no adapter come back as they are.
    """
    if not any(has_factors(checkpoint.weights.entries) for checkpoint in checkpoints):
        for checkpoint in checkpoints:
            if is_pefts_file(checkpoint) or other_method(checkpoint.weights.entries):
                require_lora(checkpoint)  # the other methods are not linear in their tensors either
        return list(checkpoints), []
    first = checkpoints[0]
    adapters = [_averageable(checkpoint) for checkpoint in checkpoints]
    columns: dict[Layer, list[Layer]] = {layer: [] for layer in adapters[0].layers}
    states: list[dict[str, Tensor]] = []
    moves: list[list[Move]] = []
    for checkpoint, adapter in zip(checkpoints, adapters, strict=True):
        pairs, _ = pair_layers(adapter, adapters[0], first.path.name)
        if not len(pairs) == len(adapter.layers) == len(columns):
            raise wrong_base(first.path.name, f"{checkpoint.path.name} adapts other layers than it does.")
        saved = saved_names(adapter, adapters[0], first.path.name)
        if adapter is adapters[0] or adapter.saved.keys() == adapters[0].saved.keys():
            saved = {key: key for key in adapter.saved}
        states.append({new: adapter.entries[key] for key, new in saved.items()})
        moves.append([Move((key,), (new,), True) for key, new in saved.items()])
        for layer, ours in pairs.items():
            columns[ours].append(layer)
            moves[-1].append(Move(tuple(layer.keys.values()), tuple(ours.keys.values())))
    sizes = {}
    for ours, layers in columns.items():
        scales = [adapter_scale(adapter, layer, alpha) for adapter, layer in zip(adapters, layers, strict=True)]
        scale = scales[0] or 1
        parts = _parts(layers, [own / scale for own in scales], weights)
        sizes[ours] = (parts[0]["down"].shape[0], scale)
        for state, tensors in zip(states, parts, strict=True):
            state.update({ours.keys[part]: tensor for part, tensor in tensors.items()})
            if "alpha" in ours.keys:
                state[ours.keys["alpha"]] = alpha_tensor(sizes[ours][0] * scale)
    ready = []
    for checkpoint, state, own_moves in zip(checkpoints, states, moves, strict=True):
        step = Step(own_moves, checkpoint.weights.route, f"{first.path.name} has no such tensor")
        ready.append(described(replace(checkpoint.edited(StateDict(state), step), focus=None), first, sizes))
    return ready, _notices(sizes)


def _averageable(checkpoint: Checkpoint) -> Adapter:
    if not has_factors(checkpoint.weights.entries):
        detail = "Adapters can be averaged only with adapters. Merge them into their base first."
        raise Refusal.of("lora-adapter", f"{checkpoint.path.name} holds no adapter", detail)
    adapter = read_adapter(checkpoint)
    if init := adapter.config.base_changing_init:
        title = f'{checkpoint.path.name} was trained with init_lora_weights="{init}"'
        detail = (
            "PEFT takes such an adapter's first factors out of the base at each load, and would take out others for "
            "the mean. Merge each adapter with merge_and_unload(), and average the merged models."
        )
        raise Refusal.of("unsupported-adapter", title, detail)
    if any("magnitude" in layer.keys for layer in adapter.layers):
        detail = "The mean of DoRA layers is no DoRA layer. Merge each into the base, and average those."
        hint = "--arch BASE --accept lora-adapter does both."
        raise Refusal.of("unsupported-adapter", f"{checkpoint.path.name} is a DoRA adapter", detail, hint=hint)
    return adapter


def _parts(layers: list[Layer], ratios: list[float], weights: Sequence[float]) -> list[dict[Part, Tensor]]:
    """Returns each file's tensors for one layer. `ratios` bring their scales to the first one's."""

    def part(number: int, name: Part, factor: float) -> Tensor:
        layer = layers[number]
        return scaled(layer.keys[name], shaped_like(layer, layers[0], name), factor, _FLOAT32)

    files = range(len(layers))
    if all(have_same_values(layers[0].tensors["down"], layer.tensors["down"]) for layer in layers):
        # With one A, as in runs that froze it, the mean of the B's is exact and the rank stays.
        down = layers[0].tensors["down"]
        ups = [part(number, "up", ratios[number]) for number in files]
    else:
        down = concatenated([part(number, "down", 1) for number in files], 0)
        up = concatenated([part(number, "up", ratios[number] * weights[number]) for number in files], 1)
        ups = [up for _ in files]
    parts: list[dict[Part, Tensor]] = [{"down": down, "up": up} for up in ups]
    if "bias" in layers[0].keys:
        for number in files:
            parts[number]["bias"] = part(number, "bias", ratios[number])
    return parts


def _notices(sizes: Mapping[Layer, tuple[int, float]]) -> list[Finding]:
    for layer, (rank, _) in sizes.items():
        if rank != layer.rank:
            detail = "It holds the factors of all the adapters side by side, so that its product is the mean of theirs."
            has_alphas = "alpha" in layer.keys
            if not has_alphas:
                detail += " Load it with the config that is written with it: the adapters' own configs do not fit."
            title = f"The mean has rank {rank}, where the first adapter has {layer.rank}"
            return [Finding("adapter-rank", "info" if has_alphas else "warning", title, detail, is_caveat=True)]
    return []
