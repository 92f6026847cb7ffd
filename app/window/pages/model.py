"""Finds the model in the user's code, and shows how it is built and which of its values are guesses."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from ....engine.base.findings import Finding, Refusal, Topic, errors_in, obstacles
from ....engine.base.wording import counted, short_list
from ....engine.core.candidates import Argument, Candidate
from ....engine.probe.child.user_code.sources import read_code
from ....engine.probe.runner import ProbeFailed
from ....engine.targets.code.excerpt import excerpt_of
from ....engine.targets.request import parse_args
from ....engine.tasks.run.evaluate import Data, is_classifier
from ....engine.tasks.settle import Settlement, settle_guess
from ....widgets.common.controls import Action, choose_path
from ....widgets.common.lanes import Lane
from ....widgets.dialogs.evaluation_dialogs import EvaluateDialog
from ....widgets.dialogs.outcome_dialogs import TextDialog
from ....widgets.views.model.model_view import ModelView
from ..actions.target_actions import request_for
from ..state.document import Document
from ..state.model_search import ModelSearch
from ..state.standing import DocumentStatus
from .diagnosis import DiagnosisPage
from .model_sheet import Details, listed_models, name_of, selected_model, sheet_of
from .page import Page, PageContext

SETTLING: Lane = "run"  # This is the lane of the job that tests a guess.
LONGEST_FILE = 1 << 20


class ModelPage(Page):
    title = "Model"
    icon = "model"
    shows_model = False
    view: ModelView

    def __init__(self, context: PageContext) -> None:
        super().__init__(context)
        self.view = view = ModelView()
        self.targets = targets = self.actions.targets
        self.jobs = self.workspace.jobs
        self._details = Details()
        self._settling = ""  # This names the guess that is being tested.
        targets.page_wanted.connect(self.show)
        self.actions.exports.model_wanted.connect(self.show)
        view.model_chosen.connect(self._choose)
        view.other_model_wanted.connect(targets.pick)
        view.folder_wanted.connect(targets.pick_folder)
        view.environment_chosen.connect(lambda python: self.search.use_python(python or None))
        view.other_environment_wanted.connect(targets.pick_interpreter)
        view.value_set.connect(self._set_value)
        view.settle_wanted.connect(self._settle)
        view.settings_wanted.connect(self._pick_settings)
        view.code_wanted.connect(self._show_excerpt)
        view.file_wanted.connect(self._show_file)

    @property
    def search(self) -> ModelSearch:
        return self.targets.search_of(self.document)

    def is_available(self, document: Document) -> bool:
        return document.has_tensors and document.is_readable

    def opens_first(self, documents: Sequence[Document]) -> bool:
        search = self.targets.search_of(documents[0])
        return len(documents) == 1 and search.code is not None and not search.is_agreed

    def fill(self, document: Document) -> None:
        search = self.search
        search.read()
        selected = selected_model(search)
        if self.is_new("model", (document, search.survey, selected, document.target)):
            self._find_details(document, selected)
        sheet = sheet_of(search, self._details)
        if self.is_new("sheet", (document, sheet)):
            self.view.show_sheet(sheet, self._ways_on)

    def status(self, document: Document) -> DocumentStatus | None:
        search = self.search
        selected = selected_model(search)
        if self._settling:
            return DocumentStatus("unchecked", f"Testing each value of {self._settling}…", "Esc stops the test")
        if document.is_busy:
            return DocumentStatus("unchecked", "Building and checking the model…", "Esc stops it")
        if search.problems:
            return DocumentStatus("error", search.problems[0].heading, "The reason is below. Your file is as it was")
        if search.is_built and selected:
            return self._built_status(document, selected)
        if not search.code:
            alike = _equally_fitting(search)
            detail = f"{len(alike)} models have its layout, and may compute different things"
            question = "Which model should load this file?"
            return DocumentStatus("unchecked", question, detail if len(alike) > 1 else "No model is chosen yet")
        if search.is_reading:
            return DocumentStatus("unchecked", "Reading the code…", "None of it runs. Esc stops the reading")
        if not search.survey:
            return DocumentStatus("unchecked", "The code has not been read", "The reading was stopped")
        if not selected:
            return DocumentStatus("warning", f"No model was found in {search.code.name}", "Try another folder")
        return _read_status(search, selected)

    def next_step(self, document: Document) -> Action | None:
        search = self.search
        selected = selected_model(search)
        if document.is_busy or self._settling or (search.is_reading and not search.is_built):
            return Action("Stop", partial(self.jobs.cancel, "target", SETTLING))
        if search.problems:
            return self._ways_on(search.problems[0])[0]
        if search.is_built:
            if guesses := self._guesses(document):
                with_data = document.target is not None and is_classifier(document.target)
                test = partial(self._settle, guesses[0].name, with_data=with_data)
                return Action("Test the guess…" if with_data else "Test the guess", test)
            return None
        if search.code and not search.survey:
            return Action("Read the code", partial(search.read, again=True))
        if search.draft and (selected or not search.code):
            return Action("Build and check", search.build)
        if not search.code and len(_equally_fitting(search)) > 1:
            return Action("Choose the model…", self.targets.pick)
        if not search.code and (listed := listed_models(search)):
            return Action(f"Use {name_of(listed[0])}", partial(self._choose, 0))
        return Action("Choose the code's folder…", self.targets.pick_folder)

    def other_step(self, document: Document) -> Action | None:
        if document.is_busy or self._settling or not self.search.is_built:
            return None
        if self._guesses(document):
            return Action("Export with the guess…", self.actions.exports.export)
        if problems := document.problems:
            return Action(f"See {counted(len(problems), 'problem')}", self.find(DiagnosisPage).show)
        return None

    def _guesses(self, document: Document) -> Sequence[Argument]:
        """Returns what is worth settling. While the file does not fit, that comes first."""
        return self.search.guesses if self.search.is_built and not self._needs_review(document) else ()

    def _needs_review(self, document: Document) -> bool:
        return any(not error.is_safe_to_fix for error in errors_in(document.findings))

    def _built_status(self, document: Document, selected: Candidate) -> DocumentStatus | None:
        name = name_of(selected)
        found = document.target.found if document.target else None
        if self._needs_review(document):
            return None
        if guesses := self._guesses(document):
            guessed = "one value is a guess" if len(guesses) == 1 else f"{len(guesses)} values are guesses"
            names = short_list([f"“{guess.name}”" for guess in guesses])
            return DocumentStatus("unproved", f"{name} fits, but {guessed}", f"Choose or test {names} before you go on")
        if found and found.rivals:
            rivals = short_list([rival.rpartition(":")[2] for rival in found.rivals])
            return DocumentStatus("unproved", f"{name} fits, but so does {rivals}", "Click the class that you trained")
        if found and found.contradictions:
            return DocumentStatus("warning", f"{name} fits, but the file records otherwise", found.contradictions[0])
        if (errors := errors_in(document.findings)) and not document.exported:
            return DocumentStatus("warning", f"{name} fits, once the file is fixed", errors[0].heading)
        if document.problems:
            return None
        return DocumentStatus("sound", f"{name} fits", "Every name and shape agrees, and no value is a guess")

    def _ways_on(self, finding: Finding) -> list[Action]:
        search = self.search
        environment = Action("Choose the environment…", self.targets.pick_interpreter)
        actions = [Action("Try again", search.build if search.is_agreed else partial(search.read, again=True))]
        actions.append(Action("Choose another model…", self.targets.pick))
        if finding.topic is Topic.ENVIRONMENT:
            return [environment, *actions]
        nearest = search.selected
        if nearest and not nearest.fits and search.draft and search.draft.spec == str(search.code):
            return [Action(f"Use {name_of(nearest)} all the same", partial(search.insist_on, nearest)), *actions]
        return actions

    def _find_details(self, document: Document, selected: Candidate | None) -> None:
        """Reads what the selected class needs. Its environment is asked only once the user has built with it."""
        search = self.search
        target = document.target if search.is_built else None
        code = search.code
        probe = document.probe()
        self._details = Details()

        def work() -> Details:
            excerpt = excerpt_of(selected.arch, code) if selected and code else None
            if excerpt and target:
                with suppress(ProbeFailed):
                    versions = probe.run("frameworks", {}, 20)
                    return Details(excerpt, versions, probe.run("packages", {"names": excerpt.packages}, 20))
            return Details(excerpt)

        def show(details: Details) -> None:
            self._details = details
            self.changed.emit()

        self.jobs.cancel("model details")
        self.jobs.start("model details", work, show, lambda _: None)  # Code that cannot be read fails its build too.

    def _choose(self, place: int) -> None:
        search = self.search
        candidate = listed_models(search)[place]
        if search.code:
            search.select(candidate)
        elif candidate != selected_model(search):
            self.targets.choose(self.document, request_for(self.document, candidate))

    def _set_value(self, name: str, text: str) -> None:
        if text:
            self.search.set_value(name, parse_args([f"value={text}"])["value"])
        else:
            self.search.clear_value(name)

    def _pick_settings(self) -> None:
        search = self.search
        title = "The settings that the model was trained with"
        choose_path(self.window, title, lambda path: search.take_values_from(Path(path)), start=str(search.code))

    def _settle(self, name: str, with_data: bool) -> None:
        document = self.document
        if not with_data:
            self._start_settling(document, name, None)
            return
        evaluation = self.actions.groups.evaluation
        assert document.target
        dialog = EvaluateDialog(self.window, 1, document.target.name, evaluation.form)
        dialog.setWindowTitle(f"Test each value of {name} on your data")
        dialog.confirm.setText("Test")
        dialog.note.setText("The model is built and scored once for each value. A few hundred samples are enough.")

        def start() -> None:
            evaluation.form = dialog.form
            self._start_settling(document, name, dialog.form.data())

        dialog.accepted.connect(start)
        dialog.open()

    def _start_settling(self, document: Document, name: str, data: Data | None) -> None:
        search = self.targets.search_of(document)

        def end(result: Settlement | Refusal | None) -> None:
            self._settling = ""
            if isinstance(result, Refusal):
                reason = (obstacles(result.findings) or result.findings)[0]
                search.settlements[name] = Settlement(name, (), None, reason.summary)
            elif result:
                search.settlements[name] = result
                if result.best is not None:
                    search.set_value(name, result.best)
            self.changed.emit()

        self._settling = name
        document.start(SETTLING, partial(settle_guess, name=name, data=data, probe=document.probe()), end, end)
        self.changed.emit()

    def _show_excerpt(self) -> None:
        if self._details.excerpt:
            TextDialog(self.window, "The code that the build runs", self._details.excerpt.text).open()

    def _show_file(self, file: Path, line: int) -> None:
        def read() -> str:
            with suppress(OSError, ValueError, SyntaxError):
                return read_code(str(file))[:LONGEST_FILE]  # The lines of a notebook are those of its code cells.
            return "The file cannot be read as text."

        self.jobs.replace("dialog", read, lambda text: TextDialog(self.window, file.name, text, line).open())


def _equally_fitting(search: ModelSearch) -> set[str]:
    """Returns the names of the library models that fit best. One model that two libraries have counts once."""
    return {name_of(candidate) for candidate in listed_models(search) if candidate.rank == 1}


def _read_status(search: ModelSearch, selected: Candidate) -> DocumentStatus:
    name = name_of(selected)
    if search.is_remembered:
        return DocumentStatus("unchecked", f"You chose {name} last time", "Its code does not run until you build it")
    if not selected.fits:
        return DocumentStatus("warning", f"{name} does not have all the file's names", selected.verdict)
    detail = "It was found by reading the code, without running it"
    return DocumentStatus("unchecked", f"{name} looks like the right model", detail)
