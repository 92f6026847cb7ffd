"""Ranks a project's models by the names that they give their layers, and finds the calls that build them."""

import ast
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ...base.frozen import frozen
from ...base.progress import report
from ...core.checkpoint import Checkpoint
from ...core.names import is_regenerated
from ...core.shape import Shape
from ...probe.child.model_search.trials import comparable
from ...probe.child.user_code.imports import shared_length
from ...probe.child.user_code.scopes import FUNCTIONS
from .models import Model, models_in
from .project import Project, Site, Symbol

MOST_PARSED = 40  # Only this many files, those whose text matches best, are parsed.
MOST_CANDIDATES = 16
MOST_CALLERS = 25
MOST_SETS = 4
LIKELY = 0.55  # A model is tried if its score is at least this part of the best one.
HIDDEN_NAMES_SCORE = 0.6  # A name that the code does not spell out counts for this much.
_ATTRIBUTE = re.compile(rb"self\.(\w+)")
_GENERIC_NAMES = {"model", "models", "net", "network", "module", "best", "checkpoint", "weights", "main", "src"}


@frozen(eq=False)
class View:
    """The keys of one set of weights that lie under one prefix. A wrapper may have put that prefix there."""

    shapes: dict[str, Shape]
    outside: float  # This counts the keys that it leaves out. A fraction marks a view that is only a second choice.
    total: int


@dataclass(eq=False)
class Match:
    model: Model
    score: float
    matched: int  # This many of the checkpoint's keys start with a name that the model assigns.
    total: int
    extra: int  # The model has this many layers with weights whose names no key starts with.
    views: list[int]
    calls: list[tuple[Site, ast.Call]] = field(default_factory=list)
    is_named: bool = False  # The user or the checkpoint names this class with its defaults.
    is_likely: bool = True  # Other models are only listed, and never built.
    link: tuple[int, ...] = ()  # A greater value means that more ties this model to the checkpoint.


def views_of(checkpoint: Checkpoint) -> list[View]:
    sets = [checkpoint.weights, *(one for one in checkpoint.weight_sets if one is not checkpoint.weights)]
    views: list[View] = []
    for weights in sets[: 1 if checkpoint.focus else MOST_SETS]:
        shapes = {comparable(key): shape for key, shape in weights.shapes.items() if shape is not None}
        shapes.pop("", None)
        if shapes and all(shapes != view.shapes for view in views):
            views += _nested_views(shapes, 0.5 if views else 0, len(shapes))
    return views or [View({}, 0, 0)]


def _nested_views(shapes: dict[str, Shape], outside: float, total: int, depth: int = 0) -> Iterator[View]:
    yield View(shapes, outside, total)
    learned = [key for key, shape in shapes.items() if not is_regenerated(key, shape)]
    for name, count in Counter(key.partition(".")[0] for key in learned if key.count(".") > 1).most_common(2):
        if depth < 3 and 3 * count >= total and not name.isdecimal():
            inner = {key.partition(".")[2]: shape for key, shape in shapes.items() if key.startswith(f"{name}.")}
            yield from _nested_views(inner, outside + len(shapes) - len(inner) + 0.1, total, depth + 1)


