"""checkpoint-doctor evaluate"""

from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from itertools import cycle
from typing import Any

from ....engine.base.findings import BadRequest, Finding, Refusal, errors_in
from ....engine.base.wording import figure
from ....engine.tasks.fixing.bare_weights import with_name
from ....engine.tasks.revision import Input
from ....engine.tasks.run.evaluate import Data, evaluate_all, parse_image_size, parse_normalization
from .. import text
from ..replies import Reply
from ..translating import paths_of, request_of


def replies(arguments: Namespace) -> Iterator[Reply]:
    paths = paths_of(arguments)
    if len(arguments.arch) not in (0, 1, len(paths)):
        raise BadRequest.of("bad-request", "Give --arch once, or once for each file")
    normalize = parse_normalization(arguments.normalize) if arguments.normalize else None
    size = parse_image_size(arguments.image_size) if arguments.image_size else None
    data = Data(arguments.data, normalize, arguments.batch_size, size)
    requests = [request_of(arguments, spec) for spec in arguments.arch or [None]]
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
    taken_of = [line for result in results for line in text.wrapped(result.get("weights", ""))]
    reply = {"results": results, "findings": [finding.to_json() for finding in faults]}
    yield Reply(reply, lambda: [*table, *taken_of, *text.findings(faults)], bool(errors_in(faults)))
