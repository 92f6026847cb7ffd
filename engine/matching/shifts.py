"""Finds indices that both sides have, but that do not mean the same layer."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator

from ..base.progress import cancellable
from ..core.names import in_natural_order, parent, pattern
from .layers import Layer
from .signatures import squeezed

_NAMED_NUMBER = re.compile(r"(?<![^\W\d_])([^\W\d_]*)_?(\d+)")
_INDEX = re.compile(r"(?<!\d)\d{1,9}(?![^.])")


def shifted_paths(file: dict[str, Layer], model: dict[str, Layer]) -> set[str]:
    """Returns the paths of the layers and containers whose indices mean something else in the model."""
    moved = _moved(file, model)
    if any(path in model and file[path].shapes != model[path].shapes for path in file):
        moved |= {layer.path for layers in counted_backwards(file.values(), model.values()) for layer in layers}
    return _renumbered(file, model) | moved


def counted_backwards(
    file_layers: Collection[Layer], model_layers: Collection[Layer]
) -> Iterator[dict[Layer, tuple[int, str]]]:
    """Yields each list of blocks that the model has only in reverse, as latent diffusion's decoder has its levels.

    Each layer comes with the index and the path that it would have if the list were counted from the other end.
    """
    file_shapes = {layer: squeezed(layer) for layer in cancellable(file_layers)}
    model_shapes = {layer: squeezed(layer) for layer in cancellable(model_layers)}
    common = set(file_shapes.values()) & set(model_shapes.values())
    shared = {layer: shape for layer, shape in (file_shapes | model_shapes).items() if shape in common}
    known = {_profile(blocks, shared) for blocks in _lists(model_layers).values()}
    for stem, blocks in _lists(file_layers).items():
        profile = _profile(blocks, shared)
        if profile in known or profile[::-1] not in known:
            continue
        indices = sorted(blocks)
        yield {
            layer: (new, stem + _INDEX.sub(str(new), layer.path.removeprefix(stem), count=1))
            for old, new in zip(indices, reversed(indices), strict=True)
            for layer in blocks[old]
        }


def crossed_order(file_layers: list[Layer], model_layers: list[Layer]) -> list[Layer]:
    """Returns the model's layers in the order of the file's, or nothing if sorting by their numbers gives that.

    convs1.N and convs2.N count by layer and then by block, while blocks.N.conv1 and blocks.N.conv2 count the other way.
    """
    file_numbers = _two_numbers(file_layers)
    model_numbers = _two_numbers(model_layers)
    if not file_numbers or not model_numbers:
        return []
    (file_outer, file_rows), (file_inner, file_columns) = file_numbers
    (model_outer, model_rows), (model_inner, model_columns) = model_numbers
    if (file_rows, file_columns) != (model_columns, model_rows):
        return []
    names_cross = any(a and a == b for a, b in ((file_outer, model_inner), (file_inner, model_outer)))
    if not names_cross or file_outer == model_outer:
        return []
    return [model_layers[row * model_columns + column] for column in range(model_columns) for row in range(model_rows)]


def _two_numbers(layers: list[Layer]) -> list[tuple[str, int]]:
    """Returns each number's word and count of values, if just two numbers vary and all their combinations occur."""
    if len(layers) < 4:
        return []
    columns = zip(*(_NAMED_NUMBER.findall(layer.path) for layer in layers), strict=False)
    varying = [(column[0][0].removesuffix("s"), len(set(column))) for column in columns if len(set(column)) > 1]
    return varying if len(varying) == 2 and varying[0][1] * varying[1][1] == len(layers) else []


def _lists(layers: Iterable[Layer]) -> dict[str, dict[int, list[Layer]]]:
    """Groups the layers by what comes before the first index in their paths, and then by that index."""
    lists: dict[str, dict[int, list[Layer]]] = defaultdict(lambda: defaultdict(list))
    for layer in cancellable(layers):
        index = _INDEX.search(layer.path)
        if index and index.end() < len(layer.path):  # This is a list of blocks, and not of single layers.
            lists[layer.path[: index.start()]][int(index[0])].append(layer)
    return lists


def _profile(blocks: dict[int, list[Layer]], shared: dict[Layer, Hashable]) -> tuple[Hashable, ...]:
    counts = (Counter(shared[layer] for layer in blocks[index] if layer in shared) for index in sorted(blocks))
    return tuple(frozenset(count.items()) for count in counts)


def _moved(file: dict[str, Layer], model: dict[str, Layer]) -> set[str]:
    """Returns the paths whose shapes clash by name but agree in turn.

    One Swin downsamples after a stage, and another before the next.
    """
    clashing = {
        pattern(path) for path in cancellable(file) if path in model and file[path].shapes != model[path].shapes
    }
    if not clashing:
        return set()
    in_file = _by_pattern(file)
    in_model = _by_pattern(model)
    return {
        path
        for kind in clashing
        if [file[path].shapes for path in in_file[kind]] == [model[path].shapes for path in in_model[kind]]
        for path in in_file[kind]
    }


def _by_pattern(paths: Iterable[str]) -> dict[str, list[str]]:
    patterns = defaultdict(list)
    for path in in_natural_order(paths):
        patterns[pattern(path)].append(path)
    return patterns


def _renumbered(file: Iterable[str], model: Iterable[str]) -> set[str]:
    """Returns the children that the two sides number differently, as after a Dropout is put into a Sequential."""
    in_model = _numbered_children(model)
    return {
        path
        for stem, members in _numbered_children(file).items()
        if len(members) == len(in_model[stem]) and members != in_model[stem]
        for path in members
    }


def _numbered_children(paths: Iterable[str]) -> dict[str, set[str]]:
    families = defaultdict(set)
    seen = set()
    for path in cancellable(paths):
        while path and path not in seen:
            seen.add(path)
            if path[-1].isdigit():
                families[path.rstrip("0123456789")].add(path)
            path = parent(path)
    return families