def rank(project: Project, checkpoint: Checkpoint, views: list[View], only: str | None = None) -> list[Match]:
    """Returns the likeliest models first. `only` limits them to one file."""
    paths = [only] if only else _likely_files(project, checkpoint, views)
    matches: dict[tuple[str, int], Match] = {}

    def consider(path: str) -> None:
        file = project.file(path)
        for model in models_in(project, file) if file else ():
            matches.setdefault(model.key, match_of(model, views))

    def best() -> list[Match]:
        ranked = sorted(matches.values(), key=lambda match: _order(match, checkpoint))
        # A file may hold dozens of factories. Their class must stay, since its calls cover all of them.
        functions = [match for match in ranked if isinstance(match.model.node, FUNCTIONS)]
        return [match for match in ranked if match not in functions[MOST_CANDIDATES // 2 :]][:MOST_CANDIDATES]

    for done, path in enumerate(paths):
        report("Reading the code", done, len(paths))
        consider(path)
    # Factories and subclasses may be in files that spell none of the layers' names.
    for name in dict.fromkeys(match.model.name for match in best()[:4] if match.score and not only):
        for path in nearest(project.mentioning(f"{name}("), checkpoint)[:MOST_CALLERS]:
            consider(path)
    chosen = best()
    for match in chosen:
        match.is_likely = match.score >= LIKELY * chosen[0].score
        add_evidence(match, checkpoint)
    for match in chosen:  # Whatever ties a class to the checkpoint also ties its factories and its subclasses.
        links = [other.link for other in chosen if other.model.key in {one.key for one in match.model.lineage}]
        if isinstance(match.model.node, FUNCTIONS):
            match.link = tuple(map(max, zip(*links, strict=True)))
    return sorted(chosen, key=lambda match: _order(match, checkpoint))


def match_of(model: Model, views: list[View]) -> Match:
    matches = []
    for view in views:
        tops = Counter(key.partition(".")[0] for key in view.shapes)
        matched = sum(count for name, count in tops.items() if name in model.attributes)
        hidden = len(view.shapes) - matched if model.has_hidden_names else 0
        if any("Sequential" in name for name in model.library_parents):
            matched += sum(count for name, count in tops.items() if name.isdecimal())
            hidden = len(view.shapes) - matched if model.names_its_steps else 0
        score = (matched + HIDDEN_NAMES_SCORE * hidden) / max(view.total, 1)
        if len(tops) == 1 and tops.keys() <= model.handed_in:
            score *= HIDDEN_NAMES_SCORE  # Such a wrapper would take any model, so the model itself comes first.
        extra = sum(is_layer and name not in tops for name, is_layer in model.attributes.items())
        matches.append(Match(model, round(score, 3), matched, view.total, extra, []))
    best = max(matches, key=lambda match: match.score)
    best.views = [number for number, match in enumerate(matches) if match.score >= 0.8 * best.score]
    return best


def add_evidence(match: Match, checkpoint: Checkpoint) -> None:
    """Finds the model's calls, and what ties it to this checkpoint: a pickled class, a name, or a folder."""
    model, project = match.model, match.model.project
    for path in nearest(_callers(match), checkpoint)[:MOST_CALLERS]:
        if file := project.file(path):
            match.calls += [(site, call) for site, call in file.calls_of(model.name) if _builds(model, site, call)]
    paths = {model.file.path, *(site.file.path for site, _ in match.calls)}
    pickled = {module.kind.rpartition(".")[2] for module in checkpoint.modules if not module.path}
    # A checkpoint may also name its model in text, as in {"arch": "resnet20"}.
    tree = checkpoint.tree if isinstance(checkpoint.tree, dict) else {}
    pickled |= {value.partition("(")[0] for value in tree.values() if isinstance(value, str)}
    match.is_named = any(value == f"{model.name}()" for value in tree.values() if isinstance(value, str))
    spelled = _letters(model.name)
    titles = _letters(f"{checkpoint.path.stem} {checkpoint.weights.name}")
    match.link = (
        int(model.name in pickled),
        len(spelled) if spelled in titles and spelled not in _GENERIC_NAMES and len(spelled) > 2 else 0,
        max(closeness(path, checkpoint) for path in paths),
        max((_ties_to_file(project, site, checkpoint) for site, _ in match.calls), default=0),
    )


def names_checkpoint(project: Project, path: str, checkpoint: Checkpoint) -> int:
    """Returns how many of the last parts of the checkpoint's path a file spells. Zero means that it is not named."""
    data = project.data(path).replace(b"\\\\", b"/").replace(b"\\", b"/")
    parts = checkpoint.path.absolute().parts
    for count in (3, 2, 1):
        if re.search(rb"(?<![\w.-])" + re.escape(os.fsencode("/".join(parts[-count:]))) + rb"\b", data):
            return count
    return 0


def closeness(path: str, checkpoint: Checkpoint) -> int:
    """Returns the depth of the deepest folder that holds both the file and the checkpoint.

    Folders of one name below it count too, as with tsp/net.py and pretrained/tsp/best.pt.
    """
    theirs = os.path.abspath(checkpoint.path).split(os.sep)[:-1]
    ours = path.split(os.sep)[:-1]
    depth = shared_length(ours, theirs)
    return depth + len(set(ours[depth:]) & set(theirs[depth:]) - _GENERIC_NAMES)


def _ties_to_file(project: Project, site: Site, checkpoint: Checkpoint) -> int:
    """Returns 1 if the call's file names the checkpoint, and 2 if it does so on a line that uses the call's result."""
    if not names_checkpoint(project, site.file.path, checkpoint):
        return 0
    lines = site.file.text.split("\n")
    variable = re.match(r"\s*([\w.]+) *=", lines[site.line - 1])
    uses = (line for line in lines if variable and re.search(rf"(?<![\w.]){re.escape(variable[1])}[.,]", line))
    return 1 + any(checkpoint.path.name in line for line in uses)


def _callers(match: Match) -> set[str]:
    """Returns the files that may call the model: those that spell its name, and also that of its module or package."""
    model, project = match.model, match.model.project
    path = Path(model.file.path)
    homes = [os.fsencode(name) for name in (path.stem, path.parent.name)]
    mentions = project.mentioning(model.name) if match.is_likely else ()
    return {model.file.path, *(one for one in mentions if any(home in project.data(one) for home in homes))}


def _builds(model: Model, site: Site, call: ast.Call) -> bool:
    if site.file is model.file:
        # In a notebook, a call builds whichever definition came last before it.
        lines = [binding.node.lineno for binding in model.file.scope.bindings.get(model.name, ())]
        current = max((line for line in lines if line <= site.line), default=None)
        return model.node.lineno not in lines or len(lines) == 1 or current in (None, model.node.lineno)
    meaning = model.project.meaning(site.file, call.func)
    if isinstance(meaning, Symbol):
        return meaning.node is model.node
    return meaning is None  # The module may be chosen while the script runs, as in `module.Net(...)`.


def _likely_files(project: Project, checkpoint: Checkpoint, views: list[View]) -> list[str]:
    tops = [(Counter(os.fsencode(key.partition(".")[0]) for key in view.shapes), view.total or 1) for view in views]
    scores = {}
    for done, path in enumerate(project.code_paths):
        report("Reading the code", done, len(project.code_paths))
        data = project.data(path)
        names = set(_ATTRIBUTE.findall(data.lower()))
        score = max(sum(counts[name] for name in names & counts.keys()) / total for counts, total in tops)
        if b"class " in data or b"Sequential" in data or b"models" in data or b"create_model" in data:
            scores[path] = (round(score, 2), closeness(path, checkpoint), b"nn." in data)
    return sorted(scores, key=lambda path: scores[path], reverse=True)[:MOST_PARSED]


def nearest(paths: Iterable[str], checkpoint: Checkpoint) -> list[str]:
    return sorted(paths, key=lambda path: (-closeness(path, checkpoint), len(Path(path).parts), path))


def _order(match: Match, checkpoint: Checkpoint) -> tuple[object, ...]:
    spelled = _letters(match.model.name)
    link = match.link or (0, spelled in _letters(checkpoint.path.stem), closeness(match.model.file.path, checkpoint))
    return -match.score, [-part for part in link], match.extra, match.model.key[0], -match.model.key[1]


def _letters(text: str) -> str:
    return re.sub(r"[\W_]", "", text.lower())
