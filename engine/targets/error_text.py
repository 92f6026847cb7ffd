"""A load_state_dict error as the target, for those who have only the traceback."""

import re
from dataclasses import dataclass

from ..base.findings import BadRequest
from ..core.architecture import Architecture, Shape, Slot
from ..core.checkpoint import Checkpoint
from ..core.names import COUNTER, child, leaf, parent
from ..matching.prefixes import best_prefixes

_LIST = re.compile(r'(Missing|Unexpected)key\(s\)instate_dict:((?:"[^"]*",?|\.\.\.,?|…,?)*)')
_SIZE = r"torch\.Size\(\[([\d,]*)\]\)"
_MISMATCH = re.compile(rf"sizemismatchfor([^:]+):copyingaparamwithshape{_SIZE}fromcheckpoint,\D*?{_SIZE}")
# Terminals wrap lines anywhere and colour them, and chat programs curl quotes. No key holds white space.
_NOISE = re.compile(r"\x1b\[[\d;]*m|\[rank\d+\]:|\\[nt]|\\(?=\")|^\s*(?:>|E )|\s", re.M)


@dataclass(frozen=True)
class LoadError:
    """It says only how the model differs from one file, so it becomes an architecture beside that file."""

    missing: tuple[str, ...]
    unexpected: frozenset[str]
    shapes: dict[str, Shape]
    shortened: bool  # whether its lists were cut off, or abridged with dots

    def against(self, checkpoint: Checkpoint) -> Architecture:
        named = self.unexpected | self.shapes.keys()
        sets = checkpoint.weight_sets or [checkpoint.weights]
        have = max(sets, key=lambda weights: len(named & weights.shapes.keys())).shapes
        slots = {key: Slot(None) for key in self.missing}
        # If the whole training record was passed as the state dict, every key of the model is listed as missing.
        if not any(weights.route and weights.route[0] in named for weights in sets):
            if strangers := sorted(named - have.keys()):
                detail = f"The error names {strangers[0]}, which this file does not have."
                raise BadRequest.of("bad-target", "The error is about another checkpoint", detail)
            moved = self._prefix_change() if self.shortened else None
            for key, shape in have.items():
                if moved and key.startswith(moved[0]):  # what holds for the listed keys holds for their group
                    slots[moved[1] + key.removeprefix(moved[0])] = Slot(None)
                elif key not in self.unexpected:
                    slots[key] = Slot(self.shapes.get(key, shape))
        if any(leaf(key) == COUNTER for key in have):  # torch fills a missing counter in, and does not list it
            layers = [parent(key) for key in self.missing if leaf(key) == "running_mean"]
            slots |= {child(layer, COUNTER): Slot((), "int64") for layer in layers}
        return Architecture("the pasted error", slots)

    def _prefix_change(self) -> tuple[str, str] | None:
        moves = best_prefixes(dict.fromkeys(self.unexpected), dict.fromkeys(self.missing))
        return moves[0] if len(moves) == 1 else None


def parse_error(text: str) -> LoadError | None:
    text = _NOISE.sub("", text).translate(str.maketrans("“”", '""'))
    lists = {"Missing": "", "Unexpected": ""} | dict(_LIST.findall(text))
    shapes = {key: tuple(int(n) for n in wanted.split(",") if n) for key, _, wanted in _MISMATCH.findall(text)}
    missing, unexpected = (re.findall('"([^"]*)"', keys) for keys in lists.values())
    if not (missing or unexpected or shapes):
        return None
    shortened = any(not keys.endswith('"') or re.search(r"\.\.\.|…", keys) for keys in lists.values() if keys)
    return LoadError(tuple(missing), frozenset(unexpected), shapes, shortened)
