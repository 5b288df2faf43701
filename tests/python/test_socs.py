"""The table of chips, and one program for several of them."""

import os
import re
import shlex
import subprocess

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn

import hexcast as hx
from harness import (
    BUILD,
    ROOT,
    export_case,
    hexcast,
    hexcast_error,
    hexcast_json,
    load_tensors,
    needs_emulator,
    run_program,
    sqnr_db,
)

pytestmark = needs_emulator

THREE = ["SM8550", "SM8650", "SM8750"]
CHIPS = {
    name: (int(number), int(htp), int(vtcm), not lacks)
    for name, number, htp, vtcm, lacks in re.findall(
        r'\{"(\w+)", +(\d+), (\d+), (\d+)(, NO_FP16)?\}', (ROOT / "src/qnn/soc.c").read_text()
    )
}


def socs(*names):
    return [word for name in names for word in ("--soc", name)]


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(32, 64), nn.GELU(), nn.Linear(64, 8)).eval()
    made = export_case(tmp_path_factory.mktemp("socs"), model, torch.randn(4, 32))
    save_file({"input": torch.randn(64, 32)}, made.folder / "calibration.safetensors")
    return made


def compiled(case, name, *flags, status=0):
    program = case.folder / f"{name}.hxp"
    return program, hexcast_json("compile", case.model, "-o", program, "--no-estimate", *flags, status=status)


def quantized(case, precision="w8a8"):
    return "--precision", precision, "--calib", case.folder / "calibration.safetensors"


@pytest.fixture(scope="module")
def three(case):
    return compiled(case, "three", *socs(*THREE))


@pytest.fixture(scope="module")
def _device_runner(tmp_path_factory):
    runner = tmp_path_factory.mktemp("runner") / "run_as_device"
    sources = [ROOT / "tests/python/run_as_device.c", BUILD / "libhexcast.a"]
    flags = ["-I", ROOT / "src", "-I", ROOT / "include", "-lm", "-ldl", *shlex.split(os.environ.get("LDFLAGS", ""))]
    subprocess.run(["cc", *sources, *flags, "-pthread", "-o", runner], check=True)
    return runner


@pytest.fixture
def run_as(case, _device_runner, wrap_qnn):
    """Runs a program on a device that has the named chip. Returns what it said, its score, and QNN's calls."""

    def run(chip, program):
        number, htp, vtcm, _ = CHIPS[chip]
        log = wrap_qnn(soc=number, htp=htp, vtcm=vtcm)
        done = subprocess.run(
            [_device_runner, program], input=load_tensors(case.inputs)["input"].tobytes(), capture_output=True
        )
        expected = case.expected["output_0"]
        actual = np.frombuffer(done.stdout[-expected.nbytes :], np.float32) if done.returncode == 0 else None
        score = None if actual is None else sqnr_db(expected.ravel(), actual)
        return done.stderr.decode(), score, log.read_text()

    return run


def test_every_chip_compiles_under_each_of_its_names(case):
    assert len(CHIPS) > 40
    program, report = compiled(case, "all", *socs(*CHIPS), *quantized(case), "--no-verify")
    assert sorted(report["socs"]) == sorted(CHIPS)
    assert len(report["parts"]) == len({facts[0] for facts in CHIPS.values()})
    assert all(part["npu_partitions"] == 1 and not part["cpu_nodes"] for part in report["parts"])
    assert hexcast_json("inspect", program)["socs"] == report["socs"]


def test_the_table_and_the_docs_agree_with_qnn_about_fp16(case):
    with_fp16 = [name for name, facts in CHIPS.items() if facts[3]]
    for name in {CHIPS[name][0]: name for name in CHIPS if name not in with_fp16}.values():
        assert (
            f"{name} has no fp16" in hexcast_error("compile", case.model, "-o", case.program, "--soc", name)["message"]
        )
    # Every chip is opened, and asked for fp16, before the model is read.
    missing = case.folder / "missing.pt2"
    assert "missing.pt2" in hexcast_error("compile", missing, "-o", case.program, *socs(*with_fp16))["message"]

    rows = re.findall(r"^\| V(\d+) \|(.*)\|(.*)\|$", (ROOT / "docs/npu.md").read_text(), re.MULTILINE)
    listed = {
        name: (int(htp), has_fp16)
        for htp, *cells in rows
        for has_fp16, cell in zip((True, False), cells, strict=True)
        for name in re.findall(r"[A-Z]\w*\d\w*", cell)
    }
    assert listed == {name: (facts[1], facts[3]) for name, facts in CHIPS.items()}


