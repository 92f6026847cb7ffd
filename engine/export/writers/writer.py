"""Defines what a writer says about its format: its names, what it can hold, and how the user loads it."""

from collections.abc import Callable, Mapping
from typing import Any, BinaryIO

from ...base.frameworks import Framework
from ...base.frozen import frozen
from ...core.tensor import Tensor
from .tensor_stream import TensorStream

Write = Callable[[BinaryIO, Any, TensorStream, Mapping[str, str]], None]


@frozen()
class Loader:
    """The call by which a framework reads a format. The snippet shows this text, and the proof runs it."""

    framework: Framework
    name: str  # as the proof names it
    imports: tuple[str, ...]
    call: str  # an expression in which {path} stands for the file
    memory_factor: float = 0  # how many times the file's size it holds in memory; 0 if it maps the file

    def expression(self, path: str) -> str:
        """Returns the call for a path, which is itself given as Python source."""
        return self.call.replace("{path}", path)


@frozen()
class Exporter:
    """Turns a model with its weights into a portable program, in the child process."""

    module: str  # This module of probe/child/programs writes and calls the program.
    packages: tuple[str, ...]  # The user's environment needs these beside torch.
    runtime: str  # This is what runs the program, as the proof names it.
    snippet: str  # This program leaves the runnable in `model`. {path} stands for the file.
    example: str  # These lines call it. {inputs} stands for a dict of the inputs, and {arguments} for a list.
    sample: str  # This expression makes one input from {shape} and {dtype}.


@frozen()
class Writer:
    """For a program or for code, `write` and `loaders` describe the file from which the model gets its weights."""

    name: str  # as --to spells it
    title: str
    suffixes: tuple[str, ...]  # the usual one comes first
    write: Write
    holds: Callable[[Tensor], bool]
    loaders: tuple[Loader, ...]  # the first one serves where no model says which framework is meant
    flat: bool = True  # it holds named tensors, and no nested entries
    framework: Framework | None = None  # whose own format it is
    has_metadata: bool = False
    holds_text: bool = False  # strings may lie among the tensors of a flat file
    needs_its_suffix: bool = False  # its loader refuses a file with any other suffix
    for_pretrained: bool = False  # from_pretrained reads it in a model's folder

    summary: str = ""  # This sentence offers a form that is more than a file of weights.
    is_for_lightning: bool = False  # The weights are wrapped as Lightning's load_from_checkpoint reads them.
    is_code: bool = False  # It is a folder, with the model's code beside the weights.
    exporter: Exporter | None = None

    @property
    def needs_model(self) -> bool:
        """Tells whether the export holds the model itself, and not only its weights."""
        return self.is_code or self.exporter is not None

    @property
    def suffix(self) -> str:
        return self.suffixes[0]

    def loader_for(self, framework: Framework | None) -> Loader:
        """Returns that framework's loader, or the usual one if the framework does not read this format."""
        return next((loader for loader in self.loaders if loader.framework is framework), self.loaders[0])
