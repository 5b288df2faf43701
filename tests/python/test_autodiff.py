"""Gradients against PyTorch's autograd. Each formula has parameters of its own, so that one export checks many."""

import re

import pytest
import torch
import torch.nn.functional as F
from torch import nn, special

from harness import gradients_of, hexcast_error, sqnr_db

M, IMAGE, VOLUME = (4, 6), (2, 4, 7, 6), (1, 2, 4, 5, 3)
INDICES = torch.tensor([[2, 0, 2], [3, 1, 0]])


def coarse(x):
    """Has many ties and zeros, and the gradient of the identity."""
    return x + (x.round() - x).detach()


def zeroed(x):
    """Zeros, with the gradient of the identity."""
    return x - x.detach()


def sampler(mode, padding, corners):
    return lambda x, grid: F.grid_sample(x, grid, mode, padding, corners), IMAGE, (2, 3, 5, 2)


POINTWISE = {
    **{f.__name__: (f, M) for f in (torch.exp, torch.expm1, torch.sin, torch.cos, torch.atan, torch.erf, torch.tanh)},
    **{f.__name__: (f, M) for f in (torch.sigmoid, F.gelu, F.silu, F.elu, F.softplus)},
    **{f.__name__: (lambda x, f=f: f(x * x + 0.5), M) for f in (torch.sqrt, torch.rsqrt, torch.log, torch.log1p)},
    "abs": (lambda x: coarse(x).abs(), M),
    "relu": (lambda x: coarse(x).relu() + F.relu6(4 * x), M),
    "flat": (lambda x: x * x.floor() + x.round() * x + x * x.detach(), M),
    "tanh_gelu": (lambda x: F.gelu(3 * x, approximate="tanh"), M),
    "hardswish": (lambda x: F.hardswish(3 * x), M),
    "cast": (lambda x: x.double().sin().float(), M),
    "arithmetic": (lambda x, y, z: (x - y) * z / (y * y + 1) + y, M, (6,), (4, 1)),
    "rem": (lambda x, y: torch.fmod(5 * x, y * y + 0.5), M, M),
    "pow": (lambda x, y: (x * x + 0.1) ** y + x**3, M, (6,)),
    "min_max": (lambda x, y: torch.minimum(coarse(x), coarse(y)) + 3 * torch.maximum(coarse(x), coarse(y)), M, M),
    "atan2": (torch.atan2, M, M),
    "prelu": (F.prelu, IMAGE, (4,)),
    "where": (lambda x, y: torch.where(x > y, x * x, y), M, (6,)),
}
MOVEMENT = {
    "views": (lambda x: x.permute(2, 0, 3, 1).reshape(14, 1, 24).expand(14, 3, 24), IMAGE),
    "slices": (lambda x: x[:, 1:, 1::3, ::2].flip(2), IMAGE),
    "concat": (lambda x, y: torch.cat([x, y, x], 1), M, (4, 2)),
    **{
        f"pad_{mode}": (lambda x, mode=mode: F.pad(x, (2, 1, 0, 3), mode), IMAGE)
        for mode in ("constant", "reflect", "replicate")
    },
    "gather": (lambda x: x[:, INDICES - 2], M),
    "embedding": (lambda x: F.embedding(INDICES, x, padding_idx=1), M),
    "scatter": (lambda x, y: x.index_copy(1, INDICES[1], y) * x.index_add(1, INDICES[0], y), M, (4, 3)),
    "elements": (
        lambda x, y: x.gather(0, INDICES).sum() * x.scatter(0, INDICES, y) + x.scatter_add(1, INDICES, y),
        M,
        (2, 3),
    ),
    "sum_mean": (lambda x: x.sum((0, 2)) * x.mean((0, 2)), IMAGE),
    "prod": (lambda x: coarse(x).prod(0) + x.prod(0), (3, 20)),
    "extremes": (lambda x: coarse(x).amax(1) + 2 * coarse(x).amin(1) + x.max(1).values, M),
    "topk": (lambda x: x.topk(3).values.cumsum(0), M),
}
LAYERS = {
    "linear": (F.linear, (2, 3, 6), (5, 6), (5,)),
    "matmul": (lambda x, y, z: (x @ y).mT @ z, (2, 1, 4, 3), (5, 3, 2), (4, 6)),
    "conv": (lambda x, w, b: F.conv2d(x, w, b, padding=(1, 0)), IMAGE, (3, 4, 3, 2), (3,)),
    "conv_strided": (lambda x, w: F.conv2d(x, w, None, (3, 2), (2, 0), (2, 1), 2), IMAGE, (6, 2, 2, 3)),
    "conv_depthwise": (lambda x, w: F.conv2d(x, w, padding=4, groups=4), IMAGE, (8, 1, 3, 3)),
    "conv1d": (lambda x, w: F.conv1d(x, w, stride=2), (2, 3, 8), (4, 3, 3)),
    "conv3d": (lambda x, w: F.conv3d(x, w, stride=(1, 2, 1), padding=1), VOLUME, (3, 2, 2, 3, 2)),
    "transposed": (lambda x, w, b: F.conv_transpose2d(x, w, b, (2, 3), (1, 0), (1, 2), 2), IMAGE, (4, 3, 3, 2), (6,)),
    "max_pool": (lambda x: F.max_pool2d(coarse(x), 2), IMAGE),
    "max_pool_overlapping": (lambda x: F.max_pool2d(coarse(x), 3, 2, 1, ceil_mode=True), IMAGE),
    "max_pool_of_relu": (lambda x: F.max_pool2d(F.relu6(coarse(4 * x)), 2), IMAGE),
    "max_pool3d": (lambda x: F.max_pool3d(x, 2, 1, dilation=(1, 2, 1)), VOLUME),
    "avg_pool": (lambda x: F.avg_pool2d(x, 3, 2, 1) + F.avg_pool2d(x, 3, 2, 1, count_include_pad=False), IMAGE),
    **{
        f"resize_{mode}": (lambda x, mode=mode: F.interpolate(x, (10, 4), mode=mode), IMAGE)
        for mode in ("nearest", "bilinear", "bicubic")
    },
    "resize_corners": (lambda x: F.interpolate(x, (6, 7, 2), mode="trilinear", align_corners=True), VOLUME),
    "sample_linear": sampler("bilinear", "zeros", False),
    "sample_reflected": sampler("bilinear", "reflection", False),
    "sample_cubic": sampler("bicubic", "border", True),
    "softmax": (lambda x: x.softmax(1) + x.log_softmax(2), IMAGE),
    "layer_norm": (lambda x, w, b: F.layer_norm(x, (6,), w, b), IMAGE, (6,), (6,)),
    "rms_norm": (lambda x, w: F.rms_norm(x, (6,), w), IMAGE, (6,)),
    "group_norm": (lambda x, w, b: F.group_norm(x, 2, w, b), IMAGE, (4,), (4,)),
    "batch_norm": (lambda x, w, b: F.batch_norm(x, None, None, w, b, training=True), IMAGE, (4,), (4,)),
    "fft": (lambda x, y: torch.view_as_real(torch.fft.ifft(torch.complex(x, y), dim=0) * 2j), M, M),
    "rfft": (lambda x: torch.fft.rfft2(x, (5, 7)).abs() + torch.fft.rfft(x.mT, 8)[1:, :4].angle(), M),
    "irfft": (lambda x, y: torch.fft.irfft(torch.polar(x * x, y), 9) * torch.fft.hfft(x * 1j + y)[:, 1:], M, M),
    "spectrum_of_silence": (lambda x: torch.fft.rfft(x - x.detach()).abs() + x[:, :4], M),
    "attention": (F.scaled_dot_product_attention, IMAGE, (2, 4, 5, 6), (2, 4, 5, 3), (7, 5)),
    "attention_grouped": (
        lambda *qkv: F.scaled_dot_product_attention(*qkv, is_causal=True, enable_gqa=True),
        IMAGE,
        (2, 2, 7, 6),
        (2, 2, 7, 6),
    ),
}
LABELS = (torch.arange(24).reshape(M) % 5 < 2).float()
BLIND_ROW = torch.tensor([[0], [-torch.inf], [0], [0]])
# Ops that are lowered to several pieces, at the points where those meet or where one that is not taken has a pole.
SEAMS = {
    **{f.__name__: (lambda x, f=f: f(coarse(x)), M) for f in (F.elu, F.selu, F.celu, F.softplus, F.mish)},
    **{f.__name__: (lambda x, f=f: f(coarse(x)), M) for f in (torch.asinh, torch.sinc, torch.erfc)},
    **{f.__name__: (lambda x, f=f: f(coarse(x)), M) for f in (special.erfcx, special.ndtr, special.log_ndtr)},
    **{f.__name__: (lambda x, f=f: f(coarse(x) ** 2 + 1), M) for f in (torch.log2, torch.lgamma, torch.digamma)},
    "erfinv": (lambda x: (coarse(x) / 8).erfinv() + special.ndtri(coarse(x) / 16 + 0.5), M),
    "softshrink": (lambda x: F.softshrink(coarse(x), 1.0), M),
    "norms": (lambda x: zeroed(x).norm(dim=1) + zeroed(x).std(1) + x.norm(dim=1) + x.std(1), M),
    "normalize": (lambda x: F.normalize(zeroed(x), eps=0.1) + zeroed(x).renorm(2, 0, 1), M),
    "cosine": (lambda x: F.cosine_similarity(zeroed(x), LABELS, eps=0.1), M),
    "self_distance": (lambda x: torch.cdist(x, x), M),
    "saturated_bce": (lambda x: F.binary_cross_entropy((200 * x).sigmoid(), LABELS, reduction="none"), M),
    "soft_bce": (lambda x, y: F.binary_cross_entropy(x.sigmoid(), y.sigmoid(), reduction="none"), M, M),
    "blind_softmax": (lambda x: torch.ops.aten._safe_softmax(x + BLIND_ROW, 1), M),
    "inverse_of_identity": (lambda x: (torch.eye(4) + zeroed(x)).inverse(), (4, 4)),
    "triangular": (lambda x: torch.linalg.solve_triangular(x.triu() + 5 * torch.eye(4), LABELS, upper=True), (4, 4)),
    "written_out_gelu": (lambda x: 0.5 * x * (1 + torch.tanh(0.7978845608028654 * (x + 0.044715 * x**3))), M),
    "written_out_norm": (lambda x: x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6), M),
    "detached_gate": (lambda x: x * x.sigmoid().detach(), M),
    "variance_about_another_mean": (lambda x: (x - x.mean(0, keepdim=True)).square().mean(1), M),
    "large_cross_entropy": (lambda x: F.cross_entropy(x, INDICES.flatten(), reduction="none"), (6, 180_000)),
    "scaled_embedding": (lambda x: F.embedding(INDICES, 2 * x, padding_idx=1), M),
}


