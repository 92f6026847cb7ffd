"""Pairs the layers of a file with those of a model. Where the evidence does not decide, a layer stays unpaired.

Layers that differ only in their indices form a group, and a group's run of shapes is its fingerprint. Groups with
equal runs are told apart by the words in their names, then by what already lies beside them, and last by order.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from itertools import product

from ..base.progress import allow_cancel, cancellable
from ..core.names import leaf, numberless, parent, pattern
from . import ordering, signatures
from .counting_down import in_order_of_use
from .fusion import with_fused
from .layers import Layer, ancestors
from .shifts import crossed_order, shifted_paths
from .sides import ContainerMap, Group, Match, Side, may_pair
from .signatures import Signature, can_become
from .task_heads import cut_off_heads
from .words import GENERIC

Decision = tuple[Group, Group, str]
SAME_LAYER = "same layer"
KNOWN_NAMES = "known names"
BY_SHAPES = ("shapes", "neighbours")  # These reasons owe nothing to the names of the two layers.
LARGEST_TIE = 40
# Each of these says which numbers in a name count as indices. They go from coarse to fine.
GROUPINGS: tuple[Callable[[str], str], ...] = (
    numberless,
    lambda path: f"{numberless(parent(path))}.{leaf(path)}",
    pattern,
    lambda path: path,
)


class Pairing:
    def __init__(self, file: Side, model: Side, listed: Mapping[str, str]) -> None:
        """`listed` has the model's path for each of the file's that a format's own table of names knows."""
        self.file = file
        self.model = model
        self.matches = [Match(file.layers[old], model.layers[new], KNOWN_NAMES) for old, new in listed.items()]
        taken = set(listed.values())
        shifted = shifted_paths(file.layers, model.layers)
        for path in cancellable(file.layers):
            if path not in model.layers or path in listed or path in taken:
                continue
            if not shifted or shifted.isdisjoint([path, *ancestors(path)]):
                self.matches.append(Match(file.layers[path], model.layers[path], SAME_LAYER))
        self._update_free()
        same = sum(match.reason == SAME_LAYER for match in self.matches)
        self.wholesale = 2 * same < min(len(file.layers), len(model.layers))
        self.signatures: tuple[Signature, ...] = (signatures.exact, signatures.squeezed, signatures.sizes)
        if any(None in layer.shapes.values() for layer in model.free):
            self.signatures = (signatures.roles,)
        file.free, model.free = with_fused(file.free, model.free)
        file.renumber_backward_lists(model)
        self.complete = False  # Every free layer has one of its size on the other side.
        self.accounted = False  # The same holds, but for stray layers on one side.
        self._containers = ContainerMap([])

    @property
    def containers(self) -> ContainerMap:
        if self._containers.count != len(self.matches):
            self._containers = ContainerMap(self.matches)
        return self._containers

    def settle(self) -> None:
        self._count_layers()
        start = len(self.matches)
        self._pair_by_evidence()
        self._doubt_numbered(start)
        if self.file.ordered and self.model.ordered:
            self._doubt_shapes(start)
        if not (self.wholesale or self.accounted):
            return
        for signature in self.signatures:
            for rule in ordering.RULES:
                if self.file.free and self.model.free:
                    self._record(rule(self._leftovers(signature)))

    def review(self, order_of_use: Sequence[str]) -> None:
        """Corrects the inferred pairs that run against the order of use, and undoes those of cut-off heads."""
        certain = [match for match in self.matches if match.reason in (SAME_LAYER, KNOWN_NAMES)]
        inferred = [match for match in self.matches if match.reason not in (SAME_LAYER, KNOWN_NAMES)]
        places = ordering.places_by_use((match.model_layer for match in inferred), order_of_use)
        inferred = in_order_of_use(inferred, self.file, self.model, places)
        self.matches = certain + inferred
        self._undo(cut_off_heads(inferred, self.file, self.model))

    def _leftovers(self, signature: Signature) -> ordering.Leftovers:
        return ordering.Leftovers(self.file, self.model, self.matches, self.containers, signature, self.complete)

    def _count_layers(self) -> None:
        file_counts = Counter(map(self.signatures[-1], self.file.free))
        model_counts = Counter(map(self.signatures[-1], self.model.free))
        self.complete = file_counts == model_counts
        fewer, more = sorted((file_counts, model_counts), key=len)
        self.accounted = all(more[signature] == count for signature, count in fewer.items())

    def _pair_by_evidence(self) -> None:
        while self.file.free and self.model.free:
            passes = product(self.signatures, GROUPINGS)
            if not any(self._pass(grouping, signature) for signature, grouping in passes):
                break

    def _pass(self, grouping: Callable[[str], str], signature: Signature) -> bool:
        runs: dict[tuple[Hashable, ...], tuple[list[Group], list[Group]]] = defaultdict(lambda: ([], []))
        lengths: dict[Hashable, set[int]] = defaultdict(set)
        for index, side in enumerate((self.file, self.model)):
            groups = defaultdict(list)
            for layer in cancellable(side.free):
                groups[grouping(side.counting_path(layer)), signatures.kind(layer)].append(layer)
            for members in groups.values():
                allow_cancel()
                group = side.by_number(members)
                run = tuple(map(signature, group))
                runs[run][index].append(group)
                for shape in set(run):
                    lengths[shape].add(len(run))
        found: list[Match] = []
        for run, (file_groups, model_groups) in runs.items():
            if not file_groups or not model_groups:
                continue
            # A run of one repeated shape says little while that shape also occurs in runs of other lengths.
            is_varied = len(set(run)) > 1
            telling = is_varied or lengths[run[0]] == {len(run)}
            for file_layers, model_layers, reason in self._decide(file_groups, model_groups, telling):
                crossed = [] if is_varied else crossed_order(file_layers, model_layers)
                if crossed:
                    model_layers, reason = crossed, "numbers"
                if signature is not signatures.sizes or all(map(can_become, file_layers, model_layers)):
                    found += [Match(a, b, reason) for a, b in zip(file_layers, model_layers, strict=True)]
        self._record(found)
        return bool(found)

    def _decide(self, file_groups: list[Group], model_groups: list[Group], telling: bool) -> Iterator[Decision]:
        if len(file_groups) == len(model_groups) == 1:
            if self._shapes_suffice(file_groups[0], model_groups[0], telling):
                yield file_groups[0], model_groups[0], "shapes"
                return
        elif max(len(file_groups), len(model_groups)) <= LARGEST_TIE:
            named = list(self._by_words(file_groups, model_groups))
            if named:
                yield from named
                return
        yield from self._by_context(file_groups, model_groups)

    def _shapes_suffice(self, file_layers: Group, model_layers: Group, telling: bool) -> bool:
        file_words = self.file.words(file_layers)
        model_words = self.model.words(model_layers)
        share_a_word = bool(file_words & model_words - GENERIC)
        if not may_pair(file_words, model_words, self.complete):
            return False
        if len(file_layers) > 1:
            return telling or share_a_word
        return telling and (self.wholesale or self.accounted or share_a_word)

    def _by_words(self, file_groups: list[Group], model_groups: list[Group]) -> Iterator[Decision]:
        """Yields the groups that are each other's one best match in the words that set them apart from their rivals."""
        file_words = [self.file.words(group) for group in file_groups]
        model_words = [self.model.words(group) for group in model_groups]
        common = [frozenset.intersection(*side) for side in (file_words, model_words) if len(side) > 1]
        ignored = GENERIC.union(*common)

        def score(i: int, j: int) -> int:
            shared = len(file_words[i] & model_words[j] - ignored)
            if not shared or not may_pair(file_words[i], model_words[j], self.complete):
                return 0
            name = leaf(file_groups[i][0].path)
            is_kept = name == leaf(model_groups[j][0].path) and not name[-1:].isdigit()
            return shared + 1 if is_kept else shared  # A name that was kept counts as a word too.

        scores = [[score(i, j) for j in range(len(model_groups))] for i in range(len(file_groups))]
        for i, row in enumerate(scores):
            best = max(row)
            column = [other[row.index(best)] for other in scores]
            if best and row.count(best) == 1 and max(column) == best and column.count(best) == 1:
                yield file_groups[i], model_groups[row.index(best)], "role words"

    def _by_context(self, file_groups: list[Group], model_groups: list[Group]) -> Iterator[Decision]:
        """Pairs groups that lie in corresponding containers. Every rival must be accounted for."""
        file_homes = _by_home(file_groups, self.containers.in_file)
        model_homes = _by_home(model_groups, self.containers.in_model)
        if len(file_groups) != len(model_groups) or any(
            len(found) != len(model_homes[home]) for home, found in file_homes.items()
        ):
            return
        several_homes = len(file_homes) > 1
        for home, rivals in file_homes.items():
            partners = model_homes[home]
            if len(rivals) > 1:
                if several_homes and len(rivals) <= LARGEST_TIE:
                    yield from self._by_words(rivals, partners)
            elif several_homes or set(home) != {self.containers.root}:
                if may_pair(self.file.words(rivals[0]), self.model.words(partners[0]), self.complete):
                    yield rivals[0], partners[0], "neighbours"

    def _doubt_shapes(self, start: int) -> None:
        """Undoes weak pairs that cross the order in which both sides list the very same shapes."""
        signature = self.signatures[:2][-1]
        fresh = self.matches[start:]
        file_layers = ordering.by_position([*self.file.free, *(match.file_layer for match in fresh)])
        model_layers = ordering.by_position([*self.model.free, *(match.model_layer for match in fresh)])
        if list(map(signature, file_layers)) != list(map(signature, model_layers)):
            return
        partner = dict(zip(file_layers, model_layers, strict=True))
        crossing = [match for match in fresh if partner[match.file_layer] is not match.model_layer]
        doubted = {signature(match.file_layer) for match in crossing}
        doubted -= {signature(match.file_layer) for match in crossing if match.reason not in BY_SHAPES}
        self._undo({match for match in fresh if signature(match.file_layer) in doubted})

    def _doubt_numbered(self, start: int) -> None:
        """Undoes pairs that put bn2 before bn1 of the same shape, since runs of shapes can agree by chance."""
        weak = [match for match in self.matches[start:] if match.reason in BY_SHAPES]
        self._undo(ordering.against_numbers(weak, self.file, self.model))

    def _undo(self, matches: set[Match]) -> None:
        if not matches:
            return
        self.matches = [match for match in self.matches if match not in matches]
        self.file.free = ordering.by_position([*self.file.free, *(match.file_layer for match in matches)])
        self.model.free = ordering.by_position([*self.model.free, *(match.model_layer for match in matches)])
        self._containers = ContainerMap([])

    def _record(self, matches: list[Match]) -> None:
        if matches:
            self.matches += matches
            self._update_free()

    def _update_free(self) -> None:
        taken = {match.file_layer for match in self.matches} | {match.model_layer for match in self.matches}
        for side in (self.file, self.model):
            side.free = [layer for layer in side.free if layer not in taken]


def _by_home(groups: list[Group], home_of: Callable[[Layer], int]) -> dict[tuple[int, ...], list[Group]]:
    homes = defaultdict(list)
    for group in cancellable(groups):
        homes[tuple(map(home_of, group))].append(group)
    return homes
