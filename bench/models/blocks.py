"""Parts that the benchmark's own networks share."""

from itertools import pairwise
from typing import Any

import torch
from case import Example
from torch import Tensor, nn


def conv_norm(rank: int, inputs: int, outputs: int, kernel: Any = 1, stride: Any = 1, groups: int = 1) -> nn.Sequential:
    """A padded convolution over `rank` axes, and a batch norm."""
    padding = kernel // 2 if isinstance(kernel, int) else tuple(side // 2 for side in kernel)
    conv = getattr(nn, f"Conv{rank}d")(inputs, outputs, kernel, stride, padding, groups=groups, bias=False)
    return nn.Sequential(conv, getattr(nn, f"BatchNorm{rank}d")(outputs))


def mlp(*widths: int, activation: type[nn.Module] = nn.ReLU) -> nn.Sequential:
    layers = [layer for a, b in pairwise(widths) for layer in (nn.Linear(a, b), activation())]
    return nn.Sequential(*layers[:-1])


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


def example(model: nn.Module, *inputs: Tensor) -> Example:
    """Gives the batch norms the statistics of the inputs, so that the signal reaches the outputs."""
    model.eval()
    with torch.no_grad():
        for module in model.modules():
            if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d | nn.BatchNorm3d):
                module.train().momentum = 1.0
                module.bias.add_(1.0)
        model(*inputs)
    return model, inputs
