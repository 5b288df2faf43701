"""Ops whose plain form is quadratic. Their graphs are measured, not timed."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import linalg

from harness import largest_tensor

N = 3000


def with_gaps(x):
    return torch.where(x > 0.99, math.nan, (x * N).round()) / (x > 0.01)


LINEAR = {
    "isin": lambda x: torch.isin(with_gaps(x), with_gaps(x.flip(0) * 0.995)),
    "isin_integers": lambda x: torch.isin((x * N).long(), (x * 2 * N).long(), invert=True),
    "adaptive": lambda x: F.adaptive_avg_pool1d(x[None], N // 3 + 1),
    "adaptive_up": lambda x: F.adaptive_avg_pool2d(x.view(1, -1, 2), (N + 1, 1)),
    "antialias": lambda x: F.interpolate(x.view(1, 1, 1, -1), (1, 1024), mode="bicubic", antialias=True),
    "repeats": lambda x: x.repeat_interleave(x.argsort() % 3, output_size=N),
    "chain": lambda x: linalg.multi_dot([x[:, None], x[None], x[:, None]]),
}


def test_memory_grows_with_the_operands(export):
    torch.manual_seed(0)
    case = export(lambda x: [formula(x) for formula in LINEAR.values()], torch.rand(N))
    case.check()
    assert largest_tensor(case) <= 8 * N


def test_distances_hold_no_difference_for_every_pair(export):
    x = torch.rand(300, 200)
    case = export(lambda x: torch.cdist(x, x[:250], 1), x)
    case.check()
    assert largest_tensor(case) < 300 * 250 * 200 / 3


@pytest.mark.parametrize(("upper", "left"), [(True, True), (False, True), (True, False)])
def test_a_triangular_solve_inverts_no_large_matrix(export, upper, left):
    matrix = torch.rand(500, 500) / 500 + torch.eye(500)
    right_sides = torch.rand((500, 2) if left else (2, 500))
    case = export(lambda a, b: linalg.solve_triangular(a, b, upper=upper, left=left), (matrix, right_sides))
    assert case.check()["methods"][0]["macs"] < 500**3 / 4


def test_the_reference_transforms_a_large_prime_length(export):
    """Split by its factors, this would take the interpreter 10^11 steps."""
    case = export(lambda x: torch.fft.irfft(torch.fft.rfft(x) * 1j, len(x)), torch.randn(300_007))
    assert case.check()["sqnr_db"] > 100
