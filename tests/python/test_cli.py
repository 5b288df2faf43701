"""The command line's contract: usage, config files, exit statuses, errors, and what a failure leaves behind."""

import json
import re
import resource
import shutil
import subprocess

import numpy as np
import pytest
import torch

from harness import (
    BUILD,
    HEXCAST,
    NPU,
    ROOT,
    export_case,
    hexcast,
    hexcast_error,
    hexcast_json,
    interrupt_at,
    needs_emulator,
)
from interface import COMMANDS

PRECIOUS = b"an earlier result"


class Small(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = torch.nn.Linear(512, 512), torch.nn.Linear(512, 8)

    def forward(self, features):
        return {"logits": self.second(self.first(features).tanh())}


@torch.library.custom_op("test_cli::first_unknown", mutates_args=())
def first_unknown(x: torch.Tensor) -> torch.Tensor:
    return x + 1


@torch.library.custom_op("test_cli::second_unknown", mutates_args=())
def second_unknown(x: torch.Tensor) -> torch.Tensor:
    return x + 2


first_unknown.register_fake(torch.empty_like)
second_unknown.register_fake(torch.empty_like)


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    torch.manual_seed(0)
    case = export_case(tmp_path_factory.mktemp("modèle d'été"), Small().eval(), (torch.randn(1, 512),))
    case.compile()
    return case


@pytest.fixture
def output(tmp_path):
    """An existing file, which must be as it was after the test, with nothing left beside it."""
    path = tmp_path / "results" / "precious"
    path.parent.mkdir()
    path.write_bytes(PRECIOUS)
    yield path
    assert list(path.parent.iterdir()) == [path]
    assert path.read_bytes() == PRECIOUS


def one_clear_failure(*arguments, words, status=1, **options):
    """The same message must come on standard error and, under --json, on standard output."""
    done = hexcast(*arguments, status=status, **options)
    error = hexcast_error(*arguments, status=status, **options)
    assert done.stderr.count("error: ") == 1 and error["message"] in done.stderr
    assert [word for word in words if str(word) not in error["message"]] == [], error["message"]
    return error


def flags_in_help():
    helps = "".join(hexcast(command, "--help").stdout for command in COMMANDS)
    return {"--version", *re.findall(r"^  (?:-\w, )?(--[a-z-]+)", helps, re.MULTILINE)}


def test_help_and_the_manual_list_the_same_flags():
    overview = hexcast("--help").stdout
    assert all(f"\n  {command} " in overview for command in COMMANDS)
    assert flags_in_help() == set(re.findall(r"`(--[a-z-]+)", (ROOT / "docs" / "cli.md").read_text()))
    assert re.fullmatch(r"hexcast \d+\.\d+\.\d+\n", hexcast("--version").stdout)


def test_messages_advise_only_flags_that_exist():
    sources = "".join(path.read_text() for path in (ROOT / "src").rglob("*.c"))
    advised = set(re.findall(r"[ \"(`'](--[a-z][a-z-]+[a-z])\b(?![.:\[]\w|->)", " ".join(re.findall(r'".*"', sources))))
    journalctl = {"--no-pager"}
    pip = {
        "--dest",
        "--disable-pip-version-check",
        "--no-deps",
        "--no-input",
        "--only-binary",
        "--platform",
        "--python-version",
    }
    assert advised - journalctl - pip <= flags_in_help()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["compiel"], ["did you mean 'compile'"]),
        (["compile"], ["needs a model"]),
        (["compile", "m.pt2"], ["needs -o"]),
        (["compile", "m.pt2", "-o"], ["-o needs a value"]),
        (["compile", "m.pt2", "--soc", "--no-verify"], ["--soc needs a value"]),
        (["compile", "m.pt2", "--soc="], ["empty"]),
        (["generate", "p.hxp", "--prompt", "- a list", "--seed"], ["--seed needs a value"]),
        (["compile", "m.pt2", "--precison", "fp16"], ["did you mean '--precision'"]),
        (["compile", "m.pt2", "--calibration", "d"], ["did you mean '--calib'"]),
        (["compile", "m.pt2", "--precision", "int8"], ["w8a8, w8a16, w4a16, w16a16 or auto", "'int8'"]),
        (["compile", "m.pt2", "--prepare-timeout", "nan"], ["positive number"]),
        (["run", "p.hxp", "--precision", "fp16"], ["not an option of `hexcast run`"]),
        (["run", "p.hxp", "x.npy"], ["unexpected argument 'x.npy'"]),
        (["run", "p.hxp", "--input", "a", "--input", "b"], ["given twice"]),
        (["run", "p.hxp", "--threads", "-1"], ["positive whole number", "'-1'"]),
        (["run", "p.hxp", "--threads", "2x"], ["'2x'"]),
        (["run", "p.hxp", "--mean", "0,5"], ["one number or three"]),
        (["run", "p.hxp", "-o", "same", "--state-out", "same"], ["would overwrite same"]),
        (["run", "p.hxp", "-o", "same", "--weights", "same"], ["would overwrite same"]),
        (["run", "p.hxp", "-o", "same", "--state-in", "same"], ["would overwrite same"]),
        (["compile", "m.pt2", "-o", "same", "--weights", "same"], ["would overwrite same"]),
        (["run", "p.hxp", "--config", "a", "--config", "b"], ["given twice"]),
        (["compile", "m.pt2", "--loss", "Cross_Entropy"], ["needs -o"]),
    ],
)
def test_bad_usage_exits_with_2(arguments, words):
    assert one_clear_failure(*arguments, words=words, status=2)["code"] == "bad_argument"


