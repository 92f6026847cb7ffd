"""Makes the input that a model is run on: the user's arrays, a seeded one of the user's shape, or an inferred one."""

from __future__ import annotations

import itertools
from functools import lru_cache, partial
from typing import Any, Iterator, NamedTuple

import numpy as np

from .arguments import Makers, combinations, required_arguments
from .runnable import Arrays, CannotRun, Runnable
from .tracing import Call, Trace, trace

BATCH = 2
MOST_SAMPLES = 8  # This many are taken from a data set with labels.
MOST_GUESSES = 400
TEXT_LENGTH = 12
DISCS = 400


class Sample(NamedTuple):
    arrays: Arrays
    is_own: bool = False  # The values are the user's.

    @property
    def batch(self) -> int:
        """Returns the number of samples, or 1 if they are all the same."""
        arrays = [array for array in self.arrays.values() if array.ndim]
        return len(arrays[0]) if any((array != array[:1]).any() for array in arrays) else 1

    def describe(self) -> str:
        shapes = " and ".join(" × ".join(map(str, array.shape)) or "scalar" for array in self.arrays.values())
        return f"{'the given' if self.is_own else 'a seeded'} input ({shapes})"


class Accepted(NamedTuple):
    """Holds a sample that all the models take, with each model's call and its trace."""

    sample: Sample
    calls: list[Call]
    traces: list[Trace]


def find_sample(request: dict[str, Any], models: list[Runnable], made_up: list[Any], batch: int = BATCH) -> Accepted:
    """Returns the first sample that all models run on and that reaches most layers, or else the best of them."""
    best: tuple[float, Accepted] | None = None
    errors = []
    for sample in itertools.islice(_samples(request, models, batch), MOST_GUESSES):
        try:
            tried = [_first_call(model, sample, layers) for model, layers in zip(models, made_up)]
        except CannotRun as error:
            errors.append(f"on {sample.describe()}, {error}")
            continue
        accepted = Accepted(sample, [call for call, _ in tried], [result for _, result in tried])
        reach = min(_reach(model, result) for model, result in zip(models, accepted.traces))
        if best is None or reach > best[0]:
            best = reach, accepted
        if reach > 0.8:
            break
    if best:
        return best[1]
    if request.get("input"):
        raise CannotRun(errors[0])
    raise NoInput("no input could be inferred" + (f": {errors[0]}" if errors else ""))


class NoInput(CannotRun):
    pass


def _reach(model: Runnable, result: Trace) -> float:
    learned = [layer for layer, keys in model.layers.items() if any(map(model.is_learned, keys.values()))]
    return len(result.fed) / len(learned) if learned else 1


def _first_call(model: Runnable, sample: Sample, made_up: Any) -> tuple[Call, Trace]:
    errors = []
    for call in _calls(model, sample.arrays):
        try:
            return call, trace(model, call, made_up)
        except Exception as error:
            errors.append(f"{type(model.model).__name__} raised {type(error).__name__}: {str(error)[:300].strip()}")
    raise CannotRun(errors[0])


def _calls(model: Runnable, arrays: Arrays) -> Iterator[Call]:
    """Yields ways to pass the arrays: by name where the model has those names, and else by position in any order."""
    parameters = model.signature().parameters
    mask = parameters.get("attention_mask")
    if mask and mask.default is mask.empty and "input_ids" in arrays:
        arrays = {"attention_mask": np.ones_like(arrays["input_ids"]), **arrays}
    if set(arrays) <= set(parameters):
        yield Call([], arrays)
        return
    named = {name: array for name, array in arrays.items() if name in parameters}
    others = [array for name, array in arrays.items() if name not in named]
    if named:
        yield Call(others, named)
    for order in itertools.islice(itertools.permutations(arrays.values()), 6):
        yield Call(list(order), {})
    if "input_ids" in parameters and "pixel_values" in parameters:
        by_kind = {"input_ids" if array.dtype.kind == "i" else "pixel_values": array for array in arrays.values()}
        yield Call([], by_kind)


