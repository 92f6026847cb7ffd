"""What every edit is. The edits themselves are in `engine.edits`."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar


class Edit(ABC):
    """A frozen dataclass of JSON values. `op` and the field names are part of the recipe format."""

    op: ClassVar[str]

    @abstractmethod
    def apply(self, checkpoint: Any) -> Any:
        """From one Checkpoint, a type of the layer above, to another."""
