"""Defines what a page tells the window about itself, and what the window gives to a page."""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple, Protocol, TypeVar

from PySide6.QtCore import QObject, Signal
from PySide6.QtWidgets import QWidget

from ....engine.base.frozen import frozen
from ....widgets.common.controls import Action, free_elsewhere
from ..actions.window_actions import WindowActions
from ..state.document import Document
from ..state.standing import DocumentStatus
from ..state.workspace import Workspace

P = TypeVar("P", bound="Page")
_NOTHING = object()


class PageFinder(Protocol):
    def __call__(self, kind: type[P]) -> P: ...


@frozen()
class PageContext:
    window: QWidget
    workspace: Workspace
    actions: WindowActions
    find: PageFinder  # It works once every page has been built, so a constructor cannot use it.


class Subject(NamedTuple):
    """Names what a page is about, for the top of the sidebar and for the status bar."""

    name: str
    facts: str  # The facts are joined by " · ", and the sidebar shows the first two.
    icon: str = "file"


class Page(QObject):
    """A page of the window.

    A subclass sets `title` and `icon`, builds `view` in its constructor, and implements `is_available` and `fill`.
    The other methods change the header and the sidebar while the page is in view. Each `document` is the current one.
    """

    wanted = Signal()
    changed = Signal()  # A page emits this when its own state changes, and the window then draws itself again.

    title: str
    icon: str
    shows_model: ClassVar[bool] = True  # The header then has the button that chooses the model.
    is_about_one_file: ClassVar[bool] = False  # Such a page is not listed for a folder until a file is visited.
    view: QWidget

    def __init__(self, context: PageContext) -> None:
        super().__init__(context.window)
        self.window = context.window
        self.workspace = context.workspace
        self.actions = context.actions
        self.find = context.find
        self._shown: dict[str, object] = {}

    @property
    def document(self) -> Document:
        assert self.workspace.current
        return self.workspace.current

    def is_available(self, document: Document) -> bool:
        """Says whether the page has something to show. The sidebar lists only the pages that do."""
        raise NotImplementedError

    def fill(self, document: Document) -> None:
        """Updates the view. It is called after every change while the page is in view, so use `is_new` here."""
        raise NotImplementedError

    def opens_first(self, documents: Sequence[Document]) -> bool:
        """Says whether documents that were just opened together should open on this page."""
        return False

    def status(self, document: Document) -> DocumentStatus | None:
        """Returns the page's own headline, or None to show the document's."""
        return None

    def next_step(self, document: Document) -> Action | None:
        """Returns what the filled button does, or None for the document's next step."""
        return None

    def other_step(self, document: Document) -> Action | None:
        """Returns what a plain button beside the filled one does, or None to show no such button."""
        return None

    def subject(self, document: Document) -> Subject | None:
        """Returns what the page is about, or None if it is about the document."""
        return None

    def show(self) -> None:
        """Brings this page into view. If it is not available yet, it is shown as soon as it is."""
        self.wanted.emit()

    def is_new(self, part: str, content: object) -> bool:
        """Says whether `content` differs from what this part of the page showed last, and remembers it."""
        if self._shown.get(part, _NOTHING) == content:
            return False
        free_elsewhere(self._shown.get(part))
        self._shown[part] = content
        return True

    def forget(self) -> None:
        """Makes the next `fill` draw everything again, as a change of theme needs."""
        free_elsewhere(*self._shown.values())
        self._shown.clear()
