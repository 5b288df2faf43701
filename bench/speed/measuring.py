"""What the CPU benchmarks share: reading a case, compiling it, timing calls and scoring outputs."""

import ctypes
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from safetensors.numpy import load_file

from bench.command import hexcast
from bench.measures import sqnr_db
from bench.speed.runtimes import Infer, Inputs, aligned_copy


def read_case(folder: Path, input_names: Sequence[str]) -> tuple[Inputs, list[np.ndarray]]:
    """The inputs, in the given order, and PyTorch's outputs. See tests/cases/case.py."""
    inputs, expected = load_file(folder / "inputs.safetensors"), load_file(folder / "expected.safetensors")
    outputs = [expected[f"output_{i}"] for i in range(len(expected))]
    return {name: aligned_copy(inputs[name]) for name in input_names}, outputs


def compile_case(folder: Path, precision: str, program: Path, *more: str) -> Path:
    flags = [] if precision == "fp32" else ["--precision", precision, "--calib", folder / "inputs.safetensors"]
    hexcast("compile", folder / "model.pt2", "-o", program, "--no-verify", *flags, *more)
    return program


def keep_freed_memory() -> None:
    """Stops malloc from returning memory to the system. A peer that allocates in every call would fault it in again."""
    trim_threshold, mmap_max = -1, -4
    ctypes.CDLL(None).mallopt(trim_threshold, 2**31 - 1)
    ctypes.CDLL(None).mallopt(mmap_max, 0)


def time_calls(infer: Infer, seconds: float) -> list[float]:
    """The times, in ms, of as many calls as fill `seconds`."""
    times_ms: list[float] = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or not times_ms:
        infer()
        times_ms.append(1000 * (time.perf_counter() - start))
    return times_ms


def as_array(output: Any) -> np.ndarray:
    is_torch_bfloat16 = str(output.dtype) == "torch.bfloat16"
    return output.float().numpy().astype(ml_dtypes.bfloat16) if is_torch_bfloat16 else np.asarray(output)


def lowest_sqnr_db(expected: list[np.ndarray], outputs: Any) -> float:
    outputs = outputs if isinstance(outputs, list | tuple) else [outputs]
    return min(sqnr_db(wanted, as_array(output)) for wanted, output in zip(expected, outputs, strict=True))
