"""Describes one step of a conversion, which is small enough to be accepted or rejected by itself."""

from .edit import Edit
from .frozen import frozen


@frozen(eq=False, slots=True)
class Pair:
    """Keys of the file, and the keys of the model that they become. Several old keys are fused; several new, split."""

    old: tuple[str, ...]
    new: tuple[str, ...]
    reason: str  # the evidence, in a few words
    layout: str = ""  # what happens to the values, if anything: "transposed", "rotary rows reordered"
    before: tuple[Edit, ...] = ()  # on the old names
    after: tuple[Edit, ...] = ()  # on the new names
    sizes: tuple[int, ...] = ()  # of the parts of a split
    axis: int = 0  # along which it is fused or split
    is_guess: bool = False  # order alone chose it among layers of one shape
