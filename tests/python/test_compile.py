"""The compile driver: its check of the result, thresholds, and methods."""

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file
from torch import nn

from harness import NPU, hexcast_error, hexcast_json, needs_emulator, run_program, sqnr_db


def test_the_same_model_gives_the_same_bytes_and_inspect_repeats_the_report(export):
    case = export(nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU()), torch.randn(1, 3, 8, 8))
    report = case.compile("--threads", 1)
    first = case.program.read_bytes()
    assert case.compile("--threads", 2) == report == hexcast_json("inspect", case.program)
    assert case.program.read_bytes() == first
    assert (report["verified"], report["verified_on"], report["methods"][0]["macs"]) == (True, "cpu", 6 * 6 * 8 * 27)
    assert report["sqnr_db"] == pytest.approx(sqnr_db(case.expected["output_0"], case.run()["output_0"]), abs=10)


def test_thresholds_go_by_output(export):
    case = export(lambda x: {"rough": x.exp(), "mask": x > 9}, torch.randn(64))
    flags = ("--precision", "w8a8", "--calib", case.inputs)
    assert case.compile(*flags, "--min-sqnr", "mask=200")["missed"] == []
    assert case.compile(*flags, "--min-sqnr", 200, "--min-sqnr", "output_0=20")["missed"] == []
    case.program.unlink()
    (missed,) = case.compile(*flags, "--min-sqnr", 200, status=3)["missed"]
    assert missed.startswith("rough ")
    assert case.program.exists()
    for wrong in ("smooth=20", "twenty"):
        assert (
            "--min-sqnr"
            in hexcast_error("compile", case.model, "-o", case.program, "--min-sqnr", wrong, status=2)["message"]
        )


def test_a_poor_result_and_an_unchecked_one_are_told(export):
    case = export(lambda x: x.exp(), torch.randn(4, 8), dynamic_shapes=(({0: torch.export.Dim("rows")},),))
    narrow = case.folder / "narrow.safetensors"
    save_file({"x": np.full((4, 8), 0.01, np.float32)}, narrow)
    report = case.compile("--precision", "w8a8", "--calib", narrow, "--input", case.inputs, status=3)
    assert report["sqnr_db"] < 20
    assert "the least that passes" in report["missed"][0]

    name = report["methods"][0]["inputs"][0]["name"]
    report = case.compile("--shape", f"{name}=5x8")
    assert (report["verified"], report["sqnr_db"]) == (False, None)
    assert any("unverified" in warning for warning in report["warnings"])
    case.compile("--shape", f"{name}=5x8", "--min-sqnr", 30, status=3)


def test_shapes_and_files_become_methods_that_store_weights_once(export):
    model = nn.Linear(256, 256)
    case = export(model, torch.randn(2, 256), dynamic_shapes=({0: torch.export.Dim("rows")},))
    report = case.compile("--shape", "input=2x256", "--shape", "input=5x256")
    assert [method["name"] for method in report["methods"]] == ["forward_0", "forward_1"]
    assert report["file_bytes"] < 1.1 * 256 * 256 * 4
    x = torch.randn(5, 256)
    save_file({"input": x.numpy()}, case.folder / "five.safetensors")
    actual = run_program(case.program, case.folder / "five.safetensors")["output_0"]
    assert sqnr_db(model(x).detach().numpy(), actual) > 80

    other = export(model, x)
    report = hexcast_json("compile", f"short={case.model}", f"long={other.model}", "-o", case.program)
    assert [method["name"] for method in report["methods"]] == ["short", "long"]
    assert report["file_bytes"] < 1.1 * 256 * 256 * 4
    assert "METHOD=" in hexcast_error("compile", case.model, other.model, "-o", case.program, status=2)["message"]
    assert "overwrite" in hexcast_error("compile", f"a={case.model}", "-o", case.model, status=2)["message"]


@needs_emulator
def test_npu_weights_are_stored_once_and_the_debugger_gets_them_back(export):
    case = export(nn.Linear(512, 512), torch.randn(8, 512))
    twin = case.compile(*NPU, "--cpu-twin")["file_bytes"]
    assert case.compile(*NPU)["file_bytes"] <= twin - 512 * 512 * 4 + 1024
    assert hexcast_json("compare", case.model, case.program)["nodes"][0]["local_sqnr_db"] > 50


@needs_emulator
def test_8_bit_weights_are_stored_once_and_the_debugger_rounds_them_again(export):
    layers = [nn.Conv2d(8, 64, 3), nn.Conv2d(64, 64, 3, groups=2), nn.Conv2d(64, 96, 1)]
    with torch.no_grad():  # uneven channels, which the quantizer evens out by factors
        for layer in layers[:2]:
            layer.weight *= torch.logspace(-1, 1, 64)[:, None, None, None]
    case = export(nn.Sequential(layers[0], nn.ReLU(), layers[1], nn.ReLU(), layers[2]), torch.randn(1, 8, 8, 8))
    flags = (*NPU, "--precision", "w8a8", "--calib", case.inputs, "--no-verify")
    twin = case.compile(*flags, "--cpu-twin")["file_bytes"]
    with_weights = hexcast_json("compare", case.model, case.program)["nodes"]
    assert case.compile(*flags)["file_bytes"] <= twin - sum(layer.weight.numel() for layer in layers) + 2048
    assert hexcast_json("compare", case.model, case.program)["nodes"] == with_weights


@pytest.mark.parametrize("target", [(), pytest.param(NPU, marks=needs_emulator)], ids=["cpu", "npu"])
def test_a_saved_sample_that_cannot_run_leaves_the_program_unverified(export, target):
    model = nn.Sequential(nn.Embedding(4, 8), nn.Linear(8, 8))
    case = export(model, torch.tensor([1, 2]))
    torch.export.save(torch.export.export(model, (torch.tensor([1, 99]),)), case.model)
    report = case.check(*target, min_db=30)
    assert not report["verified"]
    assert any("index 99 is out of range" in warning for warning in report["warnings"])


def test_the_report_names_only_a_precision_that_was_applied(export):
    case = export(lambda x: x * 2 + 1, torch.arange(8))
    assert case.compile("--precision", "w8a8", "--calib", case.inputs)["precision"] == "fp32"
