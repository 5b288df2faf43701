"""Recordings, from files or from arrays, as streams of mono samples."""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np

from hexcast import _c
from hexcast._calls import HOST, Owned, invoke
from hexcast._errors import InputError
from hexcast._files import is_path
from hexcast._options import c_text
from hexcast._tensors import to_array

# Gives the next samples. It gives fewer than it is asked for only at the end.
Reader = Callable[[int], np.ndarray]


def _file_reader(path: Any, rate: int) -> Reader:
    recording = Owned(_c.hx_recording, _c.lib.hx_recording_close)
    invoke(_c.lib.hx_recording_open, c_text("input", path), rate, HOST, recording.pointer)

    def read(capacity: int) -> np.ndarray:
        samples, count = np.empty(capacity, np.float32), ctypes.c_size_t()
        data = samples.ctypes.data_as(ctypes.POINTER(ctypes.c_float))
        invoke(_c.lib.hx_recording_read, recording.pointer, data, capacity, count, calls_back=False)
        return samples[: count.value]

    return read


def _array_reader(array: Any, rate: int) -> Reader:
    rest = to_array(array, "input")
    if rest.ndim != 1 or rest.dtype.kind != "f":
        raise InputError(f"a recording is a path, or a row of floats from -1 to 1 at {rate} samples a second")

    def read(capacity: int) -> np.ndarray:
        nonlocal rest
        samples, rest = rest[:capacity], rest[capacity:]
        return samples

    return read


def open_recording(source: Any, rate: int) -> Reader:
    return _file_reader(source, rate) if is_path(source) else _array_reader(source, rate)
