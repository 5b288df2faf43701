"""The two promises: what was written against a release keeps working, and what was stored with one still opens.

A line leaves tests/releases/interface.txt only with an upgrade step in CHANGELOG.md. No file in a released format's
folder is ever changed.
"""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import interface
from harness import ROOT, hexcast, hexcast_error, hexcast_json, load_tensors, needs_emulator, sqnr_db

RELEASES = ROOT / "tests/releases"


@pytest.fixture(params=sorted(folder.name for folder in RELEASES.glob("format_*")))
def stored(request, tmp_path):
    return shutil.copytree(RELEASES / request.param, tmp_path / "stored")


@pytest.fixture(params=sorted(folder.name for folder in RELEASES.glob("format_*"))[1:])
def stored_since_2(request, tmp_path):
    return shutil.copytree(RELEASES / request.param, tmp_path / "stored")


def assert_close(expected_file, actual_file, min_db):
    expected, actual = load_tensors(expected_file), load_tensors(actual_file)
    assert expected and expected.keys() == {name for name in actual if not name.startswith("lengths.")}
    assert {name: db for name in expected if (db := sqnr_db(expected[name], actual[name])) < min_db} == {}


def run(folder, *flags, **options):
    program, inputs = folder / "program.hxp", folder / "inputs.safetensors"
    return hexcast_json("run", program, "--input", inputs, "-o", folder / "out.safetensors", *flags, **options)


@pytest.mark.parametrize("kind", ["c", "python", "flag", pytest.param("json", marks=needs_emulator)])
def test_the_interface_is_the_promised_one(kind):
    promised = {line for line in (RELEASES / "interface.txt").read_text().splitlines() if line.split()[0] == kind}
    present = set(interface.KINDS[kind]())
    assert sorted(promised - present) == [], "programs written against a release may use these: bring them back"
    assert sorted(present - promised) == [], "the docs now show these: add them to interface.txt"


@pytest.mark.parametrize(
    ("name", "min_db", "engine"),
    [
        ("cpu", 80, "cpu"),
        ("quantized", 20, "cpu"),
        ("selecting", 80, "cpu"),
        ("stateful", 80, "cpu"),
        ("trainable", 80, "cpu"),
        pytest.param("npu", 40, "emulator", marks=needs_emulator),
        pytest.param("npu_quantized", 20, "emulator", marks=needs_emulator),
    ],
)
def test_a_stored_program_gives_pytorchs_results(stored, name, min_db, engine):
    assert run(stored / name, "--method", "forward")["measured_on"] == engine
    assert_close(stored / name / "expected.safetensors", stored / name / "out.safetensors", min_db)
    assert hexcast_json("inspect", stored / name / "program.hxp")["verified"]


def test_a_stored_cpu_twin_runs_without_qnn(stored):
    assert run(stored / "npu", env={"QNN_SDK_ROOT": stored})["measured_on"] == "cpu"
    assert_close(stored / "npu/expected.safetensors", stored / "npu/out.safetensors", 80)


def test_a_stored_program_calls_its_plugin(stored, example):
    run(stored / "custom_op", *example.plugin)
    assert_close(stored / "custom_op/expected.safetensors", stored / "custom_op/out.safetensors", 80)


def test_stored_state_goes_on(stored):
    folder = stored / "stateful"
    assert run(folder, "--state-in", folder / "state.safetensors")["outputs"][0]["alias"] == "scaled"
    assert_close(folder / "second_call.safetensors", folder / "out.safetensors", 80)


def test_a_stored_checkpoint_and_config_resume(stored):
    folder = stored / "trainable"
    report = hexcast_json("train", "program.hxp", "--config", "config.json", "--steps", 4, "--resume", cwd=folder)
    assert report["resumed_from"] == 2
    assert_close(folder / "after_four_steps.safetensors", folder / "weights.safetensors", 80)


