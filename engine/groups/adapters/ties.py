"""Settles the tensors that a model ties, such as an embedding and a head, after an adapter has changed one of them."""

from collections.abc import Iterator, Mapping
from typing import Any

from ...base.wording import short_list
from ...core.model_facts import ModelFacts
from ...core.tensor import Tensor
from .adapter import cannot_merge
from .arithmetic import have_same_values
from .draft import ASK_THE_LIBRARY, Draft

_LANGUAGE_TASKS = ("CAUSAL_LM", "SEQ_2_SEQ_LM")


def ties_in_use(base: Mapping[str, Tensor], facts: ModelFacts | None, changed: set[str]) -> list[list[str]]:
    """Returns the groups of names that are one tensor once the base is loaded, and of which one is to be changed.

    A loader does not tie two names whose stored values differ, whatever the config says.
    """
    groups: list[list[str]] = []
    for tie in facts.ties if facts else _shared_storage(base):
        names = [name for name in tie if name in base]
        if changed.intersection(names):
            groups += _with_equal_values(names, base)
    return groups


def require_no_hidden_tie(draft: Draft) -> None:
    """Stops where a token table of an unknown model changes, since its loader may tie another table to it."""
    config = draft.adapter.config
    is_language_model = config.task in _LANGUAGE_TASKS or config.recorded_class.endswith(("LM", "LMHeadModel"))
    if draft.adapter.holds_its_base or draft.config.get("tie_word_embeddings") is False:
        return
    embeddings = {layer.keys["down"] for layer in draft.adapter.layers if layer.is_embedding}
    matrices = [tensor for tensor in draft.base.values() if len(tensor.shape) == 2]
    tokens = draft.config.get("vocab_size") or max((tensor.shape[0] for tensor in matrices), default=0)
    for name, sources in draft.sources.items():
        old = draft.base.get(name)
        if not old or len(old.shape) != 2 or (old.shape[0] != tokens and embeddings.isdisjoint(sources)):
            continue
        has_twin = sum(tensor.shape == old.shape for tensor in matrices) > 1
        if "model_type" in draft.config or (is_language_model and not has_twin):
            title = f"The adapter changes {name}, and nothing here can tell what the model ties to it"
            detail = (
                "A tied head would change along with it, which it did not do in training. Give the base as a "
                "folder with its config.json, of a model that an installed library knows."
            )
            raise cannot_merge("unsupported-adapter", title, detail, sources, ASK_THE_LIBRARY)


def settle_ties(draft: Draft, ties: list[list[str]]) -> None:
    """Unties the names that now differ, since the result must compute what the adapted model did."""
    parted = [names for names in ties if not _are_still_alike(names, draft.state)]
    draft.result.is_untied = bool(parted)
    for names in ties:
        if names not in parted:
            draft.state.update(dict.fromkeys(names, draft.state[names[0]]))
    for names in parted:
        draft.result.notes.append(f"The adapter treats {short_list(names)} differently, so they are no longer tied.")
    if not draft.facts:
        return
    for names in _shared_storage(draft.base):  # The head of a class other than the trained one follows its table.
        table = next((name for name in names if name in draft.facts.slots), names[0])
        draft.state.update({name: draft.state[table] for name in names if name not in draft.facts.slots})
    if parted and not draft.facts.untying:
        changed = next(name for name in parted[0] if name in draft.sources)
        title = f"The adapter changes {changed} alone, one of several tables that {draft.facts.name} ties together"
        detail = "They cannot be untied without changing what the model computes. Keep the adapter beside its base."
        raise cannot_merge("unsupported-adapter", title, detail, draft.sources[changed])
    for path in draft.facts.untying if parted else ():
        draft.configure(path, False)
    # A name that is still tied is written only where it lets the file be loaded strictly.
    if not parted and draft.view.has_own_names:
        draft.result.tied_copies = draft.view.left_to_ties
    elif not parted:
        for name in draft.view.left_to_ties:
            _leave_to_its_tie(draft, name)


def _leave_to_its_tie(draft: Draft, name: str) -> None:
    tensor = draft.state.pop(name)
    twin = next((key for key in draft.view.homes if draft.state[key] is tensor), name)
    if name in draft.sources:
        draft.sources.setdefault(twin, []).extend(draft.sources[name])


def _with_equal_values(names: list[str], base: Mapping[str, Tensor]) -> Iterator[list[str]]:
    while names:
        equal = [name for name in names if have_same_values(base[names[0]], base[name])]
        names = [name for name in names if name not in equal]
        if len(equal) > 1:
            yield equal


def _shared_storage(base: Mapping[str, Tensor]) -> list[list[str]]:
    names: dict[object, list[str]] = {}
    for key, tensor in base.items():
        if tensor.count:
            names.setdefault((tensor.data, tensor.shape), []).append(key)
    return [keys for keys in names.values() if len(keys) > 1]


def _are_still_alike(names: list[str], state: Mapping[str, Any]) -> bool:
    return all(have_same_values(state[names[0]], state[name], tolerance=1e-6) for name in names[1:])
