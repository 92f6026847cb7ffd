"""Finds the catalogue's model that a set of weights belongs to, and infers its arguments."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from ..base.progress import allow_cancel
from ..core.architecture import Architecture
from ..core.candidates import Argument, Source
from ..core.candidates import Candidate as Candidate
from ..core.names import PRIVATE_WRAPPERS, WRAPPERS, is_regenerated, pattern, without
from ..core.package import TRANSFORMERS, class_named, library_of
from ..core.shape import Shape
from ..matching.fit import compare
from . import catalogue
from .as_loaded import bare_shapes, modern, spelled_as
from .from_config import Configured, from_catalogue, settings_of
from .guesses import head_guesses
from .template import Template

MOST_KEYS = 20_000  # no model in the catalogue comes near
MOST_ODD = 8  # keys of a replaced head, or tied copies left out


def candidates_for(shapes: Mapping[str, Shape | None], config: Mapping[str, Any] | None) -> list[Candidate]:
    """Returns the models that fit.

    Many models share one layout, so the class that a config names leads wherever the weights fit it.
    """
    name = class_named(config or {})
    if not config or not name:
        return identify(shapes, (config or {}).get("model_type"))
    model = Configured(name, config, {})
    template = catalogue.find(model.spec)
    if not template:  # whichever model of the catalogue it resembles, it is another
        return []
    found = identify(shapes, config.get("model_type"))
    others = [candidate for candidate in found if candidate.arch != model.spec]
    target, unknown_settings = from_catalogue(model)
    own = _configured(model, template, target, shapes) if target else None
    own = own or next((candidate for candidate in found if candidate.arch == model.spec), None)
    if own:
        return [replace(own, rank=1), *(replace(candidate, rank=candidate.rank + 1) for candidate in others)]
    return [] if unknown_settings else found  # which may well be what makes it look like another


def _configured(
    model: Configured, template: Template, target: Architecture, shapes: Mapping[str, Shape | None]
) -> Candidate | None:
    """Returns the config's model if the weights have exactly its sizes. The config also states what no shape shows."""
    if library_of(model.config) is not TRANSFORMERS:
        return None
    fit = compare(bare_shapes(shapes, target), spelled_as(target, shapes))
    if fit.missing or fit.unexpected or fit.mismatched:
        return None
    args = settings_of(model.config, template)
    changed = {name: value for name, value in args.items() if value != template.defaults[name]}
    if bool(target.ties) != bool(template.ties):
        args["tie_word_embeddings"] = changed["tie_word_embeddings"] = bool(target.ties)
    arguments = tuple(Argument(name, value, Source.FILE, "config.json") for name, value in args.items())
    return Candidate(model.spec, args, changed, arguments=arguments)


def identify(shapes: Mapping[str, Shape | None], model_type: Any = None) -> list[Candidate]:
    """Returns the best models first.

    Equal layouts share a rank; among them, a config's `model_type` and the defaults lead.
    """
    if not 0 < len(shapes) <= MOST_KEYS:
        return []
    learned = {
        modern(key): shape for key, shape in shapes.items() if shape is not None and not is_regenerated(key, shape)
    }
    plain = {without(key, WRAPPERS): shape for key, shape in learned.items()}
    if found := _ranked(plain, model_type):
        return found
    # A few models have layers that are really called "module".
    literal = {without(key, PRIVATE_WRAPPERS).removeprefix("module."): shape for key, shape in learned.items()}
    return _ranked(literal, model_type) if literal != plain else []


