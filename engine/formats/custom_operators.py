"""Warns of a saved program that calls operators which only another package defines."""

from collections.abc import Iterable

from ..base.findings import Finding
from ..base.wording import short_list
from ..core.checkpoint import Checkpoint
from .damage import with_finding

# The namespaces that torch itself registers.
_BUILT_IN = frozenset(
    """aten prim prims quantized _quantized quantized_decomposed quantization sparse rnn mkldnn mkldnn_prepacked mkl
    onednn prepacked xnnpack profiler c10d c10d_functional _c10d_functional higher_order inductor export
    static_runtime cuda""".split()  # noqa: SIM905
)


def with_custom_operators(checkpoint: Checkpoint, operators: Iterable[str]) -> Checkpoint:
    """Adds the warning if any of the operators, each named as `namespace::name`, is not torch's own."""
    custom = sorted({name for name in operators if name.partition("::")[0] not in _BUILT_IN})
    if not custom:
        return checkpoint
    spaces = sorted({name.partition("::")[0] for name in custom})
    finding = Finding(
        "custom-operators",
        "warning",
        f"Its program calls operators that torch does not have ({short_list(custom, 6)})",
        f"It loads only after the package that registers {short_list(spaces)} has been imported, or its library "
        "given to torch.ops.load_library. The weights can be exported without it.",
        symptom=f"RuntimeError: Unknown builtin op: {custom[0]}",
    )
    return with_finding(checkpoint, finding)
