"""ONNX's operators against ONNX Runtime, over seeded random attributes and shapes."""

import numpy as np
import pytest
from onnx import TensorProto

import hexcast
from harness import hexcast as command
from harness import needs_emulator
from onnx_conformance.difference import (
    DRAWS,
    Draw,
    Fed,
    Graph,
    check_draws,
    check_results,
    compile_model,
    run_onnx_runtime,
)
from onnx_conformance.standard_graphs import BUILDERS


@pytest.mark.parametrize("build", BUILDERS, ids=lambda build: build.__name__)
def test_an_operator_agrees_with_onnx_runtime(build, tmp_path):
    check_draws(build, DRAWS, tmp_path)


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_a_scale_that_changes_no_size_copies_the_image(mode, tmp_path):
    graph, image = Graph(), Draw(0).floats(1, 2, 3, 3)
    model = graph.model(graph("Resize", Fed(image), None, np.float32([1, 1, 1.25, 1.25]), mode=mode))
    check_results(model, graph.feeds, run_onnx_runtime(model, graph.feeds), tmp_path)


def test_zero_over_zero_has_a_phase_only_in_a_written_out_atan2(tmp_path):
    graph, imaginary, real = Graph(), np.float32([0, 1, -2, 0, 1, -1]), np.float32([0, 0, 3, 4, -2, -2])
    y, x, zero, pi = graph.name_of(Fed(imaginary)), graph.name_of(Fed(real)), np.float32(0), np.float32(np.pi)
    angle = graph("Atan", graph("Div", y, x))
    turned = graph("Where", graph("Greater", y, zero), graph("Add", angle, pi), graph("Sub", angle, pi))
    is_left = graph("Less", x, zero)
    model = graph.model([graph("Where", is_left, turned, angle), graph("Where", is_left, y, angle), angle])
    _, *others = run_onnx_runtime(model, graph.feeds)
    check_results(model, graph.feeds, [np.arctan2(imaginary, real), *others], tmp_path)


@pytest.mark.parametrize("step", [1, 2])
def test_a_window_at_a_position_that_is_an_input_never_wraps_around(step, tmp_path):
    graph, table = Graph(), Draw(0).floats(6, 2)
    start = graph.name_of(Fed(np.int64([0])))
    with compile_model(
        graph.model(graph("Slice", table, start, graph("Add", start, [3]), [0], [step])), tmp_path
    ) as run:
        for first in (-6, -4, 0, 3):
            np.testing.assert_array_equal(run(np.int64([first])), table[first : first + 3 : step])
        for first in (-7, -3, -2, -1, 4):
            with pytest.raises(hexcast.Error, match=f"index {first if first < 0 else 6} is out of range"):
                run(np.int64([first]))


def test_a_window_at_a_position_that_is_an_input_keeps_its_length(tmp_path):
    graph, table = Graph(), Draw(0).floats(9, 2)
    start = graph.name_of(Fed(np.int64([4])))
    end = graph("Add", start, [3])
    positions = graph("Range", graph("Squeeze", start), graph("Squeeze", end), np.int64(1))
    model = graph.model([graph("Slice", table, start, end, [0]), positions])
    check_results(model, graph.feeds, [table[4:7], np.arange(4, 7)], tmp_path)
    program = compile_model(model, tmp_path)
    assert [(output.shape, output.bounded_axis) for output in program.forward.outputs] == [((3, 2), None), ((3,), None)]


@needs_emulator
def test_a_window_at_a_position_that_is_an_input_runs_on_the_npu(tmp_path):
    graph, draw = Graph(), Draw(0)
    start = graph.name_of(Fed(np.int64([1])))
    rows = graph("Slice", draw.floats(16, 8), start, graph("Add", start, [3]), [0])
    model = graph.model(graph("MatMul", graph("Add", rows, Fed(draw.floats(3, 8))), draw.floats(8, 8)))
    with compile_model(model, tmp_path, soc="SM8650", require_npu=True) as program:
        np.testing.assert_allclose(program(*graph.feeds.values()), run_onnx_runtime(model, graph.feeds)[0], atol=0.02)
        with pytest.raises(hexcast.Error, match="index -3 is out of range"):
            program(np.int64([-3]), graph.feeds["input1"])