def test_run_without_data_says_what_to_give(case):
    one_clear_failure("run", case.program, words=["--input", "'features' float32[1,512]"], status=2)


def test_an_output_may_not_replace_an_input(case):
    one_clear_failure("compile", case.model, "-o", case.model, words=["would overwrite"], status=2)
    one_clear_failure("run", case.program, "--input", case.inputs, "-o", case.inputs, words=["overwrite"], status=2)


@pytest.mark.parametrize(("command", "flag"), [("run", "--state-out"), ("bench", "--trace")])
def test_an_output_that_cannot_be_written_is_found_before_any_work(tmp_path, command, flag):
    one_clear_failure(command, "missing.hxp", flag, tmp_path / "no" / "file", words=[f"cannot write {tmp_path}/no"])


def test_a_path_may_hold_an_equals_sign(case, tmp_path):
    shutil.copy(case.model, tmp_path / "lr=0.1.pt2")
    report = hexcast_json("compile", "lr=0.1.pt2", "-o=p.hxp", cwd=tmp_path)
    assert [method["name"] for method in report["methods"]] == ["forward"]


@pytest.mark.parametrize("command", ["compile", "run"])
@pytest.mark.parametrize("fault", ["missing", "empty", "truncated", "text", "folder", "swapped"])
def test_a_bad_file_fails_clearly(case, tmp_path, output, command, fault):
    right, other = (case.model, case.program) if command == "compile" else (case.program, case.model)
    path = tmp_path / "suspect"
    contents = {
        "empty": b"",
        "truncated": right.read_bytes()[:-4000],
        "text": b"hi\n" * 99,
        "swapped": other.read_bytes(),
    }
    if fault in contents:
        path.write_bytes(contents[fault])
    elif fault == "folder":
        path.mkdir()
    cause = {"missing": "No such file", "truncated": "truncated", "folder": "folder", "swapped": other.suffix}
    one_clear_failure(command, path, "--input", case.inputs, "-o", output, words=[path, cause.get(fault, "")])


def test_unknown_ops_are_listed_together_with_their_lines(export, output):
    class Unknown(torch.nn.Module):
        def forward(self, x):
            x = first_unknown(x).relu()
            return second_unknown(x)

    line = Unknown.forward.__code__.co_firstlineno
    words = ["first_unknown", f"test_cli.py:{line + 1}", "second_unknown", f"test_cli.py:{line + 2}"]
    one_clear_failure("compile", export(Unknown(), (torch.zeros(3),)).model, "-o", output, words=words)


@pytest.mark.parametrize("command", ["compile", "run"])
def test_a_wrong_input_shape_names_both_shapes(case, tmp_path, output, command):
    np.save(tmp_path / "x.npy", np.zeros((1, 500), np.float32))
    subject = case.model if command == "compile" else case.program
    words = ["x.npy", "'features'", "[1,500]", "[1,512]"]
    one_clear_failure(command, subject, "--input", tmp_path / "x.npy", "-o", output, words=words)


