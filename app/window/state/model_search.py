"""Holds the search for one document's model: the code that is read, the model being chosen, and how its build went."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from PySide6.QtCore import QObject, Signal

from ....engine.base.findings import Finding, Refusal
from ....engine.core.architecture import Architecture
from ....engine.core.candidates import Argument, Candidate, FoundModel
from ....engine.core.checkpoint import Checkpoint
from ....engine.probe.interpreters import project_interpreter
from ....engine.targets.code.project import split_spec
from ....engine.targets.code.search import Survey, survey
from ....engine.targets.guesses import arguments_for, guesses_of
from ....engine.targets.request import TargetRequest, parse_args
from ....engine.tasks.settle import Settlement
from .code_watch import CodeWatch
from .document import Document
from .jobs import Job
from .settings import CodeChoice, Settings

CODE_SUFFIXES = (".py", ".ipynb")


class ModelSearch(QObject):
    """`draft` is what the Model page shows. It becomes the document's target, and code runs, only through `build`."""

    failed = Signal()  # A build that the user asked for has failed.

    def __init__(self, document: Document, settings: Settings) -> None:
        super().__init__(document)
        self.document = document
        self.settings = settings
        self.code: Path | None = None  # This is the folder or file in which the model is looked for.
        self.survey: Survey | None = None
        self.draft: TargetRequest | None = None
        self.python: str | None = None  # The next build uses this interpreter.
        self.project_python: str | None = None
        self.is_remembered = False  # The draft is the choice of an earlier session.
        self.is_agreed = False  # The user has asked for the draft's class to be built, so its code may run again.
        self.failure: tuple[Finding, ...] = ()
        self.guesses: list[Argument] = []  # These are the guesses of the model that was built last.
        self.choices: dict[str, tuple[Any, ...]] = {}  # These were the possible values of each guess.
        self.settlements: dict[str, Settlement] = {}
        self._built_with: dict[Path | None, str | None] = {}  # An undo returns to the Python of that code.
        self._reading: Job | None = None
        self._read: Checkpoint | None = None  # The survey was started for this source.
        self._followed: TargetRequest | None = None
        self._source: Checkpoint | None = None
        self._target: Architecture | None = None
        self._watch = CodeWatch(self, document.jobs)
        self._watch.edited.connect(self._follow_edit)
        document.changed.connect(self._follow_document)
        document.closed.connect(self._let_go)
        self._recall()
        self._follow_document()

    @property
    def is_reading(self) -> bool:
        return self._reading is not None

    @property
    def is_built(self) -> bool:
        """Says whether the document is judged against just what the page shows."""
        document = self.document
        return document.target is not None and self.draft == document.request and self.python == document.python

    @property
    def problems(self) -> tuple[Finding, ...]:
        is_lost = self.document.has_lost_target and self.draft == self.document.request
        return self.failure or (self.document.target_failure if is_lost else ())

    @property
    def candidates(self) -> list[Candidate]:
        """Returns the classes in the code. A build knows more about those that it tried than reading did."""
        read = list(self.survey.candidates) if self.survey else []
        found = self._found
        if not found:
            return read
        tried = {_identity(one.arch): one for one in (*found.candidates, found.built)}
        merged = [tried.pop(_identity(one.arch), one) for one in read]
        return sorted([*tried.values(), *merged], key=lambda one: not one.fits)

    @property
    def selected(self) -> Candidate | None:
        """Returns the class in the code that was built, or that would be tried first."""
        if found := self._found:
            return found.built
        if not self.draft or not self.code:
            return None
        if self.draft.spec == str(self.code):
            return next(iter(self.candidates), None)
        return next((one for one in self.candidates if _identity(one.arch) == _identity(self.draft.spec)), None)

    @property
    def _found(self) -> FoundModel | None:
        """Returns what the last build found. It stays on the page while the same class is built with a new value."""
        document = self.document
        is_same_class = self.draft and document.request and self.draft.spec == document.request.spec
        return document.target.found if document.target and is_same_class else None

    def look_in(self, code: Path, args: Mapping[str, Any] | None = None) -> None:
        """Turns to other code. Nothing in it runs."""
        self._start_over(code.absolute())
        self.draft = TargetRequest(str(self.code), args or {}, search=True)
        self.document.changed.emit()

    def read(self, *, again: bool = False) -> None:
        """Ranks the classes by reading the code, unless that was done for the file as it is now."""
        source = self.document.source
        if not self.code or not source or (self._read is source and not again):
            return
        self._read = source
        if self._reading:
            self._reading.cancel()

        def end(result: tuple[Survey, Path | None] | Refusal | None) -> None:
            if self._reading is not job:
                return
            self._reading = None
            if isinstance(result, Refusal):
                self.failure = result.findings
            elif result:
                self._show_survey(*result)
            self.document.changed.emit()

        self._reading = job = self.document.jobs.start("target", partial(_read, self.code, source), end, end)

    def select(self, candidate: Candidate) -> None:
        """Puts another class of the code on the page. It needs the user's consent anew, unless it is built already."""
        is_shown = self.selected is not None and _identity(self.selected.arch) == _identity(candidate.arch)
        assert self.draft
        self.draft = replace(self.draft.for_class(candidate.arch), args=self.draft.args if is_shown else {})
        self.failure = ()
        if is_shown and self.is_agreed:
            self.build()  # The user has confirmed this class against its rivals.
            return
        if not is_shown:
            self._forget_values()
        self.document.changed.emit()

    def insist_on(self, candidate: Candidate) -> None:
        """Builds a class that the search has refused because too few names match."""
        assert self.draft
        self.draft = self.draft.for_class(candidate.arch)
        self.build()

    def set_value(self, name: str, value: Any) -> None:
        """Takes the value as the user's word, so that it is no longer a guess."""
        if not self.draft:
            return
        target = self.document.target
        is_guess = name in self.choices and target is not None and value in self.choices[name]
        changes = arguments_for(target, name, value) if target and is_guess else {name: value}
        self._revise(replace(self.draft, args={**self.draft.args, **changes}, assumed=self.draft.assumed - {name}))

    def clear_value(self, name: str) -> None:
        if self.draft and name in self.draft.args:
            others = {key: value for key, value in self.draft.args.items() if key != name}
            self._revise(replace(self.draft, args=others))

    def take_values_from(self, settings_file: Path) -> None:
        if self.draft:
            self._revise(replace(self.draft, config=settings_file))

    def use_python(self, python: str | None) -> None:
        self.python = python
        if self.draft:
            self._revise(self.draft)

    def choose(self, request: TargetRequest | None) -> None:
        """Builds a model that the user has named outright, such as a library's or model.py:Net."""
        self._adopt(request)
        if request and self.code and self.code.is_dir() and not request.path:
            self.draft = replace(request, root=self.code)
        self.build()

    def build(self) -> None:
        """Builds the draft, and judges the file against it. For a model in the user's code, this runs that code."""

        def failed(refusal: Refusal) -> None:
            self.failure = refusal.findings
            self.failed.emit()

        self.is_agreed = True
        self.is_remembered = False
        self.failure = ()
        self.document.python = self._built_with[self.code] = self.python
        self.document.choose_target(self.draft, failed)

    def _revise(self, draft: TargetRequest) -> None:
        self.draft = draft
        self.failure = ()
        if self.is_agreed:
            self.build()
        self.document.changed.emit()

    def _start_over(self, code: Path | None) -> None:
        if self._reading:
            self._reading.cancel()
        self.code = code
        self.survey = None
        self.python = None
        self.project_python = None
        self.failure = ()
        self._reading = None
        self._read = None
        self._watch.clear()
        self._forget_values()

    def _forget_values(self) -> None:
        self.is_agreed = False
        self.is_remembered = False
        self.choices = {}
        self.settlements = {}

    def _adopt(self, request: TargetRequest | None) -> None:
        file = code_file_of(request)
        is_in_code = bool(request and self.code and (file or Path(request.spec[:4096])).is_relative_to(self.code))
        if not is_in_code:
            # The user may have chosen the Python for this very model, but one that came with other code must not run.
            python = self.python if request and not self.code else None
            self._start_over((request.root if request else None) or file)
            self.python = python
        elif request and self.draft and request.spec != self.draft.spec:
            self._forget_values()
        self.draft = request

    def _show_survey(self, found: Survey, python: Path | None) -> None:
        is_first = self.survey is None
        self.survey = found
        self.project_python = str(python) if python else None
        if is_first and not self.is_agreed and not self.is_remembered:
            self.python = self.project_python
        if len(found.candidates) == 1 and not found.candidates[0].fits and not self.is_agreed and self.draft:
            # A search would refuse a class with other names. Named outright, it can have its keys paired.
            self.draft = self.draft.for_class(found.candidates[0].arch)
        self._watch.add(split_spec(candidate.arch)[0] for candidate in found.candidates[:5])

    def _let_go(self) -> None:
        """Frees the file's index, since a closed document's objects stay until the window closes."""
        self._read = self._source = self._target = None

    def _follow_document(self) -> None:
        """Keeps up with a build, an undo or a closed document."""
        document = self.document
        if not document.source:
            self._watch.clear()
            return
        if document.request is not self._followed:
            self._followed = document.request
            if document.request != self.draft and (document.request or not self.code):
                self._adopt(document.request)
                self.is_agreed = True
                document.python = self.python = self._built_with.get(self.code, self.python)
            self._remember()
        is_reloaded = self._source not in (None, document.source)
        self._source = document.source
        if is_reloaded and self.failure and self.is_agreed:
            self.build()
        target = document.target
        if target and target is not self._target:
            self.guesses = guesses_of(target, document.source)
            self.choices |= {guess.name: guess.choices for guess in self.guesses}
            self._watch.add(target.found.files if target.found else ())
        self._target = target

    def _follow_edit(self) -> None:
        self.settlements = {}  # They were measured with the old code.
        if self.is_agreed and self.draft != self.document.request:
            self.build()
        elif self.document.request and (code_file_of(self.document.request) or self.document.request.search):
            self.document.rebuild_target()
        self.failure = ()
        self.read(again=True)

    def _recall(self) -> None:
        choice = self.settings.code_choice(self.document.path)
        if choice and Path(choice.code).exists() and not self.document.request:
            self.code = Path(choice.code)
            config = Path(choice.config) if choice.config else None
            self.draft = TargetRequest(choice.code, parse_args(choice.args), config, search=True).for_class(choice.spec)
            self.python = choice.python or None
            self.is_remembered = True

    def _remember(self) -> None:
        request = self.document.request
        if not request or not self.code:
            self.settings.forget_code(self.document.path)
            return
        args = [f"{name}={value!r}" for name, value in request.args.items()]
        file = code_file_of(request)
        spec = f"{file}:{split_spec(request.spec)[1]}" if file and split_spec(request.spec)[1] else request.spec
        config = str(request.config or "")
        choice = CodeChoice(str(self.document.path), str(self.code), spec, args, self.python or "", config)
        self.settings.remember_code(choice)


def code_file_of(request: TargetRequest | None) -> Path | None:
    """Returns the source file that a request names, as in model.py:Net."""
    if not request or "\n" in request.spec:
        return None
    file, _ = split_spec(request.spec)
    return file.absolute() if file.suffix in CODE_SUFFIXES else None


def _identity(arch: str) -> tuple[Path, str | None]:
    file, name = split_spec(arch)
    return file.absolute(), name


def _read(code: Path, source: Checkpoint) -> tuple[Survey, Path | None]:
    return survey(code, source), project_interpreter(code)
