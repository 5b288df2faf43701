"""Graphs of ONNX's operators, with seeded random attributes and shapes."""

import numpy as np
from onnx import TensorProto

from onnx_conformance.difference import (
    Fed,
)

BUILDERS = []
LAST = np.iinfo(np.int64).max


def drawn(build):
    BUILDERS.append(build)
    return build


def window(draw, kernel, dilates=True):
    """Random strides, dilations and padding. ONNX Runtime computes SAME padding only for plain, overlapping windows."""
    count = len(kernel)
    auto_pad = draw.one_of(None, None, "", "VALID", "SAME_UPPER", "SAME_LOWER")
    is_same = auto_pad in ("SAME_UPPER", "SAME_LOWER")
    return {
        "auto_pad": auto_pad,
        "strides": draw.maybe([draw.int(1, size if is_same else 3) for size in kernel]),
        "dilations": draw.maybe(draw.ints(count, 1, 2)) if dilates and not is_same else None,
        "pads": None if auto_pad else draw.maybe([draw.int(0, size - 1) for size in kernel * 2]),
    }


@drawn
def conv(graph, draw):
    kernel, groups = draw.ints(draw.int(1, 3), 1, 3), draw.int(1, 3)
    x = draw.floats(draw.int(1, 2), 2 * groups, *draw.ints(len(kernel), 5, 8))
    weight, bias = draw.floats(3 * groups, 2, *kernel), draw.maybe(draw.floats(3 * groups))
    return graph("Conv", Fed(x), draw.one_of(weight, Fed(weight)), bias, group=groups, **window(draw, kernel))


@drawn
def conv_transpose(graph, draw):
    kernel, groups = draw.ints(draw.int(1, 3), 1, 4), draw.int(1, 2)
    sizes, attributes = draw.ints(len(kernel), 4, 6), window(draw, kernel)
    strides = attributes["strides"] or [1] * len(kernel)
    if not attributes["pads"] and draw.int(0, 1):
        attributes["output_shape"] = [
            (n - 1) * s + draw.int(1, k) for n, s, k in zip(sizes, strides, kernel, strict=True)
        ]
    else:
        attributes["output_padding"] = draw.maybe([draw.int(0, stride - 1) for stride in strides])
    x, weight = draw.floats(2, 2 * groups, *sizes), draw.floats(2 * groups, 3, *kernel)
    return graph("ConvTranspose", Fed(x), weight, draw.maybe(draw.floats(3 * groups)), group=groups, **attributes)


def pool(graph, draw, op, **attributes):
    kernel = draw.ints(draw.int(1, 3), 1, 3)
    x, attributes = draw.floats(2, 3, *draw.ints(len(kernel), 5, 8)), attributes | window(draw, kernel)
    is_disputed = attributes.get("count_include_pad") and attributes["dilations"]
    rounds_up = 0 if attributes["auto_pad"] or is_disputed else draw.int(0, 1)
    return graph(op, Fed(x), kernel_shape=kernel, ceil_mode=rounds_up, **attributes)


@drawn
def max_pool(graph, draw):
    return pool(graph, draw, "MaxPool", results=draw.int(1, 2), storage_order=draw.int(0, 1))


@drawn
def average_pool(graph, draw):
    return pool(graph, draw, "AveragePool", count_include_pad=draw.int(0, 1))


@drawn
def lp_pool(graph, draw):
    return pool(graph, draw, "LpPool", p=draw.int(1, 3))


@drawn
def global_pool(graph, draw):
    op = draw.one_of("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")
    graph.opset = 13
    return graph(op, Fed(draw.floats(*draw.shape(3, 5))))


def resize(graph, draw, mode, **attributes):
    x = draw.floats(1, 2, *draw.ints(2, 2, 9))
    transforms = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "half_pixel_symmetric"]
    attributes["coordinate_transformation_mode"] = draw.one_of(*transforms)
    if draw.int(0, 1):
        scales = [1, 1, *(draw.one_of(0.5, 0.75, 1.25, 1.5, 2, 3, 4) for _ in range(2))]
        return graph("Resize", Fed(x), None, np.array(scales, np.float32), mode=mode, **attributes)
    sizes = [draw.one_of(*(size for size in range(1, 13) if size != length)) for length in x.shape[2:]]
    return graph("Resize", Fed(x), None, None, [1, 2, *sizes], mode=mode, **attributes)


