"""Choosing the model that a file is judged against: from the picker, a suggestion, a dropped file or a pasted error."""

import ast
from collections.abc import Callable
from functools import partial
from pathlib import Path

from PySide6.QtWidgets import QWidget

from ....engine.base.findings import BadRequest
from ....engine.probe.interpreters import Interpreter, find_interpreters
from ....engine.targets import catalogue
from ....engine.targets.identify import Candidate
from ....engine.targets.resolving import TargetRequest
from ....widgets.dialogs.architecture_picker import ArchitecturePicker, Draft
from ....widgets.dialogs.interpreter_dialog import InterpreterDialog
from ....widgets.views.diagnosis.findings_view import Action
from ..state.document import Document
from ..state.workspace import Workspace


class TargetActions:
    def __init__(self, window: QWidget, workspace: Workspace) -> None:
        self.window = window
        self.workspace = workspace
        self.jobs = workspace.jobs
        self._draft = Draft()

    def choose(self, document: Document, request: TargetRequest | None) -> None:
        if request and "\n" not in request.spec:
            self.workspace.settings.remember_model(request.spec)
        document.choose_target(request)

    def use_file(self, document: Document, path: Path) -> None:
        """A model's code is run only once the user has picked a name in it."""
        if path.suffix == ".py":
            self.pick(path)
        else:
            self.choose(document, TargetRequest(str(path)))

    def pick(self, model_file: Path | None = None) -> None:
        document = self.workspace.current
        if document and document.is_readable:
            self.ask(document, "Choose the model", document.request, partial(self.choose, document), model_file)

    def ask(
        self,
        document: Document,
        title: str,
        current: TargetRequest | None,
        chosen: Callable[[TargetRequest | None], object],
        model_file: Path | None = None,
    ) -> None:
        def show(specs: list[str]) -> None:
            candidates = document.snapshot.diagnosis.candidates if document.snapshot else []
            recent = self.workspace.settings.models
            picker = ArchitecturePicker(self.window, title, specs, candidates, recent, current, self._draft)
            picker.chosen.connect(chosen)
            picker.model_file_chosen.connect(
                lambda path: self.jobs.replace("dialog", partial(_definitions, path), picker.offer)
            )
            picker.finished.connect(lambda: self.jobs.cancel("dialog"))
            picker.open()
            if model_file:
                picker.use_file(str(model_file))

        self.jobs.replace("dialog", catalogue.specs, show)

    def better_model(self, document: Document) -> Action:
        request = self.detected(document)
        if not request or request == document.request:
            return Action("Change the model…", self.pick)
        text = "Use the file's model" if document.target else "Use this model"
        if self.needs_other_arguments(document) and request.args:
            text = "Use " + " ".join(f"{name}={value}" for name, value in request.args.items())
        return Action(text, partial(self.choose, document, request))

    def needs_other_arguments(self, document: Document) -> bool:
        detected = self.detected(document)
        chosen = document.request
        return bool(detected and chosen and detected.spec == chosen.spec and detected != chosen)

    def detected(self, document: Document) -> TargetRequest | None:
        if not document.snapshot:
            return None
        best = [candidate for candidate in document.snapshot.diagnosis.candidates if candidate.rank == 1]
        if not best:
            return None
        in_use = [candidate for candidate in best if document.target and candidate.arch == document.target.name]
        return _request_for(document, (in_use or best)[0])

    def pick_interpreter(self) -> None:
        request = self.workspace.current.request if self.workspace.current else None
        model = Path(request.spec.rpartition(":")[0]) if request and ".py:" in request.spec else None
        settings = self.workspace.settings

        def use(python: str) -> None:
            settings.python = python
            for document in self.workspace.documents:
                if document.source and document.source.package and not document.target:
                    document.load()  # this interpreter may be able to build the folder's model

        def show(found: list[Interpreter]) -> None:
            dialog = InterpreterDialog(self.window, found, settings.python)
            dialog.accepted.connect(lambda: use(dialog.path.text().strip()))
            dialog.open()

        self.jobs.replace("dialog", lambda: find_interpreters(model), show)


def _request_for(document: Document, candidate: Candidate) -> TargetRequest:
    source = document.revision.source
    if source.config and candidate.arch.startswith("transformers:"):
        return TargetRequest(candidate.arch, config=source.files[0].with_name("config.json"))
    return TargetRequest(candidate.arch, candidate.changed)


def _definitions(path: Path) -> list[str]:
    """The classes and functions of a model file, found without running it."""
    try:
        body = ast.parse(path.read_bytes()).body
    except (OSError, SyntaxError, ValueError) as error:
        raise BadRequest.of("bad-target", f"{path.name} cannot be read as Python", f"{error}.") from error
    named = [node for kind in (ast.ClassDef, ast.FunctionDef) for node in reversed(body) if isinstance(node, kind)]
    return [f"{path}:{node.name}" for node in named if not node.name.startswith("_")]
