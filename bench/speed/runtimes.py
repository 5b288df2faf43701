"""The runtimes behind one interface. Making one imports its libraries; `load` gives a function that infers."""

import ctypes
import weakref
from collections.abc import Callable
from ctypes import POINTER, byref, c_char_p, c_int, c_int64, c_size_t, c_void_p
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from bench import BUILD

Inputs = dict[str, np.ndarray]
Infer = Callable[[], Any]  # gives an array or a torch tensor, or a list or tuple of them

HX_TENSOR_BOUNDED = 16


class Runtime(Protocol):
    def load(self, path: Path, threads: int, inputs: Inputs, outputs_like: list[np.ndarray]) -> Infer: ...


class Input(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("bytes", c_size_t))


class Output(ctypes.Structure):
    _fields_ = (*Input._fields_, ("length", c_int64))


class TensorInfo(ctypes.Structure):
    _fields_ = (
        ("names", c_char_p * 2),
        ("dtype_and_rank", c_int * 2),
        ("dims", c_int64 * 8),
        ("bytes", c_size_t),
        ("flags", ctypes.c_uint32),
        ("bounded_axis", c_int),
    )


class MethodInfo(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("counts", c_size_t * 2),
        ("inputs", POINTER(POINTER(TensorInfo))),
        ("outputs", POINTER(POINTER(TensorInfo))),
    )


class SessionOptions(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("threads", c_int))


class Error(ctypes.Structure):
    _fields_ = (("code", c_int), ("message", ctypes.c_char * 8192))


def aligned_copy(array: np.ndarray) -> np.ndarray:
    """A copy that starts on a cache line, as PyTorch's tensors do."""
    memory = np.empty(array.nbytes + 64, np.uint8)
    copy = memory[-memory.ctypes.data % 64 :][: array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


class Hexcast:
    """Through the C API, with buffers that are reused."""

    def __init__(self) -> None:
        self.library = ctypes.CDLL(str(BUILD / "libhexcast.so"))
        self.library.hx_program_method.restype = POINTER(MethodInfo)
        self.error = Error()

    def call(self, function: str, *arguments: object) -> None:
        if getattr(self.library, function)(*arguments, byref(self.error)):
            raise RuntimeError(self.error.message.decode())

    def load(
        self, path: Path, threads: int, inputs: Inputs, outputs_like: list[np.ndarray], name: str = "forward"
    ) -> Infer:
        program, session, options = c_void_p(), c_void_p(), SessionOptions(ctypes.sizeof(SessionOptions), threads)
        self.call("hx_program_load_file", bytes(path), None, byref(program))
        self.call("hx_session_create", program, byref(options), byref(session))
        methods = enumerate(self.library.hx_program_method(program, c_size_t(i)).contents for i in count())
        index, method = next((i, each) for i, each in methods if each.name.decode() == name)
        infos = [method.outputs[i].contents for i in range(len(outputs_like))]
        buffers = [aligned_copy(np.zeros(info.bytes, np.uint8)) for info in infos]
        results = [
            buffer[: like.nbytes].view(like.dtype).reshape(like.shape)
            for buffer, like in zip(buffers, outputs_like, strict=True)
        ]
        given = (Input * len(inputs))(*(Input(array.ctypes.data, array.nbytes) for array in inputs.values()))
        wanted = (Output * len(buffers))(*(Output(buffer.ctypes.data, buffer.nbytes) for buffer in buffers))
        bounded = [(i, info.bounded_axis) for i, info in enumerate(infos) if info.flags & HX_TENSOR_BOUNDED]
        arguments = (session, c_size_t(index), given, c_size_t(len(given)), wanted, c_size_t(len(wanted)))

        def infer() -> list[np.ndarray]:
            self.call("hx_session_run", *arguments)
            for i, axis in bounded:
                if wanted[i].length != results[i].shape[axis]:
                    raise RuntimeError(f"output {i} has {wanted[i].length} items, not {results[i].shape[axis]}")
            return results

        weakref.finalize(infer, self.release, program, session, inputs)
        return infer

    def release(self, program: c_void_p, session: c_void_p, _inputs: Inputs) -> None:
        self.library.hx_session_destroy(session)
        self.library.hx_program_destroy(program)


class OnnxRuntime:
    def __init__(self) -> None:
        import onnxruntime

        self.api = onnxruntime

    def load(self, path: Path, threads: int, inputs: Inputs, outputs_like: list[np.ndarray]) -> Infer:
        options = self.api.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 4
        session = self.api.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        used = {tensor.name: inputs[tensor.name] for tensor in session.get_inputs()}
        return partial(session.run, None, used)


class ExecuTorch:
    def __init__(self) -> None:
        import torch
        from executorch.extension.pybindings import portable_lib

        self.as_tensor = torch.from_numpy
        self.api = portable_lib

    def load(self, path: Path, threads: int, inputs: Inputs, outputs_like: list[np.ndarray]) -> Infer:
        self.api._unsafe_reset_threadpool(threads)
        module = self.api._load_for_executorch(str(path))
        tensors = [self.as_tensor(array) for array in inputs.values()]
        return lambda: module.forward(tensors, clone_outputs=False)


class HexcastInPython:
    """Through the Python package, with NumPy arrays."""

    def __init__(self) -> None:
        import hexcast

        self.api = hexcast

    def load(self, path: Path, threads: int, inputs: Inputs, outputs_like: list[np.ndarray]) -> Infer:
        return partial(self.api.load(path, threads=threads), *inputs.values())
