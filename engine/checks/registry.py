"""Lists every check, and puts the checks in the order in which they run."""

from collections.abc import Sequence

from .adapters import adapter
from .check import Check
from .file import (
    averaged_weights,
    companions,
    device_storage,
    loader_wrapping,
    neuron_settings,
    optimizer_state,
    orphan_moments,
    own_format,
    pieces,
    private_text,
    reading,
    weight_sets,
)
from .keys import (
    folded_norms,
    folder_config,
    framework_names,
    missing_keys,
    onnx_names,
    renamed_keys,
    stacked_experts,
    stale_buffers,
    tied_weights,
    unpaired_layers,
    wrapper_prefix,
)
from .shapes import model_settings, positions, shape_mismatch, transposed, wrong_architecture
from .values import blended_ids, cast, gguf_values, quantized, reparametrized, shrunken_vectors


def in_running_order(checks: Sequence[Check]) -> list[Check]:
    """Sorts the checks by stage. Each waits for those that it follows, and otherwise keeps its place in the list."""
    waiting = sorted(checks, key=lambda check: check.stage.value)
    ordered: dict[str, Check] = {}
    while waiting:
        ready = [check for check in waiting if ordered.keys() >= set(check.after)]
        if not ready or ready[0].stage is not waiting[0].stage:
            raise ValueError(f"The check {waiting[0].name} follows one that is unknown or cannot run before it.")
        ordered[ready[0].name] = ready[0]
        waiting.remove(ready[0])
    return list(ordered.values())


CHECKS = in_running_order(
    [
        neuron_settings.CHECK,
        reading.CHECK,
        companions.CHECK,
        device_storage.CHECK,
        pieces.CHECK,
        private_text.CHECK,
        own_format.CHECK,
        averaged_weights.CHECK,
        weight_sets.CHECK,
        loader_wrapping.CHECK,
        orphan_moments.CHECK,
        optimizer_state.CHECK,
        adapter.CHECK,
        wrapper_prefix.CHECK,
        gguf_values.CHECK,
        quantized.CHECK,
        shrunken_vectors.CHECK,  # It comes first, since folding would bake the wrong scale into the weight.
        reparametrized.CHECK,
        stacked_experts.CHECK,
        onnx_names.CHECK,
        folded_norms.CHECK,
        renamed_keys.CHECK,
        framework_names.CHECK,
        transposed.CHECK,
        tied_weights.CHECK,
        stale_buffers.CHECK,
        folder_config.CHECK,
        blended_ids.CHECK,
        positions.CHECK,
        unpaired_layers.CHECK,
        wrong_architecture.CHECK,
        shape_mismatch.CHECK,
        missing_keys.CHECK,
        model_settings.CHECK,
        cast.CHECK,
    ]
)