@drawn
def resize_nearest(graph, draw):
    return resize(graph, draw, "nearest", nearest_mode=draw.one_of(None, "round_prefer_ceil", "floor", "ceil"))


@drawn
def resize_linear(graph, draw):
    return resize(graph, draw, "linear")


@drawn
def resize_cubic(graph, draw):
    return resize(graph, draw, "cubic", cubic_coeff_a=draw.maybe(-0.5), exclude_outside=draw.int(0, 1))


@drawn
def resize_antialiased(graph, draw):
    x, sizes = draw.floats(1, 2, *draw.ints(2, 8, 20)), draw.ints(2, 2, 7)
    policy = draw.one_of(None, "not_larger")
    attributes = {"mode": draw.one_of("linear", "cubic"), "exclude_outside": draw.int(0, 1), "axes": [2, 3]}
    return graph("Resize", Fed(x), None, None, sizes, antialias=1, keep_aspect_ratio_policy=policy, **attributes)


@drawn
def old_resize(graph, draw):
    graph.opset, op = draw.one_of((9, "Upsample"), (10, "Resize"))
    scales = np.array([1, 1, draw.one_of(1.5, 2, 3), draw.one_of(1, 2, 2.5)], np.float32)
    if op == "Resize":
        scales[draw.int(2, 3)] = draw.one_of(0.3, 0.6, 0.75)
    return graph(op, Fed(draw.floats(1, 2, 7, 9)), scales, mode=draw.one_of("nearest", "linear"))


@drawn
def grid_sample(graph, draw):
    count = draw.int(2, 3)
    x, grid = draw.floats(2, 3, *draw.ints(count, 2, 5)), draw.floats(2, *draw.ints(count, 1, 4), count)
    modes = {"mode": draw.one_of("linear", "nearest"), "padding_mode": draw.one_of("zeros", "border", "reflection")}
    return graph("GridSample", Fed(x), Fed(grid), align_corners=draw.int(0, 1), **modes)


@drawn
def roi_align(graph, draw):
    corners = 8 * np.abs(draw.floats(4, 2))
    boxes = np.concatenate([corners, corners + 5 * np.abs(draw.floats(4, 2))], 1)
    graph.opset = draw.one_of(13, 16)
    return graph(
        "RoiAlign", Fed(draw.floats(2, 3, 9, 11)), Fed(boxes), Fed(draw.integers(4, 0, 1)),
        output_height=draw.int(1, 3), output_width=draw.int(1, 3), sampling_ratio=draw.int(0, 2),
        spatial_scale=draw.one_of(0.5, 1.0), mode="avg",
    )  # fmt: skip


@drawn
def pad(graph, draw):
    shape, mode = draw.ints(draw.int(1, 4), 4, 6), draw.one_of("constant", "reflect", "edge", "wrap")
    axes = draw.maybe(draw.axes(len(shape)))
    amounts = draw.ints(2 * len(axes or shape), -1 if mode == "constant" else 0, 3)
    value = draw.one_of(None, np.float32(1.5), Fed(np.float32(-2))) if mode == "constant" else None
    return graph("Pad", Fed(draw.floats(*shape)), amounts, value, axes, mode=mode)


@drawn
def slices(graph, draw):
    shape = draw.shape()
    axes = draw.axes(len(shape))
    steps = [draw.one_of(1, 1, 2, 3, -1, -2, -7) for _ in axes]
    starts = [draw.one_of(draw.int(-6, 6), 0, -1, LAST) for _ in axes]
    ends = [draw.one_of(draw.int(-6, 6), LAST, LAST if step > 0 else -LAST - 1) for step in steps]
    return graph("Slice", Fed(draw.floats(*shape)), starts, ends, axes, steps)


@drawn
def reshapes(graph, draw):
    shape = draw.shape(2)
    x, rank = graph("Neg", Fed(draw.floats(*shape))), len(shape)
    widened = graph("Unsqueeze", x, axes := draw.axes(2))
    return [
        graph("Reshape", x, draw.one_of([0, -1], [-1, 0], [-1], [0, 0, -1])),
        graph("Flatten", x, axis=draw.int(-rank, rank)),
        graph("Transpose", x, perm=draw.maybe(draw.rng.permutation(rank).tolist())),
        graph("Squeeze", widened, draw.maybe(axes)),
        graph("Tile", x, draw.ints(rank, 0, 2)),
        graph("Expand", x, [2, *(draw.one_of(1, size) for size in shape)]),
        graph("Shape", x, start=draw.int(-5, 5), end=draw.maybe(draw.int(-5, 5))),
    ]


