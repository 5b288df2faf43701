"""--device, on the stand-ins of devices.py."""

import json
import re
import shutil
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from PIL import Image

from custom_ops import EXAMPLE, PROVIDER, build_plugin
from devices import ARM_LIBRARY, AWKWARD, write_script
from harness import (
    BUILD,
    hexcast,
    hexcast_json,
    interrupt_at,
    load_tensors,
    needs_emulator,
    run_program,
    sqnr_db,
    wait_until,
)
from toy_programs import compile_accumulator, compile_trainable

pytestmark = needs_emulator  # the stand-ins are x86-64 machines too


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    return compile_accumulator(tmp_path_factory.mktemp("case") / AWKWARD)


@pytest.fixture
def sdk(tmp_path):
    """The layout of a QAIRT SDK, with files that only look like its libraries."""
    names = [f"aarch64-android/libQnn{name}.so" for name in ("Htp", "System", "HtpV73Stub", "HtpV75Stub", "HtpPrepare")]
    for name in (*names, *(f"hexagon-v{v}/unsigned/libQnnHtpV{v}Skel.so" for v in (73, 75))):
        path = tmp_path / "QAIRT 2.51" / "lib" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(ARM_LIBRARY)
    return tmp_path / "QAIRT 2.51"


def test_an_npu_program_runs_and_only_changes_are_pushed(device, case, tmp_path):
    program = case.folder / "npu.hxp"
    assert device.pushes("bench", program, "--runs", 1) == ["runner", "libraries", "program"]
    np.testing.assert_array_equal(device.run(program, case.inputs), run_program(program, case.inputs)["output_0"])
    assert device.pushes("run", program, "--input", case.inputs) == []

    np.save(tmp_path / "other.npy", np.ones((2, 3, 8, 8), np.float32))
    assert device.pushes("run", program, "--input", tmp_path / "other.npy") == ["input"]
    next(device.folder.glob("*/libraries/*/libQnnSystem.so")).unlink()
    assert device.pushes("run", program, "--input", case.inputs) == ["libraries"]
    assert [path.name for path in device.folder.iterdir()] == ["hexcast-cache"]
    shutil.rmtree(device.folder)


def test_the_arm_runner_agrees_with_pytorch(board, case):
    board.pose_as_arm()
    assert sqnr_db(case.expected["output_0"], board.run(case.program, case.inputs)) > 80
    (pushed,) = board.folder.glob("*/runner/*/hexcast-run")
    assert pushed.read_bytes() == (BUILD / "aarch64" / "hexcast-run").read_bytes()


def test_options_and_the_config_take_effect(device, case, tmp_path):
    state, config = tmp_path / f"{AWKWARD}.state", tmp_path / "config.json"
    config.write_text(json.dumps({"state-out": str(state), "threads": 1}))
    first = device.run(case.program, case.inputs, "--config", config)
    second = device.run(case.program, case.inputs, "--config", config, "--state-in", state)
    np.testing.assert_array_equal(second, 2 * first)
    np.testing.assert_array_equal(load_tensors(state)["total"], first)

    config.write_text(json.dumps({"runs": 3}))
    assert device.json("bench", case.program, "--config", config)["runs"] == 3


def test_images_and_npz_are_converted_here(board, export, tmp_path):
    random, case = np.random.default_rng(0), export(lambda x: x.cumsum(1).permute(1, 0, 2, 3), torch.zeros(2, 3, 8, 8))
    case.compile("--mean", 0.5, "--resize", 9)
    for folder in ("images", "tensors"):
        (tmp_path / folder).mkdir()
    for index in range(3):
        Image.fromarray(random.integers(0, 256, (12, 10, 3), np.uint8)).save(tmp_path / "images" / f"{index}.png")
        np.savez_compressed(tmp_path / "tensors" / f"{index}.npz", random.random((index + 3, 3, 8, 8)))
    np.save(tmp_path / "stacked.npy", random.random((3, 2, 3, 8, 8)))
    for data in (tmp_path / "images", tmp_path / "tensors", tmp_path / "stacked.npy"):
        expected, words = run_program(case.program, data)["output_0"], ("run", case.program, "--input", data)
        np.testing.assert_array_equal(board.run(case.program, data), expected, strict=True)
        assert board.json(*words).get("files") == hexcast_json(*words).get("files")


