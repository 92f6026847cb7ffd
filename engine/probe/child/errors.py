"""Words an error of the child for the user."""

from __future__ import annotations

import os
import traceback


def explain(error: BaseException) -> str:
    """Returns the error, with the last line of the user's own code that led to it."""
    text = f"{type(error).__name__}: {error}"
    not_theirs = ("site-packages", "<frozen", os.path.dirname(os.__file__), os.path.dirname(__file__))
    frames = [f for f in traceback.extract_tb(error.__traceback__) if not any(p in f.filename for p in not_theirs)]
    return f"{text} ({os.path.basename(frames[-1].filename)}, line {frames[-1].lineno})" if frames else text