@pytest.mark.parametrize("step", [2, -2])
def test_a_range_of_huge_integers_is_exact(step, tmp_path):
    graph, start = Graph(), 2**60
    model = graph.model(graph("Add", Fed(np.int64(0)), graph("Range", *np.int64([start, start + 5 * step // 2, step]))))
    check_results(model, graph.feeds, [start + step * np.arange(3)], tmp_path)


def check_graph(graph, outputs, folder):
    model = graph.model(outputs)
    check_results(model, graph.feeds, run_onnx_runtime(model, graph.feeds), folder)


@pytest.mark.parametrize("exponent", [0.5, -0.5, 2, -1])
def test_powers_of_infinities_and_zeros(exponent, tmp_path):
    graph = Graph()
    x = Fed(np.float32([-np.inf, np.inf, -0.0, 0, 4, -4, np.nan]))
    check_graph(graph, graph("Pow", x, np.float32(exponent)), tmp_path)


def test_a_norm_that_is_written_with_powers_is_one_op(tmp_path):
    graph = Graph()
    x = graph.name_of(Fed(Draw(0).floats(3, 8)))
    variance = graph("Add", graph("ReduceMean", graph("Pow", x, np.float32(2)), [-1]), np.float32(1e-6))
    normalized = graph("Mul", x, graph("Pow", variance, np.float32(-0.5)))
    compile_model(graph.model(graph("Mul", normalized, Draw(1).floats(8))), tmp_path).save(tmp_path / "p.hxp")
    assert "= rms_norm(" in command("inspect", tmp_path / "p.hxp", "--graph").stdout


def test_nan_is_not_above_a_threshold(tmp_path):
    graph = Graph()
    check_graph(graph, graph("ThresholdedRelu", Fed(np.float32([np.nan, 1, 2]))), tmp_path)


def test_a_scalar_has_no_coordinates(tmp_path):
    """The specification gives the shape [0, count] here, and ONNX Runtime [1, count]."""
    graph = Graph()
    check_results(graph.model(graph("NonZero", Fed(np.float32(3)))), graph.feeds, [np.zeros((0, 1), "i8")], tmp_path)


@pytest.mark.parametrize("size", [0, 1e-39, 1e-37, 1, 1e37])
def test_dynamic_quantization_at_any_scale(size, tmp_path):
    graph = Graph()
    check_graph(graph, graph("DynamicQuantizeLinear", Fed(np.float32([1, -2, 3, 0]) * size), results=3), tmp_path)


@pytest.mark.parametrize("channels", [24, 128])
@pytest.mark.parametrize("use", ["output", "sum", "also cast"])
def test_integer_sums_are_exact(use, channels, tmp_path):
    graph, draw = Graph(), Draw(0)
    x, weight = (draw.integers((count, channels, 12, 12), 200, 255, np.uint8) for count in (1, 8))
    sums = graph("ConvInteger", Fed(x), weight[:, :, :3, :3], np.uint8(1), np.uint8(2), pads=[1, 0, 1, 1])
    product = graph("MatMulInteger", Fed(x.reshape(1, -1)), weight.reshape(-1, 8), np.uint8(1))
    outputs = [graph("Add", sums, np.int32(1)) if use == "sum" else sums, product]
    check_graph(graph, outputs + [graph("Cast", sums, to=TensorProto.FLOAT)] * (use == "also cast"), tmp_path)


def test_a_transposed_kernel_that_dwarfs_its_input(tmp_path):
    graph, draw = Graph(), Draw(0)
    check_graph(graph, graph("ConvTranspose", Fed(draw.floats(1, 2, 4, 4)), draw.floats(2, 2, 1000, 15)), tmp_path)


def test_an_attribute_value_that_is_not_supported_is_refused_by_name(tmp_path):
    graph = Graph()
    with pytest.raises(hexcast.Error, match="Pad: mode 'mirror' is not supported"):
        compile_model(graph.model(graph("Pad", Fed(Draw(0).floats(3)), [1, 1], mode="mirror")), tmp_path)
