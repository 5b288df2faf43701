"""bench --profile and --trace. Only the bookkeeping is asserted, never a speed."""

import itertools
import json

import pytest
import torch
from torch import nn

from harness import NPU, export_case, hexcast, hexcast_json, needs_emulator


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    torch.manual_seed(0)
    model = nn.Sequential()
    model.add_module("stem", nn.Sequential(nn.Linear(16, 24), nn.Softmax(-1), nn.Linear(24, 20)))
    model.add_module("norm", nn.LayerNorm(20))
    model.add_module("head", nn.Linear(20, 8))
    return export_case(tmp_path_factory.mktemp("profile"), model.eval(), torch.randn(4, 16))


def check_sums(profile):
    times = [node["ms"] for node in profile["nodes"]]
    assert times == sorted(times, reverse=True)
    assert sum(times) == pytest.approx(profile["ms"], abs=1e-4)
    for module in profile["modules"]:
        inside = [node["ms"] for node in profile["nodes"] if f"{node['module']}.".startswith(f"{module['module']}.")]
        assert module["ms"] == pytest.approx(sum(inside), abs=1e-4)


def read_tracks(path):
    """The spans of each track, which may not overlap."""
    spans = [event for event in json.loads(path.read_text())["traceEvents"] if event["ph"] == "X"]
    tracks = {track: [span for span in spans if span["tid"] == track] for track in {span["tid"] for span in spans}}
    for track in tracks.values():
        assert all(a["ts"] + a["dur"] <= b["ts"] + 0.002 for a, b in itertools.pairwise(track))
    return tracks


def test_cpu_time_is_charged_to_nodes_and_modules(case, tmp_path):
    case.compile()
    profile = hexcast_json("bench", case.program, "--runs", 3, "--profile", "--trace", tmp_path / "t.json")["profile"]
    check_sums(profile)
    assert {node["name"] for node in profile["nodes"]} >= {"linear", "linear_1", "linear_2"}
    assert {module["module"] for module in profile["modules"]} >= {"stem", "stem.0", "head"}
    (track,) = read_tracks(tmp_path / "t.json").values()
    assert sum(span["dur"] for span in track) == pytest.approx(1000 * profile["ms"], abs=0.1)

    assert "linear_2" in hexcast("bench", case.program, "--runs", 1, "--profile").stdout
    assert "profile" not in hexcast_json("bench", case.program, "--runs", 1, "--trace", tmp_path / "t.json")


@needs_emulator
def test_a_partition_is_divided_by_qnns_cycle_counts(case, tmp_path):
    case.compile(*NPU, "--skip-node", "layer_norm")
    result = hexcast_json("bench", case.program, "--runs", 1, "--profile", "--trace", tmp_path / "t.json")
    assert result["measured_on"] == "emulator"
    check_sums(result["profile"])
    nodes = {node["name"]: node for node in result["profile"]["nodes"]}
    assert nodes["layer_norm"]["backend"] == "cpu"
    for name, module in [("linear", "stem.0"), ("softmax", "stem.1"), ("linear_2", "head")]:
        assert (nodes[name]["backend"], nodes[name]["module"]) == ("npu", module)
        assert nodes[name]["cycles"] > 0
    steps = read_tracks(tmp_path / "t.json")[1]
    assert [span["name"] for span in steps] == ["(NPU partition)", "layer_norm", "(NPU partition)"]
