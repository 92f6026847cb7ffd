"""Edits of adapters: merging one into its base, and giving one the names of another."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Literal

from ..base.edit import Effect
from ..base.findings import BadRequest, Refusal
from ..base.frozen import frozen
from ..base.wording import short_list
from ..core.checkpoint import Checkpoint
from ..core.configs import with_changes
from ..core.lineage import LeftOut, Move, Step
from ..core.tree import StateDict, at, like, replaced, walk
from ..groups.adapters.adapter import Adapter, Layer, read_adapter
from ..groups.adapters.config import METADATA_KEY
from ..groups.adapters.converting import Conversion, convert
from ..groups.adapters.describing import described
from ..groups.adapters.draft import Merge
from ..groups.adapters.merging import merge, own_base, use_of
from ..groups.discovery import groups_of
from .adapter_files import with_adapters_files
from .base import CheckedEdit
from .cast import Cast
from .groups import Dequantize

_ELSEWHERE = "It adapts another part of the pipeline"
_SUPERSEDED = "The adapter holds a trained copy of it"
_NO_WEIGHT = "It is no part of the merged model"


@frozen()
class MergePlan:
    adapter: Adapter
    merge: Merge
    holder: Checkpoint  # of the adapter, with plain weights
    base: Checkpoint  # with plain weights; the holder itself, for a PeftModel's state dict


@frozen()
class MergeAdapter(CheckedEdit):
    """Whichever of `base` and `adapter` is not given is the checkpoint itself; a PeftModel's state dict is both."""

    op = "merge-adapter"
    effect = Effect.COMPUTES
    base: Checkpoint | None = None
    adapter: Checkpoint | None = None
    strength: float = 1.0
    alpha: float | None = None  # for layers whose files state none
    leave_out: Sequence[str] = ()  # the components of a pipeline that the base is not
    dtype: Literal["float32", "float64"] | None = None  # for the base to have first, so that no sum is rounded to less

    def plan(self, checkpoint: Checkpoint) -> MergePlan:
        """Raises a Refusal that says why, if the two cannot be merged."""
        _require_numbers(self.strength, self.alpha)
        if self.base and self.adapter:
            raise self.misfit("It names both a base and an adapter")
        for other in filter(None, (self.base, self.adapter)):
            _require_one_whole_set(other)
        holder = self.adapter or checkpoint
        adapter = read_adapter(holder)
        notes: list[str] = []
        if adapter.holds_its_base and (plain := self._with_plain_weights(holder, checkpoint, notes)) is not holder:
            holder, adapter = plain, read_adapter(plain)
        if self.base or self.adapter:
            base = self._with_plain_weights(self.base or checkpoint, checkpoint, notes)
            state = base.weights.entries
        elif adapter.holds_its_base:
            base, state = holder, own_base(adapter)
        else:
            raise self.misfit("It is an adapter alone, and no base is named")
        config = with_changes(base.config or {}, base.config_changes)
        facts = None
        if ask := checkpoint.ask_library:
            facts = ask(replace(base, tree=StateDict(state), left_behind=None, config=config), use_of(adapter))
        result = merge(adapter, state, config, facts, _name(base), strength=self.strength, alpha=self.alpha)
        result.notes += dict.fromkeys(notes)
        return MergePlan(adapter, result, holder, base)

    def _with_plain_weights(self, base: Checkpoint, edited: Checkpoint, notes: list[str]) -> Checkpoint:
        if base.ask_library is not edited.ask_library:
            base = replace(base, ask_library=edited.ask_library)
        if schemes := {group.scheme for group in groups_of(base) if group.is_quantized}:
            notes.append(f"The base is quantized ({short_list(sorted(schemes))}), and the result is not.")
            base = Dequantize(self.dtype).apply(base)
        return Cast(self.dtype).apply(base) if self.dtype else base

    def apply(self, checkpoint: Checkpoint) -> Checkpoint:
        plan = self.plan(checkpoint)
        _require_leave(self, plan.merge.elsewhere)
        if self.adapter:
            merged = _into_the_checkpoint(plan)
        elif self.base:
            merged = _into_another(plan)
        else:
            merged = _into_itself(plan)
        merged = with_adapters_files(merged, plan.holder) if self.base or self.adapter else merged
        if plan.merge.outgrows_config:
            merged = replace(merged, config=None)
        return replace(
            merged,
            config_changes={**plan.base.config_changes, **plan.merge.config_changes} if merged.config else {},
            metadata={key: value for key, value in merged.metadata.items() if key != METADATA_KEY},
            adapter_config=None,
            adapter_config_changed=False,
            merged_base=plan.base.path,
            tied_copies=_tied_copies(plan),
            pickled=None,
        )


@frozen()
class ConvertAdapter(CheckedEdit):
    """Gives an adapter the names of `like`, and the alphas or the factors that keep its scale."""

    op = "convert-adapter"
    effect = Effect.COMPUTES
    like: Checkpoint
    strength: float = 1.0
    alpha: float | None = None
    leave_out: Sequence[str] = ()

    def plan(self, checkpoint: Checkpoint) -> Conversion:
        _require_numbers(self.strength, self.alpha)
        adapter = read_adapter(checkpoint)
        facts = checkpoint.ask_library(self.like, use_of(adapter)) if checkpoint.ask_library else None
        rename = facts.module_in_model if facts else str
        return convert(adapter, read_adapter(self.like), _name(self.like), self.strength, self.alpha, rename)

    def apply(self, checkpoint: Checkpoint) -> Checkpoint:
        plan = self.plan(checkpoint)
        _require_leave(self, plan.elsewhere)
        home = checkpoint.weights.route
        sources = {new: [old] for old, new in plan.names.items()}
        for alpha, new in plan.absorbed.items():
            sources[new].append(alpha)
        moves = [
            Move(tuple((*home, key) for key in old), (new,), plan.state[new] is checkpoint.weights.entries[old[0]])
            for new, old in sources.items()
        ]
        moves.append(Move(tuple((*home, key) for key in _keys(plan.elsewhere)), (), reason=_ELSEWHERE))
        converted = checkpoint.edited(StateDict(plan.state), Step(moves, (), "It is no part of the adapter"))
        # A loader that is told no alpha takes the rank, which is a scale of one.
        sizes = {
            other: (layer.rank, other.scale() or 1)
            for layer, other in plan.pairs.items()
            if layer.scale(self.alpha) is not None or other.scale() is not None
        }
        converted = described(converted, self.like, sizes)
        return replace(converted, focus=None, left_behind=None, pickled=None, merged_base=self.like.path)


