"""Transformers' outliers at w8a8, and compensated rounding of convolutions."""

import re

import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from harness import NPU, hexcast, needs_emulator, sqnr_db

WIDTH, TOKENS = 96, 12


class Block(nn.Module):
    """The outliers that can be planted: a huge bias in the keys, two huge neurons, and a huge first token."""

    def __init__(self, norm, norm_first, planted):
        super().__init__()
        self.norm_first = norm_first
        self.query, self.key, self.value, self.out = (nn.Linear(WIDTH, WIDTH) for _ in range(4))
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH))
        self.norms = nn.ModuleList(norm(WIDTH) for _ in range(2))
        for parameter in self.norms.parameters():
            parameter.data += 0.3 * torch.randn(WIDTH)
        if "keys" in planted:
            self.query.weight.data *= 4
            self.key.bias.data += 60 * torch.randn(WIDTH)
        if "neurons" in planted:
            self.mlp[0].weight.data[:2] *= 60
            self.mlp[2].weight.data[:, :2] /= 60
        self.register_buffer("sink", torch.zeros(TOKENS, WIDTH))
        if "token" in planted:
            self.sink[0] = 3 * torch.linspace(-2, 2, WIDTH) ** 3

    def attend(self, x):
        heads = (layer(x).unflatten(-1, (3, -1)).transpose(1, 2) for layer in (self.query, self.key, self.value))
        return self.out(nn.functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2))

    def forward(self, x):
        sink = self.sink[: x.shape[1]]
        for norm, branch in zip(self.norms, (self.attend, self.mlp), strict=True):
            x = x + branch(norm(x)) + sink if self.norm_first else norm(x + branch(x) + sink)
        return x


class Transformer(nn.Module):
    def __init__(self, norm=nn.LayerNorm, norm_first=True, planted=("keys", "neurons", "token")):
        super().__init__()
        torch.manual_seed(0)
        self.embed, self.positions = nn.Linear(16, WIDTH), nn.Parameter(0.3 * torch.randn(TOKENS, WIDTH))
        self.blocks = nn.Sequential(*(Block(norm, norm_first, planted) for _ in range(2)))
        self.norm, self.head = norm(WIDTH), nn.Linear(WIDTH, 64)

    def forward(self, input):
        return self.head(self.norm(self.blocks(self.embed(input) + self.positions[: input.shape[1]])))


def save_inputs(path, count, make):
    inputs = make(count)
    save_file({"input": inputs}, path)
    return inputs


def tokens(count):
    return torch.randn(count, TOKENS, 16)


def quantize(export, model, *flags, make=tokens):
    """The SQNR on inputs that calibration did not see, the program's graph, and the compile's report."""
    case = export(model.eval(), (make(1),))
    save_inputs(case.folder / "calibration.safetensors", 48, make)
    report = case.compile("--calib", case.folder / "calibration.safetensors", "--no-verify", *flags)
    expected = model(save_inputs(case.inputs, 8, make)).detach().numpy()
    db = sqnr_db(expected, case.run()["output_0"])
    return db, hexcast("inspect", case.program, "--graph").stdout, report


def count_bare_norms(graph):
    """The norms of rotated streams are those that share one scale, of ones."""
    scales = re.findall(r"_norm\(%\d+, (%\d+)", graph)
    return max(map(scales.count, scales))


W8A8 = ("--precision", "w8a8")
STYLES = [(nn.LayerNorm, True), (nn.LayerNorm, False), (nn.RMSNorm, True), (nn.RMSNorm, False)]


@pytest.mark.parametrize(("planted", "least_db"), [("keys", 25), ("neurons", 20), ("token", 12)])
def test_each_kind_of_outlier_is_tamed(export, planted, least_db):
    """Equalization and clipping alone give 12, 15 and 8 dB."""
    db, _, _ = quantize(export, Transformer(planted=[planted]), *W8A8)
    assert db > least_db


@pytest.mark.parametrize(("norm", "norm_first"), STYLES)
def test_the_new_form_has_the_same_outputs(export, norm, norm_first):
    """Pins do not affect the rewrites, so pinning everything to float shows the rewritten model."""
    db, graph, _ = quantize(export, Transformer(norm, norm_first), *W8A8, "--pin", "*=fp32")
    assert graph.count("gelu(") == 4
    assert count_bare_norms(graph) >= 4
    assert norm_first or graph.count("linear(") > 18
    assert db > 80


class Tapped(Transformer):
    """Returns a normed tensor and one from the middle of the stream too."""

    def forward(self, input):
        middle = self.blocks[0](self.embed(input) + self.positions)
        normed = self.norm(self.blocks[1](middle))
        return torch.cat([self.head(normed), normed[:, :1].expand_as(normed) / 9, middle / 99], -1)


def test_other_readers_get_the_real_values(export):
    db, graph, _ = quantize(export, Tapped(), *W8A8, "--pin", "*=fp32")
    assert count_bare_norms(graph) == 2
    assert db > 80


def test_a_model_without_outliers_keeps_its_form(export):
    _, graph, _ = quantize(export, Transformer(norm_first=False, planted=[]), *W8A8)
    assert (graph.count("linear("), graph.count("gelu(")) == (14, 2)


def test_shapes_of_one_model_still_share_its_weights(export):
    case = export(
        Transformer(norm_first=False).eval(), (tokens(1),), dynamic_shapes=[{1: torch.export.Dim("n", max=TOKENS)}]
    )
    sizes, flags = [], []
    for name, length in (("long", TOKENS), ("short", 5)):
        data = case.folder / f"{name}.safetensors"
        save_file({"input": torch.randn(24, length, 16)}, data)
        flags += ["--shape", f"{name}:input=1x{length}x16", "--calib", f"{name}={data}"]
        case.compile(*W8A8, *flags, "--no-verify")
        sizes.append(case.program.stat().st_size)
    assert hexcast("inspect", case.program, "--graph").stdout.count("linear(") > 2 * 18
    assert sizes[1] < 1.2 * sizes[0]


@needs_emulator
@pytest.mark.parametrize("norm_first", [True, False])
def test_the_npu_runs_the_new_form_as_the_cpu_predicts(export, norm_first):
    on_cpu, _, _ = quantize(export, Transformer(norm_first=norm_first), *W8A8)
    on_npu, _, report = quantize(export, Transformer(norm_first=norm_first), *W8A8, *NPU, "--require-npu")
    assert report["npu_partitions"] == 1
    assert on_npu == pytest.approx(on_cpu, abs=1)


@pytest.mark.parametrize("geometry", [{"padding": 2}, {"stride": 2, "dilation": 2, "padding": 1}])
def test_a_convolutions_rounding_errors_cancel(export, geometry):
    """Edge filters give little signal on smooth pictures, so rounding to nearest leaves them very noisy."""

    def pictures(count):
        return nn.functional.interpolate(torch.randn(count, 1, 3, 3), (24, 24), mode="bicubic").repeat(1, 3, 1, 1) + 1

    model = nn.Conv2d(3, 16, 5, bias=False, **geometry)
    model.weight.data -= 0.98 * model.weight.data.mean(1, keepdim=True)
    inputs, step = pictures(8), model.weight.data.abs().amax((1, 2, 3), keepdim=True) / 127
    nearest = nn.functional.conv2d(inputs, (model.weight.data / step).round() * step, **geometry)
    plain_db = sqnr_db(model(inputs).detach().numpy(), nearest.numpy())
    db, _, _ = quantize(export, model, "--precision", "w8a16", make=pictures)
    assert db > plain_db + 8
