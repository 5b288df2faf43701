"""Simulated cycles: the estimates, the profile, --tune, and auto. Cycles are not times: they repeat exactly."""

import json
import shutil

import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from harness import NPU, export_case, hexcast, hexcast_error, hexcast_json, needs_emulator

pytestmark = needs_emulator
SIMULATED = ("--soc", "SA8797", "--vtcm-mb", 8)


def layer(channels, kernel):
    return nn.Sequential(nn.Conv2d(channels, channels, kernel, padding=kernel // 2), nn.ReLU())


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    """Its middle layer has 25 times the products of each of the others."""
    torch.manual_seed(0)
    model = nn.Sequential(layer(64, 1), layer(64, 1), layer(64, 5), layer(64, 1), layer(64, 1)).eval()
    return export_case(tmp_path_factory.mktemp("cycles"), model, torch.randn(1, 64, 16, 16))


def test_a_chip_that_is_not_simulated_gets_its_stand_ins_cycles(network):
    cycles = network.compile(*SIMULATED, "--no-verify")["estimated_cycles"]
    older, newer = (network.compile("--soc", soc, "--no-verify") for soc in ("SM8650", "SM8850"))
    for report in (older, newer, hexcast_json("inspect", network.program)):
        for entry in (report, *report["methods"]):
            assert (entry["estimated_cycles"], entry["simulated_soc"]) == (cycles, "SA8797")
    assert 0 < newer["estimated_ms"] < older["estimated_ms"]
    assert "simulation" in hexcast("inspect", network.program).stdout
    assert network.compile("--soc", "SM8550", "--no-verify")["simulated_soc"] == "SA8255"


def test_the_cache_keeps_the_estimate(network):
    first = network.compile(*NPU, "--no-verify")
    program = network.program.read_bytes()
    assert network.compile(*NPU, "--no-verify")["estimated_cycles"] == first["estimated_cycles"]
    assert network.program.read_bytes() == program


def test_no_estimate_is_null_and_no_failure(network, wrap_qnn):
    assert network.compile(*NPU, "--no-verify", "--no-estimate")["estimated_cycles"] is None
    assert "estimated_cycles" not in hexcast_json("bench", network.program)
    wrap_qnn(no_profiles=1)
    report = network.compile(*NPU, "--no-verify")
    assert (report["estimated_cycles"], report["estimated_ms"], report["npu_partitions"]) == (None, None, 1)
    assert "--tune" in hexcast_error("compile", network.model, "-o", network.program, *NPU, "--tune", 5)["message"]


def test_bench_leads_with_the_estimate_and_splits_it_by_module(network):
    report = network.compile(*NPU, "--no-verify")
    assert hexcast("bench", network.program).stdout.startswith("Simulated")
    result = hexcast_json("bench", network.program, "--profile")
    assert (result["estimated_cycles"], result["profile"]["npu_times"]) == (report["estimated_cycles"], "simulated")
    cycles = {row["module"]: row["cycles"] for row in result["profile"]["modules"] if "." not in row["module"]}
    assert sum(cycles.values()) == pytest.approx(report["estimated_cycles"], rel=0.01)
    assert cycles["2"] > 3 * max(cycles["1"], cycles["3"])


def test_tuning_finds_a_faster_choice_and_its_config_repeats_the_program(export):
    """A long row is laid out as the rule says, unless the search is allowed to change that."""
    case = export(nn.Sequential(nn.Conv1d(80, 384, 3, padding=1), nn.ReLU()).eval(), torch.randn(1, 80, 3000))
    flags = (*SIMULATED, "--no-verify")
    default = case.compile(*flags)
    settings = [f"{each['name']}={value}" for each in default["lowering"] for value in each["values"]]
    singles = [case.compile(*flags, "--lowering", setting)["estimated_cycles"] for setting in settings]
    tuned = case.compile(*flags, "--tune", 600)
    assert tuned["tuning"]["complete"]
    assert tuned["estimated_cycles"] <= min(default["estimated_cycles"], 1.002 * min(singles))
    assert tuned["tuning"]["speedup"] == pytest.approx(default["estimated_cycles"] / tuned["estimated_cycles"])

    shutil.copy(case.program, kept := case.folder / "tuned.hxp")
    config = case.folder / "program.config.json"
    assert json.loads(config.read_text()) == tuned["config"]
    case.compile(*flags, "--config", config)
    assert case.program.read_bytes() == kept.read_bytes()


def test_tuning_with_no_time_gives_the_default(network):
    default = network.compile(*SIMULATED, "--no-verify")["estimated_cycles"]
    tuned = network.compile(*SIMULATED, "--no-verify", "--tune", 1e-6)
    assert (tuned["estimated_cycles"], tuned["tuning"]["tried"]) == (default, 1)
    hexcast_error("compile", network.model, "-o", network.program, "--tune", 5, status=2)


def test_auto_takes_no_more_cycles_than_a_uniform_precision_that_is_as_accurate(network):
    calibration = network.folder / "calibration.safetensors"
    save_file({"input": torch.randn(16, 64, 16, 16)}, calibration)
    flags = (*SIMULATED, "--calib", calibration)
    narrow = network.compile(*flags, "--precision", "w8a8")
    floor = ("--min-sqnr", narrow["sqnr_db"] + 1)
    uniform = [network.compile(*flags, "--precision", precision, *floor) for precision in ("w8a16", "fp16")]
    chosen = network.compile(*flags, "--precision", "auto", *floor)
    assert narrow["estimated_cycles"] < chosen["estimated_cycles"] <= min(each["estimated_cycles"] for each in uniform)


def mobile_network():
    def block(channels):
        depthwise = nn.Conv2d(4 * channels, 4 * channels, 3, padding=1, groups=4 * channels)
        return (
            nn.Conv2d(channels, 4 * channels, 1),
            nn.ReLU6(),
            depthwise,
            nn.ReLU6(),
            nn.Conv2d(4 * channels, channels, 1),
        )

    layers = nn.Conv2d(3, 32, 3, 2, 1), nn.ReLU(), *block(32), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 10)
    return nn.Sequential(*layers), torch.randn(1, 3, 128, 128)


def upscaler():
    layers = nn.Conv2d(3, 32, 3, padding=1), nn.ReLU(), nn.Conv2d(32, 27, 3, padding=1), nn.PixelShuffle(3)
    return nn.Sequential(*layers), torch.rand(1, 3, 64, 64)


def transformer():
    model = nn.TransformerEncoderLayer(192, 3, 768, activation="gelu", batch_first=True, norm_first=True)
    return model, torch.randn(1, 197, 192)


# Thousands of cycles on the release of QAIRT that requirements/qnn.txt pins. Lower a figure when a change gains.
HELD = {
    (mobile_network, "fp16"): 82,
    (mobile_network, "w8a8"): 40,
    (upscaler, "fp16"): 70.6,
    (upscaler, "w8a8"): 70.3,
    (transformer, "fp16"): 95.2,
    (transformer, "w8a8"): 99.2,
}


@pytest.mark.parametrize(("make", "precision"), HELD)
def test_small_models_keep_their_speed(export, make, precision):
    model, sample = make()
    case = export(model.eval(), sample)
    report = case.compile(*SIMULATED, "--no-verify", "--precision", precision, "--calib", case.inputs)
    assert (report["npu_partitions"], report["cpu_nodes"]) == (1, [])
    assert report["estimated_cycles"] / 1000 == pytest.approx(HELD[make, precision], rel=0.02)


def test_a_fault_is_found_beside_fused_activations(export, wrap_qnn):
    layers = nn.Sequential(nn.Linear(64, 64), nn.GELU(), nn.Linear(64, 64))
    case = export(lambda x: layers(x) + 0.05 * x.sin(), torch.randn(16, 64))
    wrap_qnn(miscompute="sin.*:ElementWiseSin")
    report = case.check(*NPU, "--lowering", "fuse-activations=on", min_db=35)
    assert [node["name"] for node in report["cpu_nodes"] if node["code"] == "fault"] == ["sin"]