def test_a_batch_along_a_later_axis_and_a_shared_input_are_sent_whole(board, export, tmp_path):
    case = export(lambda x, shared: x.cumsum(0) @ shared, (torch.zeros(3, 2, 4), torch.zeros(4, 5)))
    case.compile("--no-verify")
    x, shared = np.random.default_rng(0).random((3, 5, 4), np.float32), np.eye(4, 5, dtype=np.float32)
    np.savez(tmp_path / "data.npz", x_0=x, x_1=shared)
    assert sqnr_db(x.cumsum(0) @ shared, board.run(case.program, tmp_path / "data.npz")) > 100


def test_a_method_name_stays_text(board, case, tmp_path):
    name = AWKWARD.replace("=", "")
    hexcast("compile", f"{name}={case.model}", f"other={case.model}", "-o", tmp_path / "two.hxp")
    assert board.json("bench", tmp_path / "two.hxp", "--method", name, "--runs", 1)["method"] == name


def test_compare_finds_there_what_it_finds_here(device, case, tmp_path):
    """Two sequences of a model with state, the first of two calls."""
    (tmp_path / "data").mkdir()
    for name, calls in (("a", 2), ("b", 1)):
        np.save(tmp_path / "data" / f"{name}.npy", np.random.default_rng(calls).random((2 * calls, 3, 8, 8)))
    command = ["compare", case.model, case.folder / "npu.hxp", "--input", tmp_path / "data", "--threads", 1]
    report = device.json(*command, "--csv", tmp_path / f"{AWKWARD}.csv")
    assert report == hexcast_json(*command)
    assert (report["measured_on"], report["methods"][0]["samples"]) == ("emulator", 3)
    assert "npu" in [node["backend"] for node in report["nodes"]]
    assert (tmp_path / f"{AWKWARD}.csv").exists() and list(device.folder.glob("*/compared/*"))
    shutil.rmtree(device.folder)


def test_compare_gives_each_method_its_own_data(board, export, tmp_path):
    case = export(torch.nn.Tanh(), (torch.randn(1, 6, 4),))
    hexcast("compile", f"a={case.model}", f"b={case.model}", "-o", case.program)
    command = ["compare", case.model, case.program, "--threads", 1]
    for seed, method in enumerate("ab"):
        np.save(tmp_path / f"{method}.npy", np.random.default_rng(seed).random((1, 6, 4)))
        command += ["--input", f"{method}={tmp_path / method}.npy"]
    assert board.json(*command) == hexcast_json(*command)


def test_each_side_gets_the_plugin_that_is_built_for_it(board, example, tmp_path):
    board.pose_as_arm()
    example.compile(*example.plugin, "--precision", "w8a8", "--calib", example.inputs)
    assert re.search(
        "is aarch64.*kernels.so is built for another", board.failure("bench", example.program, *example.plugin)
    )

    arm = build_plugin(EXAMPLE / "kernels.c", tmp_path / f"{AWKWARD}.so", compiler="aarch64-linux-gnu-gcc")
    (tmp_path / "config.json").write_text(json.dumps({"plugin": [str(example.plugin[1]), str(arm)]}))
    both = "--config", tmp_path / "config.json"
    assert sqnr_db(example.expected["output_0"], board.run(example.program, example.inputs, *both)) > 25
    assert [path.read_bytes() for path in board.folder.glob("*/plugin-*/*/*")] == [arm.read_bytes()]
    report = board.json("compare", example.model, example.program, *both)
    assert (report["measured_on"], report["first_bad"]) == ("cpu", None)


def test_op_packages_are_pushed_and_found(phone, case, sdk, tmp_path):
    phone.plug_in()
    phone.pose_as("SM8650", android=14)
    phone.replace_command("uname", "echo aarch64")
    flags = ["--qnn", sdk, "--runner", tmp_path / "runner"]
    builds = {"x86": (BUILD / "hexcast").read_bytes()[:64], "arm": ARM_LIBRARY, "dsp": b"for Hexagon"}
    for name, contents in builds.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "my ops.so").write_bytes(contents)
        flags += ["--op-package", f"{tmp_path}/{name}/my ops.so:{PROVIDER}{':HTP' if name == 'dsp' else ''}"]
    write_script(tmp_path / "runner", f'printf "%s\\n" "$ADSP_LIBRARY_PATH" "$@" >{tmp_path}/seen')
    phone.hexcast("bench", case.folder / "npu.hxp", *flags)

    dsp_path, *words = (tmp_path / "seen").read_text().splitlines()
    arm, dsp = (words[index + 1] for index, word in enumerate(words) if word == "--op-package")
    assert (phone.folder / arm.removeprefix("../").removesuffix(f":{PROVIDER}:CPU")).read_bytes() == builds["arm"]
    assert dsp == f"my ops.so:{PROVIDER}:HTP"
    assert (Path(dsp_path.split(";")[1]) / "my ops.so").read_bytes() == builds["dsp"]


