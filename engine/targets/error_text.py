"""Reads the error of a failed load as the target, for those who have only the traceback."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import accumulate

from ..base.findings import BadRequest, Refusal
from ..base.frameworks import MINDSPORE, TORCH, Framework
from ..base.frozen import frozen
from ..base.outcomes import outcome_of
from ..core.architecture import Architecture, Slot
from ..core.checkpoint import Checkpoint
from ..core.names import COUNTER, WRAPPERS, child, leaf, parent, without
from ..core.shape import Shape
from ..matching.layers import Shapes
from ..matching.prefixes import best_prefixes

# Terminals wrap lines anywhere and colour them, and chat programs curl quotes. No key holds white space, so all of it
# is taken out, and the patterns below have none.
_NOISE = re.compile(r"\x1b\[[\d;]*m|\[rank\d+\]:|\\[nt]|\\(?=[\"'])|^\s*(?:>|E )|\s", re.M)
_RANK = re.compile(r"\[rank\d+\]:")
_LIST = re.compile(r'(Missing|Unexpected)key\(s\)instate_dict:((?:"[^"]*",?|\.\.\.,?|…,?)*)')
_SIZE = r"torch\.Size\(\[([\d,]*)\]\)"
# torch 0.4.0 and 0.4.1 each had their own words for a mismatch.
_MISMATCH = re.compile(
    rf"(?:sizemismatchfor([^:]+):copyingaparam(?:withshape|of)"
    rf'|Whilecopyingtheparameternamed"([^"]+)",whosedimensionsinthemodelare)'
    rf"{_SIZE}(?:fromcheckpoint,|andwhose)\D*?{_SIZE}(?:incurrentmodel)?(?!,anexception)"
)
_RUNNING_STATS = re.compile(r'Unexpectedrunningstatsbuffer\(s\)((?:"[^"]*"(?:and)?)+)for')
_HEADERS = ("sizemismatchfor", "Missingkey(s)instate_dict:", "Unexpectedkey(s)instate_dict:")
_OTHER_FAULTS = ("sizemismatchfor", "Whilecopyingtheparameternamed")
_KEYS = r"((?:u?'[^']*',?)*)"
_LENIENT = re.compile(rf"missing_keys=\[{_KEYS}\],unexpected_keys=\[{_KEYS}\]")
_MINDSPORE_MISSING = re.compile(rf"\[{_KEYS}\]arenotloaded")
_MINDSPORE_SHAPE = re.compile(
    r"shouldhavethesameshapeas(.{1,500}?)intheargument'parameter_dict'\.Butgotitsshape\(([\d,]*)\)"
    r"intheargument'net'andshape\(([\d,]*)\)"
)
# Before 0.4, torch stopped at the first fault. Much code still has a copy of that loop.
_OLD_UNEXPECTED = re.compile(r'unexpectedkey"([^"{]+)"instate_dict')
_OLD_MISSING = re.compile(rf'missingkeysinstate_dict:"(?:set\(\[|[{{[]){_KEYS}[}}\]]')
_OLD_SHAPE = re.compile(
    rf'Whilecopyingtheparameternamed([^",{{]+),whosedimensionsinthemodelare{_SIZE}andwhose\D*?{_SIZE}'
)


@frozen()
class LoadError:
    """An error says only how the model differs from one file, so it becomes an architecture beside that file."""

    missing: tuple[str, ...] = ()
    unexpected: frozenset[str] = frozenset()
    # Each key has the model's shape and the file's. torch 0.4.1 swaps them, so the file tells which is which.
    shapes: tuple[tuple[str, Shape, Shape], ...] = ()
    shortened: bool = False  # Its lists were cut off, or abridged with dots.
    has_unread_part: bool = False  # It has lines that are cut off, or are about something else than keys and shapes.
    is_first_fault: bool = False  # The loader stopped at this fault, so there may be more.
    framework: Framework = TORCH

    def against(self, checkpoint: Checkpoint) -> Architecture:
        named = self.unexpected | {key for key, _, _ in self.shapes}
        sets = checkpoint.weight_sets or [checkpoint.weights]
        have = max(sets, key=lambda weights: len(named & weights.shapes.keys())).shapes
        wanted = self._wanted_shapes(have)
        if self.has_unread_part:
            raise _incomplete()
        slots = {key: Slot(None) for key in self.missing}
        record = checkpoint.tree if isinstance(checkpoint.tree, dict) else {}
        if self.is_first_fault and named <= record.keys() - have.keys():
            slots = {key: Slot(shape) for key, shape in have.items()}  # The whole training record was passed.
        elif any(weights.route and weights.route[0] in named for weights in sets):
            # The whole training record was passed as the state dict, so every key of the model is listed as missing.
            if self.shortened:
                raise _incomplete()
        elif strangers := sorted(named - have.keys()):
            raise _other_checkpoint(f"The error names {strangers[0]}, which this file does not have.")
        elif self.is_first_fault and self.unexpected:
            slots = self._without_first_key(have)
        else:
            moved = self._prefix_change(have) if self.shortened else self._unlisted_prefix_change(have)
            for key, shape in have.items():
                if moved and key.startswith(moved[0]):  # What holds for the listed keys holds for their group.
                    slots[moved[1] + key.removeprefix(moved[0])] = Slot(None)
                elif key not in self.unexpected:
                    slots[key] = Slot(wanted.get(key, shape))
        if any(leaf(key) == COUNTER for key in have):  # torch fills a missing counter in, and does not list it.
            layers = [parent(key) for key in self.missing if leaf(key) == "running_mean"]
            slots |= {child(layer, COUNTER): Slot((), "int64") for layer in layers}
        name = "the pasted error, which names only the first fault" if self.is_first_fault else "the pasted error"
        return Architecture(name, slots, self.framework)

    def _wanted_shapes(self, have: Shapes) -> dict[str, Shape]:
        wanted = {}
        for key, one, other in self.shapes:
            if key in have and have[key] not in (one, other):
                raise _other_checkpoint(f"The error gives {key} another shape than it has in this file.")
            wanted[key] = other if have.get(key) == one else one
        if bias := self._unlisted_bias(have, wanted):
            if not self.is_first_fault:  # The paste stopped just before the bias's line.
                raise _incomplete()
            wanted[bias] = wanted[self.shapes[-1][0]][:1]
        return wanted

    def _unlisted_bias(self, have: Shapes, wanted: dict[str, Shape]) -> str:
        """Returns the key of a bias that the error omits, though its layer has another number of outputs."""
        key = next(reversed(wanted), "")
        bias = child(parent(key), "bias")
        old = have.get(key) or ()
        if leaf(key) != "weight" or not old or bias in wanted or bias in self.unexpected:
            return ""
        is_square = old[1:2] == old[:1]  # Some layers keep their outputs on the second axis, so it could be either.
        return bias if have.get(bias) == old[:1] and wanted[key][:1] != old[:1] and not is_square else ""

    def _without_first_key(self, have: Shapes) -> dict[str, Slot]:
        """Returns the model's keys, taking the unexpected key to stand for its wrapper's prefix or its layer."""
        (key,) = self.unexpected
        if without(key, WRAPPERS) != key:
            return {without(name, WRAPPERS): Slot(shape) for name, shape in have.items()}
        keys = list(have)
        later = keys[keys.index(key) :]
        if later == keys:  # Nothing fitted before it, and nothing says what the model calls it.
            raise _incomplete()
        dropped = {name for name in later if parent(name) == parent(key)} if leaf(key) == "weight" else {key}
        return {name: Slot(shape) for name, shape in have.items() if name not in dropped}

    def _unlisted_prefix_change(self, have: Shapes) -> tuple[str, str] | None:
        """Returns the prefix that ties MindSpore's missing keys to the file's. MindSpore lists no unexpected keys."""
        if not self.framework.ignores_extra_keys or not self.missing:
            return None
        moved = outcome_of(lambda: self._prefix_change(have))
        return None if isinstance(moved, Refusal) else moved

    def _prefix_change(self, have: Shapes) -> tuple[str, str]:
        """Returns the one change of prefix that explains every key in the shortened lists, or refuses."""
        for keys in (self.unexpected, have):
            moves = best_prefixes(dict.fromkeys(keys), dict.fromkeys(self.missing))
            if len(moves) != 1:
                continue
            old, new = moves[0]
            renamed = {new + key.removeprefix(old) for key in have if key.startswith(old)}
            if renamed.issuperset(self.missing) and all(key.startswith(old) for key in self.unexpected):
                return old, new
        raise _incomplete()


@frozen()
class ErrorLog:
    """A log may hold the errors of several loads. Each is about its own model, so they are never blended."""

    errors: tuple[LoadError, ...]

    def against(self, checkpoint: Checkpoint) -> Architecture:
        outcomes = [outcome_of(partial(error.against, checkpoint)) for error in self.errors]
        possible = [outcome for outcome in outcomes if not isinstance(outcome, _OtherCheckpoint)] or outcomes[-1:]
        if len(possible) > 1:
            title = f"The text holds {len(possible)} different errors"
            raise BadRequest.of("bad-target", title, "They may be about different models. Paste only the one you mean.")
        if isinstance(possible[0], Refusal):
            raise possible[0]
        return possible[0]


class _OtherCheckpoint(BadRequest):
    """The error cannot be about this file."""


def _other_checkpoint(detail: str) -> Refusal:
    return _OtherCheckpoint.of("bad-target", "The error is about another checkpoint", detail)


def _incomplete() -> Refusal:
    detail = (
        "Part of it is cut off, abridged, or about something other than keys and shapes, so it does not say all that "
        "the model expects. Paste the whole error, or choose the model itself."
    )
    return BadRequest.of("bad-target", "The error can be read only in part", detail)


def parse_error(text: str) -> ErrorLog | None:
    """Returns the errors of failed loads in the text, or None if it has none."""
    text = _NOISE.sub("", _of_one_rank(text)).translate(str.maketrans("“”‘’", "\"\"''"))
    errors = [error for part in _strict_loads(text) if (error := _strict_error(part))]
    errors += [LoadError(_keys(missing), frozenset(_keys(extra))) for missing, extra in _LENIENT.findall(text)]
    errors += [LoadError(tuple(sorted(_keys(keys)))) for keys in _OLD_MISSING.findall(text)]
    errors += [LoadError(unexpected=frozenset([key]), is_first_fault=True) for key in _OLD_UNEXPECTED.findall(text)]
    errors += [LoadError(_keys(keys), framework=MINDSPORE) for keys in _MINDSPORE_MISSING.findall(text)]
    for pattern, framework in ((_OLD_SHAPE, TORCH), (_MINDSPORE_SHAPE, MINDSPORE)):
        for key, one, other in pattern.findall(text):
            shapes = ((key, _shape(one), _shape(other)),)
            errors.append(LoadError(shapes=shapes, is_first_fault=True, framework=framework))
    return ErrorLog(tuple(dict.fromkeys(errors))) if errors else None


def _of_one_rank(text: str) -> str:
    """Keeps one rank's lines, since every rank of a job prints the error and their lines may be mixed."""
    lines = text.splitlines()
    tags = [tag[0] if (tag := _RANK.search(line)) else "" for line in lines]
    kept = next((tag for tag, line in zip(tags, lines, strict=True) if tag and "state_dict" in line), "")
    if not kept:
        return text
    # A wrapped line has no tag of its own.
    owners: Iterator[str] = accumulate(tags, lambda earlier, tag: tag or earlier)
    return "\n".join(line for line, owner in zip(lines, owners, strict=True) if owner in ("", kept))


