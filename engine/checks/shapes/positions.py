"""Finds position tables, and makes them longer where there is no target."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, get_args

from ...base.edit import Edit
from ...base.findings import Finding, Fix
from ...base.lazy_pattern import lazy_pattern
from ...core.names import leaf
from ...core.shape import Shape
from ...edits.fill import Initialise, Resize, Rule
from ...edits.whole import Configure
from ..check import Check, Stage
from ..context import CheckContext, Growth
from ..initial_values import spread

CODES = {"extend-positions": "The change that `--extend-positions N` asks for; an error if there is no such table."}
CONFIG_KEYS = ("max_position_embeddings", "n_positions", "n_ctx", "max_target_positions")
_BUFFERS: dict[str, Rule] = {"position_ids": "range", "token_type_ids": "constant"}
METHODS = {"random": "New rows at random", "copy": "Repeat the learned rows", "interpolate": "Interpolate"}
_TABLE = lazy_pattern(
    r"(^|\.)(position(al|s)?_embed(ding)?s?|pos_emb(ed|edding)?|wpe|embed_positions|positions_embed)"
    r"(\.weight|\.embedding_table)?$"
)
# These count positions from their padding index, or from two.
_OFFSET_TYPES = lazy_pattern(r"roberta|camembert|longformer|mpnet|luke|data2vec-text|xmod|esm|bart|^opt$|biogpt|mvp")


def is_position_table(key: str, shape: Shape | None) -> bool:
    return bool(_TABLE.search(key)) and shape is not None and (len(shape) == 2 or shape[:1] == (1,))


def is_image_grid(key: str, shape: Shape, shapes: Mapping[str, Shape | None]) -> bool:
    has_patches = any(len(other or ()) == 4 for other in shapes.values())
    return has_patches and (len(shape) > 2 or bool(re.search("vision|visual", key)))


def reserved_rows(key: str, rows: int, config: Mapping[str, Any]) -> int:
    kind = str(config.get("model_type") or "")
    if not kind:
        is_two_more_than_a_power = rows > 10 and (rows - 2).bit_count() == 1
        return 2 if key.startswith("roberta.") or is_two_more_than_a_power else 0
    if not _OFFSET_TYPES.search(kind):
        return 0
    pad = config.get("pad_token_id")
    counts_from_pad = not re.search("bart|opt|biogpt|mvp", kind)
    return pad + 1 if counts_from_pad and isinstance(pad, int) and pad else 2


def grow(context: CheckContext, key: str, rows: int, method: Growth) -> list[Edit]:
    """Resizes the table, and keeps the config in step."""
    shape = context.checkpoint.weights.tensors[key].shape
    own = context.checkpoint.config or {}
    config = {**own, **(context.target.config if context.target else {})}
    old = shape[-2]
    reserved = reserved_rows(key, old, config)
    edits: list[Edit] = [Resize(key, len(shape) - 2, rows, method, spread(config) or 0.02, reserved)]
    # RoBERTa's config counts the reserved rows, and BART's does not.
    stale = [name for name in CONFIG_KEYS if own.get(name) in (old, old - reserved)]
    return edits + [Configure(name, own[name] + rows - old) for name in stale]


def check(context: CheckContext) -> Iterator[Finding]:
    wanted = context.options.extend_positions
    if not wanted:
        return
    weights = context.checkpoint.weights
    config = context.checkpoint.config or {}
    tables = {
        key: tensor.shape[-2]
        for key, tensor in weights.tensors.items()
        if is_position_table(key, tensor.shape) and not is_image_grid(key, tensor.shape, weights.shapes)
    }
    goals = {key: wanted + reserved_rows(key, rows, config) for key, rows in tables.items()}
    if not tables or any(goals[key] < rows for key, rows in tables.items()):
        title = f"The position table is already longer than {wanted}" if tables else "There is no position table"
        rotary = "Models with rotary or relative positions need only a change of config; a ViT needs a target."
        yield Finding("extend-positions", "error", title, "" if tables else rotary, tuple(tables))
        return
    goals = {key: rows for key, rows in goals.items() if rows != tables[key]}
    buffers = [
        Initialise(
            key, (*tensor.shape[:-1], rows), tensor.dtype.name, _BUFFERS[leaf(key)], 0, learned=False, replaces=True
        )
        for key, tensor in weights.tensors.items()
        if leaf(key) in _BUFFERS
        for rows in {goals[table] for table in goals if tensor.shape[-1:] == (tables[table],)}
    ]
    evidence = tuple(f"{key}: {tables[key]} → {rows} rows" for key, rows in goals.items())
    fixes = {
        method: Fix(
            METHODS[method],
            (*(edit for key, rows in goals.items() for edit in grow(context, key, rows, method)), *buffers),
            "review",
            "needs training",
            evidence,
        )
        for method in get_args(Growth)
    }
    if goals:
        fix = fixes.pop(context.options.new_positions)
        detail = f"{'; '.join(evidence)}. The new positions need training."
        title = f"Extend to {wanted:,} positions"
        yield Finding(
            "extend-positions", "info", title, detail, tuple(goals), fix, tuple(fixes.values()), is_requested=True
        )


CHECK = Check("positions", check, Stage.MISFITS, CODES, applies=lambda context: bool(context.options.extend_positions))
