"""The debugger, on faults that are planted in small models."""

import csv
import json
import math
import subprocess

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file
from torch import nn

from harness import NPU, hexcast, hexcast_error, hexcast_json, in_chromium, needs_emulator, sqnr_db
from onnx_quantized import compile_onnx, save

HOSTILE = '=1+1 </script><img src=x onerror="document.title=`run`"> & \\N'


def compare(case, *flags, status=0):
    return hexcast_json("compare", case.model, case.program, *flags, status=status)


def node(report, name, output=0):
    (found,) = [entry for entry in report["nodes"] if (entry["name"], entry["output"]) == (name, output)]
    return found


def mend(case, report, *flags):
    config = case.folder / "fix.json"
    config.write_text(json.dumps(report["fix"]))
    return case.compile(*flags, "--config", config)


def small_cnn():
    layers = [nn.Conv2d(3, 48, 3), nn.BatchNorm2d(48), nn.ReLU(), nn.Conv2d(48, 32, 3), nn.MaxPool2d(2), nn.Flatten()]
    return nn.Sequential(*layers, nn.Linear(32 * 6, 5)).eval()


@needs_emulator
def test_a_sound_program_passes_and_every_node_is_accounted_for(export):
    model, x = small_cnn(), torch.randn(1, 3, 8, 10)
    case = export(model, x)
    case.compile(*NPU, "--skip-node", "max_pool2d")
    dump = case.folder / "dump.safetensors"
    report = compare(case, "--dump", dump)

    assert (report["first_bad"], report["measured_on"]) == (None, "emulator")
    assert [node(report, name)["backend"] for name in ("relu", "max_pool2d")] == ["npu", "cpu"]
    assert [(entry["name"], entry["absorbed_by"]) for entry in report["not_compared"]] == [
        ("conv2d", "forward/batch_norm:0")
    ]
    tensors, expected = load_file(dump), model[:4](x).detach().numpy()
    assert sqnr_db(expected, tensors["forward/conv2d_1:0/reference"]) > 100
    actual, measured = tensors["forward/conv2d_1:0/program"], node(report, "conv2d_1")
    assert measured["sqnr_db"] == pytest.approx(sqnr_db(expected, actual), abs=0.1)
    assert measured["mse"] == pytest.approx(np.square(expected - actual).mean(), rel=0.01)
    assert measured["max_abs"] == pytest.approx(np.abs(expected - actual).max(), rel=0.01)
    assert measured["worst_channel"] == np.square(expected - actual).sum((0, 2, 3)).argmax()


def test_groups_and_samples_and_references(export):
    case = export(small_cnn()[:4], torch.randn(1, 3, 64, 64))
    data = case.folder / "data.safetensors"
    save_file({"input": np.random.default_rng(0).standard_normal((3, 3, 64, 64), np.float32)}, data)
    case.compile("--precision", "w8a8", "--calib", data)
    whole = compare(case, "--input", data)
    assert whole["methods"][0]["samples"] == 3
    assert whole["first_bad"] is None
    assert 25 < node(whole, "conv2d_1")["sqnr_db"] < node(whole, "conv2d_1")["local_sqnr_db"] < 50
    assert node(compare(case, "--input", data, "--reference", "transformed"), "conv2d_1")["sqnr_db"] > 60
    assert compare(case, "--input", data, "--min-sqnr", 60, status=3)["first_bad"] is None
    assert compare(case, "--input", data, "--min-local-sqnr", 60)["verdict"] in ("quantization", "clipping")

    case.compile()
    whole, grouped = compare(case), compare(case, "--tap-mb", 1)
    assert whole["methods"][0]["tap_groups"] == 1 < grouped["methods"][0]["tap_groups"]
    assert [entry["id"] for entry in grouped["nodes"]] == [entry["id"] for entry in whole["nodes"]]
    assert min(entry["sqnr_db"] for entry in grouped["nodes"]) > 100


def test_an_outlier_that_ruins_a_range(export):
    gains = torch.tensor([3000.0] + [1.0] * 15)
    case = export(lambda x: torch.sin(torch.roll(torch.tanh(x) * gains, 1, 0)[:, 1:]), torch.randn(32, 16))
    flags = ("--precision", "w8a8", "--calib", case.inputs, "--range-method", "minmax")
    case.compile(*flags, status=3)
    report = compare(case, status=3)
    assert report["first_bad"] in ("mul", "slice_1")
    assert report["verdict"] == "quantization"
    assert mend(case, report, *flags)["sqnr_db"] > report["methods"][0]["outputs"][0]["sqnr_db"] + 10


