"""The debugger's ranking and fix, and --precision auto, on faults that are planted in small models."""

import json

import pytest
import torch
from safetensors.torch import save_file
from torch import nn

import hexcast as package
from harness import NPU, hexcast, hexcast_json, in_chromium, needs_emulator, run_program, sqnr_db

WIDTH = 64


def blocks(count):
    torch.manual_seed(0)
    model = nn.Sequential(*(nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Tanh()) for _ in range(count)))
    for block in model:
        nn.init.orthogonal_(block[0].weight)
    return model.requires_grad_(False)


class Cancelling(nn.Module):
    """Its weights hold large terms that cancel, since each input comes twice. 8 bits lose the small ones."""

    def __init__(self):
        super().__init__()
        self.conv = nn.Conv1d(1, WIDTH, 2 * WIDTH)
        large = 6 * torch.randn(WIDTH, WIDTH)
        small = torch.randn(WIDTH, WIDTH) / 8
        self.conv.weight.data = torch.cat([small + large, -0.7 * large], 1).unsqueeze(1)

    def forward(self, x):
        return self.conv(torch.cat([x, x / 0.7], 1).unsqueeze(1)).squeeze(2)


class Offset(nn.Module):
    """Adds a large number that depends on the data, and a norm takes it away again."""

    def forward(self, x):
        return nn.functional.layer_norm(x + 30 * x.sum(-1, keepdim=True).sin(), (WIDTH,))


def planted(module):
    model = blocks(6)
    model[3] = module()
    return model.requires_grad_(False)


class Trial:
    """A model with three sets of data: for calibration, for `compare`, and for judging."""

    def __init__(self, export, model, rows=256):
        self.model, self.case = model, export(model, torch.randn(4, WIDTH))
        self.source = self.case.model
        self.calibration, self.compared, self.test = (self.data(name, rows) for name in ("calib", "compared", "test"))

    def data(self, name, rows):
        self.x = torch.randn(rows, WIDTH)
        save_file({"input": self.x}, path := self.case.folder / f"{name}.safetensors")
        if name == "test":
            self.expected = self.model(self.x).numpy()
        return path

    def compile(self, *flags):
        hexcast("compile", self.source, "-o", self.case.program, "--calib", self.calibration, "--no-verify", *flags)
        return self.score()

    def score(self):
        return sqnr_db(self.expected, run_program(self.case.program, self.test, "--skip-input-check")["output_0"])

    def compare(self, *flags, status=3):
        return hexcast_json("compare", self.source, self.case.program, "--input", self.compared, *flags, status=status)

    def mend(self, floor, *flags, compare_flags=()):
        """Holds the fix to its word, and returns the report."""
        before, fix = self.compile(*flags), self.case.folder / "fix.json"
        report = self.compare("--min-sqnr", floor, "--save-fix", fix, *compare_flags)
        assert json.loads(fix.read_text()) == report["fix"]
        gain = self.compile(*flags, "--config", fix) - before
        print(f"before {before:.1f}, stated {report['fix_trial']['gain_db']:.1f}, real {gain:.1f}", report["fix"])
        assert gain == pytest.approx(report["fix_trial"]["gain_db"], abs=3)
        assert before + gain > floor
        return report


@pytest.mark.parametrize("knows_calibration", [False, True])
def test_the_rounding_of_one_layers_weights(export, knows_calibration):
    trial = Trial(export, planted(Cancelling))
    extra = ("--calib", trial.calibration) if knows_calibration else ()
    report = trial.mend(30, "--precision", "w8a16", compare_flags=extra)
    first = report["ranking"]["layers"][0]
    assert (first["module"], report["ranking"]["modules"][0]["module"]) == ("3.conv", "3")
    assert first["weights"] > 0.9
    assert report["fix_trial"]["calibrated_on"] == ("calib" if knows_calibration else "input")
    assert 2 == report["fix_trial"]["relative_cost"] < report["fix_trial"]["fixed_relative_cost"] < 3
    assert report["uniform_precision"] is None


def test_the_rounding_of_one_activation(export):
    report = Trial(export, planted(Offset)).mend(20, "--precision", "w8a8")
    first = report["ranking"]["modules"][0]
    assert first["module"] == "3"
    assert first["activations"] > 0.9
    assert report["fix_trial"]["fixed_relative_cost"] < 1.7


def test_an_error_that_is_everywhere(export):
    report = Trial(export, blocks(12)).mend(32, "--precision", "w8a8")
    assert report["uniform_precision"] == "w8a16"
    assert any("spread" in finding for finding in report["findings"])


def test_4_bit_weights_are_raised_to_8(export):
    report = Trial(export, blocks(4)).mend(22, "--precision", "w4a16")
    assert report["ranking"]["weights"] > 0.99
    assert report["fix_trial"]["fixed_relative_cost"] <= 2