@drawn
def split_and_concat(graph, draw):
    shape, sizes = draw.shape(), draw.ints(3, 0, 3)
    axis, is_even = draw.axis(len(shape)), draw.int(0, 1)
    shape[axis] = draw.int(7, 9) if is_even else sum(sizes)
    x = Fed(draw.floats(*shape))
    parts = graph("Split", x, None if is_even else sizes, axis=axis, results=3, num_outputs=3 if is_even else None)
    return [*parts, graph("Concat", *parts[::-1], axis=axis)]


@drawn
def blocks(graph, draw):
    size = draw.int(1, 3)
    x = graph("DepthToSpace", Fed(draw.floats(2, 2 * size * size, 2, 3)), blocksize=size, mode=draw.maybe("CRD"))
    return [x, graph("SpaceToDepth", x, blocksize=size)]


@drawn
def gathers(graph, draw):
    shape = draw.shape(2)
    x, axis = graph("Neg", Fed(draw.floats(*shape))), draw.axis(len(shape))
    indices = draw.integers(draw.shape(0, 2, 0), -shape[axis], shape[axis] - 1, draw.one_of(np.int32, np.int64))
    elements = draw.integers([draw.int(1, size) for size in shape], -shape[axis], shape[axis] - 1)
    batch = draw.int(0, len(shape) - 1)
    indexed, leading = shape[batch : draw.int(batch + 1, len(shape))], shape[:batch] + draw.shape(0, 2)
    tuples = np.stack([draw.integers(leading, -size, size - 1) for size in indexed], -1)
    return [
        graph("Gather", x, draw.one_of(indices, Fed(indices)), axis=axis),
        graph("GatherElements", x, draw.one_of(elements, Fed(elements)), axis=axis),
        graph("GatherND", x, draw.one_of(tuples, Fed(tuples)), batch_dims=batch),
    ]


@drawn
def scatters(graph, draw):
    shape, reduction = draw.shape(), draw.one_of("none", "add", "mul", "max", "min")
    x, axis = graph("Neg", Fed(draw.floats(*shape))), draw.axis(len(shape))
    elements = draw.integers([draw.int(1, size) for size in shape], -shape[axis], shape[axis] - 1)
    depth = draw.int(1, len(shape))
    tuples = np.stack([draw.integers([2, 3], -size, size - 1) for size in shape[:depth]], -1)
    return [
        graph("ScatterElements", x, Fed(elements), Fed(draw.floats(*elements.shape)), axis=axis, reduction=reduction),
        graph("ScatterND", x, Fed(tuples), Fed(draw.floats(2, 3, *shape[depth:])), reduction=reduction),
    ]


@drawn
def reductions(graph, draw):
    graph.opset, shape = draw.one_of(11, 13, 18), draw.shape()
    ops = ["Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare", "LogSumExp"]
    floats, integers = graph("Neg", Fed(draw.floats(*shape))), graph("Neg", Fed(draw.integers(shape, -1, 1, np.int32)))
    results = []
    for op, x in [(op, floats) for op in ops] + [(op, integers) for op in ops[:6]]:
        axes, keeps = draw.maybe(draw.axes(len(shape))), draw.int(0, 1)
        if graph.opset >= (13 if op == "Sum" else 18):
            results.append(graph(f"Reduce{op}", x, axes, keepdims=keeps, noop_with_empty_axes=draw.int(0, 1)))
        else:
            results.append(graph(f"Reduce{op}", x, axes=axes, keepdims=keeps))
    return results


@drawn
def rankings(graph, draw):
    shape = draw.shape()
    x, axis = graph("Neg", Fed(draw.integers(shape, -2, 2, np.float32))), draw.axis(len(shape))
    flags = {"axis": axis, "keepdims": draw.int(0, 1), "select_last_index": draw.int(0, 1)}
    return [
        graph(draw.one_of("ArgMax", "ArgMin"), x, **flags),
        *graph("TopK", x, [draw.int(1, shape[axis])], axis=axis, largest=draw.int(0, 1), results=2),
        graph("CumSum", x, np.int64(axis), exclusive=draw.int(0, 1), reverse=draw.int(0, 1)),
    ]


