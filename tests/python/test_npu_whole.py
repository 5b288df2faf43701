"""Ops and ports that HTP lacks in their plain form, and the reasons that are given for what stays on the CPU."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from harness import NPU, hexcast, needs_emulator

pytestmark = needs_emulator


def check_whole(case, precision, min_db, soc="SM8650"):
    calibration = () if precision == "fp16" else ("--calib", case.inputs)
    flags = ("--soc", soc, "--precision", precision, *calibration, "--require-npu", "--no-estimate")
    report = case.check(*flags, min_db=min_db)
    assert (report["npu_partitions"], report["warnings"]) == (1, [])


@pytest.mark.parametrize("precision", ["w8a16", "w8a8"])
def test_atan2_of_data_with_zeros(export, precision):
    y, x = torch.randn(2, 4, 32) * (torch.rand(2, 4, 32) > 0.3)
    check_whole(export(lambda y, x: (torch.atan2(y, x), torch.atan2(y.abs(), x.mT.flip(0).mT)), (y, x)), precision, 45)


@pytest.mark.parametrize(
    ("sizes", "mode", "precision"),
    [((5, 6, 7), "bilinear", "fp16"), ((5, 6, 7), "bilinear", "w8a16"), ((6, 7), "bicubic", "fp16")],
)
def test_grid_sample_in_3d_or_bicubic(export, sizes, mode, precision):
    def sample(x, grid):
        kinds = ("zeros", False), ("border", True), ("reflection", False), ("reflection", True)
        return [F.grid_sample(x, grid, mode, padding, aligned) for padding, aligned in kinds]

    grid = torch.rand(2, *(3, 4, 5)[: len(sizes)], len(sizes)) * 3 - 1.5
    check_whole(export(sample, (torch.randn(2, 4, *sizes), grid)), precision, 45)


@pytest.mark.parametrize("axis", [1, 2, 3])
def test_a_write_along_any_axis(export, axis):
    memory, slots = torch.randn(1, 1024, 12, 16), torch.tensor([7, 3])
    rows = torch.randn_like(memory.narrow(axis, 0, 2))

    def write(memory, slots, rows):
        return memory.index_copy(axis, slots[:1], rows.narrow(axis, 0, 1)) * 2, memory.index_copy(axis, slots, rows) * 2

    check_whole(export(write, (memory, slots, rows)), "fp16", 70)


@pytest.mark.parametrize(
    ("dtype", "soc", "precision"),
    [(torch.bfloat16, "SM8650", "fp16"), (torch.bfloat16, "SM8650", "w8a16"), (torch.float16, "QCS6490", "w8a16")],
)
def test_ports_of_16_bit_floats(export, dtype, soc, precision):
    model = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 4), nn.Tanh()).to(dtype)
    check_whole(export(model, torch.randn(2, 8).to(dtype)), precision, 35, soc)


def test_a_node_that_is_left_alone_names_the_cause(export):
    case = export(lambda x: (x.mT.contiguous() & 5)[1:], torch.randint(100, (4, 8), dtype=torch.int32))
    cause, *others = case.compile(*NPU)["cpu_nodes"]
    assert (cause["code"], cause["reason"]) == ("unsupported", "QNN has no op for bit_and")
    assert others
    for node in others:
        assert node["code"] == "small"
        assert f"{cause['name']} ({cause['op']}), which is on the CPU: {cause['reason']}" in node["reason"]
    assert others[0]["reason"] in hexcast("inspect", case.program).stdout
