"""Finds an adapter that is taken for a model, has other names than the target, or lies beside its base."""

from collections.abc import Iterator

from ...base.findings import Finding
from ...groups.adapters.keys import has_factors, other_method
from ..check import Check, Stage
from ..context import CheckContext

CODES = {
    "lora-adapter": "The file holds low-rank corrections to a base model, or an adapter lies beside it. With the base "
    "as the target the fix merges them, and with another adapter it converts the names.",
}


def check(context: CheckContext) -> Iterator[Finding]:
    from .examining import examine_adapter  # Most files are no adapters, and are spared the modules for merging.

    return examine_adapter(context)


def _may_be_an_adapter(context: CheckContext) -> bool:
    keys = context.checkpoint.weights.entries
    return bool(context.checkpoint.adapter_config is not None or has_factors(keys) or other_method(keys))


CHECK = Check("adapter", check, Stage.REPAIRS, CODES, applies=_may_be_an_adapter, after=("weight_sets",))
