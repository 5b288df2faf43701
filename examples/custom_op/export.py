"""Exports a model that calls two custom ops, a body for each, and inputs to calibrate and run it on."""

import argparse
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

SHAPE = (1, 32, 28, 28)
CLIP_ARGUMENTS = (-1, 0.75, [2, 3], "mean")


class Mul3Body(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x * 3


class ClipAndReduceBody(nn.Module):
    def forward(self, x: Tensor, low: int, high: float, axes: list[int], mode: str) -> tuple[Tensor, Tensor]:
        return x.clamp(low, high), x.amax(axes, keepdim=True) if mode == "max" else x.mean(axes, keepdim=True)


# These two ops stand in for real custom kernels, which export records by name only.
@torch.library.custom_op("my_ops::mul3", mutates_args=())
def mul3(x: Tensor) -> Tensor:
    return torch.from_numpy(x.detach().numpy() * 3)


@torch.library.custom_op("my_ops::clip_and_reduce", mutates_args=())
def clip_and_reduce(x: Tensor, low: int, high: float, axes: list[int], mode: str) -> tuple[Tensor, Tensor]:
    array = x.detach().numpy()
    reduced = array.max(tuple(axes), keepdims=True) if mode == "max" else array.mean(tuple(axes), keepdims=True)
    return torch.from_numpy(array.clip(low, high)), torch.from_numpy(reduced)


mul3.register_fake(torch.empty_like)
clip_and_reduce.register_fake(ClipAndReduceBody().forward)


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem, self.middle, self.head = (nn.Conv2d(32, 32, 1) for _ in range(3))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        clipped, means = clip_and_reduce(self.middle(mul3(self.stem(x).relu())), *CLIP_ARGUMENTS)
        return self.head(clipped), means


def export(folder: Path) -> Model:
    torch.manual_seed(0)
    model, x = Model().eval(), torch.randn(SHAPE)
    folder.mkdir(parents=True, exist_ok=True)
    torch.export.save(torch.export.export(model, (x,)), folder / "model.pt2")
    torch.export.save(torch.export.export(Mul3Body(), (x,)), folder / "mul3.pt2")
    torch.export.save(torch.export.export(ClipAndReduceBody(), (x, *CLIP_ARGUMENTS)), folder / "clip_and_reduce.pt2")
    np.save(folder / "inputs.npy", torch.randn(4, *SHAPE[1:]).numpy())
    return model


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the files are written")
    export(parser.parse_args().folder)
