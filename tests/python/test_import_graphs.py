"""What an export can hold: weights of every kind, trees of inputs and outputs, subgraphs and dynamic shapes."""

import collections
import dataclasses
import json

import numpy as np
import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
from pitfalls import Model
from torch import nn
from torch.export import Dim

from harness import export_case, hexcast_error, hexcast_json, run_program, sqnr_db

both_forms = pytest.mark.parametrize("decompose", [False, True], ids=["default", "decomposed"])


def test_strided_tied_and_narrow_weights(export):
    table = torch.randn(6, 8)
    parts = {
        "window": table[1:5, ::3],
        "turned": table.t(),
        "spread": torch.randn(3).expand(4, 3),
        "half_": torch.randn(3).half(),
        "brain": torch.randn(3).bfloat16(),
        "double_": torch.randn(3).double(),
        "flags": torch.tensor([True, False, True]),
        "nothing": torch.empty(0, 3),
    }
    export(Model(lambda m, x: [getattr(m, name).float() * x for name in parts], **parts), (torch.randn(1),)).check()


# PyTorch rounds after every op, and hexcast only at the end: they agree to the dtype's own precision.
@pytest.mark.parametrize(("dtype", "min_db"), [(torch.float16, 55), (torch.bfloat16, 38), (torch.float64, 220)])
def test_model_in_another_float_type(export, dtype, min_db):
    model = nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.LayerNorm(16)).to(dtype)
    export(model, (torch.randn(4, 8, dtype=dtype),)).check(min_db=min_db)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_number_is_compared_in_the_tensors_narrow_type(export, dtype):
    export(lambda x: (x == 0.1, x < 0.1, x > 0.3, x <= 0.7), (torch.tensor([0.1, 0.3, 0.7], dtype=dtype),)).check()


def test_cast_to_half_rounds(export):
    export(lambda x: (x - x.half(), x - x.bfloat16().float()), (torch.randn(16),)).check(min_db=140)


@dataclasses.dataclass
class Scores:
    logits: torch.Tensor
    extra: object


Pair = collections.namedtuple("Pair", ["first", "second"])
torch.export.register_dataclass(Scores, serialized_type_name="tests.Scores")
torch.utils._pytree._register_namedtuple(Pair, serialized_type_name="tests.Pair")


def test_trees_of_inputs_and_outputs(export):
    class Nested(nn.Module):
        def forward(self, xs, count, mode, *, pair, options, absent=None):
            total = (xs[0] - xs[1]) * count + pair.first / pair.second + options["bias"] * len(mode)
            return None, count, Scores(total, {"parts": [xs[0] + 1, Pair(total * 2, total * 3)]})

    a, b, c, d, e = torch.randn(5, 3).unbind()
    case = export(Nested(), ([a, b], 3, "fast"), {"options": {"bias": e}, "pair": Pair(c, d), "absent": None})
    assert case.check()["verified"]
    outputs = hexcast_json("inspect", case.program)["methods"][0]["outputs"]
    assert {output["name"]: output["alias"] for output in outputs} == {
        "output_2": "2.logits",
        "output_3": "2.extra.parts.0",
        "output_4": "2.extra.parts.1.first",
        "output_5": "2.extra.parts.1.second",
    }


@both_forms
@pytest.mark.parametrize("sign", [1, -1])
def test_cond(export, sign, decompose):
    def body(m, x):
        def inner(y):
            return torch.cond(y.max() > 100, torch.sin, torch.cos, (y,))

        return torch.cond(x.sum() > 0, lambda y: (m.layer(y), y + 1), lambda y: (inner(y), y * 2), (x,))

    export(Model(body, layer=nn.Linear(4, 4)), (sign * torch.rand(2, 4),), decompose=decompose).check()


@both_forms
def test_grad_mode_and_autocast_blocks(export, decompose):
    def body(m, x):
        y = x * 2
        with torch.no_grad():
            y[0] = 1
            z = y.exp()
        with torch.autocast("cpu", dtype=torch.bfloat16):
            narrow = m.layer(z)
            with torch.autocast("cpu", enabled=False):
                wide = m.layer(y)
        return y, narrow, wide

    case = export(Model(body, layer=nn.Linear(8, 8)), (torch.randn(4, 8),), decompose=decompose)
    case.check(min_db=38)
    assert sqnr_db(case.expected["output_2"], case.run()["output_2"]) > 100


