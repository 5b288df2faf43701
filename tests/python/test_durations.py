"""Lengths that a model predicts, as in speech synthesis: repeat_interleave, masks, and layers along the length."""

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch import nn, tensor

from harness import NPU, hexcast, hexcast_error, needs_emulator, sqnr_db

SAMPLE = tensor([2, 1, 3, 2, 1, 3])
DURATIONS = tensor([[0, 4, 0, 0, 3, 0], [1, 1, 1, 1, 1, 2], [5, 6, 5, 6, 5, 5], [9, 0, 2, 0, 0, 9]])


def give(case, x, durations):
    save_file({"x": x, "durations": durations.clone()}, case.inputs)


def check(export, model, *flags, min_db=80, **options):
    case = export(model.eval(), (torch.randn(6, 8), SAMPLE), **options)
    report = case.compile(*flags)
    for durations in DURATIONS:
        x = torch.randn(6, 8)
        give(case, x, durations)
        got = case.run()
        for i, expected in enumerate(torch.utils._pytree.tree_leaves(model(x, durations))):
            assert sqnr_db(expected.detach().numpy(), got[f"output_{i}"]) > min_db, (i, durations)
    return case, report


def failure(case, durations):
    give(case, torch.randn(6, 8), tensor(durations))
    return case.run_failure()


class Repeats(nn.Module):
    def forward(self, x, durations):
        frames = x.repeat_interleave(durations, dim=0)
        chosen = durations % 2 == 1
        return (
            frames,
            x.T.repeat_interleave(durations, dim=1),
            torch.repeat_interleave(durations),
            x[:2, :3].repeat_interleave(durations),
            x[:2].repeat_interleave(durations[1], dim=0),
            x[chosen].repeat_interleave(durations[chosen], dim=0),
            frames.repeat_interleave(2, dim=0),
            F.pad(frames, (0, 0, 0, 40 - frames.shape[0])),
        )


def test_repeat_by_durations(export):
    case, _ = check(export, Repeats(), "--capacity", 32)
    assert "larger --capacity" in failure(case, [5, 6, 5, 6, 5, 6])
    assert "negative count" in failure(case, [5, 6, -1, 6, 5, 6])
    assert "--capacity" in hexcast_error("compile", case.model, "-o", case.program)["message"]


class Aligns(nn.Module):
    """As VITS does it: a mask up to the summed length, and a product with the alignment."""

    def __init__(self, limit):
        super().__init__()
        self.limit = limit

    def forward(self, x, durations):
        ends = durations.float().cumsum(0)
        length = ends[-1].clamp_min(1).long().item()
        torch._check(length >= 1)
        if self.limit:
            torch._check(length <= self.limit)
        before = (torch.arange(length)[:, None] < ends).float()
        path = before - F.pad(before, (1, 0))[:, :-1]
        return path @ x + torch.randn(length, 8) * 0, torch.ones(length * 3).cumsum(0)


@pytest.mark.parametrize(("limit", "flags"), [(None, ("--capacity", 32)), (32, ())], ids=["option", "assertion"])
def test_a_summed_length_is_a_size(export, limit, flags):
    _, report = check(export, Aligns(limit), *flags)
    assert [output["shape"][0] for output in report["methods"][0]["outputs"]] == [32, 96]


class Vocoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv1d(8, 8, 3, padding=2, dilation=2),
            nn.BatchNorm1d(8),
            nn.ConvTranspose1d(8, 8, 4, stride=2, padding=1),
            nn.LeakyReLU(0.1),
            nn.ReflectionPad1d((3, 2)),
            nn.Conv1d(8, 8, 5, stride=2, padding=1, groups=2),
            nn.Upsample(scale_factor=2),
            nn.ReplicationPad1d((1, 2)),
            nn.Upsample(scale_factor=3, mode="linear"),
            nn.Conv1d(8, 2, 4, padding="same"),
        )

    def forward(self, x, durations):
        frames = x.repeat_interleave(durations, dim=0)[None, None]
        torch._check(frames.shape[2] >= 4)
        frames = F.scaled_dot_product_attention(frames, frames.sin(), frames.cos())[0]
        return self.layers(frames.mT)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(
    ("flags", "min_db"), [((), 80), pytest.param(NPU, 35, marks=needs_emulator)], ids=["cpu", "npu"]
)
def test_layers_work_along_a_predicted_length(export, flags, min_db):
    _, report = check(export, Vocoder(), "--capacity", 32, *flags, min_db=min_db)
    assert report["npu_partitions"] == bool(flags)


@needs_emulator
def test_the_network_returns_to_the_npu_after_a_masked_write(export):
    """VITS predicts durations by a spline, which it applies only to the numbers inside an interval."""

    class Spline(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second, self.third = (nn.Linear(8, 8) for _ in range(3))

        def forward(self, x):
            y = self.first(x)
            inside = x.abs() < 1
            y[inside] = y[inside].sin()
            return self.third((self.second(y) + y).tanh())

    report = export(Spline(), torch.randn(6, 8)).check(*NPU, min_db=35)
    assert not {"add", "tanh"} & {node["name"] for node in report["cpu_nodes"]}


def test_a_loss_never_counts_the_padding(export):
    class Stretch(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(8, 2)

        def forward(self, x, durations):
            frames = self.layer(x).repeat_interleave(durations, dim=0)
            return frames, frames.square().mean()

    model, x = Stretch(), torch.randn(6, 8)
    case = export(model, (x, SAMPLE))
    flags = ("--capacity", 40, "--train", "*", "--loss")
    assert "count its padding" in hexcast_error("compile", case.model, "-o", case.program, *flags, "mse")["message"]

    case.compile(*flags, "model")
    give(case, x, DURATIONS[0])
    weights = case.folder / "weights.safetensors"
    hexcast("train", case.program, "--data", case.inputs, "-o", weights, "--optimizer", "sgd", "--lr", 1)
    model(x, DURATIONS[0])[1].backward()
    torch.testing.assert_close(load_file(weights), {name: p - p.grad for name, p in model.named_parameters()})
