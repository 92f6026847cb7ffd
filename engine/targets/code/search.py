"""Finds the model for a checkpoint in the user's code: first by reading it, and then by building the candidates."""

import ast
import json
import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...base.findings import BadRequest, Refusal
from ...base.frozen import frozen
from ...base.progress import report
from ...base.wording import counted
from ...core.architecture import Architecture
from ...core.candidates import Candidate, FoundModel, Source
from ...core.checkpoint import Checkpoint
from ...probe.child.user_code.settings import MAKE, RECORD, has_mark
from ...probe.client import Probe
from ...probe.interpreters import project_interpreter
from ...probe.runner import ProbeFailed
from ..request import bad_target, unbuilt
from .alternatives import alternatives, registered
from .describing import as_built, as_read, nested
from .evaluating import Options
from .models import named_model
from .project import Project, root_of, split_spec
from .ranking import Match, add_evidence, match_of, rank, views_of
from .records import chosen_record, settings_files, stored_record
from .starts import Proposer, Start

LEAST_SHARE = 0.5  # A model that takes fewer of the keys is not the checkpoint's, unless it has all of its shapes.
MOST_LISTED = 6
_last_search: dict[str, tuple[list[Any], Any]] = {}  # The saves of one run all ask the same question.


@frozen()
class Survey:
    """What reading the code shows. Nothing has run, so sizes are not solved and guesses are not known yet."""

    candidates: tuple[Candidate, ...]
    root: Path
    python_files: int
    notebooks: int


def survey(
    path: Path, checkpoint: Checkpoint, args: Mapping[str, Any] | None = None, settings_file: Path | None = None
) -> Survey:
    """Ranks the models of a folder or a file, and runs none of its code."""
    search = _Search(path, None, checkpoint, args or {}, settings_file)
    listed = zip(search.matches, search.starts, strict=True)
    candidates = [as_read(search.arch(match), match, starts[0]) for match, starts in listed]
    ranked = (replace(candidate, rank=rank) for rank, candidate in enumerate(candidates, 1))
    paths = search.project.code_paths
    notebooks = sum(path.endswith(".ipynb") for path in paths)
    return Survey(tuple(ranked), Path(search.project.root), len(paths) - notebooks, notebooks)


def find_model(
    spec: str,
    args: Mapping[str, Any],
    settings_file: Path | None,
    checkpoint: Checkpoint,
    probe: Probe,
    *,
    solve: bool,
    root: Path | None = None,
) -> Architecture:
    """Builds the model that fits best. A named class keeps its own defaults, unless `solve` is set."""
    path, name = split_spec(spec)
    if not path.exists():
        raise bad_target(f"There is no file {path}")
    search = _Search(path, name, checkpoint, args, settings_file, solve=solve or settings_file is not None, root=root)
    return search.run(probe)


