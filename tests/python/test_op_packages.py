"""--op-package and --qnn-op. No HTP package can be built without the Hexagon SDK, so tests/c/qnn_wrapper plays one."""

import re

import pytest

from custom_ops import PROVIDER
from harness import NPU, hexcast_error, hexcast_json, needs_emulator

pytestmark = needs_emulator


def lines_of(log, word):
    return [line for line in log.read_text().splitlines() if line.split()[0] in word.split()]


@pytest.mark.parametrize(
    ("reference", "precision", "dtype", "min_db"),
    [
        ("bodies", "fp16", "216", 50),
        ("plugin", "w8a8", "408", 25),
        pytest.param("bodies", "w8a16", "416", 35, marks=pytest.mark.slow),
    ],
)
def test_the_example_runs_whole_on_the_npu(example, wrap_qnn, reference, precision, dtype, min_db):
    log, defined = wrap_qnn(htp=75), (*getattr(example, reference), *example.package)
    calibration = ("--calib", example.inputs) if precision != "fp16" else ()
    flags = "--precision", precision, *calibration, "--require-npu", "--no-estimate"
    report = example.compile(*NPU, *flags, *defined, *example.mapping)
    assert (report["npu_partitions"], report["verified"], report["warnings"]) == (1, True, [])
    whole, parameters = f"{dtype}:1x32x28x28", "low:32=-1 high:232=0.75 axes:32=2,3 mode:608=mean"
    assert lines_of(log, "op") == [
        f"op MyOps::Mul3 {whole} -> {whole}",
        f"op MyOps::ClipAndReduce {whole} -> {whole} {dtype}:1x32x1x1 {parameters}",
    ]

    log.write_text("")
    assert example.worst_db(*example.package) >= min_db
    assert lines_of(log, "package restore") == [f"package {example.folder}/libQnnMyOps.so {PROVIDER} CPU", "restore"]

    comparison = hexcast_json("compare", example.model, example.program, *defined)
    assert comparison["first_bad"] is None
    assert [node["backend"] for node in comparison["nodes"] if "my_ops" in node["op"]] == ["npu"] * 3


def test_a_package_is_loaded_only_when_named(example, wrap_qnn):
    log = wrap_qnn()
    flags = *NPU, *example.bodies, *example.package, *example.mapping, "--no-verify", "--no-estimate"
    example.compile(*flags)
    assert b"libQnnMyOps" not in example.program.read_bytes()
    log.write_text("")
    message = hexcast_error("run", example.program, "--input", example.inputs)["message"]
    assert re.search("my_ops::mul3 needs the QNN op package MyOps.*--op-package", message)

    example.compile(*flags, "--cpu-twin")
    log.write_text("")
    assert example.worst_db() > 80
    assert not lines_of(log, "package")


def test_a_changed_package_is_not_served_from_the_cache(example, wrap_qnn, tmp_path):
    wrap_qnn()
    flags = *NPU, *example.plugin, *example.mapping, "--no-verify", "--op-package", f"{tmp_path}/a:b.so:{PROVIDER}:CPU"
    hits = []
    for contents in ("first", "first", "second"):
        (tmp_path / "a:b.so").write_text(contents)
        hits.append(example.compile(*flags)["prepare"]["cache_hits"])
    assert hits == [0, 1, 0]


@pytest.mark.parametrize("reference", ["bodies", pytest.param("plugin", marks=pytest.mark.slow)])
def test_an_op_that_qnn_refuses_runs_as_its_reference(example, wrap_qnn, reference):
    wrap_qnn()
    mapping = "--qnn-op", "my_ops::mul3=MyOps::Mul3", "--qnn-op", "my_ops::clip_and_reduce=MyOps::Unknown"
    defined = *getattr(example, reference), *example.package
    report = example.compile(*NPU, "--precision", "w8a8", "--calib", example.inputs, *defined, *mapping)
    assert [node["name"] for node in report["cpu_nodes"] if "Unknown" in node["reason"]] == ["clip_and_reduce"]
    assert example.worst_db(*example.package, *(example.plugin if reference == "plugin" else ())) >= 25


@pytest.mark.slow
def test_training_goes_through_the_body(example, wrap_qnn):
    log = wrap_qnn()
    flags = *NPU, *example.bodies, *example.package, *example.mapping, "--no-verify", "--no-estimate"
    assert example.compile(*flags, "--train", "middle.*", "--loss", "mse")["trainable"]
    ops = [line.split()[1] for line in lines_of(log, "op")]
    assert (ops.count("MyOps::Mul3"), ops.count("MyOps::ClipAndReduce")) == (2, 1)


def test_slips_are_explained(example):
    """With Qualcomm's own library, which has the last word on a package."""

    def message(*flags, status=2):
        return hexcast_error("compile", example.model, "-o", example.program, *flags, status=status)["message"]

    assert "needs an SoC" in message(*example.mapping, *example.package)
    assert "add --op-package" in message(*NPU, *example.mapping, "--op-package", "lib.so:Provider:HTP")
    assert (
        "write a .hxp"
        in hexcast_error("compile", example.model, "-o", example.folder / "p.pte", *NPU, *example.mapping, status=2)[
            "message"
        ]
    )
    assert "OP=PACKAGE::TYPE" in message(*NPU, "--qnn-op", "my_ops::mul3=Mul3")
    assert "LIBRARY:PROVIDER" in message(*NPU, "--op-package", "lib.so:HTP")
    assert "could not register the op package" in message(*NPU, *example.package, status=1)


def test_a_mapping_needs_a_reference_and_a_match(example, wrap_qnn):
    wrap_qnn()
    command = "compile", example.model, "-o", example.program, *NPU, *example.package
    assert "needs a reference" in hexcast_error(*command, *example.mapping)["message"]
    report = hexcast_json(*command, *example.bodies, "--qnn-op", "my_ops::mul4=MyOps::Mul3", "--no-verify")
    assert "my_ops::mul4 matches nothing" in report["warnings"][0]
