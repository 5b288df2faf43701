"""ExecuTorch's .pte files, both ways, without ExecuTorch. `make test-executorch` asks its runtime too.

The programs in tests/cases/pte, and the results that ExecuTorch gave for them, come from tests/cases/pte_check.py.
"""

import random
import struct

import numpy as np
import pytest
from safetensors.numpy import save_file

from harness import EXACT_DB, NPU, ROOT, hexcast, hexcast_error, hexcast_json, load_tensors, needs_emulator, sqnr_db

CASES = ROOT / "tests/cases/pte"
CNN = CASES / "read_cnn/model.pte"
DELEGATE_MAGIC = struct.pack("<I", 0x5678ABCD)


@pytest.fixture
def run(tmp_path):
    def outputs(program, data, *flags):
        hexcast("run", program, *(("--input", data) if data else ()), "-o", tmp_path / "out.safetensors", *flags)
        return load_tensors(tmp_path / "out.safetensors")

    return outputs


@pytest.fixture
def worst_db(run):
    def score(name, method="forward", program=None, calls=slice(None)):
        expected = load_tensors(CASES / name / f"{method}.expected.safetensors")
        actual = run(program or CASES / name / "model.pte", CASES / name / f"{method}.inputs.safetensors")
        assert actual.keys() == expected.keys()
        return min(sqnr_db(value[calls], actual[key].reshape(value.shape)[calls]) for key, value in expected.items())

    return score


MODELS = ["cnn", "cnn_int8", "channels_last", "stream", "cache", "branches"]
KERNEL_FAMILIES = ["pointwise", "movement", "layers", "quantized_kernels", "mixed_kernels"]


@pytest.mark.parametrize("name", MODELS + KERNEL_FAMILIES)
def test_kernels_give_executorchs_results(worst_db, name):
    assert worst_db(f"read_{name}") >= 90


@needs_emulator
def test_delegates_give_executorchs_results(worst_db):
    assert worst_db("read_qnn_split") == EXACT_DB
    assert worst_db("read_qnn_cache", calls=slice(3, None)) == EXACT_DB  # ExecuTorch never clears a delegate's state


def test_methods_are_chosen_by_shape_and_settings_are_read(worst_db, run, tmp_path):
    program = CASES / "read_methods/model.pte"
    assert min(worst_db("read_methods", method) for method in ("encode", "decode")) >= 90
    assert run(program, None, "--method", "get_width")["output_0"] == 8
    assert "several methods" in hexcast_error("bench", program, status=2)["message"]
    picked = hexcast_json("compile", f"decode={program}", "-o", tmp_path / "one.hxp")
    assert [method["name"] for method in picked["methods"]] == ["decode"]
    missing = hexcast_error("compile", f"other={program}", "-o", tmp_path / "one.hxp", status=2)
    assert "decode encode get_width" in missing["message"]


@pytest.mark.parametrize("method", ["encode", "decode"])
def test_compare_pairs_each_method_with_its_own(tmp_path, method):
    model, program = CASES / "read_methods/model.pte", tmp_path / "program.hxp"
    hexcast("compile", model, "-o", program)
    data = CASES / f"read_methods/{method}.inputs.safetensors"
    (compared,) = hexcast_json("compare", model, program, "--method", method, "--input", data)["methods"]
    assert min(output["sqnr_db"] for output in compared["outputs"]) >= 90


def test_a_dynamic_input_has_its_bound_unless_it_is_given_a_shape(worst_db, tmp_path):
    program, fixed = CASES / "read_dynamic/model.pte", tmp_path / "fixed.hxp"
    report = hexcast_json("inspect", program)
    assert report["methods"][0]["inputs"][0]["shape"] == [6, 4]
    assert any("--shape" in warning for warning in report["warnings"])
    hexcast("compile", program, "--shape", "input_0=3x4", "-o", fixed)
    assert worst_db("read_dynamic", program=fixed) >= 90
    assert "at most 6" in hexcast_error("compile", program, "--shape", "input_0=7x4", "-o", fixed)["message"]


def test_inspect_and_bench_leave_no_file(tmp_path):
    report = hexcast_json("inspect", CNN)
    assert report["kind"] == "executorch"
    assert report["methods"][0]["op_counts"]["aten.convolution.out"] == 2
    assert hexcast_json("bench", CNN, "--runs", 1, env={"TMPDIR": tmp_path})["measured_on"] == "cpu"
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("name", "reason"), [("xnnpack", "the delegate XnnpackBackend"), ("loop", "loops")])
def test_what_cannot_run_is_refused_by_name(name, reason):
    program = CASES / f"refuse_{name}/model.pte"
    error = hexcast_error("bench", program)
    assert error["code"] == "unsupported"
    assert reason in error["message"]
    assert reason in hexcast_json("inspect", program)["unsupported"][0]["reason"]


def test_an_unknown_kernel_is_refused_by_name(tmp_path):
    (tmp_path / "odd.pte").write_bytes(CNN.read_bytes().replace(b"aten::hardtanh", b"aten::softplus"))
    assert "aten.softplus.out: hexcast does not read" in hexcast_error("bench", tmp_path / "odd.pte")["message"]


@needs_emulator
def test_a_delegate_is_described_and_is_not_compiled_again(tmp_path):
    program = CASES / "read_qnn_split/model.pte"
    report = hexcast_json("inspect", program)
    assert (report["soc"], report["npu_partitions"]) == ("SM8650", 2)
    assert [node["op"] for node in report["cpu_nodes"]] == ["aten.max_pool2d_with_indices.out"]
    error = hexcast_error("compile", program, "-o", tmp_path / "again.hxp", *NPU, status=2)
    assert "already compiled for SM8650" in error["message"]
    without_qnn = hexcast_json("inspect", program, env={"QNN_SDK_ROOT": tmp_path})
    assert without_qnn["methods"][0]["outputs"][0]["shape"] == [1, 5]
    assert "libQnnHtp.so" in without_qnn["unsupported"][0]["reason"]