def test_data_beyond_the_calibrated_range_is_clipping(export):
    case = export(lambda x: torch.exp(x) + 1, torch.linspace(-3, 3, 64))
    narrow = case.folder / "narrow.safetensors"
    save_file({"x": np.linspace(-3, 0, 64, dtype=np.float32)}, narrow)
    case.compile("--precision", "w8a8", "--calib", narrow)
    report = compare(case, status=3)
    assert (report["first_bad"], report["verdict"]) == ("exp", "clipping")
    assert report["fix"] is None
    assert "add data like them to --calib" in " ".join(report["findings"])
    flags = ("--calib", narrow, "--input", case.inputs)
    assert mend(case, compare(case, *flags, status=3), *flags)["sqnr_db"] > 20
    assert node(report, "exp")["clipped_share"] == pytest.approx(0.5, abs=0.05)


@needs_emulator
def test_an_fp16_overflow(export):
    case = export(lambda x: torch.log(torch.exp(torch.abs(x)) + 1), torch.rand(4, 16))
    case.compile(*NPU)
    large = case.folder / "large.safetensors"
    save_file({"x": np.linspace(1, 20, 64, dtype=np.float32).reshape(4, 16)}, large)
    report = compare(case, "--input", large, status=3)
    assert (report["first_bad"], report["verdict"]) == ("exp", "fp16_overflow")
    assert (report["fix"]["skip-node"], report["fix_trial"]["passed"]) == (["exp", "add", "log"], True)


@needs_emulator
@pytest.mark.parametrize("flags", [(), ("--skip-node", "sigmoid")], ids=["whole", "after a CPU node"])
def test_a_wrong_result_from_one_npu_op(export, wrap_qnn, flags):
    model = nn.Sequential(nn.Linear(64, 256), nn.Sigmoid(), nn.Linear(256, 256), nn.Tanh(), nn.Linear(256, 8))
    case = export(model, torch.randn(64, 64))
    wrap_qnn(miscompute="tanh.*:Tanh")
    assert case.compile(*NPU, "--no-verify", *flags)["npu_partitions"] == 1 + bool(flags)
    report = compare(case, status=3)
    assert (report["first_bad"], report["verdict"]) == ("tanh", "backend_fault")
    assert (node(report, "linear_2")["verdict"], node(report, "tanh")["module"]) == ("inherited", "3")
    assert node(report, "linear_2")["local_sqnr_db"] > 50
    assert '"skip-node"' in hexcast("compare", case.model, case.program, status=3).stdout
    assert mend(case, report, *NPU, *flags)["sqnr_db"] > 40


def near_ties(export):
    scores = torch.linspace(0.9, 1, 400)[torch.randperm(400)].reshape(1, 400)
    scores[0, 0] = 0
    return export(lambda x: tuple(torch.topk(torch.tanh(x), 40)), scores)


def test_a_fault_in_the_second_output_of_topk(export):
    case = near_ties(export)
    case.compile("--precision", "w8a8", "--calib", case.inputs, "--range-method", "minmax")
    report = compare(case)
    assert (report["first_bad_id"], report["verdict"]) == ("forward/topk:1", "quantization")
    assert node(report, "topk", 0)["passed"]


def test_the_compile_check_judges_before_a_selection(export):
    case = near_ties(export)
    report = case.compile("--precision", "w8a8", "--calib", case.inputs, "--range-method", "minmax", "--min-sqnr", 30)
    indices = report["methods"][0]["outputs"][1]
    assert indices["sqnr_after_selection_db"] < 15 < 30 < indices["sqnr_db"]


