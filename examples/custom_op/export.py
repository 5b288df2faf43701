"""Exports a model that calls a custom op, and a body that defines the op for hexcast."""

import argparse
from pathlib import Path

import torch
from torch import Tensor, nn


@torch.library.custom_op("my_ops::mul3", mutates_args=())
def mul3(x: Tensor) -> Tensor:
    """Stands for a kernel that export cannot see into."""
    return torch.from_numpy(x.detach().numpy() * 3)


mul3.register_fake(torch.empty_like)


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv2d(32, 32, 1)

    def forward(self, x: Tensor) -> Tensor:
        return mul3(self.conv(x).relu())


class Mul3Body(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x * 3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where model.pt2 and mul3.pt2 are written")
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    sample = (torch.randn(1, 32, 28, 28),)
    torch.export.save(torch.export.export(Model().eval(), sample), folder / "model.pt2")
    torch.export.save(torch.export.export(Mul3Body(), sample), folder / "mul3.pt2")


if __name__ == "__main__":
    main()