class Formulas(nn.Module):
    def __init__(self, formulas):
        super().__init__()
        self.formulas = [formula for formula, *_ in formulas.values()]
        self.operands = nn.ModuleDict(
            {
                f"{name}_of": nn.ParameterList(torch.randn(shape) for shape in shapes)
                for name, (_, *shapes) in formulas.items()
            }
        )

    def forward(self, phase):
        results = [formula(*operands) for formula, operands in zip(self.formulas, self.operands.values(), strict=True)]
        return sum((y * (torch.arange(y.numel()).reshape(y.shape) + phase).sin()).sum() for y in results)


@pytest.mark.parametrize(
    "formulas", [POINTWISE, MOVEMENT, LAYERS, SEAMS], ids=["pointwise", "movement", "layers", "seams"]
)
def test_gradients_match_autograd(export, formulas):
    torch.manual_seed(1)
    model, phase = Formulas(formulas), torch.tensor(0.3)
    case = export(model, phase)
    assert case.compile("--train", "*", "--loss", "model")["sqnr_db"] > 80
    model(phase).backward()
    actual = gradients_of(case, phase=phase)
    scores = {name: sqnr_db(parameter.grad.numpy(), actual[name]) for name, parameter in model.named_parameters()}
    assert {name: round(score) for name, score in scores.items() if score < 80} == {}


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.unused, self.teacher = (nn.Linear(4, 4) for _ in range(4))
        self.second.weight = self.first.weight

    def forward(self, x):
        with torch.no_grad():
            target = self.teacher(x)
        return (self.second(self.first(x).tanh()) - target).square().mean()


