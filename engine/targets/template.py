"""Defines a catalogue entry, which gives a model's layout from its arguments and its arguments from a layout."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import field
from typing import Any

from ..base.frozen import frozen
from ..core.names import parent
from ..core.shape import Shape

Args = dict[str, int]
NORM_VERSION = 2


def is_versioned_norm(layer: str) -> bool:
    return "BatchNorm" in layer or "InstanceNorm" in layer


@frozen()
class Template:
    """A size in `slots` is either fixed or, written ~i, given by `formulas[i]`.

    A formula (offset, scale, powers) means offset + scale × Π (argument / its base value) ** power.
    A power of None marks a dependence that has no such form: the size is then known at the base values alone.
    """

    spec: str
    slots: list[Any]  # name, sizes, dtype, layer type, is it a buffer
    base: Args
    defaults: Args
    formulas: list[Any]
    stacks: dict[str, list[str]] = field(default_factory=dict)  # argument → prefixes of the blocks that it counts
    ties: list[list[str]] = field(default_factory=list)
    config: dict[str, Any] = field(default_factory=dict)
    stored: bool = False  # the names that save_pretrained writes, where they differ from the model's own
    versions: dict[str, int] = field(default_factory=dict)  # of modules, beside those of norm layers

    def layout(self, args: Mapping[str, int]) -> dict[str, Any] | None:
        """Returns the layout that the probe would report, or None if these arguments are beyond the template."""
        if not all(name in self.base and type(value) is int and value >= 0 for name, value in args.items()):
            return None
        values = {**self.defaults, **args}
        sizes = [self._size(formula, values) for formula in self.formulas]
        if None in sizes:
            return None
        slots: list[list[Any]] = [
            [name, [size if size >= 0 else sizes[~size] for size in shape], *rest]
            for name, shape, *rest in self.rows(values)
        ]
        # With no classes, timm has no head.
        slots = [slot for slot in slots if 0 not in slot[1] or values.get("num_classes") != 0]
        names = {slot[0] for slot in slots}
        ties = [[name for name in tie if name in names] for tie in self.ties]
        versions = {parent(slot[0]): NORM_VERSION for slot in slots if is_versioned_norm(slot[3])} | self.versions
        return {"framework": "torch", "slots": slots, "ties": ties, "config": self.config, "versions": versions}

    def rows(self, values: Mapping[str, int]) -> Iterator[list[Any]]:
        """Yields the slots, with each stack of blocks cut to the wanted depth or grown by repeating its last block."""
        depths = {p: (self.base[arg], values[arg]) for arg, prefixes in self.stacks.items() for p in prefixes}
        last_block: list[tuple[str, str, list[Any]]] = []

        def grown() -> Iterator[list[Any]]:
            if not last_block:
                return
            for index in range(*depths[last_block[0][0]]):
                yield from ([f"{prefix}{index}.{tail}", *rest] for prefix, tail, rest in last_block)
            last_block.clear()

        for row in self.slots:
            prefix = next((p for p in depths if row[0].startswith(p)), None)
            if last_block and prefix != last_block[0][0]:
                yield from grown()
            if prefix is None:
                yield row
                continue
            index, _, tail = row[0].removeprefix(prefix).partition(".")
            if int(index) < depths[prefix][1]:
                yield row
            if int(index) == depths[prefix][0] - 1:
                last_block.append((prefix, tail, row[1:]))
        yield from grown()

    def depths(self, shapes: Mapping[str, Shape]) -> Args:
        """Returns how many blocks a file has in each stack."""
        found = {}
        for arg, prefixes in self.stacks.items():
            indices = {name[len(prefixes[0]) :].partition(".")[0] for name in shapes if name.startswith(prefixes[0])}
            found[arg] = len(indices)
        return found

    def solve(self, seen: Mapping[int, int]) -> tuple[Args, Args] | None:
        """Returns the arguments that follow from the sizes that were seen, and those that only agree with them."""
        certain: Args = {}
        assumed: Args = {}
        open_formulas = [(self.formulas[index], size) for index, size in seen.items()]
        open_formulas = [(formula, size) for formula, size in open_formulas if None not in formula[2].values()]
        while open_formulas:
            known = certain | assumed
            formula, size = min(open_formulas, key=lambda item: len(item[0][2].keys() - known.keys()))
            offset, _, powers = formula
            unknown = [arg for arg in powers if arg not in known]
            if len(unknown) > 1:  # heads × head size, say: the file cannot tell them apart
                assumed[unknown[-1]] = self.defaults[unknown[-1]]
                continue
            open_formulas.remove((formula, size))
            if unknown:
                arg = unknown[0]
                at_base = self._exact(formula, {**known, arg: self.base[arg]}) - offset
                if size <= offset or not at_base:
                    return None
                value = round(self.base[arg] * ((size - offset) / at_base) ** (1 / powers[arg]))
                known[arg] = max(value, 1)
                if assumed.keys() & powers.keys():
                    assumed[arg] = known[arg]
                else:
                    certain[arg] = known[arg]
            if self._size(formula, known) != size and not assumed.keys() & powers.keys():
                return None
        return certain, assumed

    def _size(self, formula: Any, values: Mapping[str, int]) -> int | None:
        _, _, powers = formula
        if any(values[arg] != self.base[arg] and power is None for arg, power in powers.items()):
            return None
        size = self._exact(formula, values)
        return round(size) if math.isclose(size, round(size), abs_tol=1e-6) else None

    def _exact(self, formula: Any, values: Mapping[str, int]) -> float:
        offset, scale, powers = formula
        ratios = ((values[arg] / self.base[arg], power) for arg, power in powers.items() if power)
        return float(offset + scale * math.prod(ratio**power if ratio else 0 for ratio, power in ratios))
