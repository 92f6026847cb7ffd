"""Holds a merge while it is planned, and its result."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ...core.model_facts import ModelFacts, SettingPath, with_setting
from ...core.tensor import Tensor
from .adapter import Adapter, Layer
from .base_view import BaseView

ASK_THE_LIBRARY = "Choose an interpreter that has the model's library with --python."


@dataclass
class Merge:
    """Describes a planned merge. Its keys are spelled as the base stores them."""

    state: dict[str, Any] = field(default_factory=dict)
    scales: dict[Layer, float] = field(default_factory=dict)  # These are the merged layers', before the strength.
    sources: dict[str, list[str]] = field(default_factory=dict)  # These keys of the adapter went into each key.
    superseded: list[str] = field(default_factory=list)  # These are frozen copies of what the adapter trained whole.
    elsewhere: list[Layer] = field(default_factory=list)  # These layers are for other parts of a pipeline.
    config_changes: dict[str, Any] = field(default_factory=dict)
    sizes: dict[str, int] = field(default_factory=dict)  # Training changed these, such as vocab_size.
    tied_copies: list[str] = field(default_factory=list)  # These tied names are there only for a strict load.
    is_untied: bool = False  # The adapter changed some of the tied names, and not the others.
    model_class: str = ""  # The adapter was trained on this class, if that is known.
    outgrows_config: bool = False  # The adapter brings tensors for which the config's model has no place.
    notes: list[str] = field(default_factory=list)


class Draft:
    """Holds a merge in the making. Its keys are the model's own names, which may differ from the stored ones."""

    def __init__(
        self, adapter: Adapter, view: BaseView, config: Mapping[str, Any], facts: ModelFacts | None, base_name: str
    ) -> None:
        self.adapter = adapter
        self.view = view
        self.config = config
        self.facts = facts
        self.base_name = base_name
        self.base = {key: value for key, value in view.state.items() if isinstance(value, Tensor)}
        self.state = dict(view.state)  # This starts as the base, and becomes the merged model.
        self.sources: dict[str, list[str]] = {}  # These keys of the adapter went into each tensor.
        self.result = Merge(model_class=facts.name if facts else "")

    def configure(self, path: SettingPath, value: Any) -> None:
        changed = with_setting({**self.config, **self.result.config_changes}, path, value)
        self.result.config_changes[path[0]] = changed[path[0]]
