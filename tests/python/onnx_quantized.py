"""Compiles quantized ONNX files, and runs them beside ONNX Runtime."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper
from onnxruntime.quantization import CalibrationDataReader
from safetensors.numpy import save_file

from harness import hexcast, hexcast_json, run_program


class Calls(CalibrationDataReader):
    def __init__(self, calls):
        self.calls = iter(calls)

    def get_next(self):
        return next(self.calls, None)


def save(path, text, **weights):
    """Writes a graph that is given in ONNX's text form."""
    model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>' + text)
    for name, weight in weights.items():
        is_array = isinstance(weight, np.ndarray | np.generic)
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(weight), name) if is_array else weight)
    for node in model.graph.node:
        node.name = f"make_{node.output[0]}"
    onnx.save(model, path)
    return path


def session_of(path, *, fuses):
    """Without fusing, ONNX Runtime computes as the file says. Its 8-bit kernels saturate on x86 without VNNI."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    if not fuses:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def expected(path, inputs, *, fuses=False):
    return session_of(path, fuses=fuses).run(None, inputs)[0]


@dataclass
class Compiled:
    program: Path
    report: dict

    def run(self, inputs):
        save_file(inputs, data := self.program.with_suffix(".safetensors"))
        return run_program(self.program, data)["output_0"]

    @property
    def graph(self):
        return hexcast("inspect", self.program, "--graph").stdout

    @property
    def scales(self):
        return {float(scale) for scale in re.findall(r"\) .*scale=([\d.e-]+) zero", self.graph)}

    @property
    def float_ops(self):
        return set(re.findall(r"= (\w+)\(.* : float32", self.graph)) - {"cast", "opaque"}


def compile_onnx(path, *flags):
    program = Path(path).with_suffix(".hxp")
    return Compiled(program, hexcast_json("compile", path, "-o", program, *flags))