def test_numbers_taken_from_the_data(export):
    def body(x, scale, count):
        torch._assert_async(scale > 0, "the scale is positive")
        n = count.item()
        return x * scale.item() + (n // 4 - n % 4) + torch.sym_max(n, 2), torch.full((2,), -n)

    export(body, (torch.randn(3), torch.tensor(1.5), torch.tensor(-7))).check()


def test_unused_unsupported_node_is_no_obstacle(export):
    def body(x):
        torch.rand([])
        return x + 1

    case = export(body, (torch.randn(3),))
    assert "aten.rand.default" in json.dumps(hexcast_json("inspect", case.model))
    case.check()


@pytest.mark.parametrize("norm_first", [False, True])
def test_fused_transformer_layers(export, norm_first):
    def body(m, x, padding):
        a, layer = m.layer.self_attn, m.layer
        packed = (16, 4, a.in_proj_weight, a.in_proj_bias, a.out_proj.weight, a.out_proj.bias)
        rest = [p for part in (layer.norm1, layer.norm2, layer.linear1, layer.linear2) for p in part.parameters()]
        encoded = torch._transformer_encoder_layer_fwd(x, *packed, norm_first, norm_first, 1e-5, *rest, padding, 1)
        return encoded, *torch._native_multi_head_attention(x, x, x, *packed, None, True, norm_first)

    model = Model(body, layer=nn.TransformerEncoderLayer(16, 4, 32)).requires_grad_(False)
    export(model, (torch.randn(2, 5, 16), torch.arange(10).view(2, 5) > 7)).check()


def test_attention_broadcasts_and_groups(export):
    def body(q, k, v, mask):
        attend = F.scaled_dot_product_attention
        return (
            attend(q, k, v, mask, enable_gqa=True),
            attend(q[0, 0, 0], k[0, 0, 0], v[0, 0, 0], is_causal=True),
            attend(q[0, :, :1], k[0, :1], v[0, :1], mask[0].float(), scale=0.3),
        )

    q, k, v = torch.randn(2, 3, 4, 5, 8), torch.randn(2, 3, 2, 7, 8), torch.randn(2, 3, 2, 7, 6)
    export(body, (q, k, v, torch.rand(2, 1, 1, 5, 7) > 0.3)).check()


def test_windows(export):
    def body(x):
        windows = torch.hann_window(8), torch.hamming_window(8, False, 0.6, 0.3), torch.blackman_window(8)
        return [x * window for window in (*windows, torch.hamming_window(1))]

    export(body, (torch.randn(8),)).check()


def test_advanced_indexing(export):
    def body(x, i, j):
        y = x.clone()
        y[i, :, j] = x[0, :, 0]
        y.index_put_((j, j), x[0, 0], accumulate=True)
        return x[:, i, j], x[i, :, j], x[..., j], x[None, i, 1:, j], x[torch.eye(3, 4, dtype=torch.bool)], y

    export(body, (torch.randn(3, 4, 5), torch.tensor([[0], [-1]]), torch.tensor([2, -2, 1]))).check()


def test_index_out_of_range_fails_the_run(export):
    case = export(lambda x, i, j: x[i, j], (torch.randn(3, 4), torch.tensor([0]), torch.tensor([3])))
    case.check()
    safetensors.torch.save_file(safetensors.torch.load_file(case.inputs) | {"x_2": torch.tensor([4])}, case.inputs)
    assert "4" in hexcast_error("run", case.program, "--input", case.inputs)["message"]


class Dynamic(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv1d(3, 4, 3, stride=2)

    def forward(self, x, y):
        batch, _, length = x.shape
        features = F.interpolate(self.conv(x), size=length // 2 + 1).reshape(batch * 2, -1)
        return features * length**-0.5 + y[:, None], torch.arange(length)[length % 3 :]


@pytest.fixture(scope="module")
def dynamic(tmp_path_factory):
    torch.manual_seed(0)
    model, batch = Dynamic(), Dim("batch", max=8)
    shapes = {"x": {0: batch, 2: Dim.AUTO}, "y": {0: 2 * batch}}
    inputs = (torch.randn(2, 3, 11), torch.randn(4))
    return model, export_case(tmp_path_factory.mktemp("dynamic"), model, inputs, dynamic_shapes=shapes)


def test_dynamic_export_takes_the_samples_shapes(dynamic):
    assert dynamic[1].check()["verified"]


@pytest.mark.parametrize("batch", [1, 5])
def test_dynamic_export_takes_given_shapes(dynamic, tmp_path, batch):
    model, case = dynamic
    inputs = {"x": torch.randn(batch, 3, 20), "y": torch.randn(2 * batch)}
    safetensors.torch.save_file(inputs, tmp_path / "inputs.safetensors")
    case.compile("--shape", f"x={batch}x3x20")
    actual = run_program(case.program, tmp_path / "inputs.safetensors")
    with torch.no_grad():
        features, positions = model(**inputs)
    assert sqnr_db(features.numpy(), actual["output_0"]) > 100
    assert np.array_equal(positions.numpy(), actual["output_1"])


@pytest.mark.parametrize(
    ("shapes", "words"),
    [
        (["x=2x4x11"], "axis 1 was exported with the fixed size 3"),
        (["x=2x3"], "it has 3 axes"),
        (["x=9x3x11"], "at most 8"),
        (["x=2x3x11", "y=6"], "tied to another size, which makes it 4"),
        (["y=5"], "axis 0 was exported as"),
        (["z=1"], "x y"),
    ],
)
def test_shape_that_the_export_does_not_allow(dynamic, tmp_path, shapes, words):
    flags = [word for shape in shapes for word in ("--shape", shape)]
    error = hexcast_error("compile", dynamic[1].model, "-o", tmp_path / "p.hxp", *flags, status=None)
    assert words in error["message"]


def test_shape_that_would_take_another_branch_is_refused(export):
    class Branching(nn.Module):
        def forward(self, xs):
            return xs[0] + 1 if xs[0].shape[0] % 2 == 0 else xs[0] - 1

    case = export(Branching(), ([torch.randn(4)],), dynamic_shapes=([{0: Dim.AUTO}],))
    assert "could not be checked" not in str(case.compile("--shape", "xs_0=6")["warnings"])
    assert "% 2" in hexcast_error("compile", case.model, "-o", case.program, "--shape", "xs_0=5")["message"]