def test_nan_in_calibration_data_names_the_file(case, tmp_path, output):
    (tmp_path / "data").mkdir()
    np.save(tmp_path / "data" / "a.npy", np.ones((2, 512), np.float32))
    np.save(tmp_path / "data" / "b.npy", np.full((2, 512), np.nan, np.float32))
    flags = ["--precision", "w8a8", "--calib", tmp_path / "data"]
    one_clear_failure("compile", case.model, "-o", output, *flags, words=["b.npy", "NaN"])


@needs_emulator
def test_missing_qnn_libraries_fail_clearly(case, tmp_path, output):
    program = tmp_path / "npu.hxp"
    hexcast("compile", case.model, "-o", program, *NPU, "--no-verify")
    for command in (["doctor"], ["compile", case.model, "-o", output, *NPU], ["bench", program]):
        error = one_clear_failure(*command, "--qnn", tmp_path, words=["libQnnHtp.so", tmp_path])
        assert error["code"] == "qnn_missing"


def test_a_failure_in_a_late_call_writes_nothing(export, tmp_path, output):
    case = export(torch.nn.Embedding(4, 2), (torch.tensor([0]),))
    case.compile()
    np.save(tmp_path / "ids.npy", np.int64([0, 1, 9]))
    flags = ["--input", tmp_path / "ids.npy", "-o", output, "--state-out", output.with_name("state")]
    one_clear_failure("run", case.program, *flags, words=["call 3 of 3"])


@pytest.mark.parametrize("command", ["compile", "run"])
def test_a_full_disk_writes_nothing(case, output, command):
    subject = case.model if command == "compile" else case.program
    done = subprocess.run(
        [HEXCAST, command, subject, "--input", case.inputs, "-o", output],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1 and f"cannot write {output}" in done.stderr


def test_a_terminal_shows_progress_and_ctrl_c_cleans_up(case, tmp_path, output):
    np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.float32, (2_000_000, 512))  # sparse: it takes no space
    interrupt_at(rb"Running \d+/2000000", "run", case.program, "--input", tmp_path / "x.npy", "-o", output)


def test_a_missed_threshold_exits_with_3_and_still_writes(case, tmp_path):
    program = tmp_path / "p.hxp"
    flags = ["--precision", "W8A8", "--calib", case.inputs, "--min-sqnr", 90]
    assert 20 < hexcast_json("compile", case.model, "-o", program, *flags, status=3)["sqnr_db"] < 90
    assert program.exists()


def test_config_as_an_editor_on_windows_saves_it(case, tmp_path):
    config, program = tmp_path / "réglages.json", tmp_path / "é.hxp"
    settings = {
        "Precision": "W8A16",
        "calib": [str(case.inputs)],
        "no_verify": True,
        "output": str(program),
        "soc": None,
    }
    config.write_text(json.dumps(settings, indent="\t"), encoding="utf-8-sig", newline="\r\n")
    report = hexcast_json("compile", case.model, "--config", config)
    assert (report["precision"], report["verified"], program.exists()) == ("w8a16", False, True)

    report = hexcast_json("compile", case.model, "--precision", "w8a8", "--config", config, "--no-verify=false")
    assert (report["precision"], report["verified"]) == ("w8a8", True)


def test_auto_writes_a_config_that_repeats_its_choice_and_keeps_edits(case, tmp_path):
    np.save(tmp_path / "x.npy", np.random.default_rng(0).standard_normal((16, 512)))
    command, config = ["compile", case.model, "--calib", tmp_path / "x.npy"], tmp_path / "auto.config.json"
    auto = ["-o", tmp_path / "auto.hxp", "--precision", "auto", "--min-sqnr", 40]
    chosen = hexcast_json(*command, *auto)
    repeated = hexcast_json(*command, "-o", tmp_path / "again.hxp", "--config", config)
    assert repeated["sqnr_db"] == chosen["sqnr_db"] >= 40

    config.write_text('{"threads": 1}')
    hexcast(*command, *auto, "--config", config)
    assert config.read_text() == '{"threads": 1}'


