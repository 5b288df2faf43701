"""ONNX's own node tests, and hostile versions of them."""

import re
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import AttributeProto, helper, numpy_helper

import hexcast
from onnx_conformance.checking import all_cases, as_array, check, element_type, setting_names, with_constants
from onnx_conformance.difference import DRAWS, Draw

EXTREMES = [0, 1, -1, 2, 3, -9, 9, 2**20, 2**31, 2**40, 2**62, 2**63 - 1, -(2**63)]


@pytest.fixture(scope="module")
def cases():
    return all_cases()


def test_no_node_test_is_wrong_and_those_that_the_docs_list_pass(cases, tmp_path):
    outcomes = list(check(cases, tmp_path))
    assert [(o.name, o.message) for o in outcomes if o.verdict == "wrong"] == []
    page = (Path(__file__).parents[2] / "docs/onnx-ops.md").read_text()
    promised = set(re.findall(r"`(\w+)`", page.partition("whose tests all pass")[2].partition("##")[0]))
    ours = [o for o in outcomes if o.has_our_dtypes]
    assert [(o.name, o.message) for o in ours if o.op in promised and o.verdict != "passes"] == []
    assert sum(o.verdict == "passes" for o in ours) >= 0.95 * len(ours)


def damaged_list(draw, items, extremes):
    items = list(items)[: draw.one_of(None, None, None, 0, -1)] + [1] * draw.one_of(0, 0, 0, 1, 20)
    if items:
        items[draw.int(0, len(items) - 1)] = draw.one_of(*extremes)
    return items


def damage_attribute(draw, node):
    schema = onnx.defs.get_schema(node.op_type)
    name, declared = draw.one_of(*sorted(schema.attributes.items()))
    old = [attribute for attribute in node.attribute if attribute.name == name]
    if declared.type == AttributeProto.INTS:
        value = damaged_list(draw, old[0].ints if old else [1, 1], EXTREMES) or [0]
    elif declared.type == AttributeProto.FLOAT:
        value = draw.one_of(0.0, -1.0, 1e30, np.inf, np.nan)
    else:
        value = draw.one_of(*EXTREMES, "word")
    if old:
        node.attribute.remove(old[0])
    node.attribute.append(helper.make_attribute(name, value))


def damage(draw, model):
    """Changes an attribute, a constant, or an input's shape or dtype, or leaves an input out."""
    graph, node, kind = model.graph, model.graph.node[-1], draw.int(0, 6)
    if kind < 2 and onnx.defs.get_schema(node.op_type).attributes:
        damage_attribute(draw, node)
    elif kind < 4 and graph.initializer:
        constant = draw.one_of(*graph.initializer)
        array = as_array(constant)
        extremes = [*EXTREMES, 1e-30, np.inf, np.nan] if array.dtype.kind == "f" else EXTREMES
        items = np.array(damaged_list(draw, array.flat, extremes)).astype(array.dtype)
        constant.CopyFrom(numpy_helper.from_array(items, constant.name))
    elif kind == 4 and node.input:
        node.input[draw.int(0, len(node.input) - 1)] = ""
    elif graph.input:
        port = draw.one_of(*graph.input)
        sizes = damaged_list(draw, [dim.dim_value for dim in port.type.tensor_type.shape.dim], [0, 0, 1, 7, 2**36])
        dtype = draw.one_of(*[element_type(port)] * 6, 1, 2, 7, 9, 11)
        port.CopyFrom(helper.make_tensor_value_info(port.name, dtype, sizes[:8]))


def test_a_damaged_node_compiles_or_gets_a_clear_error(cases, tmp_path):
    by_op = {}
    for case in cases:
        if len(case.model.graph.node) == 1 and not case.model.graph.node[0].domain:
            by_op.setdefault(case.model.graph.node[0].op_type, []).append(case)
    draw, path, codes = Draw(0), tmp_path / "model.onnx", set()
    for own in list(by_op.values()) * (DRAWS // 4):
        case = draw.one_of(*own)
        model, _ = with_constants(case, setting_names(case.model.graph.node[0]))
        for output in model.graph.output:
            output.ClearField("type")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            for _ in range(draw.int(1, 2)):
                damage(draw, model)
            onnx.save(model, path)
            try:
                codes |= {"unsupported" if hexcast.inspect(path)["unsupported"] else "ok"}
            except hexcast.Error as error:
                assert error.code != "internal", f"{case.name}: {error}"
                codes.add(error.code)
    assert {"ok", "unsupported"} <= codes