@pytest.mark.parametrize(
    ("name", "min_db", "flags"),
    [
        ("narrow_weights", 35, ()),
        ("block_scales", 18, ()),
        ("rounded_inputs", 20, ()),
        ("padded", 80, ()),
        ("op_bodies", 80, ()),
        pytest.param("foreign", 80, (), marks=needs_emulator),
        pytest.param("debug_file", 18, (), marks=needs_emulator),
        pytest.param("omitted_weights", 18, (), marks=needs_emulator),
        pytest.param("guarded", 40, (), marks=needs_emulator),
        ("random", 120, ("--seed", 7)),
        pytest.param("several_chips", 30, ("--soc", "SM8650"), marks=needs_emulator),
        pytest.param("several_chips", 30, ("--soc", "QCS6490"), marks=needs_emulator),
    ],
)
def test_a_stored_program_of_a_newer_kind_gives_its_results(stored_since_2, name, min_db, flags):
    run(folder := stored_since_2 / name, *flags)
    assert_close(folder / "expected.safetensors", folder / "out.safetensors", min_db)


@needs_emulator
def test_a_stored_debug_file_serves_compare(stored_since_2):
    folder = stored_since_2 / "debug_file"
    command = ("compare", "model.pt2", "program.hxp", "--input", "inputs.safetensors")
    assert hexcast_json(*command, cwd=folder)["first_bad"] is None
    (folder / "program.hxp.debug").unlink()
    assert "program.hxp.debug" in hexcast_error(*command, cwd=folder)["message"]


@needs_emulator
def test_stored_methods_still_share_their_weights(stored_since_2):
    folder = stored_since_2 / "shared_weights"
    flags = ("--method", "forward", "--input", "inputs.safetensors", "-o", "out.safetensors")
    assert "share their weights" in hexcast("run", "program.hxp", *flags, cwd=folder).stderr  # so the CPU twin runs
    assert_close(folder / "expected.safetensors", folder / "out.safetensors", 80)


def test_stored_guards_keep_their_meaning(stored_since_2):
    folder, no_qnn = stored_since_2 / "guarded", {"QNN_SDK_ROOT": stored_since_2}
    inputs = load_file(folder / "inputs.safetensors")
    inputs["cleaned"][:2] = np.nan, np.inf
    save_file(inputs, folder / "inputs.safetensors")
    assert run(folder, env=no_qnn)["calls"] == 1
    inputs["divisor"][0] = 1e-9
    save_file(inputs, folder / "inputs.safetensors")
    assert "divisor comes within" in run(folder, env=no_qnn, status=1)["error"]["message"]


@pytest.mark.parametrize("name", ["cpu", pytest.param("npu", marks=needs_emulator)])
def test_a_stored_generator_writes_pytorchs_text(stored_since_2, name):
    expected = json.loads((stored_since_2 / "generators/expected.json").read_text())
    flags = ("--prompt", expected["prompt"], "--max-tokens", len(expected["text"]))
    assert hexcast_json("generate", stored_since_2 / f"generators/{name}.hxp", *flags)["text"] == expected["text"]


def test_a_stored_classifier_trains_on_its_class_folders(stored_since_2):
    folder = stored_since_2 / "classifier"
    flags = ("--data", "photos", "-o", "weights.safetensors", "--optimizer", "sgd", "--lr", 0.1)
    hexcast("train", "program.hxp", *flags, cwd=folder)
    assert_close(folder / "after_one_step.safetensors", folder / "weights.safetensors", 80)
    [row] = hexcast_json("run", "program.hxp", "--input", "photos/cat/0.png", "--top", 2, cwd=folder)["top"]
    assert {each["name"] for each in row["classes"]} == {"cat", "dog"}


@pytest.mark.parametrize("command", ["inspect", "bench"])
def test_a_newer_format_is_refused(stored, command):
    program = stored / "cpu/program.hxp"
    contents = bytearray(program.read_bytes())
    contents[8] = len(list(RELEASES.glob("format_*"))) + 1
    program.write_bytes(contents)
    error = hexcast_error(command, program)
    assert error["code"] == "version_skew"
    assert f"format version {contents[8]}" in error["message"] and "upgrade hexcast" in error["message"]


def test_the_version_that_is_written_has_stored_files(tmp_path):
    hexcast("compile", interface.MODEL / "model.pt2", "-o", tmp_path / "p.hxp")
    version = int.from_bytes((tmp_path / "p.hxp").read_bytes()[8:12], "little")
    assert (RELEASES / f"format_{version}").is_dir()