@drawn
def softmax(graph, draw):
    graph.opset, shape = draw.one_of(11, 13), draw.shape(2)
    op = draw.one_of("Softmax", "LogSoftmax", "Hardmax")
    return graph(op, Fed(draw.floats(*shape)), axis=draw.maybe(draw.axis(len(shape))))


@drawn
def integer_arithmetic(graph, draw):
    dtype = draw.one_of(np.int32, np.int64)
    x = graph("Neg", Fed(draw.integers([3, 8], -50, 50, dtype)))
    divisors = draw.integers([8], 1, 7, dtype) * draw.one_of(1, -1)
    y = graph.name_of(draw.one_of(divisors, Fed(divisors), divisors[0]))
    return [
        *(graph(op, x, y) for op in ("Div", "Mod", "Min", "BitwiseXor", "GreaterOrEqual")),
        graph("Mod", x, y, fmod=1),
        graph("Pow", x, draw.one_of(dtype(3), np.float32(2))),
        graph("Clip", x, draw.maybe(dtype(-3)), draw.maybe(Fed(dtype(draw.int(-5, 5))))),
        graph("Cast", graph("Div", graph("Cast", x, to=TensorProto.FLOAT), np.float32(3)), to=TensorProto.INT32),
    ]


@drawn
def empty_tensors(graph, draw):
    shape = draw.shape(2, 3)
    shape[axis := draw.axis(len(shape))] = 0
    x = graph("Relu", Fed(draw.floats(*shape)))
    shape[axis] = 2
    return [
        graph("Concat", x, Fed(draw.floats(*shape)), axis=axis),
        graph(draw.one_of("ReduceSum", "ReduceMax", "ReduceMin", "ReduceProd"), x, [axis % len(shape)]),
        graph("MatMul", Fed(draw.floats(3, 0)), Fed(draw.floats(0, 2))),
        graph("Softmax", graph("Add", x, x)),
        graph("Size", x),
    ]


@drawn
def products(graph, draw):
    rows, inner, columns = draw.ints(3, 1, 5)
    flips = {"transA": draw.int(0, 1), "transB": draw.int(0, 1), "alpha": draw.maybe(0.5), "beta": draw.maybe(2.0)}
    left, right = draw.floats(rows, inner), draw.floats(inner, columns)
    addend = draw.maybe(draw.floats(*draw.one_of([], [columns], [1, columns], [rows, 1], [rows, columns])))
    batch = draw.floats(*draw.one_of([inner], [2, rows, inner], [2, 1, rows, inner]))
    return [
        graph("Gemm", Fed(left.T if flips["transA"] else left), right.T if flips["transB"] else right, addend, **flips),
        graph("MatMul", Fed(batch), draw.one_of(right, Fed(right[:, 0]), Fed(draw.floats(2, inner, columns)))),
    ]


@drawn
def norms(graph, draw):
    graph.opset, shape = 23, [2, 6, *draw.ints(2, 2, 4)]
    x, axis = graph("Neg", Fed(draw.floats(*shape))), draw.int(-3, 3)
    scale, vector = draw.floats(*draw.one_of(shape[axis:], shape[-1:])), lambda: draw.floats(6)
    return [
        graph("LayerNormalization", x, scale, draw.maybe(scale + 1), axis=axis, epsilon=draw.maybe(0.1)),
        graph("RMSNormalization", x, scale, axis=axis),
        graph("BatchNormalization", x, vector(), vector(), vector(), np.abs(vector())),
        graph("InstanceNormalization", x, vector(), vector(), epsilon=draw.maybe(0.1)),
        graph("GroupNormalization", x, vector(), vector(), num_groups=draw.one_of(1, 2, 3)),
        graph("LpNormalization", x, axis=axis, p=draw.int(1, 2)),
        graph("LRN", x, size=draw.one_of(1, 3, 5), alpha=0.5, bias=draw.maybe(2.0)),
        graph("PRelu", x, draw.floats(*draw.one_of([1], [6, 1, 1], shape[-1:]))),
    ]


