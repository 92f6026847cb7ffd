"""Measures a language model's loss on plain English, with the tokenizer that lies beside its weights."""

from __future__ import annotations

import math
import os
from typing import Any

import numpy as np

from .runnable import Runnable
from .samples import weights_of

TEXT = (
    "The village lies at the foot of a long hill, where the river turns to the south. In the morning the children "
    "walk to school along the main road, and the shops open their doors one after another. Most of the people who "
    "live there work on farms or in the nearest town, which is about half an hour away by bus. When the weather is "
    "good, they like to sit outside in the evening and talk about what has happened during the day."
)
MASK_EVERY = 7
FEWEST_WORDS = 32
TOKENIZER_FILES = ("tokenizer.json", "tokenizer.model", "spiece.model", "vocab.json", "vocab.txt")


def text_loss(model: Runnable, folder: str, outputs: list[Any]) -> dict[str, Any] | None:
    """Returns the loss, or the reason why there is none. Returns None for a model that predicts no tokens."""
    logits = next((output for output in outputs[:1] if output.ndim == 3), None)
    # A table of positions may have as many rows as the model is wide, and one of token types as it has labels.
    tables = [shape for _, shape in weights_of(model, "Embedding") if shape[0] != shape[-1] and shape[0] > FEWEST_WORDS]
    if logits is None or all(shape[0] != logits.shape[-1] for shape in tables):
        return None
    names = list(model.signature().parameters)
    if names[:1] != ["input_ids"] and hasattr(model.model, "main_input_name"):  # Its input is sound or an image.
        return None
    if "decoder_input_ids" in names:
        return {"why_not": "it has an encoder and a decoder, and so no one task to be scored on"}
    if not any(os.path.isfile(os.path.join(folder, name)) for name in TOKENIZER_FILES):
        return {"why_not": "no tokenizer lies beside the weights"}
    try:
        from transformers import AutoTokenizer

        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False, local_files_only=True)
        return {"loss": _loss(model, tokenizer), "chance": math.log(logits.shape[-1])}
    except Exception as error:  # The layers' figures are still worth having.
        return {"why_not": f"{type(error).__name__}: {str(error)[:200].strip().rstrip('.')}"}


def _loss(model: Runnable, tokenizer: Any) -> float | None:
    config = getattr(model.model, "config", None)
    longest = getattr(config, "max_position_embeddings", None) or getattr(config, "block_size", None) or 0
    ids = np.array(tokenizer(TEXT)["input_ids"], "int64")[: longest - 2 if longest > 8 else None]
    given = ids.copy()
    if type(model.model).__name__.endswith(("ForMaskedLM", "ForPreTraining")):
        places = asked = np.arange(3, len(ids) - 1, MASK_EVERY)
        given[places] = tokenizer.mask_token_id
    else:
        places, asked = np.arange(len(ids) - 1), np.arange(1, len(ids))
    output = model.floats_in(model.call([model.tensor(given[None])], {}))[0]
    scores = model.array(output)[0, places].astype(float)
    with np.errstate(all="ignore"):
        scores -= scores.max(1, keepdims=True)
        loss = float((np.log(np.exp(scores).sum(1)) - scores[np.arange(len(places)), ids[asked]]).mean())
    return loss if math.isfinite(loss) else None