@needs_emulator
def test_a_program_of_kernels_compiles_for_the_npu(worst_db, tmp_path):
    hexcast("compile", CNN, "-o", tmp_path / "npu.pte", *NPU)
    assert worst_db("read_cnn", program=tmp_path / "npu.pte") >= 40


def test_damage_gives_an_error_or_a_result_and_never_a_crash(tmp_path):
    damaged, generator = tmp_path / "damaged.pte", random.Random(0)
    whole = CNN.read_bytes()
    for length in (8, 39, 200, len(whole) // 2, len(whole) - 1):
        damaged.write_bytes(whole[:length])
        assert hexcast_error("inspect", damaged)["code"] == "bad_file"
    damaged.write_bytes(whole.replace(b"ET12", b"ET13"))
    assert hexcast_error("inspect", damaged)["code"] == "version_skew"
    codes = set()
    for name in ("read_cnn", "read_branches", "read_stream") * 60:
        data = bytearray((CASES / name / "model.pte").read_bytes())
        data[generator.randrange(8, len(data))] = generator.choice([0, 1, 3, 0x7F, 0xFF])
        damaged.write_bytes(data)
        report = hexcast_json("inspect", damaged, status=None)
        codes.add(report["error"]["code"] if "error" in report else "read")
    assert {"read", "bad_file"} <= codes <= {"read", "bad_file", "bad_model", "unsupported", "no_memory"}


@needs_emulator
@pytest.mark.parametrize("offset", [17, 256])  # in the context's size, and in the context
def test_a_damaged_delegate_is_an_error(tmp_path, offset):
    data = bytearray((CASES / "read_qnn_split/model.pte").read_bytes())
    start = data.index(DELEGATE_MAGIC) + offset
    data[start : start + 64] = b"\xff" * 64
    (tmp_path / "damaged.pte").write_bytes(data)
    error = hexcast_error("bench", tmp_path / "damaged.pte")
    assert error["code"] in ("bad_file", "qnn_error", "version_skew")
    assert "QnnBackend_0" in error["message"]


def export_example(export, name):
    """A case for each method, whose inputs are all of its calls."""
    import pte_models

    cases = {}
    for method, (module, calls) in getattr(pte_models, name)().methods.items():
        case = cases[method] = export(module, calls[0])
        if len(calls) > 1:
            names = [port["name"] for port in hexcast_json("inspect", case.model)["methods"][0]["inputs"]]
            save_file({key: np.stack([call[i] for call in calls]) for i, key in enumerate(names)}, case.inputs)
    return cases


@needs_emulator
@pytest.mark.parametrize(
    ("name", "precision"), [("ports", "fp16"), ("stream", "fp16"), ("methods", "fp16"), ("cnn", "w8a8")]
)
def test_a_written_program_runs_as_the_hxp_does(export, run, tmp_path, name, precision):
    cases = export_example(export, name)
    flags = [*NPU, "--precision", precision, *(f"{method}={case.model}" for method, case in cases.items())]
    flags += ["--calib", cases["forward"].inputs] if precision != "fp16" else []
    pte, hxp = tmp_path / "model.pte", tmp_path / "model.hxp"
    assert hexcast_json("compile", *flags, "-o", pte)["file_bytes"] == pte.stat().st_size
    hexcast("compile", *flags, "-o", hxp, "--no-verify")
    assert pte.read_bytes()[4:8] == b"ET12"
    for method, case in cases.items():
        expected, actual = (run(program, case.inputs, "--method", method) for program in (hxp, pte))
        assert actual.keys() == expected.keys()
        assert all(sqnr_db(expected[key], actual[key]) == EXACT_DB for key in expected)


@needs_emulator
def test_signatures_follow_the_contents(export, tmp_path):
    def signatures(*cases):
        models = [f"m{index}={case.model}" for index, case in enumerate(cases)]
        hexcast("compile", *models, *NPU, "-o", tmp_path / "model.pte", "--no-verify")
        return [part[:8] for part in (tmp_path / "model.pte").read_bytes().split(DELEGATE_MAGIC)[1:]]

    encode, decode = export_example(export, "methods").values()
    first, second = signatures(encode, decode)
    assert signatures(encode) == [first]
    assert len({first, second, *signatures(decode)}) == 3


@needs_emulator
def test_methods_that_share_weights_share_one_context(export, tmp_path):
    models = [f"{method}={case.model}" for method, case in export_example(export, "methods").items()]
    hexcast("compile", *models, *NPU, "--weight-sharing=always", "--no-verify", "-o", tmp_path / "model.pte")
    assert (tmp_path / "model.pte").read_bytes().count(DELEGATE_MAGIC) == 1
    message = hexcast_error("bench", tmp_path / "model.pte", "--method", "encode")["message"]
    assert message.startswith(f"{tmp_path / 'model.pte'}: the program's methods share their weights")


@needs_emulator
def test_what_executorch_could_not_run_is_not_written(export, tmp_path):
    output = tmp_path / "model.pte"
    model = export_example(export, "stream")["forward"].model
    error = hexcast_error("compile", model, *NPU, "--skip-op", "aten.tanh.default", "-o", output)
    assert error["code"] == "not_on_npu"
    assert "tanh (aten.tanh.default, at pte_models.py:" in error["message"]
    assert "share the state" in hexcast_error("compile", f"a={model}", f"b={model}", *NPU, "-o", output)["message"]
    assert "add --soc" in hexcast_error("compile", model, "-o", output, status=2)["message"]
    assert not output.exists()
