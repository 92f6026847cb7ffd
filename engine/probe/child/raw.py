"""Gives the bytes of a framework's tensor in row-major order, whatever its dtype and with or without NumPy."""

from __future__ import annotations

import ctypes
from typing import Any


def torch_bytes(tensor: Any) -> Any:
    plain = tensor.int_repr() if tensor.is_quantized else tensor.detach()
    if hasattr(plain, "resolve_conj"):  # torch has this from 1.10 on.
        plain = plain.resolve_conj().resolve_neg()
    plain = plain.contiguous()
    size = plain.numel() * plain.element_size()
    if not size:
        return b""
    view = (ctypes.c_char * size).from_address(plain.data_ptr())
    view.owner = plain  # This keeps the memory alive.
    return view


def mindspore_bytes(tensor: Any) -> bytes:
    # asnumpy fails for bfloat16 under NumPy 2.
    return bytes(tensor.get_bytes())
