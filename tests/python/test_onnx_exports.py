"""A model that PyTorch exports as ONNX, with its layers written out in simple ops, compiles to the ops of its .pt2."""

import re
from collections import OrderedDict

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from harness import hexcast, hexcast_json, load_tensors, run_program, sqnr_db

IMAGE, TOKENS = (1, 16, 8, 8), (2, 8, 16)


class Formula(nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


def conv(channels=16):
    return nn.Conv2d(channels, 16, 3, padding=1)


def dense(*middle):
    return nn.Sequential(nn.Linear(16, 16), *middle)


def affine_norm():
    norm = nn.LayerNorm(16)
    for parameter in norm.parameters():
        nn.init.normal_(parameter)
    return norm


def attention(masked=False, **options):
    def attend(x, project):
        heads = project(x).view(2, 8, 3, 2, 8).permute(2, 0, 3, 1, 4)
        mask = (x[:, None, :, :8] > 0.5) if masked else None  # some queries see no key
        return F.scaled_dot_product_attention(heads[0], heads[1], heads[2], mask, **options)

    return Formula(attend, nn.Linear(16, 48))


def assign_slices(x, layer):
    y = layer(x)
    y[:, 2:5] = x[:, :3].tanh()
    y[:, 7] = x[:, 0]
    return y


MODELS = {
    "layer norm and GELU": (lambda: dense(nn.LayerNorm(16), nn.GELU(), nn.Linear(16, 16), nn.GELU("tanh")), TOKENS),
    "layer norm of pixels": (
        lambda: Formula(lambda x, f, norm: norm(f(x).flatten(2).transpose(1, 2)), conv(), affine_norm()),
        IMAGE,
    ),
    "layer norm of one token": (lambda: Formula(lambda x, f, norm: norm(f(x)[:, 0]), dense(), affine_norm()), TOKENS),
    "RMS norm": (lambda: Formula(lambda x, f: f(x * torch.rsqrt(x.pow(2).mean(-1, True) + 1e-6)), dense()), TOKENS),
    "group norm": (lambda: nn.Sequential(conv(), nn.GroupNorm(4, 16), nn.SiLU(), conv(), nn.Hardswish()), IMAGE),
    "pixel shuffle": (lambda: nn.Sequential(conv(), nn.PixelShuffle(2), conv(4)), IMAGE),
    "attention": (attention, TOKENS),
    "masked attention": (lambda: attention(masked=True), TOKENS),
    "causal attention": (lambda: attention(is_causal=True, scale=0.2), TOKENS),
    "slice assignment": (lambda: Formula(assign_slices, dense()), TOKENS),
}


def ops_of(program):
    graph = hexcast("inspect", program, "--graph").stdout
    return sorted(op for op in re.findall(r"= (\w+)\(|(causal)=", graph) if op[0] not in ("reshape", "slice"))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [False, True], ids=["torchscript", "dynamo"])
@pytest.mark.parametrize("name", MODELS)
def test_same_ops_and_numbers(export, name, dynamo):
    make, shape = MODELS[name]
    model, x = make().eval(), torch.randn(shape)
    case = export(model, (x,))
    case.compile()
    path, program = case.folder / "model.onnx", case.folder / "onnx.hxp"
    names = hexcast_json("inspect", case.program)["methods"][0]["inputs"]
    options = {"dynamo": dynamo, "opset_version": 18 if dynamo else 14, "input_names": [names[0]["name"]]}
    torch.onnx.export(model, (torch.randn(shape),), path, verbose=False, **options)
    hexcast("compile", path, "-o", program)
    assert ops_of(program) == ops_of(case.program)
    [expected] = onnxruntime.InferenceSession(path).run(None, load_tensors(case.inputs))
    assert sqnr_db(expected, run_program(program, case.inputs)["output_0"]) > 100


@pytest.mark.filterwarnings("ignore")
def test_an_fp16_layer_norm_needs_no_float64(tmp_path):
    model, x, path = affine_norm().half(), torch.randn(TOKENS).half(), tmp_path / "model.onnx"
    torch.onnx.export(model, (x,), path, dynamo=False, opset_version=14)
    assert any(
        a.name == "to" and a.i == onnx.TensorProto.DOUBLE for n in onnx.load(path).graph.node for a in n.attribute
    )
    hexcast("compile", path, "-o", tmp_path / "model.hxp")
    assert "float64" not in hexcast("inspect", tmp_path / "model.hxp", "--graph").stdout
    np.save(tmp_path / "x.npy", x.numpy())
    result = run_program(tmp_path / "model.hxp", tmp_path / "x.npy")["output_0"].astype(np.float32)
    assert sqnr_db(model.float()(x.float()).detach().numpy(), result) > 65


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [False, True], ids=["torchscript", "dynamo"])
def test_train_finds_a_renamed_weight_by_its_name_in_pytorch(tmp_path, dynamo):
    """The model ends in a fresh norm, whose gradient the check can judge only if its target is not zero."""
    layers = OrderedDict(body=dense(nn.Tanh(), nn.Linear(16, 24)), head=nn.Linear(24, 12), norm=nn.LayerNorm(12))
    path = tmp_path / "model.onnx"
    torch.onnx.export(nn.Sequential(layers).eval(), (torch.randn(TOKENS),), path, dynamo=dynamo, verbose=False)
    for pattern, shapes in {"head.*": [[12], [24, 12]], "body.2.weight": [[16, 24]]}.items():
        report = hexcast_json("compile", path, "-o", tmp_path / "model.hxp", "--train", pattern, "--loss", "mse")
        assert sorted(output["shape"] for output in report["methods"][0]["outputs"][1:]) == shapes