def test_a_board_with_its_own_libraries_gets_none(board, case, tmp_path):
    board.pose_as("SM8650")
    board.replace_command("uname", "echo aarch64")
    skel = "/usr/share/qcom/qcs8650/Qualcomm/EVK/dsp/cdsp/libQnnHtpV75Skel.so"
    listing = (
        f"/usr/lib/libQnn*) echo /usr/lib/libQnnHtp.so /usr/lib/libQnnHtpV75Stub.so;; /usr/share/qcom/*) echo {skel};;"
    )
    board.replace_command("ls", f'case $1 in {listing} *) exec /bin/ls "$@";; esac')
    write_script(tmp_path / "runner", f'echo "$ADSP_LIBRARY_PATH $*" >{tmp_path}/seen')
    command = "bench", case.folder / "npu.hxp", "--runner", tmp_path / "runner"
    assert board.pushes(*command, "--device-qnn", "own") == ["runner", "program"]
    seen = (tmp_path / "seen").read_text()
    assert ";/dsp " in seen and "--qnn" not in seen

    assert re.search("board's own QNN.*pip could not download onnxruntime-qnn==2.7.0", board.hexcast(*command).stderr)
    board.pose_as("XY123")  # the wheel may refuse it
    assert "pip" not in board.hexcast(*command).stderr
    board.pose_as("SM8650")
    board.replace_command("getconf", "echo glibc 2.31")
    assert re.search("board's own QNN.*needs glibc 2.34", board.hexcast(*command).stderr)
    board.replace_command("ls", 'exec /bin/ls "$@"')
    assert re.search("has 2.31.*no libQnnHtp.so of its own.*--device-qnn", board.failure(*command))


def test_each_chip_gets_libraries_that_suit_it_or_the_twin(board, case, tmp_path):
    program = tmp_path / "p.hxp"
    flags = "--soc", "SM8550", "--soc", "SM8975", "--cpu-twin", "--no-verify", "--no-estimate"
    hexcast("compile", case.model, "-o", program, *flags)
    for chip in ("SM8750", "XY123"):
        board.pose_as(chip)
        board.pose_as_arm()
        assert board.json("bench", program, "--runs", 1)["measured_on"] == "cpu"

    command = "bench", program, "--runs", 1
    board.pose_as("SM8975")
    assert re.search("onnxruntime-qnn==2.9.0.*QAIRT 2.53", board.hexcast(*command).stderr)
    board.pose_as("SM8550")
    own = "libQnnHtp.so libQnnHtpV73Stub.so libQnnHtpV73Skel.so"
    board.replace_command("ls", f'case $1 in /usr/lib/libQnn*) echo {own};; *) exec /bin/ls "$@";; esac')
    assert "pip" not in board.hexcast(*command).stderr


def test_an_aar_serves_whole_or_unpacked_but_not_for_linux(phone, case, tmp_path):
    phone.plug_in()
    phone.pose_as("SM8650", android=14)
    phone.replace_command("uname", "echo aarch64")
    names = [f"libQnn{name}.so" for name in ("Htp", "HtpV75Skel", "HtpV75Stub", "System")]
    with zipfile.ZipFile(tmp_path / "qnn-runtime.aar", "w", zipfile.ZIP_DEFLATED) as aar:
        for name in (*names, "libQnnHtpV73Skel.so", "libQnnHtpPrepare.so"):
            aar.writestr(f"jni/arm64-v8a/{name}", ARM_LIBRARY + b"\0libc.so\0")
            aar.writestr(f"jni/armeabi-v7a/{name}", "for 32 bits")
        aar.writestr("AndroidManifest.xml", "")
        aar.extractall(tmp_path / "unpacked")
    write_script(tmp_path / "runner", "")
    command = "bench", case.folder / "npu.hxp", "--runner", tmp_path / "runner", "--device-qnn"
    assert "libraries" in phone.pushes(*command, tmp_path / "qnn-runtime.aar")
    assert sorted(path.name for path in phone.folder.glob("*/libraries/*/*")) == names
    assert phone.pushes(*command, tmp_path / "unpacked") == []

    (tmp_path / "unpacked/jni/arm64-v8a/libQnnHtp.so").write_bytes(ARM_LIBRARY + b"\0libc.so.6\0")
    assert re.search(
        "for Linux, but adb runs Android.*qnn-runtime:2.51.0", phone.failure(*command, tmp_path / "unpacked")
    )
    phone.pose_as("SM8650")
    assert "for Android, but adb runs Linux" in phone.failure(*command, tmp_path / "qnn-runtime.aar")


