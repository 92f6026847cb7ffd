"""Turns the text of an LLVM function into machine code for this processor.

LLVM starts in a twentieth of the time that numba needs, which alone would be longer than most of our jobs.
"""

import ctypes
import threading
from collections.abc import Callable
from functools import cache
from typing import Any

from ...base.interrupts import uninterrupted

# Every loop takes a count, the addresses of its arrays, and room for its totals.
_SIGNATURE = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p)
_lock = threading.Lock()
_engines: list[Any] = []  # An engine owns its machine code, so it must stay alive.


@cache
def can_compile() -> bool:
    """Says whether this processor converts float16 by itself. Others would need routines that a JIT cannot link."""
    with _lock:
        llvm = _llvm()
        return llvm.get_process_triple().startswith(("aarch64", "arm64")) or bool(_features().get("f16c"))


def compile_loop(text: str) -> Callable[[int, Any, Any], None]:
    """Returns the function named `loop` in the text. A call to it releases the GIL."""
    with _lock:
        llvm = _llvm()
        target = llvm.Target.from_triple(llvm.get_process_triple())
        features = _features().flatten() if _features() else ""
        machine = target.create_target_machine(llvm.get_host_cpu_name(), features, jit=True)
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(text), machine)
        engine.finalize_object()
        _engines.append(engine)
        return _SIGNATURE(engine.get_function_address("loop"))


@cache
def _llvm() -> Any:
    with uninterrupted():
        from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding


@cache
def _features() -> Any:
    try:
        return _llvm().get_host_cpu_features()
    except RuntimeError:  # LLVM cannot list them on some ARM systems, where the processor's name is enough.
        return {}
