"""Handles the signals that stop a command, and holds them back at the moments when they have to wait."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

# Ctrl+C, kill, a closed terminal, and Windows' Ctrl+Break.
SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)]


def on_interrupt(handler: Callable[[int, FrameType | None], object]) -> None:
    """Installs a handler for each signal that stops a command. One that is ignored, as under nohup, stays so."""
    for number in SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, handler)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Holds signals back during the block. A signal that arrives meanwhile takes effect afterwards."""
    if threading.current_thread() is not threading.main_thread():  # the only one that Python interrupts
        yield
        return
    arrived: list[int] = []
    handlers = {number: handler for number in SIGNALS if (handler := signal.getsignal(number)) is not None}
    for number in handlers:
        signal.signal(number, lambda received, _: arrived.append(received))
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if arrived:
            signal.raise_signal(arrived[0])
