"""ONNX Runtime's own fused operators against ONNX Runtime: drawn at random, and as its optimizers write them."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper

from onnx_conformance.difference import DRAWS, Draw, Fed, Graph, check_draws, check_results, run_onnx_runtime
from onnx_conformance.fused_graphs import BUILDERS, MS


@pytest.mark.parametrize("build", BUILDERS, ids=lambda build: build.__name__)
def test_a_fused_operator_agrees_with_onnx_runtime(build, tmp_path):
    check_draws(build, DRAWS, tmp_path)


def test_each_step_of_a_decoder_agrees_with_onnx_runtime(tmp_path):
    """As ONNX Runtime's model builder writes a layer: the lengths come from the mask, and the cache grows."""
    draw, caches = Draw(0), [np.zeros((1, 2, 0, 16), np.float32)] * 2
    table, packed, angles = draw.floats(11, 32), draw.floats(32, 128) / 6, draw.floats(8, 8)
    for length in (3, 1, 1):
        graph, total = Graph(), caches[0].shape[2] + length
        x = graph("Gather", table, Fed(draw.integers([1, length], 0, 10)))
        mask = graph.name_of(Fed(np.ones((1, total), np.int64)))
        last = graph("Cast", graph("Sub", graph("ReduceSum", mask, [1]), [1]), to=onnx.TensorProto.INT32)
        size = graph("Cast", graph("Gather", graph("Shape", mask), np.int64(1)), to=onnx.TensorProto.INT32)
        model = graph.model(graph(
            MS + "GroupQueryAttention", graph("MatMul", x, packed), None, None, *map(Fed, caches), last, size,
            np.cos(angles), np.sin(angles), num_heads=4, kv_num_heads=2, do_rotary=1, results=3,
        ))  # fmt: skip
        expected = run_onnx_runtime(model, graph.feeds)
        check_results(model, graph.feeds, expected, tmp_path)
        caches = expected[1:]


def written_out(graph, op, x, draw):
    """The fused op on x [2, 3, 4, 8], and the same in ONNX's own ops."""
    scale, bias, skip = draw.floats(8), draw.floats(8), draw.floats(2, 3, 4, 8)
    if op == "BiasAdd":
        return graph(MS + op, x, bias, skip), graph("Add", graph("Add", x, bias), skip)
    if op == "BiasSplitGelu":
        left, right = graph("Split", graph("Add", x, bias), axis=-1, num_outputs=2, results=2)
        return graph(MS + op, x, bias), graph("Mul", left, graph("Gelu", right))
    if op == "GemmFastGelu":
        weight = draw.floats(8, 8)
        layer = graph("Add", graph("MatMul", x, weight), bias)
        return graph(MS + op, x, weight, bias), graph("Gelu", layer, approximate="tanh")
    summed = graph("Add", graph("Add", x, skip), scale) if op == "SkipGroupNorm" else x
    planes = graph("Transpose", summed, perm=[0, 3, 1, 2])
    if op == "NhwcConv":
        weight = draw.floats(8, 3, 3, 8)
        fused = graph(MS + op, x, weight, bias, pads=[1] * 4)
        planes = graph("Conv", planes, weight.transpose(0, 3, 1, 2), bias, pads=[1] * 4)
    else:
        fused = graph(
            MS + op, x, scale, bias, *([skip, scale] if op == "SkipGroupNorm" else []), groups=2, activation=1
        )
        planes = graph("GroupNormalization", planes, scale, bias, num_groups=2)
        planes = graph("Mul", planes, graph("Sigmoid", planes))
    return fused, graph("Transpose", planes, perm=[0, 2, 3, 1])


@pytest.mark.parametrize("op", ["BiasAdd", "BiasSplitGelu", "GemmFastGelu", "GroupNorm", "NhwcConv", "SkipGroupNorm"])
def test_an_operator_that_onnx_runtime_has_only_for_gpus_agrees_with_its_formula(op, tmp_path):
    graph, draw = Graph(), Draw(0)
    fused, plain = written_out(graph, op, graph("Neg", Fed(draw.floats(2, 3, 4, 8))), draw)
    standard = graph.model(plain)
    standard.graph.node.remove(next(node for node in standard.graph.node if node.domain))
    check_results(graph.model(fused), graph.feeds, run_onnx_runtime(standard, graph.feeds), tmp_path)


def test_a_model_that_onnx_runtime_optimized_agrees_with_the_original(tmp_path):
    graph, draw = Graph(opset=17), Draw(0)
    x = graph("Relu", graph("Conv", Fed(draw.floats(1, 3, 6, 6)), draw.floats(8, 3, 3, 3), draw.floats(8)))
    x = graph("Transpose", graph("Reshape", graph("Mul", x, graph("Sigmoid", x)), [1, 8, 16]), perm=[0, 2, 1])
    y = graph("Add", graph("MatMul", x, draw.floats(8, 8) / 8), draw.floats(8))
    gate = graph("Add", graph("Erf", graph("Div", y, np.float32(2**0.5))), np.float32(1))
    y = graph("Mul", graph("Mul", y, gate), np.float32(0.5))
    y = graph("LayerNormalization", graph("Add", x, y), draw.floats(8), draw.floats(8))
    y = graph("Div", graph("MatMul", y, graph("Transpose", y, perm=[0, 2, 1])), np.float32(8))
    model = graph.model(graph("Tanh", graph("Gemm", graph("Flatten", y), draw.floats(256, 4) / 64, draw.floats(4))))
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info(model.graph.output[0].name, 1, [1, 4]))

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    optimized = onnx.load(tmp_path / "optimized.onnx")
    assert {"FusedConv", "FusedGemm", "FusedMatMul", "QuickGelu"} <= {node.op_type for node in optimized.graph.node}
    check_results(optimized, graph.feeds, run_onnx_runtime(model, graph.feeds), tmp_path)
