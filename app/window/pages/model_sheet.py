"""Puts the search for a model into the words and rows of the Model page."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ....engine.base.frameworks import FRAMEWORKS
from ....engine.base.wording import counted, figure, short_list
from ....engine.core.candidates import Argument, Candidate, Source
from ....engine.targets.code.excerpt import Excerpt
from ....engine.targets.code.project import split_spec
from ....engine.tasks.settle import Settlement
from ....widgets.common.marks import State
from ....widgets.views.model.argument_table import ArgumentRow, Choice
from ....widgets.views.model.model_view import MOST_MODELS, Environment, ModelRow, ModelSheet, Notice
from ..state.model_search import ModelSearch

_ICONS = {
    Source.USER: "pending",
    Source.STORED: "file",
    Source.FILE: "settings",
    Source.CALL: "code",
    Source.OPTION: "code",
    Source.DEFAULT: "model",
    Source.SHAPES: "tensors",
    Source.UNKNOWN: "unchecked",
}


class Details(NamedTuple):
    """Jobs find these out about the selected model. Each is empty until its job has ended."""

    excerpt: Excerpt | None = None
    versions: Mapping[str, str] | None = None  # These are the versions in the environment that built it.
    missing: Sequence[str] = ()  # That environment lacks these of the packages that its code imports.


def listed_models(search: ModelSearch) -> list[Candidate]:
    """Returns the classes in the user's code, or else the library models that the file resembles."""
    selected = selected_model(search)
    listed = search.candidates if search.code else _library_models(search)
    if search.code and any(candidate.fits for candidate in listed):
        listed = [candidate for candidate in listed if candidate.share or candidate == selected]
    if selected and selected in listed[MOST_MODELS:]:  # It was chosen in the picker, and would be out of sight.
        listed = [selected, *(candidate for candidate in listed if candidate != selected)]
    return listed


def selected_model(search: ModelSearch) -> Candidate | None:
    if search.code:
        return search.selected
    target = search.document.target
    in_use = (one for one in _library_models(search) if target and one.arch == target.name)
    return next(in_use, None) if search.is_built else None


def _library_models(search: ModelSearch) -> list[Candidate]:
    document = search.document
    listed = list(document.snapshot.diagnosis.candidates) if document.snapshot else []
    if document.target and all(candidate.arch != document.target.name for candidate in listed):
        verdict = "You chose it" if document.request else "The folder's config names it"
        listed.insert(0, Candidate(document.target.name, {}, {}, share=0, verdict=verdict))
    return listed


def name_of(candidate: Candidate) -> str:
    return candidate.arch.rpartition(":")[2]


def sheet_of(search: ModelSearch, details: Details) -> ModelSheet:
    listed = listed_models(search)
    selected = selected_model(search)
    places = [
        place for place, one in enumerate(listed) if selected and _row(one, search)[:2] == _row(selected, search)[:2]
    ]
    rows = [_row(candidate, search) for candidate in listed]
    if search.code and listed and listed[0].fits and sum(candidate.fits for candidate in listed) == 1:
        rows[0] = rows[0]._replace(badge="Best fit")
    has_model = selected is not None or search.draft is not None
    return ModelSheet(
        title="Models found in the code" if search.code else "Models that the file resembles",
        models=tuple(rows),
        selected=places[0] if places else None,
        summary=_summary(search, is_empty=not listed),
        environment=_environment(search, selected, details),
        arguments=tuple(_arguments(search, selected)) if has_model else None,
        no_arguments=_why_no_arguments(search, selected),
        is_editable=search.draft is not None,  # A folder's own model takes its values from its config.
        can_settle=search.is_built,
        can_take_settings=search.code is not None and selected is not None,
        problems=search.problems,
        notice=_notice(search, selected, details.excerpt),
        has_code=search.code is not None,
    )


def value_text(value: Any) -> str:
    """Returns a value as the user would type it. Text needs no quotes, and a class comes as its source text."""
    return value if isinstance(value, str) and value else repr(value)


def _row(candidate: Candidate, search: ModelSearch) -> ModelRow:
    place = candidate.arch.rpartition(":")[0]
    if search.code:
        place = _within(split_spec(candidate.arch)[0], search)
    verdict = candidate.verdict or ("Its names and shapes fit" if candidate.rank == 1 else "A weaker fit")
    return ModelRow(name_of(candidate), place, verdict.rstrip("."), candidate.share)


def _within(file: Path, search: ModelSearch) -> str:
    root = search.survey.root if search.survey else None
    file = file.absolute()
    return file.relative_to(root).as_posix() if root and file.is_relative_to(root) else file.name


def _summary(search: ModelSearch, *, is_empty: bool) -> str:
    if not search.code:
        return "It resembles no model of torchvision, timm or transformers." if is_empty else ""
    if not search.survey:
        return f"{search.code.name} has not been read yet."
    files = counted(search.survey.python_files, "Python file")
    notebooks = f" and {counted(search.survey.notebooks, 'notebook')}" if search.survey.notebooks else ""
    return f"{search.code.name}: {files}{notebooks}"