class _Search:
    def __init__(
        self,
        path: Path,
        name: str | None,
        checkpoint: Checkpoint,
        args: Mapping[str, Any],
        settings_file: Path | None,
        *,
        solve: bool = True,
        root: Path | None = None,
    ) -> None:
        self.path = path
        self.label = os.path.basename(os.path.abspath(path))
        self.name = name
        self.checkpoint = checkpoint
        self.views = views_of(checkpoint)
        self.project = Project(root_of(root or path))
        self.as_named: Start | None = None
        file = None if path.is_dir() else os.path.abspath(path)
        if name and file and not solve:
            alone = Project(root_of(path), only=Path(file))
            start = Proposer(match_of(named_model(alone, file, name), self.views), Options(alone), args).as_named()
            made_up = [start.values[key] for key in start.named(Source.DEFAULT) if key not in start.defaults]
            if not start.unknown and not any(has_mark(value, MAKE, RECORD) for value in made_up):
                # Nothing is left to find, so no other file is searched.
                self.project, self.as_named = alone, start
        if name and file:
            self.matches = [match_of(named_model(self.project, file, name), self.views)]
            self.matches[0].views = list(range(len(self.views)))
            add_evidence(self.matches[0], checkpoint)
            self.matches[0].is_named |= not solve
        else:
            self.matches = rank(self.project, checkpoint, self.views, file)
        self.records = [chosen_record(settings_file)] if settings_file else settings_files(self.project, checkpoint)
        self.options = Options(self.project)
        self.stored = stored_record(checkpoint)
        self.proposers = [Proposer(match, self.options, args) for match in self.matches]
        self.starts = []
        for done, proposer in enumerate(self.proposers):
            report("Collecting arguments", done, len(self.proposers))
            self.starts.append(proposer.starts(self.stored, self.records, checkpoint))

    def arch(self, match: Match) -> str:
        """Returns the target that names this model, spelled from the path that the user gave."""
        file = self.path / self.project.relative(match.model.file.path) if self.path.is_dir() else self.path
        return f"{file}:{match.model.short_name}"

    def run(self, probe: Probe) -> Architecture:
        if not self.matches:
            raise self._no_models()
        if not self.name and not self.views[0].shapes:
            raise bad_target(f"{self.checkpoint.path.name} holds no weights, so no model can be found for it")
        job = self._job(probe)
        try:
            reply = _ask(
                probe, job, self._timeout(probe), f"Building {self.name}" if self.name else "Trying the models"
            )
        except ProbeFailed as failure:
            raise unbuilt(
                self._title(self.matches[0]) if self.name else f"The code in {self.label}", failure
            ) from failure
        answer = ast.literal_eval(reply["literal"])
        built = answer["built"]
        reports = answer["reports"][:MOST_LISTED]
        ranks = [1 if one is reports[0] or one["candidate"] in answer["rivals"] else 2 for one in reports]
        candidates = [self._candidate(one, rank) for one, rank in zip(reports, ranks, strict=True)]
        match = self.matches[built["candidate"]]
        if "error" in built:
            raise self._unbuilt(built)
        if not self.name and built["share"] < LEAST_SHARE and not built["same_shapes"]:
            raise self._nothing_fits(answer["reports"])
        absent = {one["candidate"]: f" (which needs {one['absent']})" for one in answer["reports"] if one.get("absent")}
        rivals = [self.arch(self.matches[number]) + absent.get(number, "") for number in answer["rivals"]]
        used = [origin.path for origin in self._start(built).origins.values() if origin.path]
        found = FoundModel(
            self._candidate(built, 1),
            tuple(sorted(candidates, key=lambda candidate: candidate.rank)),
            tuple(rivals),
            tuple(built["contradictions"]),
            tuple(built["unregistered"]),
            tuple(Path(file) for file in dict.fromkeys([*built["files"], *used]) if os.path.isfile(file)),
        )
        build = job["candidates"][built["candidate"]]["build"]
        build = {**build, "args": nested(built["given"]), "settings": repr(built["given"])}
        return replace(Architecture.from_layout(self._title(match), reply["layout"], build), found=found)

    def _job(self, probe: Probe) -> dict[str, Any]:
        candidates = []
        for match, proposer, starts in zip(self.matches, self.proposers, self.starts, strict=True):
            if not match.is_likely:
                break
            model = match.model
            common = {
                "name": model.name,
                "line": model.node.lineno,
                "framework": model.framework,
                "globals": [*proposer.global_sizes, *proposer.global_options],
                "registered": registered(model, starts),
            }
            candidates.append(
                {
                    **common,
                    "build": {**common, "library": model.file.path, "root": self.project.root},
                    "file": model.file.path,
                    "score": match.score,
                    "link": match.link,
                    "views": match.views,
                    "loads_files": model.loads_files,
                    "takes_any_keyword": model.takes_any_keyword,
                    "options": alternatives(model, starts, self.checkpoint),
                    "stored": Proposer(match, self.options, {}).stored_values(self.stored),
                    "starts": [proposer.request(start, number, starts) for number, start in enumerate(starts)],
                }
            )
        modules = [one for one in self.checkpoint.modules if one.model == self.checkpoint.weights.name]
        return {
            "root": self.project.root,
            "views": [{"shapes": {k: tuple(s) for k, s in v.shapes.items()}, "outside": v.outside} for v in self.views],
            "candidates": candidates,
            "as_named": self.as_named and self.proposers[0].request(self.as_named, -1, []),
            "pickled": {re.sub(r"^module(\.|$)", "", one.path): (one.kind, dict(one.settings)) for one in modules},
            "seconds": probe.timeout / (10 if self.as_named else 3),
            "clock_seconds": self._timeout(probe) / 2,
        }

    def _timeout(self, probe: Probe) -> float:
        """Returns the search's limit in seconds.

        The user's limit is for building one model, and a search builds many.
        """
        return probe.timeout if self.as_named else 3 * probe.timeout

    def _start(self, result: dict[str, Any]) -> Start:
        return (
            self.as_named
            if result["start"] < 0 and self.as_named
            else self.starts[result["candidate"]][result["start"]]
        )

    def _candidate(self, result: dict[str, Any], rank: int) -> Candidate:
        arch = self.arch(self.matches[result["candidate"]])
        shapes = self.views[result.get("view", 0)].shapes
        return replace(as_built(arch, self._start(result), result, shapes), rank=rank)

    def _title(self, match: Match) -> str:
        file = match.model.file.path
        return (
            f"{self.project.relative(file) if self.path.is_dir() else os.path.basename(file)}:{match.model.short_name}"
        )

    def _unbuilt(self, result: dict[str, Any]) -> Refusal:
        own = project_interpreter(self.path) if result["absent"] else None
        advice = f"The project has an environment of its own, whose interpreter is {own}." if own else ""
        failure = ProbeFailed(result["error"], result["absent"])
        return unbuilt(self._title(self.matches[result["candidate"]]), failure, advice)

    def _no_models(self) -> Refusal:
        detail = "No class there derives from nn.Module or from MindSpore's Cell."
        if unreadable := self.project.unreadable:
            path, reason = next(iter(unreadable.items()))
            detail += f" {counted(len(unreadable), 'file')} could not be read, such as {Path(path).name}: {reason}."
        return bad_target(f"{self.label} defines no model", detail)

    def _nothing_fits(self, reports: list[dict[str, Any]]) -> Refusal:
        """Returns the refusal. If the model whose names match best could not be built, that is its reason."""
        unbuilt_first = (one for one in reports if one["candidate"] == 0 and "error" in one and self.matches[0].score)
        nearest = next(unbuilt_first, reports[0])
        match = self.matches[nearest["candidate"]]
        if "error" in nearest:
            return self._unbuilt(nearest)
        detail = f"The nearest is {self._title(match)}. {self._candidate(nearest, 1).verdict}."
        hint = "To compare the weights with one model all the same, name it: --arch FILE.py:Name."
        return BadRequest.of("bad-target", f"No model in {self.label} fits these weights", detail, hint=hint)


def _ask(probe: Probe, job: dict[str, Any], timeout: float, label: str) -> Any:
    """Runs the search in the child, unless it was just asked the same and no file that it used has changed."""
    literal = repr(job)
    question = json.dumps([probe.python, literal])
    stamps, reply = _last_search.get(question, ([], None))
    if reply and stamps == _stamps(reply):
        return reply
    report(label)
    reply = probe.run("model_search.finding", {"literal": literal}, timeout, label)
    _last_search.clear()
    if "layout" in reply:
        _last_search[question] = _stamps(reply), reply
    return reply


def _stamps(reply: Any) -> list[Any]:
    files = sorted({file for one in ast.literal_eval(reply["literal"])["reports"] for file in one["files"]})
    return [hash(Path(file).read_bytes()) if os.path.isfile(file) else None for file in files]
