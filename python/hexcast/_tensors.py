"""Converts among NumPy arrays, torch tensors and the library's buffers. It never imports torch itself."""

import ctypes
import math
import sys
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hexcast import _c
from hexcast._errors import InputError


@dataclass(frozen=True)
class TensorInfo:
    """An input, an output or a variable. `dtype` is PyTorch's name for it, such as "float32"."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    alias: str | None = None
    """An output's other name, such as "logits"."""
    bounded_axis: int | None = None
    """The axis of an output whose length depends on the data. `shape` gives the most that it can be."""
    scale: float | None = None
    """Set for a quantized port, in which an element q stands for `scale * (q - zero_point)`."""
    zero_point: int = 0
    _flags: int = field(default=0, repr=False)

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype}{list(self.shape)}"


def describe(pointer: Any) -> TensorInfo:
    """`pointer` is to an hx_tensor_info."""
    info = pointer.contents
    return TensorInfo(
        _c.decode(info.name),
        _c.decode(_c.lib.hx_dtype_name(info.dtype)),
        tuple(info.dims[: info.rank]),
        _c.decode(info.alias) or None,
        info.bounded_axis if info.flags & _c.HX_TENSOR_BOUNDED else None,
        info.scale or None,
        info.zero_point,
        info.flags,
    )


def is_torch(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def is_tensor(value: object) -> bool:
    return isinstance(value, np.ndarray) or is_torch(value)


def to_array(value: Any, name: str) -> np.ndarray:
    """Shares memory where it can. NumPy has no bfloat16, so that is widened."""
    if is_torch(value):
        value = (value.float() if value.dtype == sys.modules["torch"].bfloat16 else value).numpy(force=True)
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise InputError(f"{name!r} is no tensor: {error}") from None
    if array.dtype.kind == "V" and array.dtype.name == "bfloat16":  # as the ml_dtypes package defines it
        return array.astype(np.float32)
    if array.dtype.kind not in "biufc":
        raise InputError(f"{name!r} must be a tensor of numbers, not {type(value).__name__} ({array.dtype})")
    return array


def as_real(value: Any) -> Any:
    """A complex tensor as the library takes it, with a last axis of two. It is a view where it can be."""
    if is_torch(value):
        return sys.modules["torch"].view_as_real(value.resolve_conj()) if value.is_complex() else value
    return (
        value[..., None].view(value.real.dtype) if isinstance(value, np.ndarray) and value.dtype.kind == "c" else value
    )


def as_complex(pairs: Any) -> Any:
    if is_torch(pairs):
        return sys.modules["torch"].view_as_complex(pairs)
    pairs = pairs.astype(np.promote_types(pairs.dtype, np.float32), copy=False)
    return pairs.view(np.promote_types(pairs.dtype, np.complex64))[..., 0]


def _storage_dtype(info: TensorInfo) -> np.dtype:
    return np.dtype("uint16" if info.dtype == "bfloat16" else info.dtype)


def new_buffer(info: TensorInfo) -> np.ndarray:
    return np.empty(info.shape, _storage_dtype(info))


def buffer_at(address: Any, info: TensorInfo) -> np.ndarray:
    """A view of memory that the library owns. Do not use the view after that memory is freed."""
    dtype = _storage_dtype(info)
    size = math.prod(info.shape) * dtype.itemsize
    if not size:
        return new_buffer(info)
    memory = ctypes.cast(address, ctypes.POINTER(ctypes.c_ubyte))
    return np.ctypeslib.as_array(memory, (size,)).view(dtype).reshape(info.shape)


def _round_to_bfloat16(array: np.ndarray) -> np.ndarray:
    bits = array.view(np.uint32).astype(np.uint64)
    return np.where(np.isnan(array), 0x7FC0, (bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16)


def _convert(array: np.ndarray, dtype: np.dtype, info: TensorInfo) -> np.ndarray:
    """Converts to `dtype`. Floats may be rounded, but any other change of a value raises InputError."""
    if array.dtype.kind == "c":
        raise InputError(f"{info.name!r} is complex, but the program takes {info.dtype}")
    if info.scale:
        raise InputError(
            f"{info.name!r} is {array.dtype}, but the program takes it quantized: "
            f"give {info.dtype} values of round(x / {info.scale:.9g}) + {info.zero_point}"
        )
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
        lost = np.isinf(converted) & np.isfinite(array) if dtype.kind == "f" else converted != array
    if lost.any():
        raise InputError(f"{info.name!r} holds {array[lost].flat[0]}, which does not fit the program's {info.dtype}")
    return converted


def to_buffer(value: Any, info: TensorInfo) -> np.ndarray:
    """Returns the value as a dense, aligned array of the tensor's dtype, copying it only if necessary."""
    array = to_array(value, info.name)
    if array.shape != info.shape:
        raise InputError(
            f"{info.name!r} has the shape {list(array.shape)}, but the program takes {list(info.shape)}. "
            "Shapes are fixed when compiling"
        )
    dtype = np.dtype("float32" if info.dtype == "bfloat16" else info.dtype)
    if array.dtype != dtype:
        array = _convert(array, dtype, info)
    if info.dtype == "bfloat16":
        array = _round_to_bfloat16(array)
    return array if array.flags.c_contiguous and array.flags.aligned else array.copy(order="C")


def from_buffer(buffer: np.ndarray, info: TensorInfo, as_torch: bool = False) -> Any:
    """Turns a buffer into an array or a torch tensor. The result may share its memory, so do not reuse the buffer."""
    if as_torch:
        torch = sys.modules["torch"]
        is_bfloat16 = info.dtype == "bfloat16"
        return torch.from_numpy(buffer.view(np.int16)).view(torch.bfloat16) if is_bfloat16 else torch.from_numpy(buffer)
    return (
        np.asarray(buffer.astype(np.uint32) << 16, np.uint32).view(np.float32) if info.dtype == "bfloat16" else buffer
    )


def trimmed(buffer: np.ndarray, info: TensorInfo, length: int) -> np.ndarray:
    """The part of an output's buffer that a run filled."""
    if info.bounded_axis is None:
        return buffer
    shape = (*info.shape[: info.bounded_axis], length, *info.shape[info.bounded_axis + 1 :])
    return buffer.reshape(-1)[: math.prod(shape)].reshape(shape).copy()


def as_structs(struct: Any, buffers: list[np.ndarray]) -> Any:
    """An array of hx_input or hx_output. The caller keeps the buffers alive."""
    return (struct * len(buffers))(*[(buffer.ctypes.data, buffer.nbytes) for buffer in buffers])
