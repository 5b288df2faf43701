"""examples/detector: a trained detector's results on each back end, against PyTorch's."""

import re
import sys

import pytest

from harness import HEXCAST, ROOT, hexcast_json, needs_emulator

sys.path.append(str(ROOT / "examples" / "detector"))
import detect


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("detector")
    expected = detect.prepare(folder, 8)
    counts = [len(rows) for rows in expected]
    assert min(counts) == 0 and max(counts) >= 2
    return folder, expected


@needs_emulator
def test_every_target_finds_pytorchs_detections(trained):
    folder, expected = trained
    tolerances = [(1e-3, 1e-5), (0.1, 0.01), (0.5, 0.05)]
    for (name, flags), (pixels, score) in zip(detect.TARGETS.items(), tolerances, strict=True):
        result = detect.measure(HEXCAST, folder, flags, expected)
        report = result.pop("report")
        # In 8 bits, a score that is within its tolerance of the threshold may cross it.
        assert result["extra"] == 0 and (result["found"] == result["expected"] or "w8a8" in flags), (name, result)
        # Between near ties, NMS may keep the box of a neighbouring cell, which only fp32 must never do.
        assert result["median_box_error" if flags else "box_error"] < pixels and result["score_error"] < score, (
            name,
            result,
        )
        assert report["warnings"] == []
        if flags:
            assert (report["npu_partitions"], report["npu_mac_share"]) == (1, 1)
            assert [node for node in report["cpu_nodes"] if not re.search("mask or NMS|selects", node["reason"])] == []


@needs_emulator
@pytest.mark.slow
def test_the_debugger_does_not_blame_the_rows_that_a_near_tie_shifts(trained):
    folder, expected = trained
    detect.measure(HEXCAST, folder, detect.TARGETS["w8a8 on the emulator"], expected)
    compared = hexcast_json("compare", "detector.pt2", "detector.hxp", "--input", "calibration.safetensors", cwd=folder)
    assert compared["first_bad"] is None
    assert min(node["sqnr_db"] for node in compared["nodes"]) < 10


@needs_emulator
@pytest.mark.slow
def test_a_chip_without_float16_has_one_graph_too(trained):
    folder, expected = trained
    flags = ("--soc", "QCS6490", "--precision", "w8a8", "--calib", "calibration.safetensors")
    result = detect.measure(HEXCAST, folder, flags, expected)
    assert (result["report"]["npu_partitions"], result["report"]["warnings"]) == (1, [])
    assert result["extra"] == 0 and result["median_box_error"] < 0.5 and result["score_error"] < 0.05