def test_the_tar_of_android_9(phone, case):
    """It gives files to the owner that the archive names unless it has -o, and the shell's user may not do that."""
    phone.plug_in()
    refusal = "echo 'tar: chown 0:0: Operation not permitted' >&2; exit 1"
    phone.replace_command("tar", f'case $1 in *o*) exec {phone.system_path}/tar "$@";; esac; {refusal}')
    assert phone.json("bench", case.program, "--runs", 1)["runs"] == 1


def test_old_files_are_dropped_and_the_users_own_are_not(board, case, tmp_path):
    own = [board.folder / "weights.safetensors", board.folder / "hexcast-cache" / "input" / "notes"]
    own[1].parent.mkdir(parents=True)
    for path in own:
        path.write_text("mine")
    for value in range(6):
        np.save(tmp_path / "x.npy", np.full((2, 3, 8, 8), value, np.float32))
        board.run(case.program, tmp_path / "x.npy")
    assert [path.read_text() for path in own] == ["mine", "mine"]
    assert len(list(own[1].parent.iterdir())) == 1 + 4


def test_soc_auto_from_python(board, case, monkeypatch):
    import hexcast as package

    for name, value in board.host_env.items():
        monkeypatch.setenv(name, value)
    board.pose_as("SM8550P")
    options = {"soc": "auto", "device": board.address, "device_dir": board.folder, "no_verify": True}
    options["mean"] = torch.tensor([0.4, 0.5, 0.6])
    report = package.compile(case.model, precision="w8a8", calibration=[torch.randn(4, 3, 8, 8)], **options).report
    assert (report["soc"], report["quantization"]["calibration_calls"]) == ("SM8550", 2)


def test_soc_auto_and_doctor_ask_the_device(board, case, tmp_path):
    command = ["compile", case.model, "-o", tmp_path / "p.hxp", "--soc", "AUTO", "--no-verify"]
    board.pose_as("XY123")
    assert "calls its chip 'XY123" in board.failure(*command)
    board.pose_as("SM8550P")
    assert board.json(*command)["soc"] == "SM8550"
    report = board.json("doctor")
    assert (report["soc"], report["machine"], report["measured_on"]) == ("SM8550", "x86_64", "emulator")
    shutil.rmtree(board.folder)


def test_a_program_for_another_chip_is_refused_before_any_push(board, case):
    board.pose_as("SM8750")
    assert re.search(r"SM8750.*SM8650.*V75.*V79.*--soc", board.failure("bench", case.folder / "npu.hxp"))
    assert not board.folder.exists()


def test_a_phone_gets_one_releases_libraries_and_its_log_is_shown(phone, case, sdk, tmp_path):
    phone.plug_in()
    phone.pose_as("SM8650", android=14)
    phone.replace_command("uname", "echo aarch64")
    phone.replace_command("logcat", "echo 'I wifi: scanning'; echo 'E adsprpc: cannot open the skel'")
    record = 'echo "$LD_LIBRARY_PATH"; echo "$ADSP_LIBRARY_PATH"; pwd; cat hexcast-run.farf'
    write_script(tmp_path / "runner", f"({record}) >{tmp_path}/seen; exit 7")
    message = phone.failure(
        "bench", case.folder / "npu.hxp", "--qnn", sdk, "--runner", tmp_path / "runner", "--dsp-log"
    )
    assert "status 7" in message and "cannot open the skel" in message and "wifi" not in message

    libraries, dsp_path, job, mask = (tmp_path / "seen").read_text().splitlines()
    names = ["libQnnHtp.so", "libQnnHtpV75Skel.so", "libQnnHtpV75Stub.so", "libQnnSystem.so"]
    assert sorted(path.name for path in Path(libraries).iterdir()) == names
    assert (dsp_path.split(";")[:2], mask) == ([libraries, job], "0x1f")