def test_tied_unused_and_no_grad_parameters(export):
    model, x = Tied(), torch.randn(3, 4)
    case = export(model, x)
    report = case.compile("--train", "*", "--loss", "model")
    model(x).backward()
    actual = gradients_of(case, x=x)
    assert actual.keys() == {"loss", "first.weight", "first.bias", "second.bias"}
    assert sqnr_db(model.first.weight.grad.numpy(), actual["first.weight"]) > 80
    assert sum("will not change" in warning for warning in report["warnings"]) == 4


def test_only_the_needed_part_of_the_backward_graph_exists(export):
    case = export(
        nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 8, 3), nn.Flatten(), nn.Linear(128, 5)),
        torch.randn(2, 3, 8, 8),
    )
    train, forward = case.compile("--train", "4.*", "--loss", "cross-entropy")["methods"]
    assert train["macs"] == forward["macs"] + 2 * 128 * 5
    assert [output["name"] for output in train["outputs"]] == ["loss", "4.weight", "4.bias"]
    assert (
        "4.weight"
        in hexcast_error("compile", case.model, "-o", case.program, "--train", "head.*", "--loss", "mse", status=2)[
            "message"
        ]
    )


def test_an_op_with_no_gradient_is_named(export):
    case = export(
        Formulas({"largest": (lambda x, y: x.scatter_reduce(0, INDICES, y, "amax"), M, (2, 3))}), torch.tensor(0.3)
    )
    message = hexcast_error("compile", case.model, "-o", case.program, "--train", "*", "--loss", "model")["message"]
    assert re.search(r"scatter_reduce.*test_autodiff\.py:\d+.*has no gradient", message)


@pytest.mark.parametrize("embed", [F.embedding, F.embedding_bag])
def test_scaling_by_frequency_is_refused(export, embed):
    case = export(Formulas({"rows": (lambda x: embed(INDICES, x, scale_grad_by_freq=True), M)}), torch.tensor(0.3))
    message = hexcast_error("compile", case.model, "-o", case.program, "--train", "*", "--loss", "model")["message"]
    assert "scale_grad_by_freq cannot be trained with" in message
