"""Tells whether the tensors that have no place in a model are the ones that it lacks, stored in another way."""

import math
from collections import Counter

from ..core.architecture import Architecture
from ..core.names import is_regenerated
from .fit import Fit, compare
from .layers import Shapes
from .signatures import without_ones


def is_rearranged(shapes: Shapes, target: Architecture, fit: Fit) -> bool:
    """Returns whether the leftover matrices of both sides hold equally many values, and no shape pairs them.

    One side may keep a layer for each gate or head that the other side has fused. The biases need not add up, since
    two implementations of one layer often keep a different number of them.
    """
    if not (fit.missing and fit.unexpected):
        return False
    leftovers = _leftovers(shapes, target, fit)
    in_file, in_model = (_sizes(_matrices(side)) for side in leftovers)
    if in_file == in_model:  # The heads of two tasks can have a shape or two in common by chance, but no more.
        return max(in_file.values(), default=0) > 1 or len(in_file) > 2
    totals = {sum(_sizes(side).elements()) for side in leftovers}
    return len(totals) == 1 or sum(in_file.elements()) == sum(in_model.elements())


def could_fill_the_gaps(shapes: Shapes, target: Architecture, *, is_eager: bool) -> bool:
    """Returns whether a run is worth trying, because the leftovers may be more than the head of another task.

    `is_eager` lowers the bar, for a user who has named the source model.
    """
    fit = compare(shapes, target)
    in_file, in_model = map(_sizes, _leftovers(shapes, target, fit))
    if is_rearranged(shapes, target, fit) or (is_eager and in_file.keys() & in_model.keys()):
        return True
    fewer, more = sorted((sum(in_file.elements()), sum(in_model.elements())))
    is_much = 4 * fewer > sum(_sizes(shapes).elements()) and (is_eager or fewer > 0.8 * more)
    return fewer > 0 and (fewer == more or is_much)


def _leftovers(shapes: Shapes, target: Architecture, fit: Fit) -> tuple[Shapes, Shapes]:
    in_file = {key: shapes[key] for key in (*fit.unexpected, *fit.mismatched)}
    in_model = {key: target.slots[key].shape for key in (*fit.missing, *fit.mismatched)}
    return in_file, in_model


def _matrices(shapes: Shapes) -> Shapes:
    return {key: shape for key, shape in shapes.items() if shape and len(without_ones(shape)) > 1}


def _sizes(shapes: Shapes) -> Counter[int]:
    return Counter(math.prod(shape) for key, shape in shapes.items() if shape and not is_regenerated(key, shape))
