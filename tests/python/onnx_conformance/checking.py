"""Compiles and runs ONNX's node tests in this process, and judges each."""

import re
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnx.backend.test.case import node

import hexcast

DTYPE_NAMES = "FLOAT FLOAT16 BFLOAT16 DOUBLE BOOL INT8 INT16 INT32 INT64 UINT8 UINT16"
DTYPES = {getattr(TensorProto, name) for name in DTYPE_NAMES.split()}

# The inputs that give sizes, axes or a mode. The tests feed them at run time, and exporters write them as constants.
SETTINGS = {
    "AffineGrid": (1,), "BlackmanWindow": (0,), "CenterCropPad": (1,), "Col2Im": (1, 2), "ConstantOfShape": (0,),
    "CumProd": (1,), "CumSum": (1,), "DFT": (1, 2), "Dropout": (1, 2), "Expand": (1,), "HammingWindow": (0,),
    "HannWindow": (0,), "Loop": (0,), "MaxUnpool": (2,), "MelWeightMatrix": (0, 1, 2, 3, 4),
    "NonMaxSuppression": (2, 3), "OneHot": (1,), "Pad": (1, 3), "Range": (0, 1, 2), "Reshape": (1,),
    "Resize": (1, 2, 3), "STFT": (1, 3), "SequenceInsert": (2,), "Slice": (1, 2, 3, 4), "Split": (1,),
    "SplitToSequence": (1,), "Squeeze": (1,), "Tile": (1,), "TopK": (1,), "Unpack": (1,), "Unsqueeze": (1,),
    "Upsample": (1,),
}  # fmt: skip

# How far apart neighbouring numbers of a 16-bit float are. The tests' results round every step to that precision.
ROUNDING = {"float16": 2.0**-10, "bfloat16": 2.0**-7}


@dataclass(frozen=True)
class Outcome:
    name: str
    op: str
    verdict: str  # "passes", "refused" or "wrong"
    has_our_dtypes: bool
    is_expanded: bool  # the op is written out in simpler ones, as its function body
    message: str = ""


def all_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return node.collect_testcases()


def element_type(port):
    kind = port.type
    while kind.WhichOneof("value") in ("sequence_type", "optional_type"):
        kind = getattr(kind, kind.WhichOneof("value")).elem_type
    return kind.tensor_type.elem_type


def is_static(port):
    tensor = port.type.tensor_type
    return tensor.HasField("shape") and all(dim.HasField("dim_value") for dim in tensor.shape.dim)


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


def setting_names(op_node):
    positions = (1,) if op_node.op_type.startswith("Reduce") else SETTINGS.get(op_node.op_type, ())
    return {name for position, name in enumerate(op_node.input) if position in positions}


def built_from_items(model, port, items):
    """The node that stands for a sequence or an empty optional input. A sequence's items become inputs."""
    if items is None:
        return helper.make_node("Optional", [], [port.name], type=port.type.optional_type.elem_type)
    names = [f"{port.name}.{i}" for i in range(len(items))]
    for name, item in zip(names, items, strict=True):
        model.graph.input.append(helper.make_tensor_value_info(name, element_type(port), as_array(item).shape))
    if not items:
        return helper.make_node("SequenceEmpty", [], [port.name], dtype=element_type(port))
    return helper.make_node("SequenceConstruct", names, [port.name])


def with_constants(case, names):
    """A copy of the model in which the named inputs are constants, and the values of its other inputs."""
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    feeds = []
    for port, value in zip(list(model.graph.input), case.data_sets[0][0], strict=False):
        if port.name in names:
            model.graph.initializer.append(numpy_helper.from_array(as_array(value), port.name))
            model.graph.input.remove(port)
        elif isinstance(value, list) or value is None:
            model.graph.input.remove(port)
            model.graph.node.insert(0, built_from_items(model, port, value))
            feeds += value or []
        else:
            model.graph.input.remove(port)
            model.graph.input.append(port)
            feeds.append(value)
    return model, feeds


def as_list(results):
    if isinstance(results, dict):
        return list(results.values())
    return list(results) if isinstance(results, tuple | list) else [results]


def compare(case, actual, expected, is_random):
    dtype = expected.dtype.name
    assert actual.shape == expected.shape, f"the shape is {actual.shape}, not {expected.shape}"
    assert actual.dtype.name == ("float32" if dtype == "bfloat16" else dtype), f"{actual.dtype} is not {dtype}"
    if is_random:
        return
    if expected.dtype.kind in "biu":
        np.testing.assert_array_equal(actual, expected)
        return
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    size = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    rounding = 2 * ROUNDING.get(dtype, 0)
    atol = max(case.atol, (rounding or 1e-6) * min(size, 1))
    np.testing.assert_allclose(actual, expected, rtol=max(case.rtol, rounding), atol=atol)


def draws_random_numbers(case, op_node):
    if op_node.op_type != "Dropout":
        return op_node.op_type == "Bernoulli" or op_node.op_type.startswith("Random")
    inputs = case.data_sets[0][0]
    return len(inputs) == 3 and bool(inputs[1]) and bool(inputs[2])


def is_clear_refusal(error, model):
    """Whether an error names a dtype that hexcast lacks, or says which op, input or output is unsupported."""
    dtypes = [f" {dtype.lower()} tensor" for dtype, number in TensorProto.DataType.items() if number not in DTYPES]
    names = [n.op_type for n in model.graph.node] + [f"'{p.name}'" for p in (*model.graph.input, *model.graph.output)]
    return any(name in str(error) for name in dtypes + (names if error.code == "unsupported" else []))


def judge(case, op_node, path):
    model, feeds = with_constants(case, setting_names(op_node))
    onnx.save(model, path)
    sizes = {port.name: as_array(value).shape for port, value in zip(model.graph.input, feeds, strict=True)}
    shapes = {port.name: sizes[port.name] for port in model.graph.input if sizes[port.name] and not is_static(port)}
    try:
        program = hexcast.compile(path, no_verify=True, shape=shapes)
    except hexcast.Error as error:
        return "refused" if is_clear_refusal(error, model) else "wrong", str(error).replace(str(path), "the model")
    try:
        with program:
            results = as_list(program(*map(as_array, feeds)))
        wanted = [item for output in case.data_sets[0][1] for item in as_list(output)]
        for actual, expected in zip(results, wanted, strict=True):
            compare(case, actual, as_array(expected), draws_random_numbers(case, op_node))
    except (AssertionError, ValueError, hexcast.Error) as error:
        return "wrong", str(error)
    return "passes", ""


def check(cases, folder: Path, chosen=lambda name: True):
    """Yields the outcome of each chosen case."""
    by_name = {case.name: case for case in cases}
    for case in (case for case in cases if chosen(case.name)):
        plain = by_name.get(re.sub(r"_expanded(_ver\d+)?$", "", case.name), case)
        op_node = plain.model.graph.node[-1]
        ports = (*case.model.graph.input, *case.model.graph.output)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", hexcast.HexcastWarning)
            verdict, message = judge(case, op_node, folder / "model.onnx")
        has_our_dtypes = all(element_type(port) in DTYPES for port in ports)
        yield Outcome(case.name, op_node.op_type, verdict, has_our_dtypes, plain is not case, message)