def _samples(request: dict[str, Any], models: list[Runnable], batch: int) -> Iterator[Sample]:
    given = request.get("input") or {}
    vocabularies = _vocabularies(models)
    if "file" in given:
        yield Sample(_read(given["file"]), is_own=True)
    elif "shape" in given:
        shape = tuple(given["shape"])
        floats = [Sample({"x": values(shape)})]
        ids = [Sample({"input_ids": tokens(shape, size)}) for size in vocabularies]
        yield from ids + floats if len(shape) <= 2 else floats + ids
    else:
        for model in models:
            yield from map(Sample, _named_guesses(model, vocabularies, batch))
        yield from map(Sample, _guesses(models, vocabularies, batch))


def _read(path: str) -> Arrays:
    with np.load(path, allow_pickle=False) as archive:
        arrays = {name: archive[name] for name in archive.files}
    if set(arrays) == {"x", "y"} and arrays["y"].ndim == 1 and arrays["y"].dtype.kind in "iu":
        arrays = {"x": arrays["x"][:MOST_SAMPLES]}
    # Bytes are pixels; wider integers are token ids.
    kinds = {"b": "bool", "i": "int64", "u": "int64"}
    return {
        n: a.astype("float32" if a.dtype == "uint8" else kinds.get(a.dtype.kind, "float32")) for n, a in arrays.items()
    }


def tokens(shape: tuple[int, ...], vocabulary: int, seed: int = 0) -> Any:
    """Returns token ids without the lowest, which are often padding.

    Each row ends in the highest id, where CLIP looks for its summary.
    """
    lowest = 3 if vocabulary > 8 else 0
    ids = np.random.RandomState(seed).randint(lowest, max(vocabulary - 1, 1), shape).astype("int64")
    if len(shape) > 1 and shape[-1] > 1:
        ids[..., -1] = vocabulary - 1
    return ids


def values(shape: tuple[int, ...], seed: int = 0) -> Any:
    if is_image(shape):
        batch, channels, height, width = shape
        return dead_leaves(batch, channels, height, width, seed)
    return np.random.RandomState(seed).standard_normal(shape).astype("float32")


def is_image(shape: tuple[int, ...]) -> bool:
    return len(shape) == 4 and shape[1] in (1, 3) and min(shape[2:]) >= 8


@lru_cache(8)
def dead_leaves(batch: int, channels: int, height: int, width: int, seed: int = 0) -> Any:
    """Draws overlapping discs of random colour and size, which have the statistics of normalised photographs."""
    random = np.random.RandomState(seed)
    rows, columns = np.ogrid[:height, :width]
    images = np.zeros((batch, channels, height, width), "float32")
    for image in images:
        tint = random.normal(0, 0.4, channels)
        for radius in np.sort(max(height, width) * 0.02 / random.uniform(0.001, 1, DISCS) ** 0.6)[::-1]:
            inside = (rows - random.uniform(0, height)) ** 2 + (columns - random.uniform(0, width)) ** 2 < radius**2
            image[:, inside] = (tint + random.normal(0, 0.9) + random.normal(0, 0.3, channels))[:, None]
    return np.clip(images + random.normal(0, 0.05, images.shape), -2.1, 2.6).astype("float32")


def _setting(model: Runnable, *names: str) -> Any:
    """Returns the first of these settings that the model, one of its parts or one of their configs states."""
    for name in names:
        for _, module in model.modules():
            config = getattr(module, "config", None)
            for owner in (module, config, getattr(module, "pretrained_cfg", None)):
                value = owner.get(name) if isinstance(owner, dict) else getattr(owner, name, None)
                if value and isinstance(value, (int, list, tuple)):
                    return value
    return None


def weights_of(model: Runnable, kind: str) -> list[tuple[Any, tuple[int, ...]]]:
    """Returns the modules whose class has `kind` in its name, with the shapes of their weights."""
    found = []
    for name, module in model.modules():
        if any(kind in cls.__name__ for cls in type(module).__mro__):
            keys = (f"{name}.{leaf}".lstrip(".") for leaf in ("weight", "embedding_table", "weight_ih_l0", "weight_ih"))
            found += [(module, model.shape(key)) for key in keys if key in model.slots]
    return found


