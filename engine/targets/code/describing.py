"""Turns what the search learned about a model into a candidate that a user can read."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...base.wording import counted, shape_text, short_list
from ...core.candidates import Argument, Candidate, Source
from ...core.shape import Shape
from ...probe.child.model_search.first_values import HARMLESS
from ...probe.child.model_search.trials import differ, without_defaults
from ...probe.child.user_code.settings import CODE, MAKE, RECORD, Settings, fields_of, has_mark, leaf
from .evaluating import Origin
from .ranking import Match
from .starts import NEEDLESS, Start


def shown(value: Any) -> Any:
    """Returns a setting as plain data, in which a class or a function is its source text."""
    if has_mark(value, CODE):
        return value[CODE]
    if isinstance(value, dict):
        return {key: shown(inner) for key, inner in value.items()}
    return type(value)(map(shown, value)) if isinstance(value, list | tuple) else value


def nested(settings: Settings, owner: str = "") -> dict[str, Any]:
    """Returns the arguments as --arch-arg would give them. A settings object becomes a dict of its fields."""
    return {
        field: nested(settings, name) if has_mark(settings[name], MAKE, RECORD) else shown(settings[name])
        for field, name in fields_of(settings, owner).items()
    }


def as_read(arch: str, match: Match, start: Start) -> Candidate:
    """Describes a model that has not been built, so only its names have been compared."""
    known = {name: value for name, value in start.values.items() if name not in start.unknown}
    arguments = [Argument(name, None, Source.UNKNOWN, "it will be solved from the shapes") for name in start.unknown]
    arguments += [_argument(name, value, start.origins[name]) for name, value in _leaves(known).items()]
    if match.matched == match.total:
        verdict = f"All {counted(match.total, 'name')} match"
    else:
        verdict = f"{match.matched:,} of {counted(match.total, 'name')} match"
    if match.extra:
        verdict += f", but it may need {counted(match.extra, 'more layer')}"
    args = nested(without_defaults(known, start.defaults))
    share = match.matched / max(match.total, 1)
    return Candidate(arch, args, args, 1, tuple(arguments), fits=share == 1, share=share, verdict=verdict)


def as_built(arch: str, start: Start, result: dict[str, Any], shapes: Mapping[str, Shape]) -> Candidate:
    if "error" in result:
        return Candidate(arch, {}, {}, fits=False, share=0, verdict=f"It could not be built: {result['error']}")
    settings = result["settings"]
    choices = result.get("choices", {})
    arguments = []
    for name, value in _leaves(settings).items():
        if name in choices:
            values = tuple(map(shown, choices[name]))
            detail = "the weights cannot show it, and other values fit too"
            arguments.append(Argument(name, shown(value), Source.UNKNOWN, detail, is_guess=True, choices=values))
        else:
            arguments.append(_argument(name, value, _origin(name, start, result, shapes)))
    stated = {*result["given"], *choices, *start.named(Source.USER, Source.STORED, Source.FILE, Source.CALL)}
    args = nested({name: value for name, value in settings.items() if name in stated})
    return Candidate(
        arch,
        args,
        nested(result["given"]),
        arguments=tuple(sorted(arguments, key=lambda argument: not argument.is_guess)),
        fits=result["is_whole"],
        share=result["share"],
        verdict=_verdict(result, shapes),
    )


def _leaves(settings: Settings) -> Settings:
    return {name: value for name, value in settings.items() if not has_mark(value, MAKE, RECORD)}


def _argument(name: str, value: Any, origin: Origin) -> Argument:
    file = Path(origin.path) if origin.path else None
    return Argument(name, shown(value), origin.source, origin.detail, file, origin.line)


def _origin(name: str, start: Start, result: dict[str, Any], shapes: Mapping[str, Shape]) -> Origin:
    is_stated = name in start.values and name not in start.unknown
    if name in result.get("recorded", ()):
        return Origin(Source.STORED, "the pickled model's layers")
    if is_stated and not differ(start.values[name], result["settings"][name]):
        return start.origins[name]
    if HARMLESS.search(leaf(name)) or name in result.get("inert", ()):
        return NEEDLESS
    if "shown" in result and name not in result["shown"]:
        return Origin(Source.UNKNOWN, "no other value that was tried builds the model")
    key = result.get("shown", {}).get(name)
    return Origin(Source.SHAPES, f"{key} is {shape_text(shapes[key])}" if key in shapes else "")


def _verdict(result: dict[str, Any], shapes: Mapping[str, Shape]) -> str:
    if result["is_whole"]:
        return "Every name and shape fits"
    faults = []
    if mismatched := result["mismatched"]:
        key = next(iter(mismatched))
        faults.append(f"its {key} is {shape_text(mismatched[key])} where the file's is {shape_text(shapes[key])}")
    if result["unexpected"]:
        faults.append(f"it has no place for {short_list(result['unexpected'])}")
    if result["missing"]:
        faults.append(f"it also needs {short_list(result['missing'])}")
    return "; ".join(faults or ["it is only one part of the checkpoint"]).replace("i", "I", 1)
