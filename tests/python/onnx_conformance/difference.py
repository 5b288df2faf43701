"""Builds small ONNX models, and checks that hexcast computes what ONNX Runtime does."""

import os
from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import hexcast
from onnx_conformance.checking import as_list

onnxruntime.set_default_logger_severity(4)

DRAWS = int(os.environ.get("HEXCAST_ONNX_DRAWS", "20"))  # models for each test


@dataclass
class Fed:
    """An input of the model. Any other array becomes a constant."""

    value: np.ndarray


class Graph:
    """Collects nodes: `y = graph("Relu", Fed(x))`. Lists become int64 constants, and None an absent input."""

    def __init__(self, opset=22):
        self.opset, self.nodes, self.constants, self.feeds = opset, [], [], {}

    def name_of(self, operand):
        if operand is None or isinstance(operand, str):
            return operand or ""
        if isinstance(operand, Fed):
            name = f"input{len(self.feeds)}"
            self.feeds[name] = np.asarray(operand.value)
            return name
        array = operand if isinstance(operand, np.ndarray | np.generic) else np.array(operand, np.int64)
        self.constants.append(numpy_helper.from_array(np.asarray(array), f"constant{len(self.constants)}"))
        return self.constants[-1].name

    def __call__(self, op, *operands, results=1, **attributes):
        domain, _, op = op.rpartition(".")
        names = [f"{op}{len(self.nodes)}_{i}" for i in range(results)]
        given = {name: value for name, value in attributes.items() if value is not None}
        inputs = [self.name_of(operand) for operand in operands]
        while inputs and not inputs[-1]:
            inputs.pop()
        self.nodes.append(helper.make_node(op, inputs, names, names[0], domain=domain, **given))
        return names if results > 1 else names[0]

    def model(self, outputs):
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
            for name, value in self.feeds.items()
        ]
        results = [helper.make_empty_tensor_value_info(name) for name in as_list(outputs)]
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)]
        graph = helper.make_graph(self.nodes, "test", inputs, results, self.constants)
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def run_onnx_runtime(model, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def compile_model(model, folder, **options):
    onnx.save(model, folder / "model.onnx")
    return hexcast.compile(folder / "model.onnx", no_verify=True, **options)


def check_results(model, feeds, expected, folder):
    described = "\n".join(map(helper.printable_node, model.graph.node[:20]))
    described += f"\n{ {name: value.shape for name, value in feeds.items()} }"
    with compile_model(model, folder) as program:
        results = as_list(program(*feeds.values()))
    for actual, wanted in zip(results, expected, strict=True):
        assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape), described
        if wanted.dtype.kind == "f":
            size = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
            np.testing.assert_allclose(actual, wanted, rtol=1e-4, atol=1e-5 * size, err_msg=described)
        else:
            np.testing.assert_array_equal(actual, wanted, err_msg=described)


class Draw:
    """Seeded random choices, as plain Python numbers."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def int(self, lowest, highest):
        return int(self.rng.integers(lowest, highest + 1))

    def ints(self, count, lowest, highest):
        return [self.int(lowest, highest) for _ in range(count)]

    def one_of(self, *choices):
        return choices[self.int(0, len(choices) - 1)]

    def maybe(self, value):
        return self.one_of(value, None)

    def shape(self, least_rank=1, most_rank=4, least_size=1):
        return self.ints(self.int(least_rank, most_rank), least_size, 5)

    def axis(self, rank):
        return self.int(-rank, rank - 1)

    def axes(self, rank):
        return [int(axis) - self.one_of(0, rank) for axis in self.rng.permutation(rank)[: self.int(1, rank)]]

    def floats(self, *shape):
        return self.rng.standard_normal(shape).astype(np.float32)

    def integers(self, shape, lowest, highest, dtype=np.int64):
        return self.rng.integers(lowest, highest + 1, shape).astype(dtype)


def check_draws(build, count, folder):
    """Compares `count` models from `build(graph, draw)`. ONNX Runtime may refuse up to half of them."""
    refusals = []
    for seed in range(count):
        graph = Graph()
        model = graph.model(build(graph, Draw(seed)))
        try:
            expected = run_onnx_runtime(model, graph.feeds)
        except Exception as error:  # its errors have no common base
            refusals.append(str(error))
            continue
        try:
            check_results(model, graph.feeds, expected, folder)
        except (AssertionError, hexcast.Error) as error:
            error.add_note(f"seed {seed}")
            raise
    assert len(refusals) <= count / 2, refusals[0]
