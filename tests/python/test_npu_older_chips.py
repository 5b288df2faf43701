"""Chips without fp16, and HTP V68 and V69, which refuse a product of two 16-bit operands.

Each graph must be right and whole with no help from the check. The graphs are in the notation of tests/campaign.
"""

import functools

import pytest
import torch
from graphs import Graph
from safetensors.torch import save_file
from torch import nn
from trials import try_graphs

from harness import hexcast, needs_emulator, sqnr_db

pytestmark = needs_emulator
V68, V69, V73_WITHOUT_FP16 = "QCS6490", "SM8450", "SM8635"

ENCODER = "trained(nn.TransformerEncoderLayer(64, 4, 32, 0, batch_first=True, norm_first=True)).eval()"
PRODUCTS = {
    "encoder_layer_of_16_tokens": f"x = normal(1, 16, 64); y = {ENCODER}(x * 0.1)",
    "layer_norm": "x = normal(2, 9, 48, mean=1); y = trained(nn.LayerNorm(48))(x)",
    "layer_norm_without_weights": "x = normal(2, 9, 48); y = F.layer_norm(x, (48,))",
    "layer_norm_with_gains_of_zero": "x = normal(9, 48); y = F.layer_norm(x, (48,), weight(48).relu(), weight(48))",
    "layer_norm_by_inputs": "x = normal(9, 48); g = normal(48); b = normal(48); y = F.layer_norm(x, (48,), g, b)",
    "rms_norm": "x = normal(2, 9, 48); y = trained(nn.RMSNorm(48))(x)",
    "group_norm": "x = normal(2, 8, 5, 5); y = trained(nn.GroupNorm(2, 8))(x)",
    "instance_norm": "x = normal(2, 8, 5, 5); y = trained(nn.InstanceNorm2d(8, affine=True))(x)",
    "matmul_with_a_clamp": "a = normal(2, 9, 33); b = normal(2, 33, 7, mean=1); y = (a @ b).relu()",
    "matmul_by_a_clamped_matmul": "a = normal(2, 12, 16); y = a.mT @ (a @ weight(2, 16, 16)).relu()",
    "select_after_a_layer_norm": "x = normal(16, 64); z = normal(16, 64); y = nn.LayerNorm(64)(x).where(z > 0, z)",
    "matmul_with_constant_matrices": "x = normal(3, 9, 33); y = x @ weight(3, 33, 7)",
    "convolution_by_an_input": "x = normal(1, 4, 9, 9); w = normal(8, 4, 3, 3); y = F.conv2d(x, w, weight(8))",
}

SCORES = "x = normal(2, 2, 12, 16); keep = integers(2, 1, 1, 12, high=2); kept = keep.maximum(torch.arange(12) == 3);"
LOWEST, ATTEND = "torch.finfo(torch.float32).min", "F.scaled_dot_product_attention"
CAUSAL = "torch.ones(12, 12, dtype=torch.bool).tril()"
WITHOUT_FLOAT = {
    "mask_of_the_lowest_float": f"{SCORES} y = (x @ x.mT / 4 + (1 - kept.float()) * {LOWEST}).softmax(-1) @ x",
    "mask_of_minus_10000": f"{SCORES} y = (x @ x.mT / 4 + (1 - kept.float()) * -10000).softmax(-1) @ x",
    "mask_filled_in": f"{SCORES} y = (x @ x.mT / 4).masked_fill(kept == 0, -torch.inf).softmax(-1) @ x",
    "mask_cast_to_bool": f"{SCORES} h = 1 - kept.float(); y = {ATTEND}(x, x, x, h.masked_fill(h.bool(), {LOWEST}))",
    "mask_with_a_bias": f"{SCORES} y = {ATTEND}(x, x, x, weight(2, 12, 12) + (1 - kept.float()) * {LOWEST})",
    "causal_mask": f"x = normal(1, 2, 12, 16); y = {ATTEND}(x, x, x, is_causal=True)",
    "bool_mask_with_rows_that_see_nothing": f"{SCORES} y = {ATTEND}(x, x, x, (keep * kept).bool() & {CAUSAL})",
    "two_masks_with_rows_that_see_nothing": (
        f"{SCORES} a = torch.where(keep * kept > 0, 0.0, -torch.inf); b = torch.where({CAUSAL}, 0.0, -torch.inf);"
        f"y = {ATTEND}(x, x, x, a + b)"
    ),
    "mask_that_is_compared_with_its_fill": (
        f"{SCORES} a = torch.full((12, 12), {LOWEST}).triu(1); b = a.masked_fill(a + kept == 0, {LOWEST});"
        f"y = {ATTEND}(x, x, x, b * ~(b == {LOWEST}).all(-1, keepdim=True))"
    ),
    "logarithm": "x = normal(8, 32); y = (x.abs() + 1).log()",
    "log_softmax_of_a_product": "x = normal(8, 32); y = (x * 3).log_softmax(-1)",
    "log_softmax_with_a_clamp": "x = normal(64, 14); y = x.log_softmax(-1).clamp(min=-1.5) + 1",
    "sine_and_cosine": "x = normal(8, 32); y = (x * 9).sin() + (x * 5).cos()",
    "max_pool_by_slices": "x = normal(1, 4, 8, 8); y = F.max_pool2d(x, (4, 3), 2, 1)",
    "grid_sample": "x = normal(1, 4, 6, 7); g = normal(1, 5, 5, 2, std=0.5); y = torch.grid_sampler(x, g, 0, 0, True)",
}
TARGETS = {
    (V68, "w8a16"): PRODUCTS | WITHOUT_FLOAT,
    (V69, "w8a16"): PRODUCTS,
    (V73_WITHOUT_FP16, "w8a8"): WITHOUT_FLOAT,
}


