"""Whole models in fp16 on the emulator: the pitfalls in tests/cases, and what float16 needs help with."""

import re

import pitfalls
import pytest
import torch
from case import write_case

from harness import NPU, ROOT, Case, needs_emulator

pytestmark = needs_emulator
WHOLE = (*NPU, "--require-npu", "--no-verify")


@pytest.mark.parametrize("name", pitfalls.CASES)
def test_pitfall_is_one_npu_graph(tmp_path, name):
    torch.manual_seed(0)
    write_case(tmp_path, *pitfalls.CASES[name]())
    assert Case(tmp_path).check(*WHOLE, min_db=30)["npu_partitions"] == 1


def test_rotary_embedding_at_a_late_position(export):
    frequencies = 10000 ** -torch.linspace(0, 1, 16)

    def rotate(x, positions):
        angles = (frequencies[None, :, None] @ positions[:, None, :].float()).transpose(1, 2)
        angles = torch.cat([angles, angles], -1)
        return x * angles.cos() + x.roll(16, -1) * angles.sin()

    export(rotate, (torch.randn(1, 3, 32), torch.tensor([[0, 2049, 40001]]))).check(*WHOLE, min_db=45)


def test_an_overflow_is_named_with_its_line(export):
    class Overflowing(torch.nn.Module):
        def forward(self, x):
            return x.exp().log1p()

    warnings = export(Overflowing(), (torch.linspace(0, 20, 8),)).compile(*WHOLE)["warnings"]
    assert any(re.search(r"exp at .*test_npu_models.py.* reaches 4.85e\+08", warning) for warning in warnings)


def test_the_op_table_lists_every_op():
    ops = re.findall(r'X\(\w+, +\d+, "(\w+)"', (ROOT / "src/ir/op.h").read_text())
    rows = [line for line in (ROOT / "docs/npu-ops.md").read_text().splitlines() if line.startswith("| `")]
    listed = {name for row in rows for name in re.findall(r"`(\w+)`", row.split("|")[1])}
    assert listed == set(ops) - {"opaque"}
