"""The three runtimes behind one interface. Making one imports its libraries; `load` gives a function that infers."""

import ctypes
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

import numpy as np

Inputs = dict[str, np.ndarray]
Infer = Callable[[], np.ndarray]


class Runtime(Protocol):
    def load(self, path: Path, threads: int, inputs: Inputs, output_like: np.ndarray) -> Infer: ...


class Input(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("bytes", ctypes.c_size_t))


class Output(ctypes.Structure):
    _fields_ = (*Input._fields_, ("length", ctypes.c_int64))


class SessionOptions(ctypes.Structure):
    _fields_ = (("size", ctypes.c_size_t), ("threads", ctypes.c_int))


class Error(ctypes.Structure):
    _fields_ = (("code", ctypes.c_int), ("message", ctypes.c_char * 8192))


class Hexcast:
    def __init__(self, build: Path) -> None:
        self.library = ctypes.CDLL(str(build / "libhexcast_bench.so"))
        self.library.hx_bench_peak_gflops.restype = ctypes.c_double
        self.error = Error()
        self.program, self.session = ctypes.c_void_p(), ctypes.c_void_p()

    def call(self, function: str, *arguments: object) -> None:
        if getattr(self.library, function)(*arguments, ctypes.byref(self.error)):
            raise RuntimeError(self.error.message.decode())

    def load(self, path: Path, threads: int, inputs: Inputs, output_like: np.ndarray) -> Infer:
        options = SessionOptions(ctypes.sizeof(SessionOptions), threads)
        self.call("hx_program_load_file", bytes(path), None, ctypes.byref(self.program))
        self.call("hx_session_create", self.program, ctypes.byref(options), ctypes.byref(self.session))
        result = np.empty_like(output_like)
        given = (Input * len(inputs))(*(Input(array.ctypes.data, array.nbytes) for array in inputs.values()))
        wanted = ctypes.byref(Output(result.ctypes.data, result.nbytes))
        size = ctypes.c_size_t

        def infer() -> np.ndarray:
            self.call("hx_session_run", self.session, size(0), given, size(len(inputs)), wanted, size(1))
            return result

        return infer

    def peak_gflops(self) -> float:
        return max(self.library.hx_bench_peak_gflops() for _ in range(100))


class OnnxRuntime:
    def __init__(self) -> None:
        import onnxruntime

        self.api = onnxruntime

    def load(self, path: Path, threads: int, inputs: Inputs, output_like: np.ndarray) -> Infer:
        options = self.api.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 3
        session = self.api.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        return lambda: session.run(None, inputs)[0]


class ExecuTorch:
    def __init__(self) -> None:
        import torch
        from executorch.extension.pybindings import portable_lib

        self.as_tensor = torch.from_numpy
        self.api = portable_lib

    def load(self, path: Path, threads: int, inputs: Inputs, output_like: np.ndarray) -> Infer:
        self.api._unsafe_reset_threadpool(threads)
        module = self.api._load_for_executorch(str(path))
        tensors = [self.as_tensor(array) for array in inputs.values()]
        return lambda: module.forward(tensors, clone_outputs=False)[0].numpy()


def make_runtime(name: str, build: Path) -> Runtime:
    if name == "hexcast":
        return Hexcast(build)
    return OnnxRuntime() if name == "ONNX Runtime" else ExecuTorch()
