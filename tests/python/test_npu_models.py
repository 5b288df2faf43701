"""Whole models in fp16 on the emulator: the pitfalls in tests/cases, and what float16 needs help with."""

import re

import pitfalls
import pytest
import safetensors.torch
import torch
from case import write_case

from harness import NPU, ROOT, Case, hexcast_error, needs_emulator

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


class Lookup(torch.nn.Embedding):
    def __init__(self, pick):
        super().__init__(10, 8)
        self.pick = pick

    def forward(self, tokens):
        return self.pick(super().forward, self.weight, tokens)


@pytest.mark.parametrize(
    ("pick", "good", "bad"),
    [
        (lambda embed, table, tokens: embed(tokens), [0, 9], {10: 10, -1: -1}),
        (lambda embed, table, tokens: embed(tokens + 2).tanh(), [-2, 7], {8: 10, -3: -1}),
        (lambda embed, table, tokens: table[tokens] * 2, [-10, 9], {10: 10, -11: -1}),
    ],
    ids=["embedding", "offset", "from_the_end"],
)
def test_an_index_from_an_input_is_checked_before_the_npu_runs(export, pick, good, bad):
    case = export(Lookup(pick), torch.tensor([good]))
    report = case.check(*NPU, "--require-npu", min_db=45)
    assert (report["npu_partitions"], report["cpu_nodes"]) == (1, [])
    for token, index in bad.items():
        safetensors.torch.save_file({"tokens": torch.tensor([[0, token]])}, case.inputs)
        message = hexcast_error("run", case.program, "--input", case.inputs)["message"]
        assert f"index {index} is out of range for an axis of length 10, in the positions of weight" in message


def test_packed_attention_is_not_prepared_once_for_each_token(export):
    layer = torch.nn.TransformerEncoderLayer(64, 2, 64, batch_first=True).eval()
    (partition,) = export(layer, torch.randn(1, 200, 64)).check(*WHOLE, min_db=45)["partitions"]
    assert partition["context_bytes"] < 150_000  # the weights are 50 kB; with a batch of 200 it was 184 kB


@pytest.mark.parametrize(("precision", "min_db"), [("fp16", 50), ("w8a8", 25)])
def test_long_rows_do_not_spill(export, precision, min_db):
    nn = torch.nn
    model = nn.Sequential(
        nn.Conv1d(8, 64, 3, padding=1),
        nn.MaxPool1d(3, 2, 1),
        nn.Conv1d(64, 64, 5, padding=4, dilation=2, groups=64),
        nn.Conv1d(64, 64, 4, stride=2, padding=1),
        nn.ConvTranspose1d(64, 64, 4, 2, 1),
        nn.AvgPool1d(5, 4, 2, count_include_pad=False),
    )
    case = export(model, torch.randn(1, 8, 8000))
    report = case.check(*WHOLE, "--precision", precision, "--calib", case.inputs, min_db=min_db)
    assert report["partitions"][0]["ddr"]["spill_bytes"] == 0


@pytest.mark.parametrize("precision", ["fp16", "w8a8"])
def test_batched_slices_and_permutes_keep_their_elements(export, precision):
    def rearrange(x, y):
        heads, planes = x.tanh().view(6, 4, 3, 5), y.tanh().view(6, 4, 3, 5)
        runs = [heads[:, 1:3] * 2, heads[2:5], heads[:, :, 1], heads[:, ::2], heads[1:, 1:], heads[..., 1:4]]
        runs += [planes[2:4], planes[1:4], planes[:, :, 1:] - 1, planes[:, 3]]
        turned = [x.view(6, 1, 12, 5).permute(2, 1, 0, 3), x.view(1, 6, 12, 5).permute(3, 0, 1, 2)]
        return (*runs, *turned, y.view(8, 1, 45, 1).permute(3, 2, 1, 0))

    case = export(rearrange, (torch.randn(6, 60), torch.randn(3, 8, 15)))
    case.check(*WHOLE, "--precision", precision, "--calib", case.inputs, min_db=30)


def test_the_op_table_lists_every_op():
    ops = re.findall(r'X\(\w+, +\d+, "(\w+)"', (ROOT / "src/ir/op.h").read_text())
    section = (ROOT / "docs/npu-ops.md").read_text().split("\n## Ops\n")[1].split("\n## ")[0]
    rows = [line for line in section.splitlines() if line.startswith("| `")]
    listed = {name for row in rows for name in re.findall(r"`(\w+)`", row.split("|")[1])}
    assert listed == set(ops) - {"opaque"}