def _into_the_checkpoint(plan: MergePlan) -> Checkpoint:
    base, holder, merge = plan.base, plan.holder, plan.merge
    route = base.weights.route
    state = at(base.tree, route)
    tree = replaced(base.tree, route, like(state, {**state, **merge.state}.items()))
    moves = [Move((key,), (key,)) for key, value in base.weights.entries.items() if merge.state[key] is not value]
    unused = dict.fromkeys(_keys(merge.elsewhere), _ELSEWHERE) | dict.fromkeys(merge.superseded, _SUPERSEDED)
    left_out = [LeftOut(f"{holder.path}: {key}", reason) for key, reason in unused.items()]
    return _with_files_of(base.edited(tree, Step(moves, route)), holder, [*left_out, *_beside_the_weights(holder)])


def _into_another(plan: MergePlan) -> Checkpoint:
    """Returns the merged base, with its config and its folder, and with the history of the adapter."""
    base, holder = plan.base, plan.holder
    state = like(at(base.tree, base.weights.route), plan.merge.state.items())
    moved = holder.edited(state, _step(plan))
    merged = replace(base, tree=state, steps=moved.steps, original=moved.original, path=holder.path, left_behind=None)
    return _with_files_of(merged, holder, _beside_the_weights(base))


def _into_itself(plan: MergePlan) -> Checkpoint:
    """Returns the merged model alone, since the optimizer's state was for the factors."""
    state = StateDict(plan.merge.state)
    return replace(plan.holder.edited(state, _step(plan)), focus=None, left_behind=None)


def _tied_copies(plan: MergePlan) -> tuple[str, ...]:
    """Returns the names that this merge or an earlier one added, and that are still tied."""
    earlier = () if plan.merge.is_untied else plan.base.tied_copies
    return (*earlier, *plan.merge.tied_copies)


def _step(plan: MergePlan) -> Step:
    home, merge = plan.holder.weights.route, plan.merge

    def routes(keys: Iterable[str]) -> tuple[tuple[str, ...], ...]:
        return tuple((*home, key) for key in keys)

    moves = [
        Move(routes(old), (new,), merge.state[new] is plan.adapter.entries[old[0]])
        for new, old in merge.sources.items()
    ]
    moves.append(Move(routes(_keys(merge.elsewhere)), (), reason=_ELSEWHERE))
    moves.append(Move(routes(merge.superseded), (), reason=_SUPERSEDED))
    return Step(moves, (), _NO_WEIGHT)


def _with_files_of(merged: Checkpoint, other: Checkpoint, left_out: Iterable[LeftOut]) -> Checkpoint:
    return replace(
        merged,
        files=(*merged.files, *other.files),
        stamps=(*merged.stamps, *other.stamps),
        checksums=(*merged.checksums, *other.checksums),
        left_out=(*merged.left_out, *other.left_out, *left_out),
    )


def _beside_the_weights(checkpoint: Checkpoint) -> list[LeftOut]:
    """Returns the tensors of an input that are not its weights, such as an optimizer's."""
    weights = {tensor for _, tensor in walk(checkpoint.weights.entries)}
    others = (name for name, tensor in checkpoint.tensors.items() if tensor not in weights)
    return [LeftOut(f"{checkpoint.path}: {name}", _NO_WEIGHT) for name in others]


def _require_one_whole_set(other: Checkpoint) -> None:
    if len(other.weight_sets) > 1:
        names = short_list([weights.name or "the top level" for weights in other.weight_sets])
        detail = f"They are: {names}. Export the one that is meant, and merge with that."
        raise Refusal.of("several-weight-sets", f"{_name(other)} holds several sets of weights", detail)
    if lost := [finding for finding in other.findings if finding.loses_tensors]:
        raise Refusal(replace(finding, title=f"{_name(other)}: {finding.title}", fix=None) for finding in lost)


def _require_leave(edit: MergeAdapter | ConvertAdapter, elsewhere: list[Layer]) -> None:
    if unplaced := sorted({layer.component for layer in elsewhere} - set(edit.leave_out)):
        raise edit.misfit(
            f"There is no place for the layers of {short_list([name or 'the model' for name in unplaced])}"
        )


def _require_numbers(strength: float, alpha: float | None) -> None:
    if not math.isfinite(strength):
        raise BadRequest.of("bad-request", "The strength must be a finite number")
    if alpha is not None and not 0 < alpha < math.inf:
        raise BadRequest.of("bad-request", "Alpha must be a number above zero")


def _keys(layers: Iterable[Layer]) -> list[str]:
    return [key for layer in layers for key in layer.keys.values()]


def _name(checkpoint: Checkpoint) -> str:
    """Returns a name for messages. A folder's own name says more than that of the file in it."""
    path = checkpoint.path.absolute()
    return path.parent.name if path.name.startswith(("model.", "pytorch_model.")) else path.name
