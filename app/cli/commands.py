"""Each command, from its arguments to its replies."""

import hashlib
from argparse import Namespace
from collections.abc import Callable, Iterator
from dataclasses import asdict, fields
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any

from ...engine.base.findings import BadRequest, Finding, Refusal, errors_in, obstacles
from ...engine.base.paths import expanded, extended
from ...engine.base.progress import report
from ...engine.base.wording import counted, figure, printable, shape_text
from ...engine.checks.context import Options
from ...engine.checks.diagnosis import diagnose
from ...engine.checks.report import facts
from ...engine.core.tensor import Tensor
from ...engine.export.destination import Destination, names_a_folder
from ...engine.export.staging import require_writable, write_whole
from ...engine.formats.opening import open_checkpoint
from ...engine.probe.client import Probe
from ...engine.probe.interpreters import find_interpreters
from ...engine.stats.training import training_of
from ...engine.targets.resolving import TargetRequest, parse_args
from ...engine.tasks import survey
from ...engine.tasks.average import average
from ...engine.tasks.batch import outcome_of, repair_all
from ...engine.tasks.compare import compare
from ...engine.tasks.evaluate import Data, evaluate_all, parse_image_size, parse_normalization
from ...engine.tasks.folders import with_own_target
from ...engine.tasks.pipeline import examine_pipeline, is_compiled, is_pipeline, parts_of
from ...engine.tasks.pipeline_repair import repair_input
from ...engine.tasks.preparing import with_name
from ...engine.tasks.recipes import parse_inputs
from ...engine.tasks.repair import Repair
from ...engine.tasks.request import Request, everyday_edits, parse_size
from ...engine.tasks.revision import Input
from ...engine.tasks.run import run_model
from ...engine.tasks.statistics import measure
from ...engine.tasks.values import look_up
from .. import desktop
from . import text
from .replies import Reply, attempt, refused


def _request(arguments: Namespace, spec: str | None = None) -> Request:
    given = vars(arguments)
    specs = [spec] if spec else given.get("arch", [])
    if len(specs) > 1 or (not specs and (given.get("arch_arg") or given.get("arch_config"))):
        raise BadRequest.of("bad-request", "Give --arch once")
    target = TargetRequest(specs[0], parse_args(arguments.arch_arg), arguments.arch_config) if specs else None
    names = [field.name for field in fields(Options)]
    options = Options(**{name: given[name] for name in names if given.get(name) is not None})
    keep, drop, rename, metadata = (given.get(name, []) for name in ("keep", "drop", "rename", "metadata"))
    source_model = None
    if given.get("source_arch"):
        source_model = TargetRequest(arguments.source_arch, parse_args(arguments.source_arch_arg))
    elif given.get("source_arch_arg"):
        raise BadRequest.of("bad-request", "--source-arch-arg needs --source-arch")
    return Request(
        target,
        options,
        Probe(given.get("python"), given.get("timeout", 60)),
        weights=given.get("weights"),
        recipe=given.get("recipe"),
        recipe_inputs=parse_inputs(given.get("recipe_input", [])),
        edits=everyday_edits(keep, drop, rename, dict(metadata)),
        source_model=source_model,
        model_input=given.get("input"),
    )


def _destination(arguments: Namespace, request: Request) -> Destination:
    size = parse_size(arguments.shard_size) if arguments.shard_size else None
    out, as_folder = extended(Path(arguments.output)), names_a_folder(arguments.output)
    return Destination(out, arguments.to, size, arguments.force, not arguments.no_verify, request.files, as_folder)


def _paths(arguments: Namespace) -> list[Path]:
    return [path for given in expanded(arguments.paths) for path in survey.checkpoints_in(given)]


def _described(name: str, tensor: Tensor) -> dict[str, Any]:
    return {"name": name, "dtype": tensor.dtype.name, "shape": tensor.shape, "device": tensor.device}


