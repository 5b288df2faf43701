"""Installs the package as users do, in new virtual environments outside the checkout. `make test-wheel` runs this.

The git URL gives the last commit, and the wheel the working tree.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
MODEL = ROOT / "examples/fashion_mnist/classifier.pt2"

USE = """
import importlib.metadata, importlib.util, sys
import numpy as np
import hexcast

assert hexcast.__file__.startswith(sys.prefix) and not importlib.util.find_spec("torch")
assert hexcast.__version__ == importlib.metadata.version("hexcast")
hexcast.compile(sys.argv[1], soc="SM8650", require_npu=True, min_sqnr=40).save("python.hxp")
program = hexcast.load("python.hxp")
x = np.random.default_rng(0).random(program.forward.inputs[0].shape, np.float32)
np.save("x.npy", x)
expected, actual = hexcast.compile(sys.argv[1])(x), program(x)
assert program.engine == "emulator"
assert 10 * np.log10(np.square(expected).sum() / np.square(expected - actual).sum()) > 40
"""


def run(*command, **options):
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def pip(folder, *arguments, sources=None, cwd=None):
    """`sources` is above the source tree. With paths relative to it, ccache serves one build from the other."""
    settings = {"TMPDIR": str(folder.parent), "SKBUILD_BUILD_DIR": "build/wheel"}
    if sources and shutil.which("ccache"):
        settings |= {"CMAKE_C_COMPILER_LAUNCHER": "ccache", "CCACHE_BASEDIR": str(sources)}
    run(folder / "venv/bin/pip", *arguments, cwd=cwd or folder, env=os.environ | settings)


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "a user's folder"
    run(sys.executable, "-m", "venv", folder / "venv")
    return folder


def check_installation(folder):
    """The environment is not activated, and no variable points at anything."""
    bare = {"cwd": folder, "env": {"HOME": str(folder), "PATH": "/nonexistent"}}
    command = folder / "venv/bin/hexcast"
    run(folder / "venv/bin/python", "-c", USE, MODEL, **bare)
    assert Path(json.loads(run(command, "doctor", "--json", **bare))["qnn_folder"]).is_relative_to(folder.resolve())
    report = json.loads(run(command, "compile", MODEL, "-o", "command.hxp", "--soc", "SM8650", "--json", **bare))
    assert report["verified_on"] == "emulator" and report["sqnr_db"] > 40
    assert (
        json.loads(run(command, "run", "python.hxp", "--input", "x.npy", "--json", **bare))["measured_on"] == "emulator"
    )


def check_board_runner(folder):
    """The board is this machine, behind an ssh that only runs the command, and an env that starts QEMU."""
    scripts = {
        "ssh": 'for command; do :; done; exec sh -c "$command"',
        "uname": "echo aarch64",
        "env": 'while [ "$1" != "${1#*=}" ]; do shift; done; exec qemu-aarch64 -L /usr/aarch64-linux-gnu "$@"',
    }
    (folder / "board").mkdir()
    for name, body in scripts.items():
        (folder / "board" / name).write_text(f"#!/bin/sh\n{body}\n")
        (folder / "board" / name).chmod(0o755)
    bare = {"cwd": folder, "env": {"HOME": str(folder), "PATH": f"{folder}/board:/usr/bin:/bin"}}
    command = folder / "venv/bin/hexcast"
    run(command, "compile", MODEL, "-o", "cpu.hxp", **bare)
    assert (
        json.loads(run(command, "bench", "cpu.hxp", "--runs", 1, "--device", "ssh:board", "--json", **bare))["runs"]
        == 1
    )


def test_a_wheel_built_here(folder):
    pip(folder, "wheel", "--no-deps", "--wheel-dir", "dist", ROOT, sources=ROOT)
    [wheel] = (folder / "dist").iterdir()
    assert "-py3-none-linux_" in wheel.name
    with zipfile.ZipFile(wheel) as archive:
        assert "hexcast/py.typed" in archive.namelist()
        binaries = [
            archive.extract(name, folder / "unpacked")
            for name in archive.namelist()
            if archive.read(name)[:4] == b"\x7fELF" and "/aarch64/" not in name
        ]
    names = {Path(binary).name for binary in binaries}
    assert names == {"libhexcast-compiler.so", "hexcast", "hexcast-run", "hexcast-qnn-worker"}
    needed = {line.split()[1] for line in run("objdump", "-p", *binaries).splitlines() if "NEEDED" in line}
    system = {"libc", "libm", "libdl", "libpthread"}
    documented = {"libz", "libjpeg", "libpng16", "libwebp", "libpcre2-8", "libutf8proc", "libsndfile", "libsamplerate"}
    assert {name.split(".so")[0] for name in needed if not name.startswith("ld-")} <= system | documented

    pip(folder, "install", f"{wheel}[qnn]")
    check_installation(folder)
    check_board_runner(folder)


def test_the_command_in_the_docs(folder):
    page = (ROOT / "docs/python.md").read_text()
    [arguments] = re.findall(r"<!-- run by tests/wheel/test_wheel.py -->\n```sh\npip (.*)\n```", page)
    pip(folder, *shlex.split(arguments), sources=ROOT, cwd=ROOT)
    check_installation(folder)


def test_a_git_url(folder):
    url = ROOT.as_uri().replace("file://", "git+file://localhost")  # an older pip wants a host
    pip(folder, "install", f"hexcast[qnn] @ {url}", sources=folder.parent)
    check_installation(folder)
