"""Makes the pairs that give a file the names and the layouts of a model."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import field
from typing import Any

from ..base.edit import Edit
from ..base.frozen import frozen
from ..base.pair import Pair
from ..base.progress import cancellable
from ..core.architecture import Architecture
from ..core.names import leaf
from ..core.operands import Operand
from ..edits.biases import AddZeroBias
from ..edits.guesses import LAYOUT_CODE, ORDER_CODE, Guess
from .arranging import Arranger
from .conventions import Conventions, Rotary
from .gguf_names import gguf_architecture, listed_paths
from .layers import Layer, Shapes, join_wrapped_linears, layers_of
from .linked import Linked
from .links import Link, links_of
from .ordering import places_by_use
from .pairing import Pairing
from .readings import Reading, readings_of, transposed_shape
from .sides import ORDER, Side

HEAD_SIZES = (32, 48, 64, 80, 96, 128, 256)  # These are offered where nothing tells the size of a head.
BY_ORDER = "Several layers have the same shapes, and only their order suggests which is which"
ROTARY_ANSWERS = {"Keep the rows": Rotary.NEIGHBOURS, "Reorder the rows": Rotary.HALVES}


@frozen()
class Source:
    """Holds what the matcher may know of a file. The matcher reads no values."""

    shapes: Shapes
    ordered: bool = False  # Its keys are in the order of a model's definition.
    config: Mapping[str, Any] = field(default_factory=dict)
    metadata: Mapping[str, Any] = field(default_factory=dict)
    operands: Mapping[str, Operand] = field(default_factory=dict)
    inputs_first: bool = False  # Its linear layers are stored as (in, out), under PyTorch's names.
    rearranged: frozenset[str] = frozenset()  # An earlier edit has moved the values of these keys.
    is_catalogued: bool = False  # Its keys are those of a model of torchvision, timm or transformers.


@frozen()
class Plan:
    pairs: list[Pair]
    open_keys: list[str]  # The partners of these keys of the file are known, but not the order of their rows.
    lacks_rotary: bool  # They lack one side's rotary order, and not only the size of a head.
    answers: dict[str, list[Pair]]  # These are the pairs that they would become, for each answer of the user.


def match(source: Source, target: Architecture, *, is_catalogued: bool = False) -> Plan:
    """Pairs the file's keys with the model's. `is_catalogued` says that the catalogue knows the model."""
    return _Planner(source, target, is_catalogued=is_catalogued).plan()


class _Planner:
    def __init__(self, source: Source, target: Architecture, *, is_catalogued: bool) -> None:
        self.is_catalogued = is_catalogued
        self.source = source
        self.target = target
        self.wanted = {key: slot.shape for key, slot in target.slots.items()}
        readings = readings_of(source.shapes, self.wanted, source.operands)
        self.readings = {name: reading for reading in readings.values() for name in reading.pieces}
        self.shapes = dict(self._as_read(readings))
        self.file = layers_of(self.shapes)
        self.model = layers_of(self.wanted)
        join_wrapped_linears(self.file, self.model)
        join_wrapped_linears(self.model, self.file)
        self.gguf = gguf_architecture(self.file, source.metadata, str(target.config.get("model_type", "")))

    def _as_read(self, readings: Mapping[str, Reading]) -> Iterator[tuple[str, Any]]:
        for key, shape in cancellable(self.source.shapes.items()):
            if key in readings:
                yield from readings[key].pieces.items()
            else:
                yield key, transposed_shape(key, shape) if self.source.inputs_first else shape

    def plan(self) -> Plan:
        pairing = self._pairing()
        links = links_of(pairing, self.shapes, self.wanted)
        linked = self._arranged(links, self._configs(), None)
        unfinished = set(linked.open_links)
        open_keys = [self._key(name) for link in linked.open_links for name in link.old]
        pairs = self._pairs([link for link in links if link not in unfinished])
        answers = self._answers(pairing, linked, set(open_keys)) if open_keys else {}
        pairs = _without_blocked(pairs, self.source.shapes)
        return Plan(pairs, open_keys, linked.lacks_rotary, answers)

    def _pairing(self) -> Pairing:
        # A Sequential's indices are the order in which its layers run, which need not be the one they are defined in.
        if self.target.order_of_use and 2 * sum(leaf(path)[-1:].isdigit() for path in self.file) > len(self.file):
            for layer, place in places_by_use(self.model.values(), self.target.order_of_use).items():
                layer.position = place
        pairing = Pairing(
            Side(self.file, list(self.file.values()), self.source.ordered),
            Side(self.model, list(self.model.values()), self.target.ordered),
            listed_paths(self.file, self.model, self.gguf) if self.gguf else {},
        )
        _forget_copies(pairing, self.target, of_known_only=True)
        pairing.settle()
        if pairing.file.free and _forget_copies(pairing, self.target, of_known_only=False):
            pairing.settle()
        pairing.review(self.target.order_of_use)
        return pairing

    def _configs(self) -> list[Mapping[str, Any]]:
        """Returns every config that may tell how many heads there are, the file's own first."""
        build = self.target.build or {}
        heads = self.source.metadata.get(f"{self.gguf}.attention.head_count")
        configs = [{"num_heads": heads}, self.source.config, build.get("args", {}), self.target.config]
        return [*configs, build.get("config", {})]

    def _arranged(self, links: list[Link], configs: Sequence[Mapping[str, Any]], rotary: Rotary | None) -> Linked:
        linked = Linked(
            links,
            self.target,
            self.shapes,
            self.readings,
            Conventions(self.shapes, self.source.config, self.gguf, is_catalogued=self.source.is_catalogued),
            Conventions(self.wanted, self.target.config, is_catalogued=self.is_catalogued),
            configs,
            self.source.inputs_first,
            self.source.rearranged,
            rotary,
        )
        Arranger(linked).arrange()
        return linked

    def _answers(self, pairing: Pairing, first: Linked, keys: set[str]) -> dict[str, list[Pair]]:
        """Returns the pairs that the open keys would become, for each value of the facts that are lacking."""
        found = {}
        orders: Mapping[str, Rotary | None] = ROTARY_ANSWERS if first.lacks_rotary else {"": None}
        for title, rotary in orders.items():
            for size in (None, *HEAD_SIZES):
                links = links_of(pairing, self.shapes, self.wanted)
                if self._arranged(links, [{"head_dim": size}] if size else self._configs(), rotary).open_links:
                    continue
                answer = "; ".join(filter(None, [title, f"{size} rows in a head" if size else ""]))
                found[answer] = [pair for pair in self._pairs(links) if pair.old[0] in keys]
                if not size:
                    break
        return found

    def _key(self, name: str) -> str:
        return self.readings[name].key if name in self.readings else name

    def _pairs(self, links: list[Link]) -> list[Pair]:
        by_key: dict[str, list[Link]] = defaultdict(list)
        for link in links:
            by_key[self._key(link.old[0])].append(link)
        pairs = []
        for key, own in cancellable(by_key.items()):
            reading = self.readings.get(own[0].old[0])
            if reading and len(reading.pieces) > 1:
                pairs += self._in_pieces(reading, own)
            elif own[0].new != [key] or own[0].before or own[0].after or own[0].assumptions:
                pairs.append(self._pair(own[0]))
        return pairs

    def _pair(self, link: Link) -> Pair:
        readings = [self.readings[name] for name in link.old if name in self.readings]
        layouts = [*(reading.layout for reading in readings), *link.layouts]
        if len(link.old) > 1:
            layouts.append("fused in the model's order")
        if len(link.new) > 1:
            layouts.append("split in that order")
        return Pair(
            tuple(map(self._key, link.old)),
            tuple(link.new),
            link.match.reason,
            ", ".join(dict.fromkeys(filter(None, layouts))),
            (*(edit for reading in readings for edit in reading.edits), *link.before),
            (*link.after, *_guesses(link)),
            self._sizes(link) if len(link.new) > 1 else (),
            link.axis,
            is_guess=link.match.reason == ORDER,
        )

    def _sizes(self, link: Link) -> tuple[int, ...]:
        shapes = [self.wanted[key] for key in link.new]
        if all(shapes):
            return tuple(shape[0] for shape in shapes if shape)
        stored = self.shapes[link.old[0]] or (0,)
        return (max(stored) // len(shapes),) * len(shapes)

    def _in_pieces(self, reading: Reading, links: list[Link]) -> list[Pair]:
        """Returns the pair for one stored tensor that is several of the model's. It converts whole or not at all."""
        names = {link.old[0]: link.new[0] for link in links if link.is_one_to_one}
        if names.keys() != reading.pieces.keys():
            return []
        stored = {name: shape for name, shape in reading.pieces.items() if shape and name != reading.zeros}
        after: list[Edit] = []
        if reading.zeros:
            like, shape = next(iter(stored.items()))
            after.append(AddZeroBias(names[reading.zeros], shape[0], like=names[like]))
        reasons = {link.match.reason for link in links}
        pair = Pair(
            (reading.key,),
            tuple(names[name] for name in stored),
            ", ".join(sorted(reasons)),
            reading.layout,
            reading.edits,
            (*after, *(guess for link in links for guess in _guesses(link))),
            tuple(shape[0] for shape in stored.values()),
            is_guess=ORDER in reasons,
        )
        return [pair]


def _guesses(link: Link) -> Iterator[Guess]:
    if link.match.reason == ORDER:
        yield Guess(ORDER_CODE, tuple(link.new), BY_ORDER)
    for assumption in dict.fromkeys(link.assumptions):
        yield Guess(LAYOUT_CODE, tuple(link.new), assumption)


def _forget_copies(pairing: Pairing, target: Architecture, of_known_only: bool) -> bool:
    """Excuses the model's tied copies from finding a partner, and returns whether there were any."""
    paired = {key for match in pairing.matches for key in match.model_layer.keys.values()}
    copies: set[str] = set()
    for tie in target.ties:
        if paired.intersection(tie):
            copies.update(tie)
        elif not of_known_only:
            copies.update(tie[1:])
    if of_known_only:  # The file may hold a second table of that shape after all.
        held = {shape for layer in pairing.file.free for shape in layer.shapes.values()}
        copies = {key for key in copies if target.slots[key].shape not in held}

    def is_copy(layer: Layer) -> bool:
        return not layer.parts and copies.issuperset(layer.keys.values())

    before = len(pairing.model.free)
    pairing.model.free = [layer for layer in pairing.model.free if not is_copy(layer)]
    return len(pairing.model.free) < before


def _without_blocked(pairs: list[Pair], keys: Shapes) -> list[Pair]:
    """Removes each pair that needs a name which a key with no partner still has."""
    wanting = {key: pair for pair in pairs for key in pair.new}
    moving = {key for pair in pairs for key in pair.old}
    staying = [key for key in keys if key not in moving]
    blocked = set()
    while staying:
        pair = wanting.get(staying.pop())
        if pair and pair not in blocked:
            blocked.add(pair)
            staying += pair.old
    return [pair for pair in pairs if pair not in blocked]
