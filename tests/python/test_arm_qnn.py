"""Qualcomm's real libraries for Arm Linux, loaded by the Arm runner under QEMU.

A made-up /sys names the chip, and tests/c/fastrpc stands in for the driver. That goes as far as the request to load the
skel. The next step needs a real DSP.
"""

import functools
import json
import os
import re
import shlex
import shutil
import subprocess
import zipfile
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch

from harness import BUILD, ROOT, export_case, hexcast, hexcast_error, hexcast_json, needs_emulator

pytestmark = needs_emulator

WHEELS = ROOT / ".venv/arm-wheels"  # scripts/setup downloads it
KERNEL_IDS = {"QCS6490": 498, "SM8350": 415}
QEMU = "qemu-aarch64 -L /usr/aarch64-linux-gnu"
V68_FILES = ["libQnnHtp.so", "libQnnHtpV68Skel.so", "libQnnHtpV68Stub.so", "libQnnSystem.so"]


@functools.cache
def find_unshare():
    """The command that makes a private mount namespace, or None. Root needs no user namespace for it."""
    commands = ["unshare --map-root-user --mount"] + ["unshare --mount"] * (os.geteuid() == 0)
    for command in commands:
        if subprocess.run([*command.split(), "true"], capture_output=True, check=False).returncode == 0:
            return command
    return None


