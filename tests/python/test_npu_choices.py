"""The lowering choices of image networks: each form is right with no help from the check, and is the faster one."""

import functools

import pytest
import torch
from graphs import Graph
from torch import nn
from trials import PRECISIONS, Exported, try_graphs

from harness import NPU, hexcast_error, hexcast_json, needs_emulator, sqnr_db

pytestmark = needs_emulator
SIMULATED = ("--soc", "SA8797", "--vtcm-mb", "8")
GATE = "nn.Conv2d(8, {0}, 1)(nn.Conv2d({0}, 8, 1)(a.mean((2, 3), True)).relu()).sigmoid()"

# For each graph, in the notation of tests/campaign: its precision, and the plain form that the default must beat.
FASTER = {
    "stem": ("fp16", "stem=direct", "x = normal(1, 3, 64, 72); y = nn.Conv2d(3, 16, 7, 2, 3)(x).relu()"),
    "normalized_stem": (
        "fp16",
        "absorb-input=off",
        "x = normal(1, 3, 64, 64); a = (x - weight(3, 1, 1)) / 0.25; y = nn.Conv2d(3, 8, 3, 2, 1)(a)",
    ),
    "picture": ("w8a8", "input-transpose=quantized", "x = normal(1, 3, 70, 66); y = nn.Conv2d(3, 8, 3, 2, 1)(x)"),
    "pixel_shuffle": (
        "fp16",
        "pixel-shuffle=transpose",
        "x = normal(1, 8, 17, 20); a = F.pixel_shuffle(nn.Conv2d(8, 64, 3)(x).relu(), 2); y = nn.Conv2d(16, 8, 1)(a)",
    ),
    "channel_shuffle": (
        "w8a8",
        "channel-shuffle=transpose",
        "x = normal(1, 8, 14, 15); b = nn.Conv2d(8, 58, 1)(x).relu();"
        "a = b.view(1, 2, 29, 14, 15).transpose(1, 2).reshape(1, 58, 14, 15);"
        "y = nn.Conv2d(58, 8, 3)(torch.cat([a[:, :29], nn.Conv2d(29, 29, 1)(a[:, 29:])], 1))",
    ),
    "channel_scale": (
        "fp16",
        "channel-scale=elementwise",
        "x = normal(1, 8, 24, 25); a = nn.Conv2d(8, 40, 1)(x).relu() * weight(40, 1, 1); y = nn.Conv2d(40, 8, 3)(a)",
    ),
    "output_resize": (
        "fp16",
        "output-resize=resize",
        "x = normal(1, 8, 9, 12); y = F.interpolate(nn.Conv2d(8, 21, 1)(x), (70, 96), mode='bilinear')",
    ),
    "late_mean": (
        "fp16",
        "late-mean=off",
        "x = normal(1, 8, 28, 30); a = F.silu(nn.Conv2d(8, 200, 1)(x));"
        f"y = nn.Conv2d(200, 8, 1)(a * {GATE.format(200)})",
    ),
    "late_pool": (
        "fp16",
        "late-pool=off",
        "x = normal(1, 8, 17, 17); a = nn.Conv2d(8, 192, 1)(x).relu();"
        "y = nn.Conv2d(192, 24, 1)(F.avg_pool2d(a, 3, 1, 1)).relu()",
    ),
    "gate": (
        "fp16",
        "image-first=off",
        f"x = normal(1, 8, 28, 28); a = nn.Conv2d(8, 72, 1)(x).relu(); y = nn.Conv2d(72, 8, 1)({GATE.format(72)} * a)",
    ),
}
CASES = {name: text for name, (_, _, text) in FASTER.items()} | {
    "wide_stem": "x = normal(1, 3, 128, 132); y = nn.Conv2d(3, 6, 3, 2)(F.pad(x, (0, 1, 0, 1)))",
    "gray_stem_without_a_stride": "x = normal(2, 1, 64, 64); y = nn.Conv2d(1, 4, 5, 1, 2, bias=False)(x)",
    "normalized_patches": "x = normal(1, 3, 64, 80); y = nn.Conv2d(3, 8, 4, 4)(x * weight(3, 1, 1).exp() + 0.5)",
    "pixels_over_255": "x = whole(1, 4, 64, 64, high=256); y = nn.Conv2d(4, 8, (7, 5), 4, (3, 1))(x / 255 - 0.5)",
    "padding_before_a_shift": "x = normal(1, 3, 62, 62); y = nn.Conv2d(3, 8, 4, 2, 1)(F.pad(x, (1, 1, 1, 1)) + 1)",
    "pixel_shuffle_to_the_output": "x = normal(2, 8, 7, 9); y = F.pixel_shuffle(nn.Conv2d(8, 27, 3, 1, 1)(x), 3)",
    "channel_shuffle_op": (
        "x = normal(2, 8, 5, 9); a = F.channel_shuffle(nn.Conv2d(8, 24, 1)(x), 3); y = nn.Conv2d(24, 8, 3)(a)"
    ),
}


