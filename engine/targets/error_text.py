"""A load_state_dict error as the target, for those who have only the traceback."""

import re
from dataclasses import dataclass

from ..base.findings import BadRequest, Refusal
from ..core.architecture import Architecture, Slot
from ..core.checkpoint import Checkpoint
from ..core.names import COUNTER, child, leaf, parent
from ..core.shape import Shape
from ..matching.layers import Shapes
from ..matching.prefixes import best_prefixes

_LIST = re.compile(r'(Missing|Unexpected)key\(s\)instate_dict:((?:"[^"]*",?|\.\.\.,?|…,?)*)')
_SIZE = r"torch\.Size\(\[([\d,]*)\]\)"
_MISMATCH = re.compile(rf"sizemismatchfor([^:]+):copyingaparamwithshape{_SIZE}fromcheckpoint,\D*?{_SIZE}")
_HEADERS = ("sizemismatchfor", "Missingkey(s)instate_dict:", "Unexpectedkey(s)instate_dict:")
_OTHER_FAULTS = ("sizemismatchfor", "Whilecopyingtheparameternamed")
# Terminals wrap lines anywhere and colour them, and chat programs curl quotes. No key holds white space.
_NOISE = re.compile(r"\x1b\[[\d;]*m|\[rank\d+\]:|\\[nt]|\\(?=\")|^\s*(?:>|E )|\s", re.M)


@dataclass(frozen=True)
class LoadError:
    """It says only how the model differs from one file, so it becomes an architecture beside that file."""

    missing: tuple[str, ...]
    unexpected: frozenset[str]
    shapes: dict[str, Shape]
    shortened: bool  # whether its lists were cut off, or abridged with dots
    has_unread_part: bool = False  # it has lines that are cut off, or are about something else than keys and shapes

    def against(self, checkpoint: Checkpoint) -> Architecture:
        named = self.unexpected | self.shapes.keys()
        sets = checkpoint.weight_sets or [checkpoint.weights]
        have = max(sets, key=lambda weights: len(named & weights.shapes.keys())).shapes
        if self.has_unread_part or self._lacks_a_bias(have):
            raise _incomplete()
        slots = {key: Slot(None) for key in self.missing}
        # If the whole training record was passed as the state dict, every key of the model is listed as missing.
        if any(weights.route and weights.route[0] in named for weights in sets):
            if self.shortened:
                raise _incomplete()
        else:
            if strangers := sorted(named - have.keys()):
                detail = f"The error names {strangers[0]}, which this file does not have."
                raise BadRequest.of("bad-target", "The error is about another checkpoint", detail)
            moved = self._prefix_change(have) if self.shortened else None
            for key, shape in have.items():
                if moved and key.startswith(moved[0]):  # what holds for the listed keys holds for their group
                    slots[moved[1] + key.removeprefix(moved[0])] = Slot(None)
                elif key not in self.unexpected:
                    slots[key] = Slot(self.shapes.get(key, shape))
        if any(leaf(key) == COUNTER for key in have):  # torch fills a missing counter in, and does not list it
            layers = [parent(key) for key in self.missing if leaf(key) == "running_mean"]
            slots |= {child(layer, COUNTER): Slot((), "int64") for layer in layers}
        return Architecture("the pasted error", slots)

    def _prefix_change(self, have: Shapes) -> tuple[str, str]:
        """Shortened lists tell the whole story only if one change of prefix explains every key that they name."""
        for keys in (self.unexpected, have):
            moves = best_prefixes(dict.fromkeys(keys), dict.fromkeys(self.missing))
            if len(moves) != 1:
                continue
            old, new = moves[0]
            renamed = {new + key.removeprefix(old) for key in have if key.startswith(old)}
            if renamed.issuperset(self.missing) and all(key.startswith(old) for key in self.unexpected):
                return old, new
        raise _incomplete()

    def _lacks_a_bias(self, have: Shapes) -> bool:
        """A layer with other outputs has another bias too, on the next line: the paste stopped just before it."""
        key = next(reversed(self.shapes), "")
        bias = child(parent(key), "bias")
        old = have.get(key) or ()
        if leaf(key) != "weight" or not old or bias in self.shapes or bias in self.unexpected:
            return False
        # Some layers keep their outputs on the second axis.
        return have.get(bias) == old[:1] and self.shapes[key][:1] != old[:1] and old[1:2] != old[:1]


def _incomplete() -> Refusal:
    detail = (
        "Part of it is cut off, abridged, or about something other than keys and shapes, so it does not say all that "
        "the model expects. Paste the whole error, or choose the model itself."
    )
    return BadRequest.of("bad-target", "The error can be read only in part", detail)


def parse_error(text: str) -> LoadError | None:
    text = _NOISE.sub("", text).translate(str.maketrans("“”", '""'))
    lists = {"Missing": "", "Unexpected": ""} | dict(_LIST.findall(text))
    shapes = {key: tuple(int(n) for n in wanted.split(",") if n) for key, _, wanted in _MISMATCH.findall(text)}
    missing, unexpected = (re.findall('"([^"]*)"', keys) for keys in lists.values())
    if not (missing or unexpected or shapes):
        return None
    parts = sorted([*_LIST.finditer(text), *_MISMATCH.finditer(text)], key=re.Match.start)
    before = text[: parts[0].start()]
    after = text[parts[-1].end() :].removeprefix(".")
    cut_header = bool(after) and any(header.startswith(after) for header in _HEADERS)
    shortened = (
        any(_is_shortened(part, text) for part in parts if part.re is _LIST)
        or before.endswith(('".', "])."))  # the paste starts inside an earlier line
        or (cut_header and parts[-1].re is _LIST)
    )
    unread = _MISMATCH.sub("", text)
    has_unread_part = any(mark in unread for mark in _OTHER_FAULTS) or (cut_header and not shortened)
    return LoadError(tuple(missing), frozenset(unexpected), shapes, shortened, has_unread_part)


def _is_shortened(listing: re.Match[str], text: str) -> bool:
    """A whole list ends with a quoted key and a full stop."""
    keys = listing[2]
    is_abridged = bool(re.search(r"\.\.\.|…", keys))
    return is_abridged or not keys.endswith('"') or not text.startswith(".", listing.end())
