"""Reports a model that takes the weights and may still not be the one that was trained."""

from collections.abc import Iterator

from ...base.findings import Finding, Fix, Severity
from ...base.wording import short_list
from ...core.candidates import Argument
from ...targets.guesses import contradictions_of, guesses_of
from ..check import Check, Stage, has_target
from ..context import CheckContext

CODES = {
    "guessed-settings": "The weights cannot show a setting such as the number of heads, and nothing records it; or "
    "several classes fit equally well. It is an error where the guess would go into a config, code or a program, "
    "until it is accepted.",
    "contradicted-settings": "The checkpoint records other settings or layers than the model was built with. It is "
    "an error where the model would be written as code or as a program, until it is accepted.",
    "unregistered-layers": "The model keeps layers in a plain list or dict. No checkpoint holds their weights, so "
    "they stay random.",
}


def check(context: CheckContext) -> Iterator[Finding]:
    target = context.target
    assert target
    found = target.found
    guesses = guesses_of(target, context.checkpoint)
    rivals = found.rivals if found else ()
    if guesses or rivals:
        yield _guessed(context, guesses, rivals)
    if contradictions := contradictions_of(target, context.checkpoint):
        severity = _severity(context, "contradicted-settings")
        yield Finding(
            "contradicted-settings",
            severity,
            f"The checkpoint was saved from a model that differs from {target.name}",
            f"The weights load, but the outputs will differ: {short_list(contradictions)}.",
            fix=Fix("Export it all the same", (), "review") if severity == "error" else None,
            doubts_target=True,
            is_caveat=True,
        )
    if found and found.unregistered:
        names = short_list(found.unregistered)
        yield Finding(
            "unregistered-layers",
            "warning",
            f"{target.name} keeps layers where no checkpoint can hold them",
            f"The layers in {names} are in a plain list or dict, so their weights were never saved and stay random. "
            "Put them in an nn.ModuleList or an nn.ModuleDict (a CellList in MindSpore), and train again.",
            is_caveat=True,
        )


def _guessed(context: CheckContext, guesses: list[Argument], rivals: tuple[str, ...]) -> Finding:
    assert context.target
    name = context.target.name
    sentences = [_choices_text(guess) for guess in guesses]
    hints = []
    if guesses:
        title = f"{short_list([guess.name for guess in guesses])} of {name} had to be guessed"
        sentences.insert(0, "The weights cannot show this, nothing records it, and a wrong value gives wrong outputs.")
        hints.append(f"State it with --arch-arg {guesses[0].name}=VALUE, or test the values with the settle command.")
    else:
        title = "Several models fit these weights equally well"
    if rivals:
        sentences.append(f"{name} was used, but the weights may as well be those of {short_list(rivals, 5)}.")
        hints.append("Name the right model with --arch FILE.py:Name.")
    severity = _severity(context, "guessed-settings")
    if severity == "error":
        hints.append("To export the guess, pass --accept guessed-settings.")
    return Finding(
        "guessed-settings",
        severity,
        title,
        " ".join(sentences),
        tuple(guess.name for guess in guesses),
        Fix("Export with the guess", (), "review") if severity == "error" else None,
        hint=" ".join(hints),
        doubts_target=True,
        is_caveat=True,
    )


def _choices_text(guess: Argument) -> str:
    others = [repr(value) for value in guess.choices if value != guess.value]
    return f"{guess.name}={guess.value!r} was used" + (
        f", and {short_list(others, 8)} would load too." if others else "."
    )


def _severity(context: CheckContext, code: str) -> Severity:
    """Returns "error" if the export would hold the settings.

    Weights alone are right whatever the settings are. A config, code or a program would state them as facts.
    """
    options = context.options
    assert context.target
    writes_config = bool(options.as_folder and context.target.pretrained)
    is_accepted = code in options.accept or "all" in options.accept
    return "error" if (options.writes_model or writes_config) and not is_accepted else "warning"


CHECK = Check("model_settings", check, Stage.MISFITS, CODES, applies=has_target, after=("missing_keys",))