def test_methods_and_state(export):
    class Accumulator(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(4))

        def forward(self, x):
            self.total += x.sum(0)
            return self.total.sin()

    case = export(Accumulator(), torch.randn(2, 4), dynamic_shapes=({0: torch.export.Dim("rows")},))
    case.compile("--shape", "two:x=2x4", "--shape", "three:x=3x4", "--no-verify")
    data = case.folder / "sequence.safetensors"
    save_file({"x": np.random.default_rng(0).standard_normal((6, 4), np.float32)}, data)
    report = compare(case, "--input", data)
    assert [(method["name"], method["samples"]) for method in report["methods"]] == [("two", 3), ("three", 2)]
    assert {"two/sin:0", "three/sin:0"} <= {entry["id"] for entry in report["nodes"] if entry["sqnr_db"] > 100}
    assert "--input" in hexcast_error("compare", case.model, case.program, "--method", "three")["message"]


def test_state_that_was_an_onnx_input_named_by_a_number(tmp_path):
    text = 'g (float[2] x, float[2] "1") => (float[2] y, float[2] z) { y = Add(x, "1") z = Tanh(y) }'
    model = save(tmp_path / "model.onnx", text)
    report = hexcast_json("compare", model, compile_onnx(model, "--state", "1=z").program)
    assert [output["passed"] for output in report["methods"][0]["outputs"]] == [True]


def test_a_program_from_another_model_is_refused(export):
    case, other = export(nn.Linear(4, 4), torch.randn(1, 4)), export(nn.Linear(4, 4), torch.randn(1, 4))
    case.compile()
    table = case.folder / "table.csv"
    assert "another model" in hexcast_error("compare", other.model, case.program, "--csv", table)["message"]
    assert not table.exists()


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    """Every report of a model whose one module has a name that markup, spreadsheets and Graphviz would act on."""
    from harness import export_case

    name = HOSTILE.replace(".", "_")
    model = nn.Sequential()
    model.add_module(name, nn.Linear(8, 8))
    case = export_case(tmp_path_factory.mktemp("hostile"), model, torch.randn(2, 8))
    case.compile()
    files = {kind: case.folder / f"report.{kind}" for kind in ("csv", "dot", "html")}
    report = compare(case, *(word for kind, path in files.items() for word in (f"--{kind}", path)))
    assert report["nodes"][0]["module"] == name
    return name, files, report


def test_names_stay_text_in_csv(hostile):
    name, files, report = hostile
    with files["csv"].open(newline="", encoding="utf-8") as file:
        (row,) = csv.DictReader(file)
    assert (row["id"], row["module"], row["passed"]) == ("forward/linear:0", "'" + name, "true")
    assert math.isclose(float(row["sqnr_db"]), report["nodes"][0]["sqnr_db"])


def test_names_stay_text_in_dot(hostile):
    name, files, _ = hostile
    drawn = json.loads(subprocess.run(["dot", "-Tjson", files["dot"]], capture_output=True, check=True).stdout)
    assert name in [step.get("text") for step in drawn["objects"][0]["_ldraw_"]]


def test_the_page_at_3000_nodes_with_hostile_names(hostile):
    name, files, report = hostile
    page = files["html"].read_text(encoding="utf-8")
    assert page.count("</script>") == 2
    grow = """
        for (let i = 1; i < 3000; i++)
            report.nodes.push({...report.nodes[0], id: `n${i}`, name: `n${i}`,
                               module: `block${i % 30}.layer${i}`, sqnr_db: i % 97 + 1});
        const nodes ="""
    files["html"].write_text(page.replace("const nodes =", grow, 1), encoding="utf-8")
    seen = in_chromium(
        files["html"],
        """
        const column = index =>
            [...document.querySelectorAll("#rows tr")].map(row => row.cells[index]?.textContent).filter(Boolean);
        const seen = {modules: column(3), shown: $("shown").textContent,
                      elements: document.querySelectorAll("*").length};
        $("heads").children[5].click();
        seen.lowest = column(5)[0];
        $("filter").value = "block7.";
        $("filter").oninput();
        document.querySelector("#rows tr.ok").click();
        return {...seen, filtered: $("shown").textContent, detail: $("detail").textContent, title: document.title,
                bars: document.querySelectorAll("#histogram rect").length, images: document.images.length};
        """,
    )
    assert (seen["modules"][0], seen["title"], seen["images"]) == (name, "hexcast compare", 0)
    assert (seen["shown"], seen["filtered"], seen["lowest"]) == ("3000 of 3000", "100 of 3000", "1.0")
    assert "block7." in seen["detail"]
    assert seen["bars"] == 2 * len(report["nodes"][0]["histogram"]["program"])
    assert seen["elements"] < 1000, "only what is in view is built"
