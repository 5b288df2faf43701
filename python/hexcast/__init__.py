"""Compiles PyTorch and ONNX models for the Hexagon NPU and the CPU, and runs them.

    program = hexcast.compile(model.eval(), (x,), soc="SM8650")
    y = program(x)
    program.save("model.hxp")

Only exporting a module needs PyTorch, which is imported no earlier.
"""

from hexcast._c import lib as _lib
from hexcast._compare import Comparison, compare
from hexcast._compile import compile, extract, inspect
from hexcast._errors import Error, HexcastWarning, InputError
from hexcast._generation import Generation
from hexcast._pretrained import from_pretrained
from hexcast._program import AccuracyError, Method, Program, load
from hexcast._tensors import TensorInfo
from hexcast._train import train

__version__: str = _lib.hx_version().decode()

__all__ = [
    "AccuracyError",
    "Comparison",
    "Error",
    "Generation",
    "HexcastWarning",
    "InputError",
    "Method",
    "Program",
    "TensorInfo",
    "compare",
    "compile",
    "extract",
    "from_pretrained",
    "inspect",
    "load",
    "train",
]