def _strict_loads(text: str) -> Iterator[str]:
    """Cuts the text where a new error starts, which is at its heading or where a list of keys comes again."""
    for part in text.split("Error(s)inloadingstate_dictfor"):
        start = 0
        seen: list[str] = []
        for listing in _LIST.finditer(part):
            if listing[1] in seen or "Unexpected" in seen:  # torch lists the missing keys first.
                yield part[start : listing.start()]
                start = listing.start()
                seen = []
            seen.append(listing[1])
        yield part[start:]


def _strict_error(text: str) -> LoadError | None:
    lists = {"Missing": "", "Unexpected": ""} | dict(_LIST.findall(text))
    missing, unexpected = (re.findall('"([^"]*)"', keys) for keys in lists.values())
    unexpected += re.findall('"([^"]*)"', "".join(_RUNNING_STATS.findall(text)))
    shapes = [(new or old, _shape(one), _shape(other)) for new, old, one, other in _MISMATCH.findall(text)]
    if not (missing or unexpected or shapes):
        return None
    parts = sorted(
        [*_LIST.finditer(text), *_MISMATCH.finditer(text), *_RUNNING_STATS.finditer(text)], key=re.Match.start
    )
    before = text[: parts[0].start()]
    after = text[parts[-1].end() :].removeprefix(".")
    cut_header = bool(after) and any(header.startswith(after) for header in _HEADERS)
    shortened = (
        any(_is_shortened(part, text) for part in parts if part.re is _LIST)
        or before.endswith(('".', "])."))  # The paste starts inside an earlier line.
        or (cut_header and parts[-1].re is _LIST)
    )
    unread = _MISMATCH.sub("", text)
    has_unread_part = any(mark in unread for mark in _OTHER_FAULTS) or (cut_header and not shortened)
    is_blended = len({key for key, _, _ in shapes}) < len(set(shapes))  # One key has two shapes.
    return LoadError(tuple(missing), frozenset(unexpected), tuple(shapes), shortened, has_unread_part or is_blended)


def _keys(listed: str) -> tuple[str, ...]:
    return tuple(re.findall("'([^']*)'", listed))


def _shape(sizes: str) -> Shape:
    return tuple(int(size) for size in sizes.split(",") if size)


def _is_shortened(listing: re.Match[str], text: str) -> bool:
    """Returns whether a list of keys is incomplete. A whole one ends with a quoted key and a full stop."""
    keys = listing[2]
    is_abridged = bool(re.search(r"\.\.\.|…", keys))
    return is_abridged or not keys.endswith('"') or not text.startswith(".", listing.end())
