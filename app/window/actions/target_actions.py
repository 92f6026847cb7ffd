"""Chooses the model that a file is judged against: from the picker, a suggestion, dropped code or a pasted error."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from PySide6.QtCore import QObject, Signal
from PySide6.QtWidgets import QWidget

from ....engine.core.candidates import Candidate
from ....engine.probe.interpreters import Interpreter, find_interpreters
from ....engine.targets import catalogue
from ....engine.targets.kinds.user_code import holds_code
from ....engine.targets.resolving import TargetRequest
from ....widgets.common.controls import Action, choose_path
from ....widgets.dialogs.architecture_picker import ArchitecturePicker, Draft
from ....widgets.dialogs.interpreter_dialog import InterpreterDialog
from ..state.document import Document
from ..state.model_search import ModelSearch
from ..state.workspace import Workspace


class TargetActions(QObject):
    page_wanted = Signal()  # The Model page has something to show.

    def __init__(self, window: QWidget, workspace: Workspace) -> None:
        super().__init__(window)
        self.window = window
        self.workspace = workspace
        self.jobs = workspace.jobs
        self._draft = Draft()

    def search_of(self, document: Document) -> ModelSearch:
        search = document.findChild(ModelSearch)
        if not search:
            search = ModelSearch(document, self.workspace.settings)
            search.failed.connect(partial(self._show_page, document))
        return search

    def choose(self, document: Document, request: TargetRequest | None) -> None:
        if request and "\n" not in request.spec:
            self.workspace.settings.remember_model(request.spec)
        self.search_of(document).choose(request)

    def use_code(self, document: Document, code: Path, args: Mapping[str, Any] | None = None) -> None:
        """Shows the models in a folder or file of code. None of it runs until the user agrees on that page."""
        self.search_of(document).look_in(code, args)
        self._show_page(document)

    def pick(self) -> None:
        document = self.workspace.current
        if not document or not document.is_readable:
            return
        detected = document.snapshot.diagnosis.candidates if document.snapshot else []
        # The search finds these classes' arguments again, so the picker must not pass them off as the user's.
        in_code = [replace(candidate, changed={}) for candidate in self.search_of(document).candidates]
        candidates = [*in_code, *(one for one in detected if one.arch not in {other.arch for other in in_code})]
        self.ask("Choose the model", candidates, document.request, partial(self._use_picked, document))

    def pick_folder(self) -> None:
        document = self.workspace.current
        if document:
            title = "The folder with the model's code"
            start = str(document.path.parent)
            choose_path(self.window, title, lambda path: self.use_code(document, Path(path)), "folder", start)

    def ask(
        self,
        title: str,
        candidates: Sequence[Candidate],
        current: TargetRequest | None,
        chosen: Callable[[TargetRequest | None], object],
    ) -> None:
        def show(specs: list[str]) -> None:
            recent = self.workspace.settings.models
            picker = ArchitecturePicker(self.window, title, specs, candidates, recent, current, self._draft)
            picker.chosen.connect(chosen)
            picker.open()

        self.jobs.replace("dialog", catalogue.specs, show)

    def better_model(self, document: Document) -> Action:
        request = self.detected(document)
        if not request or (
            document.request and (request.spec, request.args) == (document.request.spec, document.request.args)
        ):
            has_code = self.search_of(document).code is not None
            return (
                Action("Check the model…", self.page_wanted.emit)
                if has_code
                else Action("Change the model…", self.pick)
            )
        text = "Use the file's model" if document.target else "Use this model"
        if self.needs_other_arguments(document) and request.args:
            text = "Use " + " ".join(f"{name}={value}" for name, value in request.args.items())
        return Action(text, partial(self.choose, document, request))

    def needs_other_arguments(self, document: Document) -> bool:
        detected = self.detected(document)
        chosen = document.request
        return bool(detected and chosen and detected.spec == chosen.spec and detected.args != chosen.args)

    def detected(self, document: Document) -> TargetRequest | None:
        if not document.snapshot:
            return None
        best = [candidate for candidate in document.snapshot.diagnosis.candidates if candidate.rank == 1]
        if not best:
            return None
        if document.target and document.target.found and document.target.found.built.fits:
            return None  # The user's own class fits, so a library's model that resembles it is no better.
        in_use = [candidate for candidate in best if document.target and candidate.arch == document.target.name]
        return request_for(document, (in_use or best)[0])

    def pick_interpreter(self) -> None:
        """Asks for the Python of the model in the user's code, or else for the one that serves every file."""
        document = self.workspace.current
        search = self.search_of(document) if document and document.is_readable else None
        settings = self.workspace.settings

        def use(python: str | None) -> None:
            if search and search.code:
                search.use_python(python)
                return
            settings.python = python
            if search and search.problems:
                search.use_python(None)
            for other in self.workspace.documents:
                if other.source and other.source.package and not other.target:
                    other.load()  # This interpreter may be able to build the folder's model.

        def show(found: list[Interpreter]) -> None:
            dialog = InterpreterDialog(self.window, found, search.python if search and search.code else settings.python)
            dialog.accepted.connect(lambda: use(dialog.path.text().strip() or None))
            dialog.open()

        # Listing an interpreter runs it, and the one in a project's folder came with that project's code.
        near = search.code if search and search.is_agreed else None
        self.jobs.replace("dialog", partial(find_interpreters, near), show)

    def _use_picked(self, document: Document, request: TargetRequest | None) -> None:
        if not request or "\n" in request.spec:
            self.choose(document, request)
            return

        search = self.search_of(document)
        listed = next((one for one in search.candidates if one.arch == request.spec), None)
        if listed and not request.args:
            search.select(listed)
            search.build()
            return

        def use(is_code: bool) -> None:
            if is_code:
                self.use_code(document, Path(request.spec), request.args)
            else:
                self.choose(document, request)

        self.jobs.start("engine", lambda: os.path.exists(request.spec) and holds_code(Path(request.spec)), use)

    def _show_page(self, document: Document) -> None:
        if document is self.workspace.current:
            self.page_wanted.emit()


def request_for(document: Document, candidate: Candidate) -> TargetRequest:
    source = document.revision.source
    if source.config and candidate.arch.startswith("transformers:"):
        return TargetRequest(candidate.arch, config=source.files[0].with_name("config.json"))
    return TargetRequest(candidate.arch, candidate.changed, assumed=frozenset(one.name for one in candidate.guesses))