@functools.cache
def outcomes(soc, precision):
    cases = TARGETS[soc, precision]
    found = try_graphs([Graph.parse(text) for text in cases.values()], [precision], ["--no-verify", f"--soc={soc}"])
    return dict(zip(cases, found[precision], strict=True))


@pytest.mark.parametrize(("soc", "precision", "name"), [(*key, name) for key in TARGETS for name in TARGETS[key]])
def test_graph_is_right_and_whole(soc, precision, name):
    outcome = outcomes(soc, precision)[name]
    assert (outcome.verdict, outcome.is_whole) == ("right", True), outcome.detail


def check_whole(case, soc, min_db):
    report = case.check("--soc", soc, "--precision", "w8a16", "--calib", case.inputs, "--require-npu", min_db=min_db)
    assert (report["npu_partitions"], report["warnings"]) == (1, [])


def test_a_product_keeps_more_than_8_bits_of_its_second_operand(export):
    """8 bits would leave about 40 dB."""
    check_whole(export(torch.matmul, (torch.randn(2, 24, 64), torch.randn(2, 64, 24))), V68, min_db=65)


def test_a_narrow_second_operand_takes_fewer_cycles(export):
    case = export(torch.matmul, (torch.randn(2, 64, 64), torch.randn(2, 64, 64)))
    flags = ("--soc", V68, "--precision", "w8a16", "--calib", case.inputs, "--require-npu")
    narrow = case.check(*flags, "--lowering", "product-bits=8", min_db=35)
    assert narrow["estimated_cycles"] < case.compile(*flags)["estimated_cycles"]


@pytest.mark.parametrize("uses", [1, 2])
def test_a_layer_with_a_wide_range_has_no_offsets(export, uses):
    """Its weights are exact in 8 bits, and one row sets the range. HTP's rounded multipliers would cost 20 dB."""
    weight, bias = torch.randint(-1, 2, (64, 64)) * (0.5 + torch.rand(64, 1)), torch.randn(64)
    inputs = torch.randn(uses, 32, 64)
    inputs[:, 0] *= 30
    check_whole(export(lambda *xs: [nn.functional.linear(x, weight, bias) for x in xs], list(inputs)), V68, min_db=60)


def test_a_weight_that_layers_share_is_stored_once(export):
    layer = nn.Linear(256, 256)
    case = export(nn.Sequential(*[layer, nn.Tanh(), layer, nn.ReLU()] * 4), torch.randn(4, 256))
    report = case.compile("--soc", V68, "--precision", "w8a16", "--calib", case.inputs, "--no-estimate")
    assert report["partitions"][0]["context_bytes"] < 4 * layer.weight.numel()


@pytest.mark.parametrize("fill", [-torch.inf, torch.finfo(torch.float32).min])
def test_a_float_mask_is_an_input(export, fill):
    mask = torch.full((12, 12), fill).triu(1)
    mask[2] = -torch.inf if fill == -torch.inf else 0
    attend = nn.functional.scaled_dot_product_attention
    check_whole(export(lambda x, mask: attend(x, x, x, mask), (torch.randn(1, 2, 12, 16), mask)), V68, min_db=60)


@pytest.mark.parametrize("is_rotary", [True, False])
def test_an_angle_is_right_at_positions_that_calibration_did_not_see(export, is_rotary):
    frequencies = torch.logspace(0, -2, 16)

    def embed(x, positions):
        column = positions.float()[:, None]
        angles = column * frequencies if is_rotary else (column + 0.5) / (1 / frequencies)
        return x + torch.cat([angles.sin(), angles.cos()], -1)

    x, late = torch.randn(8, 32), torch.arange(8) + 300
    case = export(embed, (x, torch.arange(8) * 6))
    report = case.compile("--soc", V68, "--precision", "w8a16", "--calib", case.inputs, "--no-estimate")
    assert bool(report["cpu_nodes"]) != is_rotary
    save_file({"x_0": x, "x_1": late}, case.inputs)
    assert sqnr_db(embed(x, late).numpy(), case.run()["output_0"]) > 60


def test_each_chip_of_one_compile_gets_its_own_forms(export):
    def attend(x, keep):
        x = nn.functional.layer_norm(x, (16,))
        return (x @ x.mT / 4 + (1 - keep.float()) * torch.finfo(x.dtype).min).softmax(-1) @ x

    case = export(attend, (torch.randn(1, 16, 16), (torch.arange(16) < 11).long()))
    flags, socs = ("--precision", "w8a16", "--calib", case.inputs, "--require-npu"), (V73_WITHOUT_FP16, V69, V68)
    case.compile(*flags, *(f"--soc={soc}" for soc in socs))
    together = case.program.rename(case.folder / "together.hxp")
    for soc in socs:
        hexcast("extract", together, "--soc", soc, "-o", case.folder / "part.hxp")
        case.compile(*flags, "--soc", soc)
        assert (case.folder / "part.hxp").read_bytes() == case.program.read_bytes()


def test_a_node_on_the_cpu_says_why_it_is_in_float(export):
    case = export(lambda x: x.floor(), torch.randn(4, 8))
    (node,) = case.compile("--soc", V68, "--precision", "w8a16", "--calib", case.inputs)["cpu_nodes"]
    assert "has no float16" in node["reason"]
    assert "must be exact" in node["reason"]