@drawn
def recurrent(graph, draw):
    op, gates, activations = draw.one_of(("RNN", 1, 1), ("GRU", 3, 2), ("LSTM", 4, 3))
    direction, steps, batch, width = draw.one_of("forward", "reverse", "bidirectional"), draw.int(1, 4), 3, 5
    count, is_plain = 1 + (direction == "bidirectional"), draw.int(0, 1)
    operands = [Fed(draw.floats(steps, batch, 2)), draw.floats(count, gates * width, 2)]
    operands += [draw.floats(count, gates * width, width) / 2, draw.maybe(draw.floats(count, 2 * gates * width))]
    operands += [None if is_plain else draw.maybe(Fed(draw.integers(batch, 0, steps, np.int32)))]
    operands += [draw.maybe(Fed(draw.floats(count, batch, width))) for _ in range(1 + (op == "LSTM"))]
    attributes = {"linear_before_reset": draw.int(0, 1)} if op == "GRU" else {}
    if not is_plain:
        names = [draw.one_of("Tanh", "Sigmoid", "Relu", "Softsign") for _ in range(count * activations)]
        attributes |= {"activations": draw.maybe(names), "clip": draw.maybe(1.5)}
    if op == "LSTM" and not is_plain:
        operands.append(draw.maybe(draw.floats(count, 3 * width)))
        attributes["input_forget"] = draw.int(0, 1)
    return graph(op, *operands, hidden_size=width, direction=direction, results=2 + (op == "LSTM"), **attributes)


@drawn
def attention(graph, draw):
    graph.opset, groups, length, past = 23, draw.int(1, 2), draw.int(1, 4), draw.one_of(0, 3)
    heads, shape = groups * draw.int(1, 2), (length, length + past)
    operands = [Fed(draw.floats(2, length, count * 4)) for count in (heads, groups, groups)]
    keeps = draw.floats(*shape) > 0
    keeps[:, 0] = True
    operands.append(draw.one_of(None, Fed(keeps), Fed(draw.floats(2, 1, *shape))))
    operands += [Fed(draw.floats(2, groups, past, 4)) for _ in range(2 * (past > 0))]
    attributes = {"is_causal": draw.int(0, 1), "scale": draw.maybe(0.3), "softcap": draw.maybe(2.0)}
    return graph("Attention", *operands, q_num_heads=heads, kv_num_heads=groups, results=3 if past else 1, **attributes)


@drawn
def attention_scores(graph, draw):
    graph.opset, operands = 23, [Fed(draw.floats(1, 2, length, 4)) for length in (2, 3, 3)]
    attributes = {"softcap": draw.maybe(0.5), "qk_matmul_output_mode": draw.int(0, 3)}
    return graph("Attention", *operands, Fed(draw.floats(2, 3)), results=4, **attributes)[::3]


@drawn
def fourier(graph, draw):
    parts, inverse = draw.int(1, 2), draw.int(0, 1)
    x, onesided = Fed(draw.floats(2, 6, 7, parts)), int(parts == 1 and not inverse and draw.int(0, 1))
    length, axis = draw.maybe(np.int64(draw.int(4, 9))), np.int64(draw.one_of(1, 2, -2))
    signal, hop = Fed(draw.floats(2, 40, 1)), np.int64(draw.int(2, 9))
    return [
        graph("DFT", x, length, axis, inverse=inverse, onesided=onesided),
        graph("STFT", signal, hop, draw.maybe(draw.floats(8)), np.int64(8), onesided=draw.int(0, 1)),
    ]


@drawn
def non_max_suppression(graph, draw):
    batch, classes, centered = draw.int(1, 2), draw.int(1, 3), draw.int(0, 1)
    boxes = draw.floats(batch, 12, 4)
    boxes[..., 2:] = np.abs(boxes[..., 2:]) + 1 if centered else boxes[..., 2:]
    limits = [draw.one_of(0, 2, 5, LAST)], np.float32([draw.one_of(0, 0.2, 0.5)]), draw.maybe(Fed(np.float32([0.1])))
    scores = Fed(draw.floats(batch, classes, 12))
    return graph("NonMaxSuppression", Fed(boxes), scores, *limits, center_point_box=centered)


