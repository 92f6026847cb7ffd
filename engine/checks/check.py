"""Defines what a check says about itself: when it applies, what it follows, and which codes it gives."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY
from enum import Enum, auto

from ..base.findings import Finding
from ..base.frozen import frozen
from .context import CheckContext


class Stage(Enum):
    """The stages of a diagnosis, in the order in which they run."""

    FILE = auto()  # These checks judge the file itself, whichever weights it holds.
    REPAIRS = auto()  # These checks bring the stored weights into the model's names and layout.
    MISFITS = auto()  # These checks report what still differs. Their fixes may cut values off or make them up.


def has_target(context: CheckContext) -> bool:
    return context.target is not None


@frozen(eq=False)
class Check:
    """One rule of a diagnosis. It sees the checkpoint as the fixes of earlier checks would leave it."""

    name: str
    run: Callable[[CheckContext], Iterable[Finding]]
    stage: Stage
    codes: Mapping[str, str]  # The manual explains each code with the text that is given here.
    _: KW_ONLY
    applies: Callable[[CheckContext], bool] = lambda context: True
    after: tuple[str, ...] = ()  # These name the checks whose fixes this check relies on.