def test_what_a_device_lacks_is_named_with_its_source(phone, case, sdk, tmp_path):
    phone.plug_in()
    phone.pose_as("SM8650", android=14)
    phone.replace_command("uname", "echo aarch64")
    command = ["bench", case.folder / "npu.hxp"]
    alone = shutil.copy(BUILD / "hexcast", tmp_path)
    assert "`make android`" in phone.hexcast(*command, binary=alone, status=1).stderr

    command += ["--runner", BUILD / "aarch64" / "hexcast-run"]
    assert re.search("no libQnnHtp.so of its own.*com.qualcomm.qti:qnn-runtime.*--device-qnn", phone.failure(*command))
    assert "no libQnnHtp.so for Android" in phone.failure(*command, "--device-qnn", tmp_path)
    assert "--qnn names" in phone.failure(*command, "--qnn", tmp_path)
    (sdk / "lib/hexagon-v75/unsigned/libQnnHtpV75Skel.so").unlink()
    assert "hexagon-v75/unsigned/libQnnHtpV75Skel.so is missing" in phone.failure(*command, "--qnn", sdk)


def test_no_device_an_unauthorized_one_and_two(phone, case):
    command = ["bench", case.program, "--runs", 1]
    assert "turn on USB debugging" in phone.failure(*command)
    phone.plug_in(authorized=False)
    assert "accept its prompt" in phone.failure(*command)
    second = phone.plug_in()
    assert "--device adb:SERIAL" in phone.failure(*command)
    phone.address = "adb:absent"
    assert "lists the serials" in phone.failure(*command)

    phone.address = f"adb:{second.serial}"
    assert phone.json(*command, "--adb-server", f"127.0.0.1:{phone.port}")["runs"] == 1


def test_an_ssh_key_that_is_not_accepted(board, case):
    (board.root / "user_key.pub").write_text("")
    assert "ssh-copy-id" in board.failure("bench", case.program)


def test_a_full_disk_leaves_no_part_behind(device, case):
    device.replace_command("tar", "head -c 1000 >fragment; head -c 1000 >/dev/full")
    assert re.search("No space left.*--device-dir", device.failure("bench", case.program), re.DOTALL)
    assert [path for path in device.folder.rglob("*") if path.is_file()] == []


def test_a_connection_lost_while_pushing_is_made_good_by_the_next_run(phone, case):
    cable = phone.plug_in()
    cable.unplug_when = lambda data: cable.bytes_received > 100_000
    phone.address = f"adb:{cable.serial}"
    assert "was lost (Pushing the runner)" in phone.failure("bench", case.program)
    phone.address = f"adb:{phone.plug_in().serial}"
    assert sqnr_db(case.expected["output_0"], phone.run(case.program, case.inputs)) > 80


def test_a_connection_lost_while_pulling_loses_nothing(phone, case, tmp_path):
    phone.plug_in().unplug_when = lambda data: b'cat "$job' in data
    (tmp_path / "out").write_text("earlier")
    message = phone.failure("run", case.program, "--input", case.inputs, "-o", tmp_path / "out")
    assert (tmp_path / "out").read_text() == "earlier"
    kept = Path(message.split("still on the device, in ")[1]) / "output"
    assert sqnr_db(case.expected["output_0"], load_tensors(kept)["output_0"]) > 80


def test_progress_streams_back_and_ctrl_c_stops_the_runner(device, case):
    command = ["bench", case.program, "--runs", 10**8, "--device", device.address, "--device-dir", device.folder]
    interrupt_at(rb"Timing \d+/100000000", *command, env=device.host_env)
    wait_until(lambda: not list(device.folder.glob("hexcast-job-*")))


@pytest.fixture(scope="module")
def trainable(tmp_path_factory):
    return compile_trainable(tmp_path_factory.mktemp("trainable"))


def train_command(case, weights, steps):
    data = case.folder / "data.npz"
    return ["train", case.program, "--data", data, "--eval", data, "-o", weights, "--lr", 0.05, "--steps", steps]


def test_train_then_infer_then_resume(phone, trainable, tmp_path):
    phone.plug_in()
    here, there = tmp_path / "here", tmp_path / AWKWARD.replace("*", "")
    hexcast(*train_command(trainable, here, 20))
    assert phone.json(*train_command(trainable, there, 20))["after"]["accuracy"] > 0.8
    expected = run_program(trainable.program, trainable.inputs, "--weights", here)["output_0"]
    np.testing.assert_array_equal(phone.run(trainable.program, trainable.inputs, "--weights", there), expected)
    assert there.read_bytes() == here.read_bytes()

    hexcast(*train_command(trainable, here, 30))
    assert phone.json(*train_command(trainable, there, 30), "--resume")["resumed_from"] == 20
    assert there.read_bytes() == here.read_bytes()
    assert not list(phone.folder.glob("hexcast-job-*"))


