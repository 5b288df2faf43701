"""Scatters, folds and windows give PyTorch's results, from few and cheap nodes."""

import re

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import harness
import hexcast


class Aggregate(nn.Module):
    def __init__(self, reduce, axis, start):
        super().__init__()
        self.reduce, self.axis, self.start = reduce, axis, start

    def forward(self, messages, targets):
        index = targets.unsqueeze(1 - self.axis).expand_as(messages)
        return torch.full((6, 6), self.start).scatter_reduce(
            self.axis, index, messages, self.reduce, include_self=False
        )


@pytest.mark.parametrize(
    ("reduce", "axis", "start", "scatters"),
    [("sum", 0, 0.0, 1), ("sum", 1, 2.0, 2), ("mean", 1, 0.0, 2), ("prod", 0, 0.0, 2), ("amax", 0, 0.0, 2)],
)
def test_an_expanded_index_writes_whole_slices(reduce, axis, start, scatters, tmp_path):
    torch.manual_seed(0)
    model, messages = Aggregate(reduce, axis, start).eval(), torch.randn(9, 5).movedim(0, axis)
    program = hexcast.compile(model, (messages.contiguous(), torch.arange(9) % 6))
    targets = torch.randint(5, (9,))
    assert_close(program(-messages, targets), model(-messages, targets))
    with pytest.raises(hexcast.Error, match="range"):
        program(messages, targets + 6)
    program.save(tmp_path / "p.hxp")
    graph = harness.hexcast("inspect", tmp_path / "p.hxp", "--graph").stdout
    assert re.findall(r"= (scatter\w*)\(", graph) == ["scatter"] * scatters


class Patches(nn.Module):
    # The kernel, the stride and the padding: ragged edges, kernels that are no multiple of the stride, and gaps.
    FOLDS = ((3, 1, 1), (3, 2, 0), ((4, 5), (2, 3), (3, 0)), (4, 4, 0), (2, 3, 1), (6, 1, 0))

    def forward(self, image, sound):
        folds = [
            nn.functional.fold(nn.functional.unfold(image, k, 1, p, s) + 1, (10, 13), k, 1, p, s)
            for k, s, p in self.FOLDS
        ]
        written = sound.clone()
        written.unfold(1, 16, 24).mul_(2)
        return *folds, sound.unfold(1, 40, 16), sound.unfold(1, 8, 24), written


def test_folds_and_windows():
    torch.manual_seed(0)
    program = hexcast.compile(Patches().eval(), (torch.zeros(2, 3, 10, 13), torch.zeros(2, 103)))
    inputs = torch.randn(2, 3, 10, 13), torch.randn(2, 103)
    assert_close(program(*inputs), Patches()(*inputs))
