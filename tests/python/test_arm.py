"""The Arm build: its size, its inner loops, and that it runs a program as the host does."""

import platform
import subprocess
import sys

import pytest
import torch

from harness import BUILD, ROOT, hexcast, load_tensors, sqnr_db

ARM = BUILD / "aarch64"
pytestmark = pytest.mark.skipif(platform.machine() == "aarch64", reason="there is no cross build on Arm")


def test_the_whole_runtime_is_under_750_kb(tmp_path):
    library = tmp_path / "libhexcast.so"
    everything = ["-Wl,--whole-archive", ARM / "libhexcast.a", "-Wl,--no-whole-archive,--no-undefined"]
    subprocess.run(["aarch64-linux-gnu-gcc", "-shared", "-s", "-o", library, *everything, "-lm"], check=True)
    assert library.stat().st_size < 750_000


def test_no_main_inner_loop_spills():
    subprocess.run(
        [sys.executable, "-m", "bench.arm.inner_loops", "--only-spills", "--build", ARM], cwd=ROOT, check=True
    )


@pytest.mark.parametrize(("precision", "min_db"), [("fp32", 100), ("w8a8", 40), ("w4a16", 70)])
def test_arm_agrees_with_the_host(export, tmp_path, precision, min_db):
    nn = torch.nn
    convolutions = nn.Conv2d(3, 24, 3, 2, 1), nn.SiLU(), nn.Conv2d(24, 24, 3, padding=1, groups=24), nn.MaxPool2d(2)
    model = nn.Sequential(*convolutions, nn.Flatten(2), nn.LayerNorm(64), nn.Linear(64, 20))
    case = export(model.eval(), (torch.randn(1, 3, 32, 32),))
    case.compile("--precision", precision, "--calib", case.inputs, "--no-verify")  # Arm is held to the host here
    result = tmp_path / "arm.safetensors"
    command = ["-L", "/usr/aarch64-linux-gnu", ARM / "hexcast-run", "run", case.program, "--input", case.inputs]
    hexcast(*command, "-o", result, binary="qemu-aarch64")
    assert sqnr_db(case.run()["output_0"], load_tensors(result)["output_0"]) > min_db
