"""Groups what an export leaves out, so that hundreds of names become a few lines with their sizes."""

from collections import Counter, defaultdict

from ....engine.base.wording import printable, short_list
from ....engine.core.checkpoint import Checkpoint
from ....engine.core.tree import route_name, walk
from ....engine.formats.pickles.models import LAYERS
from ....engine.tasks.fixing.fixes import Repair
from ....engine.tasks.overview.space import OTHER_TENSORS, WEIGHTS, tensor_uses
from ....widgets.views.export.exported_view import LeftOutGroup

MOST_GROUPS = 8
MOST_LISTED = 5000
_LAYERS = LeftOutGroup("The model's layers and their settings", None, "The export holds only the model's weights.")


def left_out_groups(result: Repair) -> list[LeftOutGroup]:
    """Returns the optimizer, copies and the like by their use, and everything else by the reason for its loss."""
    source = result.fixed.original or result.fixed
    uses = {route_name(route): use for route, _, use in tensor_uses(source)} if result.left_out else {}
    by_use: Counter[str] = Counter()
    by_reason: dict[str, list[str]] = defaultdict(list)
    for name, reason in result.left_out:
        if name == LAYERS.name:
            continue
        use = uses.get(name, OTHER_TENSORS)
        if use in (WEIGHTS, OTHER_TENSORS):
            by_reason[reason].append(name)
        else:
            by_use[use.name] += source.tensors[name].data.size
    groups = [LeftOutGroup(title, size) for title, size in by_use.most_common()]
    for reason, names in by_reason.items():
        sizes = [source.tensors[name].data.size for name in names if name in source.tensors]
        groups.append(LeftOutGroup(short_list(names, 1), sum(sizes) if sizes else None, f"{reason.rstrip('.')}."))
    if len(groups) > MOST_GROUPS:
        rest = groups[MOST_GROUPS:]
        groups[MOST_GROUPS:] = [LeftOutGroup(f"{len(rest):,} more groups", sum(group.size or 0 for group in rest))]
    return [*groups, *_without_tensors(result, source)]


def listing_of(result: Repair) -> str:
    """Returns every name that is left out or untrained, one on a line."""
    untrained = result.export.untrained if result.export else {}
    lines = [f"left out   {name}: {reason}" for name, reason in result.left_out]
    lines += [f"untrained  {name}: {what}" for name, what in untrained.items()]
    if len(lines) > MOST_LISTED:
        lines[MOST_LISTED:] = [f"… and {len(lines) - MOST_LISTED:,} more"]
    return "\n".join(map(printable, lines))


def _without_tensors(result: Repair, source: Checkpoint) -> list[LeftOutGroup]:
    """Returns the groups that hold no tensor. The repair's own list has no entry for an epoch or a setting."""
    groups = [_LAYERS] if LAYERS in result.left_out else []
    if result.diagnosis.options.weights_only and source.weights.route and isinstance(source.tree, dict):
        named = {entry.name for entry in result.left_out}
        records = [str(key) for key, value in source.tree.items() if key not in named and not any(walk(value))]
        if records:
            groups.append(LeftOutGroup("Records and settings", None, short_list(records, 4)))
    return groups