def _inspect(arguments: Namespace) -> Iterator[Reply]:
    checkpoint = open_checkpoint(extended(arguments.paths[0]))
    rows: list[dict[str, Any]] = []
    for name, tensor in checkpoint.tensors.items():
        rows.append(_described(name, tensor) | {"lost": tensor.is_absent})
        if arguments.hash:
            report("Hashing", len(rows), len(checkpoint.tensors))
            digest = hashlib.sha256()
            for chunk in () if tensor.is_absent else tensor.data.chunks():
                digest.update(chunk)
            rows[-1]["sha256"] = None if tensor.is_absent else digest.hexdigest()

    def lines() -> Iterator[str]:
        cells = (
            [r["name"], r["dtype"], shape_text(r["shape"]), r["device"], "lost" if r["lost"] else r.get("sha256", "")]
            for r in rows
        )
        yield from text.table(["name", "dtype", "shape", "device", "sha256" if arguments.hash else ""], cells)
        if checkpoint.modules:
            yield from text.table(["module", "settings"], ([m.name, m.signature] for m in checkpoint.modules))
        yield facts(checkpoint)

    found = [finding.to_json() for finding in checkpoint.findings]
    modules = [module.to_json() for module in checkpoint.modules]
    yield Reply({"format": checkpoint.format, "tensors": rows, "modules": modules, "findings": found}, lines)


def _diagnose(arguments: Namespace) -> Iterator[Reply]:
    request, paths, healthy = _request(arguments), _paths(arguments), {}

    def one(path: Path) -> Iterator[Reply]:
        if is_pipeline(path):
            pipeline = examine_pipeline(path, request.options, arguments.data_parallel_mode, request.probe)
            about_it = f"Pipeline · {counted(len(pipeline.parts), 'part')}"
            lines = partial(text.diagnosis, path, about_it, pipeline.findings, ())
            data = {"path": str(path), "format": "pipeline", **pipeline.to_json()}
            yield Reply(data, lines, bool(errors_in(pipeline.findings)))
            return
        revision = with_own_target(request.open(path), request.probe)
        checkpoint = revision.replay()
        result = diagnose(checkpoint, revision.target, request.options)
        if not obstacles(result.findings):
            healthy[path] = checkpoint.modified
        lines = partial(text.diagnosis, path, facts(checkpoint, result.share), result.findings, result.candidates)
        data = {"path": str(path), "format": checkpoint.format, "healthy": path in healthy, **result.to_json()}
        data["training"] = training_of(revision.source).to_json()
        yield Reply(data, lines, bool(result.errors))

    for path in paths:
        yield from attempt(partial(one, path), path)
    if len(paths) > 1:
        hint = "" if arguments.deep else " (add --deep to look for NaN too)"
        yield Reply(None, lambda: [printable(f"Last healthy checkpoint: {survey.latest(healthy) or 'none'}{hint}")])


def _fix(arguments: Namespace) -> Iterator[Reply]:
    request, paths = _request(arguments), _paths(arguments)
    where = _destination(arguments, request)
    if len(paths) == 1 and is_compiled(paths[0]):
        paths = [part.path for part in parts_of(paths[0])]

    if len(paths) == 1:
        (given,) = request.inputs(paths)
        work = partial(
            repair_input, given, request.options, where, request.probe, arguments.save_recipe, arguments.dry_run
        )
        yield _repaired(paths[0], outcome_of(work))
        return
    if arguments.save_recipe or where.names_a_file:
        title = f"There are {len(paths)} checkpoints"
        raise BadRequest.of("bad-request", title, "OUT must be a folder, with no --save-recipe.")
    for path, outcome in repair_all(request.inputs(paths), request.options, where, request.probe, arguments.dry_run):
        yield _repaired(path, outcome)


def _repaired(path: Path, outcome: Repair | Refusal) -> Reply:
    if isinstance(outcome, Refusal):
        return refused(outcome, path)
    return Reply({"path": str(path), **outcome.to_json()}, partial(text.repair, outcome))


