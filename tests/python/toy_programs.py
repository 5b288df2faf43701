"""Small compiled cases that several test files run."""

import numpy as np
import torch

from harness import NPU, export_case, hexcast


class Accumulator(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = torch.nn.Conv2d(3, 4, 3)
        self.register_buffer("total", torch.zeros(2, 4, 6, 6))

    def forward(self, x):
        return self.total.add_(self.conv(x).relu()) * 2


def compile_accumulator(folder):
    """A case with state. Beside its CPU program is npu.hxp."""
    torch.manual_seed(0)
    case = export_case(folder, Accumulator().eval(), (torch.randn(2, 3, 8, 8),))
    hexcast("compile", case.model, "-o", case.folder / "npu.hxp", *NPU)
    case.compile()
    return case


def compile_trainable(folder):
    """A classifier to train. Beside its program is data.npz."""
    torch.manual_seed(0)
    case = export_case(folder, torch.nn.Linear(6, 3), (torch.randn(8, 6),))
    case.compile("--train", "*", "--loss", "cross-entropy")
    x = np.random.default_rng(0).standard_normal((27, 6))
    np.savez_compressed(case.folder / "data.npz", input=x, target=x[:, :3].argmax(1).astype("u4"), note=["text"])
    return case
