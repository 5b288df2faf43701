"""No command replaces a file unasked, shows private weights to others, or goes on from a damaged file."""

import json
import os
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file
from torch import nn

import hexcast as hx
from harness import ROOT, export_case, hexcast, hexcast_error, hexcast_json

TRAIN = ("train", "m.hxp", "--data", "data", "-o", "w.safetensors")
CHECKPOINT = Path("w.safetensors.checkpoint")


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    torch.manual_seed(0)
    return export_case(tmp_path_factory.mktemp("case"), nn.Linear(3, 2), torch.randn(4, 3)).model


@pytest.fixture(autouse=True)
def project(exported, tmp_path, monkeypatch):
    """The working folder holds m.pt2, a trainable m.hxp, data/a.safetensors, and a link to the folder of data."""
    monkeypatch.chdir(tmp_path)
    umask = os.umask(0o022)
    Path("m.pt2").write_bytes(exported.read_bytes())
    hexcast("compile", "m.pt2", "-o", "m.hxp", "--train", "*", "--loss", "mse", "--no-verify")
    Path("data").mkdir()
    Path("link").symlink_to("data")
    values = np.random.default_rng(0).standard_normal((32, 5), np.float32)
    save_file({"input": values[:, :3].copy(), "target": values[:, 3:].copy()}, "data/a.safetensors")
    yield
    os.umask(umask)


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def mode_of(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


@pytest.mark.parametrize(
    "command",
    [
        "train m.hxp --data data -o data/a.safetensors",
        "train m.hxp --data data/a.safetensors --eval data -o ./m.hxp",
        "compile m.pt2 --input data -o link/a.safetensors",
        "compile m.pt2 --calib forward=link --precision w8a8 -o data/a.safetensors",
        "compile m.pt2 --precision auto --calib data -o new --save-config data/../new",
        "compare m.pt2 m.hxp --input data --dump data/a.safetensors",
        "compare m.pt2 m.hxp --csv data/new --html link/new",
        "bench m.hxp --input data --trace data/a.safetensors",
        "run m.hxp --input data -o ./new --state-out new",
        "run m.hxp --input data --op-package m.pt2:provider -o m.pt2",
    ],
)
def test_an_output_replaces_nothing_that_the_command_uses(command):
    before = contents()
    assert "would overwrite" in hexcast_error(*command.split(), status=2)["message"]
    assert contents() == before


def test_python_replaces_nothing_that_it_uses():
    Path("config.json").write_text("{}")
    before, program, batches = contents(), hx.load("m.hxp"), [load_file("data/a.safetensors")]
    for call in (
        lambda: hx.compile("m.pt2", input="data", output="link/a.safetensors"),
        lambda: hx.compile("m.pt2", config="config.json", output="./config.json"),
        lambda: hx.compile("m.pt2", precision="auto", calibration="data", save_config="m.pt2"),
        lambda: hx.compile("m.pt2").save("m.pt2"),
        lambda: hx.compare(program, "data", model="m.pt2", dump="data/a.safetensors"),
        lambda: hx.compare(program, model="m.pt2", csv="new", dot="./new"),
        lambda: hx.train(program, batches, output="m.hxp"),
    ):
        with pytest.raises(hx.InputError, match="would overwrite"):
            call()
    assert contents() == before


def test_auto_replaces_only_a_config_that_it_wrote():
    command, config = (
        ("compile", "m.pt2", "-o", "a.hxp", "--precision", "auto", "--calib", "data"),
        Path("a.config.json"),
    )
    hexcast(*command, "--min-sqnr", 10)
    first = json.loads(config.read_text())
    assert hexcast_json(*command, "--min-sqnr", 90)["config"] == json.loads(config.read_text()) != first
    for text in (json.dumps(first | {"threads": 1}), '{"hidden_size": 16}', "notes"):
        config.write_text(text)
        assert "left as it is" in hexcast(*command, "--min-sqnr", 10).stderr
        assert config.read_text() == text


def test_training_again_keeps_each_earlier_checkpoint():
    saved = []
    for steps in (5, 3, 2):
        done = hexcast(*TRAIN, "--steps", steps, "--checkpoint-every", 1)
        saved.append(CHECKPOINT.read_bytes())
    assert f"{CHECKPOINT}.2" in done.stderr
    hexcast(*TRAIN, "--steps", 4, "--resume")
    assert [path.read_bytes() for path in sorted(Path().glob(f"{CHECKPOINT}.*"))] == saved[:2]


@pytest.mark.parametrize("private", ["w.safetensors", CHECKPOINT.name, "m.hxp"])
def test_trained_weights_are_as_private_as_the_files_beside_them(private):
    hexcast(*TRAIN)
    assert mode_of("w.safetensors") == mode_of(CHECKPOINT) == 0o644
    Path(private).chmod(0o600)
    hexcast(*TRAIN)
    assert mode_of("w.safetensors") == mode_of(CHECKPOINT) == 0o600


def test_a_program_is_as_private_as_its_model():
    Path("m.pt2").chmod(0o640)
    hexcast("compile", "m.pt2", "-o", "new.hxp")
    hx.load("new.hxp").save("copy.hxp")
    assert mode_of("new.hxp") == mode_of("copy.hxp") == 0o640
    Path("copy.hxp").chmod(0o600)
    hx.load("m.hxp").save("copy.hxp")
    assert mode_of("copy.hxp") == 0o600


def test_what_a_killed_run_leaves_is_removed_by_the_next_but_not_before(tmp_path):
    script = "import hexcast, sys; kept = hexcast.compile('m.pt2'); print(flush=True); sys.stdin.read()"
    env = os.environ | {"TMPDIR": str(tmp_path), "PYTHONPATH": str(ROOT / "python")}
    Path(".hexcast-1-0.tmp").write_text("half of a file")
    Path(".hexcast-notes.tmp").write_text("the user's own")
    with subprocess.Popen(
        [sys.executable, "-c", script], env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as run:
        run.stdout.readline()
        hexcast(*TRAIN)
        assert list(Path().glob(".hexcast-*/program.hxp")) and not Path(".hexcast-1-0.tmp").exists()
        run.kill()
    hexcast(*TRAIN)
    assert [path.name for path in Path().glob(".hexcast-*")] == [".hexcast-notes.tmp"]


def flip_a_bit(path, pattern):
    damaged = bytearray(Path(path).read_bytes())
    damaged[damaged.index(pattern)] ^= 1
    Path(path).write_bytes(damaged)


@pytest.mark.parametrize("key", ["weight", "weight.exp_avg_sq", "trainer.counters"])
def test_a_damaged_checkpoint_is_not_resumed(key):
    hexcast(*TRAIN, "--steps", 3)
    flip_a_bit(CHECKPOINT, load_file(CHECKPOINT)[key].tobytes())
    assert "is damaged" in hexcast_error(*TRAIN, "--steps", 5, "--resume")["message"]
    hexcast(*TRAIN, "--steps", 5, "--resume", "--skip-data-check")


def test_damaged_weights_are_not_used():
    hx.train(hx.load("m.hxp"), [load_file("data/a.safetensors")], output="w.safetensors")
    flip_a_bit("w.safetensors", load_file("w.safetensors")["weight"].tobytes())
    for command in (("run", "m.hxp", "--input", "data"), ("compile", "m.pt2", "-o", "new.hxp")):
        assert "is damaged" in hexcast_error(*command, "--weights", "w.safetensors")["message"]
    with pytest.raises(hx.Error, match="is damaged"):
        hx.load("m.hxp", weights="w.safetensors")
    hx.load("m.hxp", weights="w.safetensors", skip_data_check=True)


def test_a_saved_program_keeps_what_it_has_learned():
    program, batch = hx.load("m.hxp"), load_file("data/a.safetensors")
    untrained = program(batch["input"][:4])
    hx.train(program, [batch], lr=0.1)
    program.save("m.hxp")
    learned = program(batch["input"][:4])
    assert not np.allclose(learned, untrained)
    np.testing.assert_array_equal(hx.load("m.hxp")(batch["input"][:4]), learned)