def _stats(arguments: Namespace) -> Iterator[Reply]:
    checkpoint = open_checkpoint(extended(arguments.paths[0]))
    if arguments.csv:
        require_writable(arguments.csv, checkpoint.files, arguments.force)
    result = measure(checkpoint)
    if arguments.csv:
        write_whole(arguments.csv, result.as_csv(), checkpoint.files, arguments.force)
    yield Reply(result.to_json() if arguments.json else None, partial(text.table, result.header, result.cells()))


def _values(arguments: Namespace) -> Iterator[Reply]:
    found = look_up(open_checkpoint(arguments.paths[0]), arguments.key, arguments.slice)
    yield Reply(found.to_json(), lambda: map(printable, found.lines()))


def _diff(arguments: Namespace) -> Iterator[Reply]:
    before, after = map(_request(arguments).open, map(extended, arguments.paths))
    result = compare(before, after, match_names=bool({"renamed-keys", "all"} & set(arguments.accept)))
    yield Reply(result.to_json(), partial(text.comparison, result))


def _average(arguments: Namespace) -> Iterator[Reply]:
    request = _request(arguments)
    inputs = request.inputs(_paths(arguments))
    where = _destination(arguments, request)
    result = average(inputs, arguments.share, request.options, where, request.probe, arguments.dry_run)
    yield Reply(result.to_json(), partial(text.repair, result))


def _evaluate(arguments: Namespace) -> Iterator[Reply]:
    paths = _paths(arguments)
    if len(arguments.arch) not in (1, len(paths)):
        raise BadRequest.of("bad-request", "Give --arch once, or once for each file")
    normalize = parse_normalization(arguments.normalize) if arguments.normalize else None
    size = parse_image_size(arguments.image_size) if arguments.image_size else None
    data = Data(arguments.data, normalize, arguments.batch_size, size)
    requests = [_request(arguments, spec) for spec in arguments.arch]
    inputs = [Input(path, partial(request.open, path)) for path, request in zip(paths, cycle(requests))]
    results: list[dict[str, Any]] = []
    faults: list[Finding] = []
    for path, outcome in evaluate_all(inputs, data, requests[0].options, requests[0].probe):
        if isinstance(outcome, BadRequest):
            raise with_name(outcome, str(path))
        if isinstance(outcome, Refusal):
            results.append({"path": str(path), "accuracy": None, "loss": None, "samples": 0})
            faults += with_name(outcome, str(path)).findings
        else:
            results.append({"path": str(path), **outcome.to_json()})
            faults += with_name(Refusal(outcome.findings), str(path)).findings
    cells = [[r["path"], figure(r["accuracy"]), figure(r["loss"]), r.get("preprocessing", "")] for r in results]
    table = text.table(["file", "accuracy", "loss", "input"], cells)
    reply = {"results": results, "findings": [finding.to_json() for finding in faults]}
    yield Reply(reply, lambda: [*table, *text.findings(faults)], bool(errors_in(faults)))


def _run(arguments: Namespace) -> Iterator[Reply]:
    request = _request(arguments)
    result = run_model(request.open(arguments.paths[0]), request.options, request.probe)
    yield Reply(result.to_json(), partial(text.run, result))


def _interpreters(_: Namespace) -> Iterator[Reply]:
    found = find_interpreters()
    rows = [[one.path, one.versions["python"], one.origin, one.frameworks] for one in found]
    yield Reply({"interpreters": [*map(asdict, found)]}, partial(text.table, ["path", "python", "from", "has"], rows))


def _desktop(arguments: Namespace) -> Iterator[Reply]:
    files = [str(file) for file in (desktop.install() if arguments.action == "install" else desktop.remove())]
    done = "Installed" if arguments.action == "install" else "Removed"
    yield Reply({"files": files}, lambda: [f"{done} {file}" for file in files] or ["Nothing was installed."])


COMMANDS: dict[str, Callable[[Namespace], Iterator[Reply]]] = {
    "inspect": _inspect,
    "diagnose": _diagnose,
    "fix": _fix,
    "stats": _stats,
    "values": _values,
    "diff": _diff,
    "average": _average,
    "evaluate": _evaluate,
    "run": _run,
    "interpreters": _interpreters,
    "desktop": _desktop,
}