@drawn
def selections(graph, draw):
    """What exporters write for x[mask], and the ops that follow it in detectors."""
    x = graph("Neg", Fed(draw.floats(7, 4)))
    mask = graph("Greater", Fed(draw.floats(7)), np.float32(draw.one_of(-9, 0, 0, 1)))
    found = graph("Transpose", graph("NonZero", mask))
    rows = draw.one_of(
        lambda: graph("GatherND", x, found),
        lambda: graph("Gather", x, graph("Squeeze", found, [1])),
        lambda: graph("Compress", x, mask, axis=0),
    )()
    count = graph("Gather", graph("Shape", rows), [0])
    column = graph("Gather", rows, np.int64(2), axis=1)
    ones = graph("ConstantOfShape", graph("Concat", count, [1], axis=0))
    return [
        rows,
        count,
        graph("Concat", graph("Unsqueeze", graph("Sigmoid", column), [1]), ones, graph("Mul", rows, rows), axis=1),
        graph("Concat", rows, x, axis=0),
        graph("ReduceSum", rows, [draw.int(0, 1)], keepdims=0),
        graph("Reshape", rows, draw.one_of([-1], [-1, 2], [0, 2, 2])),
        graph("Reshape", rows, graph("Concat", count, [2, 2], axis=0)),
        graph("Slice", rows, [0, 1], [3, 3]),
        graph("MatMul", rows, draw.floats(4, 3)),
        graph("Softmax", rows, axis=draw.int(0, 1)),
        graph("Range", np.int64(0), graph("Squeeze", count), np.int64(1)),
        graph("Expand", np.float32([1, 2]), graph("Concat", count, [1], axis=0)),
        graph("ScatterND", x, found, graph("Exp", rows)),
        graph("TopK", column, graph("Min", count, [2]), results=2)[0],
        graph("Cast", rows, to=TensorProto.INT32),
        *graph("Split", rows, [1, 3], axis=1, results=2),
    ]


@drawn
def layers_along_a_selection(graph, draw):
    """A speech model's layers, on a number of frames that depends on the data."""
    keeps = draw.floats(12) > 0
    keeps[draw.rng.permutation(12)[:4]] = True
    x = graph("Compress", Fed(draw.floats(1, 4, 12)), Fed(keeps), axis=2)
    direction, transform = draw.one_of("forward", "reverse", "bidirectional"), draw.one_of("half_pixel", "asymmetric")
    weights = [draw.floats(1 + (direction == "bidirectional"), 12, width) for width in (4, 3)]
    scales = np.float32([1, 1, draw.one_of(0.5, 1.5, 2, 3)])
    signal = graph("Unsqueeze", graph("ReduceMean", x, [1], keepdims=0), [2])
    return [
        *graph("LSTM", graph("Transpose", x, perm=[2, 0, 1]), *weights, hidden_size=3, direction=direction, results=3),
        graph(
            "Resize", x, None, scales, mode=draw.one_of("nearest", "linear"), coordinate_transformation_mode=transform
        ),
        graph("InstanceNormalization", x, draw.floats(4), draw.floats(4)),
        graph("STFT", signal, np.int64(draw.int(1, 3)), draw.floats(4)),
        graph("Conv", x, draw.floats(2, 4, 3), pads=[1, 1], strides=[draw.int(1, 2)]),
        graph("ConvTranspose", x, draw.floats(4, 2, 3), pads=[1, 1], strides=[2], output_padding=[draw.int(0, 1)]),
        graph("Pad", x, [2, 1], None, [2], mode=draw.one_of("constant", "reflect", "edge")),
        graph("CumSum", x, np.int64(2), reverse=draw.int(0, 1), exclusive=draw.int(0, 1)),
        graph("Slice", x, *draw.one_of(([1], [-1], [2], [1]), ([-1], [-LAST], [2], [-1]), ([-3], [LAST], [2], [2]))),
        graph("ArgMax", x, axis=2, select_last_index=draw.int(0, 1)),
        graph(draw.one_of("GlobalAveragePool", "GlobalMaxPool"), x),
        graph("ReduceSum", graph("MatMul", graph("Transpose", x, perm=[0, 2, 1]), x), [1]),
        graph("MatMul", x, graph("Transpose", x, perm=[0, 2, 1])),
        graph("Flatten", x, axis=draw.int(1, 3)),
    ]
