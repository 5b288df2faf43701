"""The quick way to run a method, for arguments that are already dense tensors of the right shapes and dtypes.

A small network runs in a microsecond, so everything that does not change from call to call is prepared once. Any other
arguments are declined, and the general path in _session.py converts them or says what is wrong.
"""

import ctypes
import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from hexcast import _c
from hexcast._calls import failure_of
from hexcast._tensors import TensorInfo

# A second binding with no argument types, since checking them costs more than the call.
_run = _c.lib["hx_session_run"]
# This refuses an array that is not dense or is read-only. It is several times quicker than `array.ctypes.data`.
_first_byte: Any = ctypes.c_char.from_buffer
_address_of = ctypes.addressof


def _is_plain(tensor: TensorInfo) -> bool:
    needs_care = tensor._flags & (_c.HX_TENSOR_UPDATED_INPUT | _c.HX_TENSOR_BOUNDED)
    return not needs_care and tensor.dtype != "bfloat16" and 0 not in tensor.shape


def can_call_directly(inputs: Sequence[TensorInfo], outputs: Sequence[TensorInfo]) -> bool:
    return all(map(_is_plain, (*inputs, *outputs)))


def _torch_address(value: Any, shape: tuple[int, ...], dtype_name: str) -> int:
    """The address of a dense torch tensor of that type in main memory. For any other value, 0."""
    torch = sys.modules.get("torch")
    if torch is None or type(value) is not torch.Tensor or value.dtype is not getattr(torch, dtype_name):
        return 0
    is_dense = value.is_cpu and value.layout is torch.strided and value.is_contiguous() and not value.is_neg()
    return int(value.data_ptr()) if is_dense and value.shape == shape else 0


def _empty_structs(struct: Any, tensors: Sequence[TensorInfo]) -> Any:
    """An array of hx_input or hx_output, with sizes but no addresses yet."""
    return (struct * len(tensors))(*[(None, math.prod(t.shape) * np.dtype(t.dtype).itemsize) for t in tensors])


class DirectCall:
    """One method of one session. Its structs are reused, so the session must be locked during `run`."""

    def __init__(self, session: Any, method: int, inputs: Sequence[TensorInfo], outputs: Sequence[TensorInfo]) -> None:
        given = _empty_structs(_c.hx_input, inputs)
        wanted = _empty_structs(_c.hx_output, outputs)
        self._inputs = [(slot, t.shape, np.dtype(t.dtype), t.dtype) for slot, t in zip(given, inputs, strict=True)]
        self._outputs = [(slot, t.shape, np.dtype(t.dtype)) for slot, t in zip(wanted, outputs, strict=True)]
        self._error = _c.hx_error()
        size, to = ctypes.c_size_t.from_param, ctypes.byref
        buffers = (to(given), size(len(given)), to(wanted), size(len(wanted)))
        self._arguments = (session, size(method), *buffers, to(self._error))

    def run(self, values: Sequence[Any]) -> tuple[list[Any], bool] | None:
        """Takes a value for each input. Returns the outputs and whether they are torch tensors, or None to decline."""
        as_torch = False
        for i, (slot, shape, dtype, dtype_name) in enumerate(self._inputs):
            value = values[i]
            if type(value) is np.ndarray:
                if value.shape != shape or value.dtype != dtype:
                    return None
                try:
                    address = _address_of(_first_byte(value))
                except TypeError:
                    return None
            else:
                address, as_torch = _torch_address(value, shape, dtype_name), True
            if not address or address % dtype.itemsize:
                return None
            slot.data = address
        results = []
        for slot, shape, dtype in self._outputs:
            results.append(result := np.empty(shape, dtype))
            slot.data = _address_of(_first_byte(result))
        if status := _run(*self._arguments):
            raise failure_of(status, self._error)
        return [*map(sys.modules["torch"].from_numpy, results)] if as_torch else results, as_torch
