"""Defines the weight group, and the index in which a scheme finds its groups."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from ..base.findings import Refusal
from ..base.frozen import frozen
from ..core.names import child, leaf, parent
from ..core.tensor import Tensor
from ..core.tree import walk


class Undecodable(Exception):
    """The pieces do not tell the weight. The message is a clause, such as "it has no scale"."""


class Incomplete(Undecodable):
    """The scheme is known and a piece is missing, so its own library could not load the weight either."""


@frozen(eq=False)
class WeightGroup:
    """Finding one reads no bytes. `weights` reads a few at most, and the values are computed as they are read."""

    key: str  # the weight's name in a plain model; the first piece's name if the group stands for no weight
    scheme: str  # as messages name it
    pieces: Mapping[str, Any]  # the entries of the state dict that belong together
    decode: Callable[[], dict[str, Tensor]]
    is_quantized: bool = True  # otherwise reparametrized

    @property
    def replaces_conv1d(self) -> bool:
        """Returns whether this scheme's library turns transformers' Conv1D into a linear layer of its own."""
        return self.scheme.startswith(("bitsandbytes", "GPTQ"))

    @property
    def code(self) -> str:
        return "quantized" if self.is_quantized else "reparametrized"

    @property
    def weights(self) -> dict[str, Tensor]:
        """Returns what a plain model holds in place of the pieces: the weight, and a bias that was packed with it."""
        return self._decoded[0]

    @property
    def problem(self) -> str:
        """Returns why there are no `weights`, or nothing."""
        return str(self._decoded[1] or "")

    @property
    def is_incomplete(self) -> bool:
        return isinstance(self._decoded[1], Incomplete)

    @cached_property
    def _decoded(self) -> tuple[dict[str, Tensor], Undecodable | None]:
        stored = [tensor for _, tensor in walk(dict(self.pieces))]
        if any(tensor.is_absent for tensor in stored):
            return {}, Undecodable("the file does not hold the values of all its pieces")
        try:
            weights = self.decode()
        except Undecodable as error:
            return {}, error
        checksums = tuple(checksum for tensor in stored for checksum in tensor.checksums)
        device = stored[0].device if stored else "cpu"
        return {key: replace(weight, checksums=checksums, device=device) for key, weight in weights.items()}, None

    def refusal(self) -> Refusal:
        verb = "dequantized" if self.is_quantized else "computed"
        detail = f"It is stored as {self.scheme}, and {self.problem}."
        return Refusal.of(self.code, f"{self.key} cannot be {verb}", detail, self.pieces)


def undecodable(reason: str, kind: type[Undecodable] = Undecodable) -> Callable[[], dict[str, Tensor]]:
    """Returns the `decode` of a group that is known by its names alone."""

    def decode() -> dict[str, Tensor]:
        raise kind(reason)

    return decode


def require(condition: object, reason: str = "the shapes or types of its pieces do not fit together") -> None:
    if not condition:
        raise Undecodable(reason)


class StateIndex:
    """A state dict, indexed once for all the schemes, with the `quantization_config` that came with it."""

    def __init__(self, state: Mapping[Any, Any], settings: Mapping[str, Any]) -> None:
        self.state = state
        self.settings = settings
        self.tensors: dict[str, Tensor] = {}
        self.by_leaf: dict[str, list[str]] = {}
        for key, value in state.items():
            if isinstance(key, str):
                self.by_leaf.setdefault(leaf(key), []).append(key)
                if isinstance(value, Tensor):
                    self.tensors[key] = value

    @property
    def method(self) -> str:
        return str(self.settings.get("quant_method") or "").lower()

    def ending(self, *suffixes: str) -> Iterator[str]:
        """Yields the tensors whose last segment ends in one of these."""
        for name, keys in self.by_leaf.items():
            if name.endswith(suffixes):
                yield from (key for key in keys if key in self.tensors)

    def named(self, *leaves: str) -> Iterator[str]:
        """Yields the tensors whose last segment is one of these."""
        for name in leaves:
            yield from (key for key in self.by_leaf.get(name, ()) if key in self.tensors)

    def present(self, keys: Iterable[str]) -> dict[str, Tensor]:
        return {key: self.tensors[key] for key in keys if key in self.tensors}

    def in_layer(self, layer: str, *leaves: str) -> dict[str, Tensor]:
        return self.present(child(layer, name) for name in leaves)

    @cached_property
    def layers(self) -> dict[str, list[str]]:
        """Returns the keys of the tensors directly under each path."""
        layers: dict[str, list[str]] = {}
        for key in self.tensors:
            layers.setdefault(parent(key), []).append(key)
        return layers

    @cached_property
    def scales(self) -> dict[str, list[str]]:
        """Returns, for each path, the tensors directly under it whose names speak of a scale."""
        scales: dict[str, list[str]] = {}
        for key in self.named(*(name for name in self.by_leaf if "scale" in name or "absmax" in name)):
            scales.setdefault(parent(key), []).append(key)
        return scales

    @cached_property
    def narrow(self) -> dict[str, Tensor]:
        """Returns the tensors that cannot be an ordinary float weight."""
        return {key: t for key, t in self.tensors.items() if t.dtype.kind != "float" or t.dtype.size == 1}