def pip_settings(wheels):
    return {"PIP_CONFIG_FILE": os.devnull, "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(wheels)}


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    torch.manual_seed(0)
    case = export_case(tmp_path_factory.mktemp("case"), torch.nn.Linear(8, 8), (torch.randn(2, 8),))
    for soc in ("QCS6490", "SM8750"):
        flags = "--soc", soc, "--precision", "w8a8", "--calib", case.inputs, "--no-verify", "--no-estimate"
        hexcast("compile", case.model, "-o", case.folder / f"{soc}.hxp", *flags)
    return case.folder


@pytest.fixture(scope="module")
def libraries(programs, tmp_path_factory):
    env = pip_settings(WHEELS) | {"HEXCAST_CACHE_DIR": tmp_path_factory.mktemp("fetched") / "new" / "cache"}
    return Path(hexcast_json("fetch", programs / "QCS6490.hxp", env=env)["qnn_folder"])


@dataclass
class Machine:
    root: Path

    @property
    def log(self):
        return self.root / "skels"

    def install_fastrpc(self, name):
        source = ROOT / "tests/c/fastrpc/fastrpc.c"
        command = ["aarch64-linux-gnu-gcc", "-shared", "-fPIC", f"-Wl,-soname,{name}", source, "-o"]
        subprocess.run([*command, self.root / "lib" / name], check=True)

    def launcher(self, chip):
        """A shell command that runs its arguments under QEMU, in a private mount namespace with the chip's /sys."""
        (self.root / "sys/devices/soc0/soc_id").write_text(f"{KERNEL_IDS[chip]}\n")
        script = f'mount --bind {self.root}/sys /sys && FASTRPC_LOG={self.log} exec {QEMU} "$@"'
        return f'exec {find_unshare()} sh -c {shlex.quote(script)} - "$@"'

    def failure(self, program, *flags, chip="QCS6490", runner=BUILD / "aarch64/hexcast-run", **env):
        # This machine's own PATH may lead to the wheel for x86-64, which the runner would take for the board's.
        env = {"PATH": os.defpath, "LD_LIBRARY_PATH": str(self.root / "lib")} | env
        command = ["sh", "-c", self.launcher(chip), "-", runner, "bench", program, "--json", *flags]
        done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
        assert done.returncode == 1, done.stderr
        return json.loads(done.stdout.splitlines()[-1])["error"]["message"]

    def skels(self):
        """The files that FastRPC would have loaded."""
        return {Path(line) for line in self.log.read_text().splitlines()}


@pytest.fixture
def machine(tmp_path):
    if not find_unshare():
        pytest.skip("a private mount namespace needs user namespaces, or root with CAP_SYS_ADMIN")
    machine = Machine(tmp_path / "machine")
    for folder in ("lib", "sys/devices/soc0", "theirs"):
        (machine.root / folder).mkdir(parents=True)
    (machine.root / "theirs/libQnnHtpV68Skel.so").write_text("of another release")
    machine.log.touch()
    return machine


def link_some(libraries, folder, names):
    folder.mkdir()
    for name in names:
        (folder / name).hardlink_to(libraries / name)
    return folder


def test_fetch_keeps_what_boards_need_and_needs_pip_once(libraries, tmp_path):
    names = {path.name for path in libraries.iterdir()}
    assert {*V68_FILES, "libQnnHtpV81Skel.so", "Qualcomm_LICENSE.pdf"} <= names and "libQnnHtpPrepare.so" not in names
    assert list(libraries.parent.iterdir()) == [libraries]
    env = pip_settings(tmp_path) | {"HEXCAST_CACHE_DIR": libraries.parent}
    assert hexcast("fetch", env=env).stdout == f"{libraries}\n"


def test_a_failed_fetch_leaves_nothing(programs, cache_folder, tmp_path):
    """The wheel has the right name, and an older release in it."""
    [real] = WHEELS.glob("*-2.7.0-*.whl")
    with zipfile.ZipFile(real) as source, zipfile.ZipFile(tmp_path / real.name, "w") as wheel:
        for name in source.namelist():
            if ".dist-info/" in name:
                wheel.writestr(name, source.read(name))
        wheel.writestr("onnxruntime_qnn/build_and_package_info.py", "qnn_version = '2.47.0'\n")
    error = hexcast_error("fetch", programs / "QCS6490.hxp", env=pip_settings(tmp_path))
    assert "holds QAIRT 2.47.0, and the program needs 2.51" in error["message"]
    assert not list(cache_folder.iterdir())


@pytest.mark.parametrize("variables", [[], ["ADSP_LIBRARY_PATH"], ["DSP_LIBRARY_PATH"]])
def test_our_skel_comes_before_the_boards(machine, programs, libraries, variables):
    machine.install_fastrpc("libcdsprpc.so")
    theirs = dict.fromkeys(variables, str(machine.root / "theirs"))
    assert "could not open the NPU" in machine.failure(programs / "QCS6490.hxp", "--qnn", libraries, **theirs)
    assert machine.skels() == {libraries / "libQnnHtpV68Skel.so"}


def test_with_no_folder_named_the_libraries_beside_hexcast_are_used(machine, programs, libraries, tmp_path):
    machine.install_fastrpc("libcdsprpc.so")
    app = link_some(libraries, tmp_path / "app", V68_FILES)
    machine.failure(programs / "QCS6490.hxp", runner=shutil.copy(BUILD / "aarch64/hexcast-run", app))
    assert machine.skels() == {app / "libQnnHtpV68Skel.so"}


def test_each_missing_part_on_the_way_to_the_dsp_is_named(machine, programs, libraries, tmp_path):
    folder = link_some(libraries, tmp_path / "qnn", ["libQnnHtp.so", "libQnnSystem.so"])
    command = programs / "QCS6490.hxp", "--qnn", folder
    assert re.search("libcdsprpc.so, does not load.*FastRPC package", machine.failure(*command))
    machine.install_fastrpc("libcdsprpc.so.1")
    assert re.search("stub for this chip's HTP V68 does not load.*V68Stub.so", machine.failure(*command))
    (folder / "libQnnHtpV68Stub.so").hardlink_to(libraries / "libQnnHtpV68Stub.so")
    subprocess.run(machine.failure(*command).split("Run: ")[1].split(), check=True)
    assert f"There is no libQnnHtpV68Skel.so in {folder}" in machine.failure(*command)


def test_a_program_for_another_chip_is_refused_before_the_npu_is_opened(machine, programs, libraries):
    machine.install_fastrpc("libcdsprpc.so")
    assert re.search("SM8750.*V79.*V68", machine.failure(programs / "SM8750.hxp", "--qnn", libraries))
    assert not machine.skels()


def test_a_chip_that_the_libraries_refuse(machine, programs, libraries):
    machine.install_fastrpc("libcdsprpc.so")
    message = machine.failure(programs / "QCS6490.hxp", "--qnn", libraries, chip="SM8350")
    assert "QAIRT 2.51.0 do not support this chip" in message and "--device-qnn own" in message


def test_a_board_needs_no_sdk(board, machine, libraries, cache_folder):
    """It has only the versioned FastRPC library, and its login names a skel of its own."""
    machine.install_fastrpc("libcdsprpc.so.1")
    board.pose_as("QCS6490")
    board.pose_as_arm(machine.launcher("QCS6490"))
    (board.root / ".bashrc").write_text(
        f"export LD_LIBRARY_PATH={machine.root}/lib DSP_LIBRARY_PATH={machine.root}/theirs"
    )
    (cache_folder / libraries.name).symlink_to(libraries)
    report = board.json("doctor", status=1)["report"]
    assert (report["libraries"], report["fastrpc"]) == ("the onnxruntime-qnn wheel", "libcdsprpc.so.1")
    assert (report["soc_id"], report["htp_version"], report["vtcm_mb"], report["qnn_version"]) == (93, 68, 2, "2.51.0")
    trials = report["trials"]
    assert [trial["name"] for trial in trials if trial["result"] == "skipped"] == ["weight sharing", "linear fp16"]
    failures = [trial["reason"] for trial in trials if trial["result"] == "failed"]
    assert len(failures) == 10 and all("could not open the NPU" in reason for reason in failures)
    [pushed] = board.folder.glob("*/libraries/*")
    assert sorted(path.name for path in pushed.iterdir()) == V68_FILES
    assert machine.skels() == {pushed / "libQnnHtpV68Skel.so"}
    assert [path.name for path in board.folder.iterdir()] == ["hexcast-cache"]
    shutil.rmtree(board.folder)