def _ranked(plain: dict[str, Shape], model_type: Any) -> list[Candidate]:
    best: dict[str, tuple[tuple[int, bool, int, int], Candidate]] = {}
    for depth, inner in enumerate(_nestings(plain)):
        outside = len(plain) - len(inner)
        if best and outside > min(score[0] for score, _ in best.values()):
            break
        if outside and not _is_main_part(inner, plain):
            continue
        for template in catalogue.resembling(inner, len(inner), MOST_ODD):
            allow_cancel()
            if found := _compare(template, inner):
                score = (
                    found[0] + outside,
                    template.config.get("model_type") != model_type,
                    depth,
                    len(found[1].changed),
                )
                if template.spec not in best or score < best[template.spec][0]:
                    best[template.spec] = score, found[1]
    ranks = sorted({score[0] for score, _ in best.values()})[:2]
    ordered = sorted(
        best.values(), key=lambda item: (item[0], not item[1].arch.startswith("torchv"), len(item[1].arch))
    )
    return [replace(found, rank=ranks.index(score[0]) + 1) for score, found in ordered if score[0] in ranks]


def _nestings(shapes: dict[str, Shape]) -> Iterator[dict[str, Shape]]:
    """Yields the keys, then those under the prefix that most of them share, and so on inwards."""
    whole = len(shapes)
    for _ in range(6):
        if not shapes or 3 * len(shapes) < whole:
            return
        yield shapes
        prefix = Counter(key.partition(".")[0] for key in shapes).most_common(1)[0][0] + "."
        shapes = {key.removeprefix(prefix): shape for key, shape in shapes.items() if key.startswith(prefix)}


def _is_main_part(inner: dict[str, Shape], whole: dict[str, Shape]) -> bool:
    """Returns whether only a head or copies, such as an EMA, lie beside these keys.

    A detector is not named after its backbone.
    """
    shapes = Counter(inner.values())
    others = Counter(whole.values()) - shapes
    while shapes <= others:
        others -= shapes
    return others.total() <= max(2 * MOST_ODD, len(inner) // 4)


def _compare(template: Template, shapes: dict[str, Shape]) -> tuple[int, Candidate] | None:
    """Returns how many keys the template leaves unexplained, and the candidate, if it fits at all."""
    depths = template.depths(shapes)
    seen: dict[int, int] = {}
    present: set[str] = set()
    missing: list[str] = []
    heads: list[str] = []
    classes = {~n for n, formula in enumerate(template.formulas) if "num_classes" in formula[2]}
    for name, sizes, *_ in template.rows(depths):
        if len(missing) > 2 * MOST_ODD:
            return None
        if (shape := shapes.get(name)) is None:
            if not is_regenerated(name, tuple(sizes)):
                absent = heads if classes.intersection(sizes) else missing
                absent.append(name)
            continue
        present.add(name)
        if len(shape) != len(sizes):
            return None
        for size, actual in zip(sizes, shape, strict=True):
            if actual != (size if size >= 0 else seen.setdefault(~size, actual)):
                return None
    missing = [name for name in missing if not any(name in tie and present.intersection(tie) for tie in template.ties)]
    headless = bool(heads) and template.spec.startswith("timm:") and not classes.intersection(~n for n in seen)
    odd = [*missing, *(() if headless else heads), *(shapes.keys() - present)]
    if len(odd) > min(MOST_ODD, len(present) // 4) or 0 in depths.values():
        return None
    # More or fewer blocks make another model, not this one with a flaw.
    if odd and not {pattern(name) for name in odd if name not in heads}.isdisjoint(map(pattern, present)):
        return None
    solved = template.solve(seen)
    if not solved:
        return None
    args = solved[0] | depths | ({"num_classes": 0} if headless else {})
    changed = {name: value for name, value in (args | solved[1]).items() if value != template.defaults[name]}
    # A size that no formula explains shows an argument that cannot be named: such a fit comes second.
    formulas = [(template.formulas[number], size) for number, size in seen.items()]
    vague = any(None in powers.values() and scale != size for (_, scale, powers), size in formulas)
    guesses = head_guesses(template, args | solved[1], args)
    shown = [Argument(name, value, Source.SHAPES) for name, value in args.items()]
    return len(odd) + vague, Candidate(template.spec, args, changed, arguments=(*guesses, *shown))