def test_a_flag_replaces_a_list_in_the_config(case, tmp_path):
    config = tmp_path / "c.json"
    config.write_text(json.dumps({"precision": "w8a8", "calib": str(case.inputs), "min-sqnr": {"logits": 90}}))
    command = ["compile", case.model, "-o", tmp_path / "p.hxp", "--config", config]
    hexcast(*command, status=3)
    hexcast(*command, "--min-sqnr", 10)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{\n"treads": 2}', ["c.json:2", "did you mean 'threads'"]),
        ('{"threads": 2,\n\n}', ["c.json:3", "not valid JSON"]),
        ('{"threads": 2', ["ends too early"]),
        ('{"threads": 2} x', ["not valid JSON"]),
        ('{"threads": 2, "threads": 3}', ["given twice"]),
        ('{"threads": 1.5}', ["whole number"]),
        ('{"threads": [1]}', ["single"]),
        ('{"method": true}', ["takes NAME"]),
        ('{"config": "c.json"}', ["another"]),
        ("[1]", ["one JSON object"]),
        ("", ["ends too early"]),
    ],
)
def test_a_bad_config_names_the_line_and_the_cause(tmp_path, text, words):
    (tmp_path / "c.json").write_text(text)
    one_clear_failure("bench", "p.hxp", "--config", tmp_path / "c.json", words=words, status=2)


def test_the_reports_for_the_cpu(case, tmp_path):
    text = hexcast("compile", case.model, "-o", tmp_path / "p.hxp").stdout
    assert re.search(r"fp32 for the CPU.*features  float32\[1,512\].*output_0 \(logits\).*SQNR +\w", text, re.DOTALL)
    assert "unverified" in hexcast("compile", case.model, "-o", tmp_path / "p.hxp", "--no-verify").stdout
    assert re.search(r"267 k parameters.*266 kMAC.*2 \S*linear", hexcast("inspect", case.model).stdout, re.DOTALL)
    assert "tanh" in hexcast("inspect", case.program, "--graph").stdout
    assert "output_0 (logits)  float32[1,8]" in hexcast("run", case.program, "--input", case.inputs).stdout


@needs_emulator
def test_the_reports_for_the_npu(case, tmp_path):
    program = tmp_path / "p.hxp"
    compiled = hexcast("compile", case.model, "-o", program, "--soc", "sm8650", "--skip-op", "tanh")
    assert compiled.stderr == ""
    for text in (compiled.stdout, hexcast("inspect", program).stdout):
        assert re.search(r"fp16 for SM8650, QAIRT 2\.\d+", text)
        assert "in 2 partitions; 1 node on the CPU" in text
        assert re.search(r"tanh .*test_cli.py:\d+.*--skip-op", text)
    assert re.search(r"DDR .* spilled.*dB against the reference, on the emulator", compiled.stdout, re.DOTALL)
    assert hexcast_json("bench", program, "--runs", 1)["measured_on"] == "emulator"


@needs_emulator
def test_doctor_runs_a_graph_with_no_variable_set():
    report = hexcast_json("doctor", env={"QNN_SDK_ROOT": "", "VIRTUAL_ENV": ""})
    assert report["measured_on"] == "emulator"
    assert re.search(rf"QAIRT +{report['qnn_version']}.*right result", hexcast("doctor").stdout, re.DOTALL)


@pytest.mark.parametrize("binary", [HEXCAST, BUILD / "hexcast-run"], ids=["hexcast", "hexcast-run"])
def test_bench_gives_the_promised_keys(case, binary):
    report = hexcast_json("bench", case.program, "--runs", 7, "--threads", 1, binary=binary)
    assert (report["runs"], report["measured_on"]) == (7, "cpu")
    assert 0 < report["min_ms"] <= report["median_ms"] <= report["p99_ms"]
    assert report["load_ms"] > 0 and report["peak_rss_mb"] > 1


def test_the_runner_offers_no_images():
    assert "image" in hexcast("run", "--help").stdout
    assert "image" not in hexcast("run", "--help", binary=BUILD / "hexcast-run").stdout


def test_the_runner_needs_only_the_c_library():
    listing = subprocess.check_output(["readelf", "--dynamic", BUILD / "hexcast-run"], text=True)
    assert set(re.findall(r"NEEDED.*\[lib(\w+)", listing)) <= {"c", "m", "pthread", "dl"}
