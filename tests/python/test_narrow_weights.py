"""A 16-bit model's convolutions and linear layers keep their weights in 16 bits on the CPU."""

import copy

import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from harness import hexcast_json, run_program, sqnr_db


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.features = nn.Sequential(
            nn.Conv2d(64, 128, 3, padding=1, bias=False), nn.BatchNorm2d(128), nn.ReLU(), nn.Conv2d(128, 256, 1)
        )
        self.head = nn.Linear(256, 512)
        self.features[1].running_var.uniform_(0.5, 2)
        self.features[1].running_mean.normal_()

    def forward(self, x):
        return self.head(self.features(x).mean((2, 3))) * 0.3


@pytest.mark.parametrize(("dtype", "min_db"), [(torch.bfloat16, 45), (torch.float16, 68)], ids=str)
def test_filters_stay_in_16_bits_under_a_batch_norm(tmp_path, dtype, min_db):
    model, x = Network().eval().to(dtype), torch.randn(2, 64, 12, 12).to(dtype)
    torch.export.save(torch.export.export(model, (torch.zeros_like(x),)), tmp_path / "model.pt2")
    save_file({"x": x}, tmp_path / "inputs.safetensors")
    program = tmp_path / "model.hxp"
    hexcast_json("compile", tmp_path / "model.pt2", "-o", program)

    assert program.stat().st_size < 2.15 * sum(weight.numel() for weight in model.parameters())
    expected = copy.deepcopy(model).float()(x.float()).detach().numpy()
    assert (
        sqnr_db(expected, run_program(program, tmp_path / "inputs.safetensors")["output_0"].astype("float32")) > min_db
    )
    assert hexcast_json("compare", tmp_path / "model.pt2", program)["first_bad"] is None


class Experts(nn.Module):
    """Its weights have the size and rank of filters, and no convolution reads them."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.weight = nn.Parameter(torch.randn(8, 64, 64) / 8)

    def forward(self, x):
        chosen = self.weight[x[:, 0, 0].argsort(stable=True)]
        return torch.bmm(x, self.weight) + x @ chosen + self.weight[:, :5]


def test_a_batch_of_16_bit_matrices_is_no_linear_layer(export):
    export(Experts().bfloat16(), (torch.randn(8, 5, 64).bfloat16(),)).check(min_db=40)