def test_the_whole_report_keeps_the_open_end_of_a_range(export):
    case = export(nn.Softmax(-1), torch.randn(2, 8))
    case.compile(*socs(*THREE[:2]), "--no-estimate", "--no-verify")
    described = hexcast_json("inspect", case.program)
    assert described["methods"][0]["inputs"][0]["range"][0] is None
    assert described["methods"] == described["parts"][0]["methods"]


def test_the_report_lists_each_part(three):
    program, report = three
    for described in (report, hexcast_json("inspect", program)):
        assert described["socs"] == THREE
        assert [(part["soc"], part["verified"]) for part in described["parts"]] == [(name, True) for name in THREE]
    one = hexcast_json("inspect", program, "--soc", "sm8750")
    assert (one["socs"], "parts" in one) == (["SM8750"], False)
    assert "for SM8550, SM8650, SM8750" in hexcast("inspect", program).stdout


@pytest.mark.parametrize(("chip", "part"), [*zip(THREE, THREE, strict=True), ("QCS8550", "SM8550")])
def test_a_device_runs_its_own_part(three, run_as, chip, part):
    said, score, calls = run_as(chip, three[0])
    assert f"ran {part} on the device" in said
    assert score > 45
    assert calls.count("restore") == 1


@pytest.mark.parametrize("chip", ["SM8850", "SM8735", "SXR1230P"])
def test_a_chip_with_no_part_is_refused_before_the_npu_is_opened(three, run_as, chip):
    said, score, calls = run_as(chip, three[0])
    assert f"no part of the program can run on {chip}" in said
    assert "It is for SM8550, SM8650, SM8750" in said
    assert (score, calls) == (None, "")


def test_fp16_is_refused_on_a_chip_that_differs_only_in_lacking_it(case, run_as):
    half, whole = (
        compiled(case, "half", *socs("SM8550"))[0],
        compiled(case, "whole", *socs("SM8550"), *quantized(case))[0],
    )
    said, _, calls = run_as("SM8735", half)
    assert "computes in fp16" in said
    assert calls == ""
    assert run_as("SM8735", whole)[1] > 25


def test_a_chip_with_no_part_runs_the_twin_whose_weights_are_stored_once(export, case, run_as):
    said, score, _ = run_as("SM8850", compiled(case, "twin", *socs("SM8550", "SM8650"), "--cpu-twin")[0])
    assert "on the cpu" in said
    assert score > 100

    wide = export(nn.Linear(512, 512), torch.randn(1, 512))
    sizes = [
        compiled(wide, "twin", *socs(*names), "--cpu-twin", "--no-verify")[1]["file_bytes"]
        for names in (THREE[:1], THREE[:2])
    ]
    assert sizes[1] - sizes[0] < 512 * 512 * 3


@pytest.mark.parametrize("precision", ["fp16", "w8a8", "auto"])
def test_an_extracted_part_is_what_its_own_compile_gives(case, precision, tmp_path):
    flags = (*quantized(case, precision), "--min-sqnr", 25) if precision != "fp16" else ()
    names = ["SM8650", "SM8735", "SM8550"] if precision == "w8a8" else ["SM8650", "SM8750"]
    program, report = compiled(case, "several", *socs(*names), *flags)
    assert report["socs"] == names
    for name in names[1:]:
        hexcast("extract", program, "--soc", name, "-o", tmp_path / "part.hxp")
        assert (tmp_path / "part.hxp").read_bytes() == compiled(case, "alone", *socs(name), *flags)[0].read_bytes()


def test_a_part_keeps_its_debug_file_and_can_be_compared(export, tmp_path):
    wide = export(nn.Linear(1024, 768), torch.randn(8, 1024))
    flags = "--precision", "w4a16", "--calib", wide.inputs, "--no-verify"
    program, _ = compiled(wide, "several", *socs("SM8550", "SM8650"), *flags)
    alone, _ = compiled(wide, "alone", *socs("SM8650"), *flags)
    part = tmp_path / "part.hxp"
    hexcast("extract", program, "--soc", "SM8650", "-o", part)
    debug_files = [path.with_suffix(".hxp.debug") for path in (program, alone, part)]
    assert debug_files[0].stat().st_size == debug_files[1].stat().st_size
    assert debug_files[1].read_bytes() == debug_files[2].read_bytes()
    assert (
        hexcast_json("compare", wide.model, program, "--soc", "SM8650", "--min-sqnr", 15)["measured_on"] == "emulator"
    )

    debug_files[0].unlink()
    hexcast("extract", program, "--soc", "SM8650", "-o", part)
    assert (part.read_bytes(), debug_files[2].exists()) == (alone.read_bytes(), False)


