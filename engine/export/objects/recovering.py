"""Makes a target of a pickled model, by writing the code that builds it."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...base.findings import Finding, Refusal
from ...base.progress import report
from ...base.wording import printable, short_list
from ...core.architecture import Architecture
from ...core.checkpoint import Checkpoint
from ...core.tree import Route
from ...probe.client import Probe
from ...probe.handover import memory_shortfall
from ...probe.runner import ProbeFailed
from ..proof import time_to_load
from ..snippets.construction import Construction
from .exporting import loading_request
from .graph import embedded_sources, main_pickle
from .patching import Mends, write_patched

CODES = {
    "unknown-forward": "The file holds a class's layers and not its `forward`, or names a hook whose code is lost. "
    "Generated code raises there, and the model cannot be run or exported as a program.",
    "unwritten-attribute": "A pickled module has an attribute that generated code cannot hold, such as an object or a "
    "large tensor outside the state dict.",
    "no-code": "No code can be written that builds the pickled model.",
}
GENERATED = "generated"  # This stands for the library of a target whose code was written here.


def recovered_target(checkpoint: Checkpoint, route: Route, probe: Probe, model_input: str | None) -> Architecture:
    """Returns the model that lies at `route` in a pickled file. Its `build` holds the generated source."""
    assert checkpoint.pickled
    if why := memory_shortfall(2 * checkpoint.parameter_count):
        raise _no_code(why)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        copy = Path(folder, "model.pt")
        try:
            with copy.open("wb") as file:
                write_patched(file, checkpoint.pickled, Mends())
            report("Reading the model's layers")
            request = loading_request(checkpoint, copy, model_input) | {"route": route}
            answer = probe.run("programs.recovering", request, time_to_load(checkpoint.size, probe))
        except OSError as error:
            raise _no_code(f"a copy cannot be made in the temporary folder ({error.strerror})") from error
        except ProbeFailed as failure:
            why = f"{failure.absent} is not installed" if failure.absent else str(failure).removeprefix("CannotRun: ")
            raise _no_code(why) from failure
    build = {
        "library": GENERATED,
        "name": "build",
        "args": {},
        "source": answer["text"],
        "gaps": {kind: answer[kind] for kind in ("unknown_forwards", "lost_hooks", "left_out")},
        "compared_on": answer["compared_on"],
        "embedded": _embedded_text(checkpoint, answer["unknown_forwards"]),
    }
    return Architecture.from_layout(answer["name"], answer["layout"], build)


def recovered_construction(target: Architecture | None) -> Construction | None:
    """Returns the source of a target that `recovered_target` made, and None for any other."""
    build = target.build if target else None
    if not build or build["library"] != GENERATED:
        return None
    findings = tuple(_gap_findings(build["gaps"]))
    return Construction(
        "build()",
        build["source"],
        None,
        findings=findings,
        reading_matter=build["embedded"],
        compared_on=build["compared_on"],
    )


def require_runnable(target: Architecture) -> None:
    """Refuses a recovered model that would raise at its first call."""
    construction = recovered_construction(target)
    for finding in construction.findings if construction else ():
        if finding.code == "unknown-forward":
            detail = "The model cannot be run without that code. Choose the folder or the file that has it."
            raise Refusal.of(finding.code, finding.title, detail, finding.keys, hint="Name it with --arch.")


def _gap_findings(gaps: dict[str, Any]) -> Iterator[Finding]:
    if classes := tuple(gaps["unknown_forwards"]):
        detail = (
            "The code has each class's layers and settings. Its forward raises NotImplementedError until you write it, "
            "since a guess could run and be wrong."
        )
        title = f"The file does not hold the forward of {short_list(classes, 8)}"
        yield Finding("unknown-forward", "warning", title, detail, classes, is_caveat=True)
    if hooks := tuple(gaps["lost_hooks"]):
        detail = "A hook can change a layer's output, so the code raises NotImplementedError there until you write it."
        title = f"The file does not hold the code of these hooks: {short_list(hooks, 8)}"
        yield Finding("unknown-forward", "warning", title, detail, hooks, is_caveat=True)
    if names := tuple(gaps["left_out"]):
        detail = "They are objects, or large tensors outside the state dict. Set any that the model needs yourself."
        title = f"The code lacks these attributes: {short_list(names, 8)}"
        yield Finding("unwritten-attribute", "warning", title, detail, names, is_caveat=True)


def _embedded_text(checkpoint: Checkpoint, classes: list[str]) -> str:
    assert checkpoint.pickled
    sources = [(name, text) for name, text in embedded_sources(main_pickle(checkpoint.pickled)) if str(name) in classes]
    if not sources:
        return ""
    warning = "# The checkpoint holds this text. Nothing has run or checked it, so read it before you use any of it.\n"
    return "\n\n".join([warning, *(f"# {printable(str(name))}\n{text}" for name, text in sources)])


def _no_code(why: str) -> Refusal:
    detail = f"{why[:1].upper()}{why[1:1000].rstrip('.')}."
    return Refusal.of(
        "no-code",
        "The pickled model cannot be written as code",
        f"{detail} Choose its class or its code.",
        hint="Name it with --arch.",
    )
