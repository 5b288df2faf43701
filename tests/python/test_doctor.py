"""The report of `doctor --device`. The board runs a device's code on x86-64, and tests/c/qnn_wrapper is its chip."""

import getpass
import json
import re
import shutil

import pytest

from devices import ARM_LIBRARY, AWKWARD, write_script
from harness import BUILD, ROOT, hexcast_json, link_wrapping, needs_emulator
from toy_programs import compile_accumulator

pytestmark = needs_emulator

MODELS = ["linear w8a8", "conv 3x3 w8a8", "separable w8a8", "linear fp16"]
CLOCKS = [f"clocks {mode}" for mode in ("system", "burst", "sustained", "balanced", "saver")]


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    return compile_accumulator(tmp_path_factory.mktemp("case") / AWKWARD)


@pytest.fixture(scope="module")
def device_runner(tmp_path_factory):
    sources = "src/tools/cli/runner/main.c", "tests/c/device_runner/as_device.c"
    return link_wrapping("hx_program_load_file", tmp_path_factory.mktemp("runner") / "hexcast-run", *sources)


@pytest.fixture
def chip(board, device_runner, _wrapper_folder, tmp_path):
    """Makes the board an SM8650 with these settings of the wrapper's, and gives the flags that reach it."""
    wrapper, real = _wrapper_folder
    board.pose_as("SM8650")
    board.replace_command("uname", "echo aarch64")
    (tmp_path / "rpc").mkdir()
    (tmp_path / "rpc/libcdsprpc.so.1").symlink_to(wrapper / "libQnnHtp.so")
    (tmp_path / "arm").mkdir()
    for name in ("Htp", "System", "HtpV75Stub", "HtpV75Skel"):
        (tmp_path / f"arm/libQnn{name}.so").write_bytes(ARM_LIBRARY)

    def apply(**settings):
        variables = [f"WRAPPER_{name.upper()}={value}" for name, value in (settings | {"htp": 75}).items()]
        variables += [f"WRAPPED_QNN={real}", f"LD_LIBRARY_PATH={tmp_path}/rpc"]
        # Later flags win. The emulator is slow, so one run is timed.
        command = f'{" ".join(variables)} exec {device_runner} "$@" --qnn {wrapper}'
        write_script(tmp_path / "runner", f'[ $1 != bench ] || set -- "$@" --runs 1\n{command}')
        return "--runner", tmp_path / "runner", "--qnn", tmp_path / "arm"

    return apply


def assert_private(text, board):
    for secret in ("127.0.0.1", f"{getpass.getuser()}@", board.root.name, str(ROOT), "it's"):
        assert secret not in text


def test_each_feature_is_tried_whatever_the_others_do(board, chip):
    """The emulator behind the wrapper crashes on shared weights. --qnn names libraries for the device alone."""
    result = board.json("doctor", *chip(), status=1)
    report = result["report"]
    trials = {trial["name"]: trial for trial in report["trials"]}
    assert list(trials)[2:] == ["test graph", "shared buffers", "weight sharing", *CLOCKS, *MODELS]
    assert [name for name, trial in trials.items() if trial["result"] != "passed"] == ["weight sharing"]
    assert "on the device" in trials["weight sharing"]["reason"]
    assert result["error"]["message"].startswith("weight sharing: ")
    assert all(trials[name]["measured_ms"] > 0 for name in CLOCKS + MODELS)
    assert all(trials[name]["estimated_ms"] > 0 for name in MODELS)
    assert (report["soc_id"], report["htp_version"], report["qnn_version"]) == (57, 75, result["qnn_version"])
    assert (report["libraries"], result["measured_on"]) == ("--qnn", "device")
    assert_private(json.dumps(report), board)


def test_bench_asks_for_burst_and_shares_its_buffers(board, chip, case):
    def bench(*flags, **settings):
        npu = board.json("bench", case.folder / "npu.hxp", *flags, *chip(**settings))["npu"]
        return npu["power"], npu["copied_fraction"]

    assert bench() == ("burst", 0)
    assert bench("--power", "system", "--no-shared-buffers") == ("system", 1)
    assert bench(no_votes=1, no_rpcmem=1) == ("system", 1)


def test_libraries_older_than_the_program_name_their_wheel(board, chip, case):
    message = board.failure("bench", case.folder / "npu.hxp", *chip(build_id="v2.47.0.260601"))
    assert "pip install onnxruntime-qnn==2.3.0" in message


def test_the_text_ends_with_the_report_even_if_nothing_runs(board, tmp_path):
    def report(*flags):
        block = re.search(r"```\n(.*)```\n$", board.hexcast("doctor", *flags, status=1).stdout, re.DOTALL)[1]
        assert_private(block, board)
        return block

    board.replace_command("uname", "echo aarch64")
    board.pose_as("XY123")
    assert re.search("compiler +failed: the device calls its chip 'XY123", report())
    board.pose_as("SM8650")
    folder = tmp_path / "Ada King Lovelace"
    folder.mkdir()
    (folder / "libQnnHtp.so").write_bytes(ARM_LIBRARY)
    block = report("--device-qnn", folder)
    assert "failed: PATH/libQnnSystem.so is missing" in block and "King" not in block
    (folder / "libQnnHtp.so").unlink()
    assert "failed: there is no libQnnHtp.so for Linux on Arm in PATH" in report("--device-qnn", folder)


def test_no_word_of_a_path_is_in_the_report(board, tmp_path, monkeypatch):
    def reason(*flags, **options):
        return board.json("doctor", *flags, status=1, **options)["report"]["trials"][-1]["reason"]

    board.replace_command("uname", "echo aarch64")
    board.pose_as("SM8650")
    project = tmp_path / "Acme Secret (Big) Project"
    (project / "qnn").mkdir(parents=True)
    (project / "qnn/libQnnHtp.so").write_bytes(ARM_LIBRARY)
    monkeypatch.chdir(project)
    assert reason("--runner", BUILD / "hexcast-run", "--device-qnn", "qnn").startswith("PATH/libQnnSystem.so is")
    for name in ("hexcast", "hexcast-qnn-worker"):
        shutil.copy(BUILD / name, project)
    folder = hexcast_json("doctor")["qnn_folder"]
    assert reason("--qnn", folder, binary=project / "hexcast") == "the device needs the runner PATH"


def test_no_word_of_a_path_on_the_device_is_in_the_report(board, tmp_path):
    """hexcast has never seen these paths, so it cannot tell where they start or end."""
    messages = {
        "cannot use /opt/Acme Secret Plan": "on the device: cannot use PATH",
        "/opt/Acme: Secret; Plan (old) is not a folder": "on the device: PATH",
        "no room in Acme: Secret/models": "PATH",
        f"it is in {board.folder} Secret": "on the device: it is in PATH",
        "/opt/Acme: Secret/libQnnHtp.so is too old": "on the device: PATH/libQnnHtp.so is too old",
        "cannot read /opt/Acme: Secret: Permission denied": "on the device: cannot read PATH: Permission denied",
        "cannot load file:///opt/Acme Secret/libQnnHtp.so": "on the device: cannot load PATH/libQnnHtp.so",
        "may not open /dev/fastrpc-cdsp": "on the device: may not open /dev/fastrpc-cdsp",
    }
    write_script(tmp_path / "runner", f"cat {tmp_path}/error >&2; exit 1")
    for message, reason in messages.items():
        (tmp_path / "error").write_text(f"hexcast: error 3 0 {json.dumps(message)}\n")
        report = board.json("doctor", "--runner", tmp_path / "runner", status=1)["report"]
        assert report["trials"][-1]["reason"] == reason