def test_the_emulator_runs_the_part_that_is_named(case, three):
    for flags in ((), socs("SM8750")):
        assert sqnr_db(case.expected["output_0"], run_program(three[0], case.inputs, *flags)["output_0"]) > 45
    assert hexcast_json("bench", three[0], *socs("SM8750"), "--runs", 1)["measured_on"] == "emulator"
    assert "no part" in hexcast_error("bench", three[0], *socs("SM8850"))["message"]
    assert "unknown SoC" in hexcast_error("bench", three[0], *socs("SM86500"), status=2)["message"]


def test_damage_is_found_in_the_part_that_has_it(three, tmp_path):
    damaged, contents = tmp_path / "damaged.hxp", bytearray(three[0].read_bytes())
    contents[-100] ^= 1
    damaged.write_bytes(contents)
    hexcast("extract", damaged, *socs("SM8550"), "-o", tmp_path / "part.hxp")
    for command in (("inspect",), ("extract", *socs("SM8750"), "-o", tmp_path / "part.hxp")):
        assert "corrupt" in hexcast_error(command[0], damaged, *command[1:])["message"]


def test_a_miss_names_its_chips_once(case):
    _, report = compiled(case, "missed", *socs("SM8650", "SM8750"), *quantized(case), "--min-sqnr", 90, status=3)
    assert report["missed"]
    assert len(report["missed"]) == len(set(report["missed"]))
    assert all(part["missed"] for part in report["parts"])


@pytest.mark.parametrize(
    ("output", "flags", "words"),
    [("x.pte", (), "one chip"), ("x.hxp", ("--tune", 5), "--tune"), ("x.hxp", ("--soc-id", 57), "one chip")],
)
def test_what_suits_only_one_chip_is_refused(case, output, flags, words):
    error = hexcast_error("compile", case.model, "-o", case.folder / output, *socs(*THREE), *flags, status=2)
    assert words in error["message"]


def test_extracting_never_replaces_its_source(three):
    before = three[0].read_bytes()
    hexcast("extract", three[0], *socs("SM8650"), "-o", three[0], status=2)
    with pytest.raises(hx.Error):
        hx.extract(three[0], "SM8650", three[0])
    assert three[0].read_bytes() == before


def test_python_compiles_loads_and_extracts(case, tmp_path):
    program = hx.compile(case.model, soc=["SM8650", "SM8750"], no_estimate=True, output=tmp_path / "two.hxp")
    assert "for SM8650, SM8750" in repr(program)
    hx.extract(tmp_path / "two.hxp", "SM8750", tmp_path / "one.hxp")
    x = load_tensors(case.inputs)["input"]
    chosen, alone = hx.load(tmp_path / "two.hxp", soc="SM8750"), hx.load(tmp_path / "one.hxp")
    assert chosen.report["socs"] == alone.report["socs"] == ["SM8750"]
    assert np.array_equal(chosen(x), alone(x))


def test_the_model_is_imported_and_calibrated_once(case):
    def steps(socs):
        seen = []
        data = case.folder / "calibration.safetensors"
        options = {"precision": "w8a8", "calibration": data, "no_estimate": True, "no_verify": True}
        hx.compile(case.model, soc=socs, progress=lambda step, *_: seen.append(step), **options)
        return [step for step in seen if step.startswith(("importing", "calibrating"))]

    assert steps(THREE) == steps(THREE[:1])
    assert len(set(steps(THREE[:1]))) > 1


def test_a_trained_program_is_saved_for_every_chip(case, tmp_path):
    options = {"soc": ["SM8650", "SM8750"], "train": "2.*", "loss": "mse", "no_estimate": True, "no_verify": True}
    program = hx.compile(case.model, **options)
    program.load_state_dict({"2.weight": np.zeros((8, 64), np.float32), "2.bias": np.full(8, 3, np.float32)})
    program.save(tmp_path / "trained.hxp")
    for name in options["soc"]:
        assert np.allclose(hx.load(tmp_path / "trained.hxp", soc=name)(load_tensors(case.inputs)["input"]), 3)