def _vocabularies(models: list[Runnable]) -> list[int]:
    sizes = {shape[0] for model in models for _, shape in weights_of(model, "Embedding") if len(shape) == 2}
    return sorted(sizes, reverse=True)[:3]


def _sides(models: list[Runnable], channels: int) -> list[tuple[int, ...]]:
    stated = [_setting(model, "img_size", "image_size", "sample_size") for model in models]
    stated += [size for size in (_setting(model, "input_size") for model in models) if not isinstance(size, int)]
    # A latent grid is small, and a decoder would run out of memory on a photograph's size.
    usual = (224, 32, 28, 64, 256, 96, 128, 299) if channels in (1, 3) else (16, 8, 32, 64)
    sides = [(size, size) if isinstance(size, int) else tuple(size[-2:]) for size in (*stated, *usual) if size]
    return list(dict.fromkeys(sides))


def _named_guesses(model: Runnable, vocabularies: list[int], batch: int) -> Iterator[Arrays]:
    """Yields inputs for the models of transformers and diffusers, whose arguments have fixed names."""
    names = model.signature().parameters
    config = getattr(model.model, "config", None)
    for vocabulary in vocabularies or [2]:
        arrays = {}
        if "input_ids" in names:
            arrays["input_ids"] = tokens((batch, _setting(model, "context_length") or TEXT_LENGTH), vocabulary)
        if "pixel_values" in names:
            channels = _setting(model, "num_channels") or 3
            arrays["pixel_values"] = values((batch, channels, *_sides([model], channels)[0]))
        if "input_features" in names:
            frames = 2 * (_setting(model, "max_source_positions") or 50)
            arrays["input_features"] = values((batch, _setting(model, "num_mel_bins") or 80, frames))
        if "input_values" in names:
            arrays["input_values"] = values((batch, 8000))
        if "sample" in names and config is not None:
            arrays.update(_diffusion_inputs(model, names, batch))
        decoding = {}
        if "decoder_input_ids" in names and getattr(config, "is_encoder_decoder", False):
            decoding["decoder_input_ids"] = tokens((batch, TEXT_LENGTH // 2), vocabulary)
        if arrays:
            yield {**arrays, **decoding}
        if "input_ids" in arrays and len(arrays) > 1:  # This may be a text model that can also take pictures.
            yield {"input_ids": arrays["input_ids"], **decoding}


def _diffusion_inputs(model: Runnable, names: Any, batch: int) -> Arrays:
    arrays = {"sample": values((batch, _setting(model, "in_channels") or 3, 32, 32))}
    if "timestep" in names:
        arrays["timestep"] = np.full(batch, 500, "int64")
    width = _setting(model, "cross_attention_dim")
    if "encoder_hidden_states" in names and isinstance(width, int):
        arrays["encoder_hidden_states"] = values((batch, TEXT_LENGTH, width))
    return arrays


def _guesses(models: list[Runnable], vocabularies: list[int], batch: int) -> Iterator[Arrays]:
    """Yields an input for each layer that may run first. A wrong guess costs little, since that layer refuses it."""
    stated = [_setting(model, "context_length") for model in models]
    lengths = dict.fromkeys(length for length in (*stated, TEXT_LENGTH, 4, 1) if isinstance(length, int))
    texts = [((batch, length), size) for length in lengths for size in vocabularies]
    grids = _grid_shapes(models, batch)
    if len(models[0].signature().parameters) > 1:
        for grid, text in itertools.product(grids[:2], texts[:3]):
            yield {"pixel_values": values(grid), "input_ids": tokens(*text)}
    names = max(map(required_arguments, models), key=len)
    if len(names) > 1:
        yield from combinations(names, _makers(models, texts, grids, batch))
        return
    for text in texts:
        yield {"input_ids": tokens(*text)}
    vectors = [(batch, *middle, width) for middle in ((), (TEXT_LENGTH,)) for width in _widths(models)]
    for shape in (*grids, *vectors):
        yield {"x": values(shape)}


def _widths(models: list[Runnable]) -> list[int]:
    """Returns the widths of the vectors that the models' first layers may take."""
    kinds = ("LSTM", "GRU", "RNN", "Linear", "Dense")
    widths = [shape[1] for model in models for kind in kinds for _, shape in weights_of(model, kind) if len(shape) > 1]
    bare = [size for key in models[0].slots if len(models[0].shape(key)) == 2 for size in models[0].shape(key)]
    return list(dict.fromkeys([*widths, *bare]))[:8]


def _makers(models: list[Runnable], texts: list[Any], grids: list[tuple[int, ...]], batch: int) -> Makers:
    """Returns the candidates for one of several arguments, by their kind."""
    tables = [shape for model in models for _, shape in weights_of(model, "Embedding") if len(shape) == 2]
    fewest_rows = min((rows for rows, _ in tables), default=1000)
    widths = _widths(models)
    # The first layer may take two arguments side by side, or one beside the embedding of a label.
    parts = [width - other for width in widths[:2] for other in (1, *(size for _, size in tables[:2])) if other < width]
    widths = list(dict.fromkeys([*widths[:2], *parts, 1, *widths]))
    if grids and len(grids[0]) == 4 and grids[0][1] > 1 and grids[0][1] % 2 == 0:
        grids = [grid for whole in grids for grid in (whole, (batch, whole[1] // 2, *whole[2:]))]
    nodes = (TEXT_LENGTH, TEXT_LENGTH)
    vectors = [(rows, width) for width in widths for rows in (batch, TEXT_LENGTH)]
    return {
        "grids": [partial(values, grid) for grid in grids],
        "text": [partial(tokens, *text) for text in texts],
        "vectors": [partial(values, shape) for shape in vectors],
        "sequences": [partial(values, (batch, TEXT_LENGTH, width)) for width in widths],
        "indices": [partial(tokens, (batch,), fewest_rows)],
        "scalars": [partial(_fractions, (batch,)), partial(_fractions, (batch, 1))],
        "lengths": [lambda seed: np.full(batch, TEXT_LENGTH, "int64")],
        "mask": [partial(_mask, shape, dtype) for shape in ((batch, TEXT_LENGTH), nodes) for dtype in ("?", "f4")],
        "adjacency": [partial(_fractions, nodes), partial(_fractions, (batch, *nodes))],
        "edges": [lambda seed: np.random.RandomState(seed).randint(0, TEXT_LENGTH, (2, 30)).astype("int64")],
    }


def _fractions(shape: tuple[int, ...], seed: int) -> Any:
    return np.random.RandomState(seed).uniform(0.1, 0.9, shape).astype("float32")


def _mask(shape: tuple[int, ...], dtype: str, seed: int) -> Any:
    """Returns a mask with both values in every row, so that no row is empty whichever value hides a token."""
    return np.broadcast_to(np.arange(shape[-1]) < shape[-1] - 3, shape).astype(dtype)


def _grid_shapes(models: list[Runnable], batch: int) -> list[tuple[int, ...]]:
    kinds = []
    for module, shape in (layer for model in models for layer in weights_of(model, "Conv")):
        axes = 1 if "1d" in type(module).__name__.lower() else len(shape) - 2
        if len(shape) > 2 and isinstance(getattr(module, "in_channels", None), int):
            kinds.append((module.in_channels, axes))
    shapes: list[tuple[int, ...]] = []
    for channels, axes in dict.fromkeys([*sorted(kinds)[:1], *kinds[:1]]):
        sides = (
            _sides(models, channels) if axes == 2 else [(side,) * axes for side in ((256, 32) if axes == 1 else (16,))]
        )
        shapes += [(batch, channels, *side) for side in sides]
    return shapes
