"""Gradients where a formula has a kink, a tie or a pole, against PyTorch's autograd."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn, special

from harness import gradients_of, largest_tensor

POINTS = torch.tensor([[-3.0, -1, -0.5, 0, 0, 0.5, 1, 1, 3, 3, 6, 6], [6, 0, 0, 0, 1, 1, 1, -1, -1, -1, 0.5, 6]])
UNARY = (
    *(torch.abs, torch.relu, F.relu6, F.hardtanh, F.leaky_relu, F.elu, F.selu, F.celu, F.hardswish, F.hardsigmoid),
    *(F.hardshrink, F.softshrink, F.softplus, F.logsigmoid, F.mish, F.softsign, F.tanhshrink, torch.sinc, torch.frac),
    *(torch.sinh, torch.cosh, torch.asinh, torch.erfc, special.erfcx, special.log_ndtr, torch.nan_to_num, torch.square),
    *(torch.max, torch.min, torch.median, torch.nanmedian, torch.norm, torch.std, torch.prod, F.normalize),
)
BINARY = (
    *(torch.maximum, torch.minimum, torch.fmax, torch.fmin, torch.logaddexp, torch.copysign, torch.clamp_min),
    *(torch.clamp_max, torch.dist, F.l1_loss, F.smooth_l1_loss, F.huber_loss, torch.cdist, F.cosine_similarity),
)
SEAMS = {
    **{f.__name__: f for f in UNARY},
    **{f"of_two_{f.__name__}": lambda x, f=f: f(x, x.flip(0)) for f in BINARY},
    "max_along": lambda x: x.max(1).values + 2 * x.min(1).values,
    "max_kept": lambda x: x.max(0, keepdim=True).values,
    "amax": lambda x: x.amax(1),
    "running": lambda x: x.cummax(1).values + 2 * x.cummin(1).values,
    "adaptive_max": lambda x: F.adaptive_max_pool1d(x, 5),
    "sort": lambda x: x.sort(stable=True).values,
    "clamp": lambda x: x.clamp(-1, 1) + 2 * x.clamp(min=0),
    "clamp_by_tensors": lambda x: x.clamp(x.flip(0), x.roll(1) + 7.25),
    "hypot": lambda x: torch.hypot(x[0], x[1] + (x[0] == 0)),
    "logit": lambda x: torch.logit(x / 4, 0.25),
    "one_bound": lambda x: x.clamp_min(0) + 2 * x.clamp_max(1),
    "ranking": lambda x: F.margin_ranking_loss(x[0], x[1], torch.ones(12)),
    "hinge": lambda x: F.hinge_embedding_loss(x, -torch.ones(12)),
    "margin": lambda x: F.multi_margin_loss(x, torch.tensor([6, 4])),
    "cumprod": lambda x: x.cumprod(1),
    "logcumsumexp": lambda x: x.logcumsumexp(1),
    "pow": lambda x: x.abs() ** (x.flip(0).abs() + 1),
    "norms": lambda x: x.norm(1, 0) + x.norm(2, 0) + x.norm(float("inf"), 0) + x.norm(3, 0),
    "distances": lambda x: torch.cdist(x, x, compute_mode="use_mm_for_euclid_dist"),
    "magnitude": lambda x: torch.complex(x[0], x[1]).abs(),
    "float64": lambda x: (x.double() + 1e9).square().sum(0).sub(2e18).div(1e9).float(),
    "branch": lambda x: torch.cond(x.min() > 0, torch.sqrt, torch.sin, (x,)),
    "xlogy": lambda x: torch.xlogy(x, x.detach().abs() + 2) + special.xlog1py(x, x.detach().abs() + 1),
}
# Where PyTorch's releases differ, or it cannot differentiate the op in eager mode.
EQUIVALENTS = {
    "xlogy": lambda x: 2 * x * (x.detach().abs() + 2).log(),
    "branch": torch.sin,
}


def weighted(y, phase):
    return (y * (torch.arange(y.numel()).reshape(y.shape) + phase).sin()).sum()


class AtPoints(nn.Module):
    def __init__(self, formulas, points):
        super().__init__()
        self.formulas, self.points = formulas, nn.ParameterList(points.clone() for _ in formulas)

    def forward(self, phase):
        return sum(weighted(f(x), phase) for f, x in zip(self.formulas.values(), self.points, strict=True))


def wrong_gradients(case, formulas, points, phase):
    case.compile("--train", "*", "--loss", "model")
    actual, wrong = gradients_of(case, phase=phase), {}
    for index, (name, formula) in enumerate(formulas.items()):
        x = points.clone().requires_grad_()
        weighted(EQUIVALENTS.get(name, formula)(x), phase).backward()
        differs = ~np.isclose(actual[f"points.{index}"], x.grad.numpy(), 1e-3, 1e-4)
        if differs.any():
            wrong[name] = str([part[differs].tolist() for part in (points, actual[f"points.{index}"], x.grad)])
    return wrong


def test_gradients_at_kinks_and_ties(export):
    phase = torch.tensor(0.3)
    assert wrong_gradients(export(AtPoints(SEAMS, POINTS), phase), SEAMS, POINTS, phase) == {}


def test_resizing_a_long_signal_has_a_gradient_of_its_own_size(export):
    formulas = {mode: lambda x, m=mode: F.interpolate(x, scale_factor=2.0, mode=m) for mode in ("nearest", "linear")}
    points, phase = torch.randn(1, 2, 2000), torch.tensor(0.25)
    case = export(AtPoints(formulas, points), phase)
    assert wrong_gradients(case, formulas, points, phase) == {}
    assert largest_tensor(case) <= 4 * points.numel()


def test_a_nan_in_pooled_data_stays_in_its_windows(export):
    """As when a depth map with holes is scaled down to be a target."""
    depth = torch.randn(1, 1, 7, 7)
    depth[0, 0, 0, 0] = torch.nan

    class Fit(nn.Module):
        def __init__(self):
            super().__init__()
            self.guess = nn.Parameter(torch.zeros(3, 3))

        def forward(self, depth):
            target = F.adaptive_avg_pool2d(depth, 3) + F.interpolate(depth, 3, mode="bilinear", antialias=True)
            return (self.guess - target.nan_to_num()).square().sum()

    model = Fit()
    case = export(model, depth)
    case.compile("--train", "*", "--loss", "model")
    model(depth).backward()
    np.testing.assert_allclose(gradients_of(case, depth=depth)["guess"], model.guess.grad.numpy(), atol=1e-5)