def _why_no_arguments(search: ModelSearch, selected: Candidate | None) -> str:
    target = search.document.target
    if not selected:
        return "No model is built yet."
    if target and search.is_built and not target.build:
        return "This is only a list of names and shapes, so there is nothing to build."
    if target and search.is_built and target.pretrained and not search.code:
        return "Its settings come from its config."
    return "It is built with its defaults."


def _arguments(search: ModelSearch, selected: Candidate | None) -> list[ArgumentRow]:
    known = {argument.name: argument for argument in (selected.arguments if selected else ())}
    if selected and not search.code:  # The catalogue's guesses may have been settled by the user or by a config.
        known = {name: argument for name, argument in known.items() if not argument.is_guess}
        known |= {guess.name: guess for guess in search.guesses}
    for name, value in (search.draft.args if search.draft else {}).items():
        is_as_found = not search.code and name in known and known[name].value == value
        if is_as_found:
            continue
        if search.draft and name in search.draft.assumed:
            known[name] = Argument(name, value, Source.UNKNOWN, "It follows from the number of heads")
        else:
            known[name] = Argument(name, value, Source.USER)
    return [_argument_row(argument, search) for argument in known.values()]


def _argument_row(argument: Argument, search: ModelSearch) -> ArgumentRow:
    is_unsolved = argument.source is Source.UNKNOWN and argument.value is None and not argument.is_guess
    settlement = search.settlements.get(argument.name)
    values = argument.choices or search.choices.get(argument.name, ())
    row = ArgumentRow(
        argument.name,
        "" if is_unsolved else value_text(argument.value),
        argument.source.value,
        _ICONS[argument.source],
        argument.detail,
        argument.file,
        argument.line,
        is_guess=argument.is_guess,
        choices=tuple(Choice(value_text(value), _score(settlement, value)) for value in values),
        note=settlement.summary if settlement else "",
    )
    if argument.is_guess:
        return row._replace(source="A guess.", evidence="The weights cannot show it, and nothing records it.")
    if is_unsolved:
        return row._replace(source="To be found", evidence="The build looks at the weights' shapes")
    if settlement and settlement.best == argument.value:
        return row._replace(source="Found by testing", icon="good")
    return row


def _score(settlement: Settlement | None, value: Any) -> str:
    for tried, loss, accuracy in settlement.trials if settlement else ():
        if tried == value:
            return figure(loss) if accuracy is None else f"{accuracy * 100:.0f} %"
    return ""


def _environment(search: ModelSearch, selected: Candidate | None, details: Details) -> Environment:
    usual = search.settings.python
    options = {"": usual or "The app's own Python"}
    for python in filter(None, (search.project_python, search.python)):
        folder = Path(python).parent.parent
        options[python] = f"{folder.parent.name}/{folder.name}" if python == search.project_python else python
    is_projects = search.python is not None and search.python == search.project_python
    return Environment(
        tuple((name, path) for path, name in options.items()),
        search.python or "",
        "It was found in the project's folder." if is_projects else "",
        tuple(_environment_checks(search, selected, details)) if selected else (),
    )


def _environment_checks(search: ModelSearch, selected: Candidate, details: Details) -> Iterator[tuple[State, str]]:
    name = name_of(selected)
    target = search.document.target
    needed = [package for package in (details.excerpt.packages if details.excerpt else ()) if package not in FRAMEWORKS]
    if not (details.versions and target and search.is_built):
        if needed:
            yield "unchecked", f"{name} needs {short_list(needed)}"
        return
    framework = target.framework.name
    yield "good", f"Python {details.versions['python']} and {framework} {details.versions.get(framework, '')}".strip()
    if details.missing:  # A package that only the forward uses does not stop the build.
        yield "warning", f"It lacks {short_list(details.missing)}, which {name} imports"
    elif needed:
        yield "good", f"It has {short_list(needed)}, which {name} needs"


def _notice(search: ModelSearch, selected: Candidate | None, excerpt: Excerpt | None) -> Notice | None:
    if not search.code or not selected:
        return None
    name = name_of(selected)
    files = short_list(
        [_within(file, search) for file in (excerpt.files if excerpt else [split_spec(selected.arch)[0]])]
    )
    if search.is_agreed:
        text = f"{name} is built again, and the diagnosis follows, whenever you save {files}."
        return Notice("sound", "Edits to the code are followed", text, can_read_code=excerpt is not None)
    used = len(excerpt.definitions) - 1 if excerpt else 0
    what = f"{name} and {counted(used, 'other definition')} that it uses" if used > 0 else name
    text = f"“Build and check” runs {what}, from {files}."
    if search.draft and search.draft.spec == str(search.code) and len(search.candidates) > 1:
        text += " Other classes that may fit are tried too, unless you click one."
    text += " Scripts are only read. Go on only if you trust this code."
    return Notice("info", "None of this code runs until you agree", text, can_read_code=excerpt is not None)