def test_training_that_was_never_pulled_is_resumed_and_never_wiped(phone, trainable, tmp_path):
    def train_and_lose_the_connection():
        cable = phone.plug_in()
        cable.unplug_when, phone.address = lambda data: b'cat "$job' in data, f"adb:{cable.serial}"
        assert "still on the device" in phone.failure(*train_command(trainable, tmp_path / "weights", 20))

    train_and_lose_the_connection()
    train_and_lose_the_connection()
    phone.address = f"adb:{phone.plug_in().serial}"
    phone.run(trainable.program, trainable.inputs)
    assert len(list(phone.folder.glob("hexcast-job-*/output.checkpoint"))) == 2
    assert phone.json(*train_command(trainable, tmp_path / "weights", 20), "--resume")["resumed_from"] == 20
    hexcast(*train_command(trainable, tmp_path / "here", 20))
    assert (tmp_path / "weights").read_bytes() == (tmp_path / "here").read_bytes()


def test_training_takes_its_plugin_along(board, example, tmp_path):
    example.compile(*example.plugin, "--train", "head.*", "--loss", "mse")
    np.savez(tmp_path / "data.npz", x=np.load(example.inputs), target=np.load(example.inputs))
    command = ["train", example.program, "--data", tmp_path / "data.npz", "--steps", 2, *example.plugin, "-o"]
    hexcast(*command, tmp_path / "here")
    board.hexcast(*command, tmp_path / "there")
    assert (tmp_path / "there").read_bytes() == (tmp_path / "here").read_bytes()


def test_the_runners_warnings_and_errors_arrive(board, export, tmp_path):
    case = export(torch.nn.Embedding(4, 2), (torch.tensor([0]),))
    case.compile()
    done = board.hexcast("run", case.program, "--input", case.inputs, "--state-out", tmp_path / "state")
    assert "warning: the program has no state" in done.stderr
    np.save(tmp_path / "ids.npy", np.int64([0, 9]))
    error = board.json("run", case.program, "--input", tmp_path / "ids.npy", status=1)["error"]
    assert error["code"] == "bad_input" and "call 2 of 2" in error["message"]


def test_class_folders_train_there_as_they_do_here(board, export, tmp_path):
    random = np.random.default_rng(0)
    case = export(torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 8 * 8, 3)), torch.zeros(4, 3, 8, 8))
    case.compile("--train", "*", "--loss", "cross-entropy", "--mean", 0.5)
    for path in [f"photos/{name}/{i}.png" for name in ("a b", "c'd", "é") for i in range(3)] + ["some/é/0.png"]:
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(0, 256, (12, 10, 3), np.uint8)).save(tmp_path / path)
    words = ("train", case.program, "--eval", tmp_path / "some", "--data", tmp_path / "photos", "--epochs", 2)
    words += ("--flip", "--random-crop", 0.5, "-o")
    here, there = hexcast_json(*words, tmp_path / "here"), board.json(*words, tmp_path / "there")
    assert there["classes"] == ["a b", "c'd", "é"] and there["after"] == here["after"]
    assert (tmp_path / "there").read_bytes() == (tmp_path / "here").read_bytes()
    for names in (("--weights", tmp_path / "there"), ("--classes", tmp_path / "photos")):
        words = ("run", case.program, "--input", tmp_path / "photos", "--top", 2, *names)
        assert board.json(*words)["top"] == hexcast_json(*words)["top"]


def test_an_onnx_model_with_a_converters_names(board, tmp_path):
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 18]> g (float[2,4] "a/x:0") => (float[2,4] "y:0") { "y:0" = Abs("a/x:0") }'
    )
    path, program, x = tmp_path / "model.onnx", tmp_path / "model.hxp", np.linspace(-1, 1, 8, dtype="f4").reshape(2, 4)
    onnx.save(model, path)
    np.savez(tmp_path / "data.npz", **{"a/x:0": x})
    board.pose_as("SM8650")
    board.hexcast("compile", path, "-o", program, "--soc", "auto", "--no-estimate")
    assert sqnr_db(abs(x), board.run(program, tmp_path / "data.npz")) > 55
    board.hexcast("compare", path, program)
    shutil.rmtree(board.folder)
