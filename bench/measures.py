"""Measures of error, time and memory."""

import ctypes
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

EXACT_DB = 999
MIN_FP32_DB = 80


def sqnr_db(expected: Any, actual: Any) -> float:
    """Of arrays or tensors. Shapes, integers and infinities must match exactly, or the score is 0."""
    expected, actual = np.asarray(expected), np.asarray(actual)
    if expected.shape != actual.shape:
        return 0
    if expected.dtype.kind in "biu":
        return EXACT_DB if np.array_equal(expected, actual) else 0
    signal, result = expected.astype(np.float64), actual.astype(np.float64)
    finite = np.isfinite(signal)
    if not np.array_equal(signal[~finite], result[~finite], equal_nan=True) or not np.isfinite(result[finite]).all():
        return 0
    noise = np.square(signal[finite] - result[finite]).sum()
    return float(10 * np.log10(np.square(signal[finite]).sum() / noise)) if noise else EXACT_DB


def least_ms(*functions: Callable[[], object], turns: int = 5, calls: int = 1) -> list[float]:
    """The least processor time of each function. They take turns, so that a busy machine slows them alike."""
    least = [float("inf")] * len(functions)
    for _ in range(turns):
        for index, function in enumerate(functions):
            for _ in range(calls):
                start = time.process_time()
                result = function()
                least[index] = min(least[index], 1000 * (time.process_time() - start))
                del result  # freeing it is not timed
    return least


def status_mb(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def forget_peak_memory() -> None:
    Path("/proc/self/clear_refs").write_text("5")


class MemoryMeter:
    """This process's resident peak, above what it held when the meter was made."""

    def __init__(self) -> None:
        ctypes.CDLL(None).malloc_trim(0)  # or what importing freed would hide what loading takes
        forget_peak_memory()
        self.baseline_mb = status_mb("VmRSS")

    def peak_mb(self) -> float:
        return status_mb("VmHWM") - self.baseline_mb