@pytest.mark.parametrize("precision", ["w8a8", "w8a16"])
def test_the_costs_add_up_to_the_error(export, precision):
    trial = Trial(export, blocks(6))
    trial.compile("--precision", precision)
    report = trial.compare(status=0)
    (output,) = report["methods"][0]["outputs"]
    assert report["ranking"]["cost"] == pytest.approx(10 ** ((20 - output["sqnr_db"]) / 10), rel=0.2)
    assert sum(layer["share"] for layer in report["ranking"]["layers"]) == pytest.approx(1)
    assert report["fix"] is None


def test_every_form_of_report_leads_with_the_ranking(export):
    trial = Trial(export, planted(Cancelling))
    trial.compile("--precision", "w8a16")
    page = trial.case.folder / "page.html"
    flags = ("--input", trial.compared, "--min-sqnr", 30, "--min-node-sqnr", 1, "--html", page)
    text = hexcast("compare", trial.case.model, trial.case.program, *flags, status=3).stdout
    assert text.index("in 3.conv") < text.index("misses its floor") < text.index('"pin"')
    assert "tensors pass" not in text
    script = 'return [$("finding").className, $("finding").textContent, $("rankedLayers").firstChild.textContent]'
    state, finding, first = in_chromium(page, script)
    assert (state, "tensors pass" in finding, "3.conv" in first) == ("bad", False, True)


def test_from_python():
    model, x = planted(Cancelling), torch.randn(128, WIDTH)
    options = {"precision": "w8a16", "calibration": x[:64], "no_verify": True}
    with pytest.warns(match="below 30"):
        rows = package.compare(package.compile(model, (x[:4],), **options), x[64:], calibration=x[:64], min_sqnr=30)
    assert rows.ranking[0]["module"] == "3.conv"
    assert "costliest" in repr(rows)
    assert package.compare(package.compile(model, (x[:4],), config=rows.fix, **options), x[64:], min_sqnr=30).passed


def test_an_onnx_model(export):
    trial = Trial(export, planted(Cancelling))
    path = trial.case.folder / "model.onnx"
    torch.onnx.export(
        trial.model.eval(), (trial.x[:4],), path, input_names=["input"], output_names=["output_0"], dynamo=False
    )
    trial.source = path
    report = trial.mend(30, "--precision", "w8a16")
    assert report["ranking"]["modules"][0]["module"] == "/3"
    assert len(report["fix"]["pin"]) <= 3


@needs_emulator
@pytest.mark.parametrize("soc", ["SM8650", "QCS6490"])
def test_a_fix_for_the_npu_has_a_price_in_cycles(export, soc):
    trial, flags = Trial(export, planted(Cancelling), rows=64), ("--soc", soc, "--precision", "w8a16")
    report = trial.mend(30, *flags, compare_flags=("--calib", trial.calibration))
    fixed = hexcast_json("inspect", trial.case.program)
    assert report["fix_trial"]["fixed_cycles"] == pytest.approx(fixed["estimated_cycles"], rel=0.05)
    assert not fixed["cpu_nodes"]


@needs_emulator
def test_cancellation_in_fp16_moves_to_the_cpu(export):
    class Cancellation(nn.Module):
        def forward(self, x):
            large = 900 * x.sum(-1, keepdim=True).cos()
            return (x + large) - large

    report = Trial(export, planted(Cancellation), rows=16).mend(30, *NPU)
    assert report["ranking"]["layers"][0]["module"] == "3"
    assert set(report["fix"]["skip-node"]) >= {"add", "sub"}


@pytest.mark.parametrize(("module", "target"), [(Offset, 22), (Cancelling, 28)])
def test_auto_meets_its_target_on_other_data(export, module, target):
    trial = Trial(export, planted(module))
    for draw in range(5):
        trial.calibration = trial.data(f"draw{draw}", 64)
        assert trial.compile("--precision", "auto", "--min-sqnr", target) >= target
        report = hexcast_json("inspect", trial.case.program)
        assert report["cross_validation"]["calls"] == 16
        assert report["quantization"]["relative_cost"] < 3


@pytest.mark.parametrize("rows", [torch.randn(8, WIDTH), torch.randn(4, WIDTH).repeat(20, 1)], ids=["few", "repeated"])
def test_auto_with_too_little_data_says_so(export, rows):
    case = export(blocks(2), torch.randn(4, WIDTH))
    save_file({"input": rows}, data := case.folder / "data.safetensors")
    report = case.compile("--precision", "auto", "--min-sqnr", 10, "--calib", data, status=3)
    assert "too little data" in report["missed"][0]
    assert case.program.exists()
