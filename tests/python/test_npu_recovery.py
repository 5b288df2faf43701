"""Placement on the real library, and recovery through a wrapper that makes it fail (see tests/c/qnn_wrapper)."""

import math
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch import nn

from harness import HEXCAST, NPU, export_case, hexcast, hexcast_error, hexcast_json, needs_emulator, wait_until

pytestmark = needs_emulator
LONG_CHAIN = 500


def chain(length):
    """Nodes named sin, add, sin_1, add_1 and so on, each needing the last."""

    def forward(x):
        y = x
        for _ in range(length // 2):
            y = torch.sin(y) + x
        return y

    return forward


@pytest.fixture(scope="module")
def long_chain(tmp_path_factory):
    return export_case(tmp_path_factory.mktemp("long"), chain(LONG_CHAIN), torch.linspace(0.8, 1.2, 32).view(4, 8))


@pytest.fixture(scope="module")
def short_chain(tmp_path_factory):
    return export_case(tmp_path_factory.mktemp("short"), chain(16), torch.linspace(0.8, 1.2, 32).view(4, 8))


@pytest.fixture(scope="module")
def convolutions(tmp_path_factory):
    torch.manual_seed(0)
    layers = [layer for _ in range(3) for layer in (nn.Conv2d(4, 4, 3, padding=1), nn.ReLU(inplace=True))]
    return export_case(tmp_path_factory.mktemp("conv"), nn.Sequential(*layers[:-1]).eval(), torch.randn(1, 4, 6, 7))


def cpu_names(report):
    return [node["name"] for node in report["cpu_nodes"]]


@pytest.mark.parametrize(("fault", "words"), [("fail", "error 1002"), ("crash", "crashed (Aborted)")])
def test_one_bad_node_in_500_is_found_in_few_prepares(long_chain, wrap_qnn, fault, words):
    log = wrap_qnn(fault=fault, culprits="sin_171.*")
    report = long_chain.check(*NPU, "--no-estimate", min_db=30)
    (node,) = report["cpu_nodes"]
    assert (node["name"], report["npu_partitions"]) == ("sin_171", 2)
    assert words in node["reason"]
    assert "met the culprit" in node["reason"]
    assert "torch.sin(y)" in node["source"]
    assert len(log.read_text().splitlines()) <= 2 * math.ceil(math.log2(LONG_CHAIN)) + 5


@pytest.mark.parametrize(
    ("model", "limit"), [("short_chain", 2), pytest.param("long_chain", 10, marks=pytest.mark.slow)]
)
def test_a_hang_is_cut_short(request, wrap_qnn, model, limit):
    wrap_qnn(fault="hang", culprits="sin_3.*")
    report = request.getfixturevalue(model).check(*NPU, "--prepare-timeout", limit, min_db=30)
    assert cpu_names(report) == ["sin_3"]
    assert f"did not finish within {limit} s" in report["cpu_nodes"][0]["reason"]


def test_nodes_that_fail_only_together_are_split_apart(short_chain, wrap_qnn):
    wrap_qnn(fault="fail", culprits="sin_2.* sin_5.*")
    report = short_chain.check(*NPU, "--require-npu", min_db=30)
    assert report["npu_partitions"] == 2
    assert any(text.startswith("sin_5 ") and "new NPU partition" in text for text in report["warnings"])


def test_an_equivalent_form_keeps_the_graph_whole(export, wrap_qnn):
    wrap_qnn(fault="crash", culprits="*:Softmax")
    report = export(lambda x: (x * 3).softmax(-1) + x, torch.randn(3, 5)).check(*NPU, "--require-npu", min_db=30)
    assert report["npu_partitions"] == 1
    assert any(text.startswith("softmax ") and "equivalent form" in text for text in report["warnings"])


def test_a_miscomputed_node_is_found_by_the_emulator(short_chain, wrap_qnn):
    wrap_qnn(miscompute="sin_7.*:ElementWiseSin")
    report = short_chain.check(*NPU, min_db=30)
    assert cpu_names(report) == ["sin_7"]
    assert "the emulator computes it wrongly" in report["cpu_nodes"][0]["reason"]
    assert report["sqnr_db"] > 30


def test_what_overflows_fp16_moves_to_the_cpu(export):
    case = export(lambda x: ((x.tanh() * 30).exp() + 1).log() * x, torch.rand(3, 5) + 1)
    report = case.check(*NPU, min_db=30)
    assert "exp" in cpu_names(report)
    assert "tanh" not in cpu_names(report)


def test_a_node_that_crashes_the_emulator_is_found(export, wrap_qnn):
    wrap_qnn(run_crash="sin.*")
    report = export(lambda x: torch.sin(x.tanh()) * x, torch.rand(3, 5) + 0.5).check(*NPU, min_db=30)
    assert cpu_names(report) == ["sin"]
    assert "it fails on the emulator: QNN crashed" in report["cpu_nodes"][0]["reason"]


def test_a_run_that_never_ends_is_cut_short(export, wrap_qnn):
    wrap_qnn(run_spin="sin.*")
    report = export(torch.sin, torch.rand(3, 5)).check(*NPU, min_db=80)
    assert "QNN did not finish within" in report["cpu_nodes"][0]["reason"]


def test_faults_of_fusion_crashes_and_hangs_in_500_nodes_move_just_those_nodes(long_chain, wrap_qnn):
    wrap_qnn(miscompute="sin_247.* sin_248.*", run_crash="sin_31.*", run_hang="sin_124.*")
    report = long_chain.check(*NPU, min_db=40)
    assert cpu_names(report) == ["sin_31", "sin_124"]
    assert [text.split()[0] for text in report["warnings"]] == ["sin_248"]
    assert report["npu_partitions"] == 4


def test_require_npu_fails_rather_than_keep_a_wrong_node(short_chain, wrap_qnn):
    wrap_qnn(miscompute="sin_7.*:ElementWiseSin")
    error = hexcast_error("compile", short_chain.model, "-o", short_chain.program, *NPU, "--require-npu")
    assert all(words in error["message"] for words in ("sin_7", "computes it wrongly"))


@pytest.mark.parametrize("fault", ["kill", "crash", "fail"])
def test_a_failure_is_not_remembered_since_memory_may_have_run_out(short_chain, wrap_qnn, fault):
    wrap_qnn(fault=fault, culprits="sin_3.*")
    assert cpu_names(short_chain.compile(*NPU, "--no-verify")) == ["sin_3"]
    wrap_qnn(culprits="nothing")
    assert cpu_names(short_chain.compile(*NPU, "--no-verify")) == []


def test_a_library_that_prepares_nothing_is_an_error(short_chain, wrap_qnn):
    log = wrap_qnn(fault="fail", culprits="*")
    error = hexcast_error("compile", short_chain.model, "-o", short_chain.program, *NPU, "--no-estimate")
    assert "one addition" in error["message"]
    assert len(log.read_text().splitlines()) == 2


def test_require_npu_names_the_node_and_the_cause(short_chain, wrap_qnn, tmp_path):
    wrap_qnn(fault="fail", culprits="sin_3.*")
    error = hexcast_error("compile", short_chain.model, "-o", tmp_path / "p.hxp", *NPU, "--require-npu")
    assert error["code"] == "not_on_npu"
    assert all(words in error["message"] for words in ("sin_3", "torch.sin(y)", "met the culprit"))
    assert not (tmp_path / "p.hxp").exists()


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z")
    except (FileNotFoundError, ProcessLookupError):
        return True


@pytest.mark.parametrize("ending", ["killed", "interrupted"])
def test_a_hung_worker_ends_with_its_parent_and_leaves_no_files(short_chain, wrap_qnn, tmp_path, ending):
    log = wrap_qnn(fault="hang", culprits="*")
    (folder := tmp_path / "work").mkdir()
    command = [HEXCAST, "compile", short_chain.model, "-o", "p.hxp", *NPU]
    env = os.environ | {"TMPDIR": str(folder), "HEXCAST_CACHE_DIR": str(folder)}
    with subprocess.Popen(command, cwd=folder, env=env, start_new_session=True) as parent:
        try:
            wait_until(lambda: log.read_text().endswith("\n"))
            if ending == "interrupted":
                os.killpg(parent.pid, signal.SIGINT)
                parent.wait(60)
        finally:
            parent.kill()
    wait_until(lambda: has_ended(log.read_text().split()[1]))
    assert not list(folder.iterdir())


def test_older_libraries_refuse_the_program_unless_it_has_a_twin(convolutions, wrap_qnn, tmp_path):
    version = convolutions.compile(*NPU)["qnn_version"]
    twin = tmp_path / "twin.hxp"
    hexcast("compile", convolutions.model, "-o", twin, *NPU, "--cpu-twin")
    wrap_qnn(build_id="v2.40.0.1")
    error = hexcast_error("run", convolutions.program, "--input", convolutions.inputs)
    assert error["code"] == "version_skew"
    assert all(words in error["message"] for words in (version, "2.40.0"))
    assert "2.40.0" in hexcast("run", twin, "--input", convolutions.inputs).stderr

    wrap_qnn(build_id="v2.20.0.1")
    assert "2.36.0 or later" in hexcast_error("compile", convolutions.model, "-o", twin, *NPU)["message"]


@pytest.mark.parametrize("pattern", ["conv2d_1", "2"])
def test_a_skipped_node_splits_the_graph(convolutions, pattern):
    report = convolutions.check(*NPU, "--skip-node", pattern, min_db=30)
    assert (cpu_names(report), report["npu_partitions"]) == (["conv2d_1"], 2)
    assert report["npu_mac_share"] == pytest.approx(2 / 3)


@pytest.mark.parametrize("pattern", ["relu", "aten.relu_", "aten::relu", "aten.relu_.default", "*elu"])
def test_ops_are_skipped_by_any_of_their_names(convolutions, pattern):
    report = convolutions.compile(*NPU, "--skip-op", pattern, "--no-verify")
    assert (cpu_names(report), report["npu_partitions"]) == (["relu_", "relu__1"], 3)


def test_a_program_may_end_up_with_no_partition(convolutions):
    report = convolutions.check(*NPU, "--skip-op", "conv2d", "--skip-op", "cnov2d", min_db=80)
    assert (report["npu_partitions"], report["npu_mac_share"]) == (0, 0)
    assert any("cnov2d matches nothing" in text for text in report["warnings"])


def test_parallel_jobs_share_a_cache_and_a_later_one_skips_prepare(convolutions, tmp_path):
    def compile_to(name, *flags):
        return hexcast_json("compile", convolutions.model, "-o", tmp_path / name, "--no-verify", *flags)

    with ThreadPoolExecutor() as pool:
        reports = list(pool.map(lambda name: compile_to(name, *NPU), "abc"))
    later = compile_to("d", *NPU)
    assert (later["prepare"]["runs"], later["ddr"]) == (0, reports[0]["ddr"])
    assert later["ddr"]["read_bytes"] > 0
    assert compile_to("e", *NPU, "--no-cache")["prepare"]["runs"] == 1
    assert compile_to("e", *NPU, "--vtcm-mb", 2)["prepare"]["runs"] == 1
    assert compile_to("e", "--soc", "SM8750")["prepare"]["runs"] == 1


@pytest.mark.parametrize("soc", ["SM8350", "SM8635"])
def test_an_soc_without_fp16_points_to_quantization(convolutions, soc):
    error = hexcast_error("compile", convolutions.model, "-o", convolutions.program, "--soc", soc)
    assert "--precision w8a8" in error["message"]
    flags = ("--precision", "w8a8", "--calib", convolutions.inputs, "--require-npu")
    assert convolutions.check("--soc", soc, *flags, min_db=20)["npu_partitions"] == 1


@pytest.mark.parametrize("soc", ["SM8450", "SM8550", "SM8750", "SM8850"])
def test_each_htp_version_compiles_and_runs(convolutions, soc):
    assert convolutions.check("--soc", soc, "--require-npu", min_db=30)["npu_partitions"] == 1


def test_a_wrong_htp_version_is_not_stamped_on_a_program(convolutions):
    error = hexcast_error(
        "compile", convolutions.model, "-o", convolutions.program, *NPU, "--htp-version", 73, status=None
    )
    assert "V75, not V73" in error["message"]


def test_methods_share_weights_when_asked(export, tmp_path):
    layer = nn.Linear(512, 512)
    one, many = export(layer, torch.randn(1, 512)), export(layer, torch.randn(8, 512))
    models = (f"one={one.model}", f"many={many.model}")
    shared, separate = tmp_path / "shared.hxp", tmp_path / "separate.hxp"
    assert hexcast_json("compile", *models, "-o", shared, *NPU, "--weight-sharing=always")["verified"]
    hexcast("compile", *models, "-o", separate, *NPU, "--weight-sharing=never")
    assert shared.stat().st_size < 0.6 * separate.stat().st_size

    run = ("--method", "one", "--input", one.inputs)
    hexcast("run", separate, *run)
    assert "--weight-sharing never" in hexcast_error("run", shared, *run)["message"]
