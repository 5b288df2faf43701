"""Python's keywords, config files and flags go through one table of options."""

import json
import os
import shutil
import subprocess
import sys

import pytest

import harness
import hexcast
from harness import BUILD, ROOT, needs_emulator

MODEL = ROOT / "tests/cases/torch_versions/torch_2.13/model.pt2"
NPU_PROGRAM = ROOT / "tests/releases/format_1/npu/program.hxp"


@pytest.mark.parametrize(
    "options",
    [{"precision": "w3"}, {"holdout": 0}, {"mean": [1, 2]}, {"adb_server": "host"}, {"prepare_timeout": "nan"}],
)
def test_a_bad_value_gets_the_commands_error_as_a_keyword_and_in_a_config(options, tmp_path):
    ((name, value),) = options.items()
    flag = f"--{name.replace('_', '-')}={str(value).strip('[]')}"
    expected = harness.hexcast_error("compile", MODEL, "-o", tmp_path / "p.hxp", flag, status=2)
    for keywords in (options, {"config": options}):
        with pytest.raises(hexcast.InputError) as caught:
            hexcast.compile(MODEL, **keywords)
        assert {"code": caught.value.code, "message": str(caught.value)} == expected


def test_a_keyword_replaces_the_configs_value_even_if_it_is_false_or_empty(tmp_path):
    config = tmp_path / "config.json"
    config.write_text(json.dumps({"no-verify": True, "min-sqnr": {"missing": 1}, "output": str(tmp_path / "p.hxp")}))
    assert hexcast.compile(MODEL, config=config, no_verify=False, min_sqnr=[]).report["verified"]
    assert (tmp_path / "p.hxp").exists()
    with pytest.raises(hexcast.InputError, match="missing"):
        hexcast.compile(MODEL, config=config, no_verify=False)


def test_with_a_device_the_merged_options_reach_the_command():
    with pytest.raises(hexcast.InputError, match=r"--device takes adb.*not 'nowhere'"):
        hexcast.compile(MODEL, soc="auto", mean=[0.1, 0.2, 0.3], no_verify=True, config={"device": "nowhere"})


def test_a_path_need_not_be_utf8(tmp_path):
    output = tmp_path / os.fsdecode(b'\xe9 "\\.hxp')
    hexcast.compile(MODEL, output=output, no_verify=True)
    assert output.exists()


def test_a_config_names_the_nearest_option():
    with pytest.raises(hexcast.InputError, match="did you mean 'threads'"):
        hexcast.compile(MODEL, config={"treads": 2})


@needs_emulator
def test_the_commands_find_the_wheel_and_the_runtime_does_not(monkeypatch, tmp_path):
    for variable in ("QNN_SDK_ROOT", "LD_LIBRARY_PATH"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("VIRTUAL_ENV", sys.prefix)
    for name in ("hexcast-run", "hexcast-qnn-worker"):
        shutil.copy(BUILD / name, tmp_path)
    timed = harness.hexcast_json("bench", NPU_PROGRAM, "--runs", 1, binary=tmp_path / "hexcast-run")
    assert timed["measured_on"] == "emulator"

    code = """
import ctypes, sys
runtime, program = ctypes.CDLL(sys.argv[1]), ctypes.c_void_p()
assert runtime.hx_program_load_file(sys.argv[2].encode(), None, ctypes.byref(program), None) == 0
runtime.hx_program_fallback_reason.restype = ctypes.c_char_p
print(runtime.hx_program_fallback_reason(program))
"""
    assert "not found" in subprocess.check_output(
        [sys.executable, "-c", code, BUILD / "libhexcast.so", NPU_PROGRAM], text=True
    )