@functools.cache
def outcomes(precision):
    return dict(zip(CASES, try_graphs([*map(Graph.parse, CASES.values())], [precision])[precision], strict=True))


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("name", CASES)
def test_form_is_right(name, precision):
    outcome = outcomes(precision)[name]
    assert (outcome.verdict, outcome.is_whole) == ("right", True), outcome.detail


@pytest.mark.parametrize("name", FASTER)
def test_default_beats_the_plain_form(name, tmp_path):
    precision, plain, text = FASTER[name]
    with torch.no_grad():
        case = Exported(Graph.parse(text), tmp_path, name)
    command = ["compile", case.model, "-o", tmp_path / "p.hxp", *SIMULATED, "--no-verify", "--precision", precision]
    command += ["--calib", case.calibration] * (precision != "fp16")
    assert hexcast_json(*command)["estimated_cycles"] < hexcast_json(*command, "--lowering", plain)["estimated_cycles"]


def fuses(report):
    (choice,) = (choice for choice in report["lowering"] if choice["name"] == "fuse-activations")
    return (choice["selected"] or choice["by_rule"][0]) == "on"


def swish_network():
    return nn.Sequential(nn.Conv2d(8, 32, 3, padding=1), nn.SiLU(), nn.Conv2d(32, 8, 1)), torch.randn(1, 8, 16, 16) * 3


@pytest.mark.parametrize("check", [(), ("--no-verify",)])
def test_min_sqnr_buys_fusion_back(export, check):
    case = export(*swish_network())
    assert fuses(case.check(*NPU, *check, "--no-estimate", min_db=35))
    assert sqnr_db(case.expected["output_0"], case.run()["output_0"]) < 55
    assert not fuses(case.check(*NPU, *check, "--no-estimate", "--min-sqnr", 50, min_db=55))


def test_fusion_is_off_where_it_would_miss_the_floor(export):
    """Near 0, the fused Tanh is 3% too flat. The check must accept that when it is asked for, and repair nothing."""
    case = export(nn.Sequential(nn.Conv2d(8, 32, 1, bias=False), nn.Tanh()), torch.randn(1, 8, 16, 16) / 16)
    assert not fuses(case.check(*NPU, "--no-verify", "--no-estimate", min_db=50))
    report = case.check(*NPU, "--no-estimate", "--lowering", "fuse-activations=on", "--min-sqnr", 25, min_db=25)
    assert report["methods"][0]["outputs"][0]["sqnr_db"] < 35
    assert not report["warnings"]
    assert not report["cpu_nodes"]


def test_large_boxes_do_not_hide_what_fusion_does_to_small_scores(export):
    class Head(nn.Conv2d):
        def forward(self, x):
            y = super().forward(x).flatten(2)
            return torch.cat([y[:, :4] * 100, (y[:, 4:] - 5).sigmoid()], 1)

    case = export(Head(8, 36, 1), torch.randn(1, 8, 16, 16))
    assert not fuses(case.compile(*NPU, "--no-verify", "--no-estimate"))


def test_the_check_overrules_fusion(export):
    """The error of fusing is negligible beside 100, but rounding alone leaves under 5 dB above this floor."""
    network, x = swish_network()
    with torch.no_grad():
        network[2].bias += 100
    case = export(network, x)
    rounding = case.compile(*NPU, "--no-estimate")["methods"][0]["outputs"][0]["sqnr_db"]
    assert fuses(case.compile(*NPU, "--no-estimate", "--no-verify", "--min-sqnr", rounding - 3))
    assert not fuses(case.compile(*NPU, "--no-estimate", "--min-sqnr", rounding - 3))


@pytest.mark.parametrize("precision", ["fp16", "w8a8"])
def test_rewritten_weights_are_stored_once_and_can_be_debugged(export, precision):
    layers = nn.Conv2d(3, 128, 7, 4, 3), nn.SiLU(), nn.Conv2d(128, 256, 3, 4), nn.PixelShuffle(2), nn.Conv2d(64, 8, 1)
    case = export(nn.Sequential(*layers), torch.randn(1, 3, 64, 64))
    flags = (*NPU, "--no-estimate", "--no-verify", "--precision", precision)
    flags += ("--calib", case.inputs) * (precision != "fp16")
    plain = case.compile(*flags, "--lowering", "pixel-shuffle=transpose", "--lowering", "stem=direct")
    assert case.compile(*flags)["file_bytes"] < plain["file_bytes"] + layers[2].weight.numel() / 2
    report = hexcast_json("compare", case.model, case.program)
    assert report["first_bad"] is None


@pytest.mark.parametrize(
    ("setting", "advice"), [("stem", "fuse-activations"), ("stem=fast", "wide-blocks, or default")]
)
def test_a_wrong_choice_is_told_what_there_is(export, setting, advice):
    case = export(nn.ReLU(), torch.randn(4))
    assert (
        advice
        in hexcast_error("compile", case.model, "-o", case.program, *NPU, "--lowering", setting, status=None)["message"]
    )
