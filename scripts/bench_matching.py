"""Converts networks between their real implementations, and judges each result by the model's outputs.

Only names, shapes and known layouts decide: the source model is never run to check or mend a conversion.
Guesses are accepted and counted. The matcher was developed on these pairs; bench_unseen.py has others.
Each model gets seeded random weights, so nothing is downloaded.

Usage: python scripts/bench_matching.py [PATTERN]
"""

import re
import sys
import tempfile
import warnings
from collections import Counter
from itertools import permutations
from pathlib import Path
from typing import Any

import torch
import transformers
from checkpoint_doctor.engine.base.findings import Refusal, errors_in
from checkpoint_doctor.engine.checks.context import Options
from checkpoint_doctor.engine.core.architecture import Architecture
from checkpoint_doctor.engine.edits.guesses import GUESS_CODES
from checkpoint_doctor.engine.export.destination import Destination
from checkpoint_doctor.engine.formats.opening import open_checkpoint
from checkpoint_doctor.engine.probe.child.layout import describe
from checkpoint_doctor.engine.probe.client import Probe
from checkpoint_doctor.engine.tasks.repair.single import repair
from checkpoint_doctor.engine.tasks.revision import Revision
from pairs import text, vision
from pairs.network import Implementation, Inputs, Network

TOLERANCE = 1e-3  # This is a share of the largest output value.
ACCEPTED = ("renamed-keys", "transposed", "folded-batchnorm")  # None of these drops or makes up a weight.


def with_random_weights(implementation: Implementation, inputs: Inputs) -> Any:
    """Builds the model with weights at scales that let every layer reach the output, and with fitting statistics."""
    model = implementation.build().eval()
    for name, parameter in model.named_parameters():
        if parameter.squeeze().ndim > 1:
            parameter.normal_(0, parameter[0].numel() ** -0.5 if len(parameter) > 1 else 0.5)
        else:
            parameter.normal_(0 if "bias" in name else 1, 0.2)
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.train().momentum = 1.0
    implementation.output(model, *inputs)
    return model.eval()


def convert(network: Network, source: Implementation, target: Implementation, folder: Path) -> tuple[str, str]:
    """Returns whether the conversion is right, declined or wrong, with a remark."""
    torch.manual_seed(0)
    inputs = network.inputs()
    original = with_random_weights(source, inputs)
    expected = source.output(original, *inputs)
    checkpoint = open_checkpoint(source.save(original, inputs, folder))
    model = target.build().eval()
    revision = Revision(checkpoint, target=Architecture.from_layout(target.name, describe(model), None))
    where = Destination(folder / "out.pt", verify=False)
    try:
        result = repair(revision, Options(accept=(*ACCEPTED, *GUESS_CODES), weights_only=True), where, Probe())
    except Refusal as refusal:
        return "declined", " ".join(finding.code for finding in errors_in(refusal.findings) if not finding.is_faithful)
    model.load_state_dict(torch.load(where.out))
    error = float((target.output(model, *inputs) - expected).abs().max() / expected.abs().max())
    doubts = [finding.code for finding in result.diagnosis.findings if finding.withdrawn_by_run]
    return "right" if error < TOLERANCE else "wrong", " ".join([f"{error:.0e}", *doubts])


def main(pattern: str = "") -> None:
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.set_grad_enabled(False)
    outcomes: Counter[str] = Counter()
    guessed = 0
    for network in (*vision.NETWORKS, *text.NETWORKS):
        for source, target in permutations(network.implementations, 2):
            title = f"{network.name}: {source.name} → {target.name}"
            if not target.is_target or not re.search(pattern, title):
                continue
            with tempfile.TemporaryDirectory() as folder:
                outcome, remark = convert(network, source, target, Path(folder))
            outcomes[outcome] += 1
            guessed += "unconfirmed" in remark
            print(f"{outcome:9}{title}  ({remark})", flush=True)
    print(f"{outcomes.total()} pairs, {guessed} of them converted with an accepted guess")
    for outcome in ("right", "declined", "wrong"):
        print(f"{outcome:9}{outcomes[outcome]:4} {outcomes[outcome] / max(outcomes.total(), 1):7.1%}")


if __name__ == "__main__":
    main(*sys.argv[1:])
