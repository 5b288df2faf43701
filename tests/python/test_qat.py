"""Training through the quantizer: what it gains on unseen data, what it keeps, and what it refuses."""

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file
from torch import nn

import hexcast as package
from harness import NPU, ROOT, hexcast, hexcast_error, hexcast_json, interrupt_at, needs_emulator, run_program, sqnr_db

ROWS = 8
COARSE = ("--precision", "w4a16", "--weight-block", "channel", "--min-sqnr", 0)
STEPS = ("--qat-steps", 300)


def convolutions():
    return nn.Sequential(
        nn.Conv2d(3, 8, 3, padding=1),
        nn.ReLU6(),
        nn.Conv2d(8, 8, 3, groups=8),
        nn.Hardswish(),
        nn.Conv2d(8, 16, 3),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(64, 4),
    ).eval()


def images(count):
    """Their pixels are correlated, as real ones are."""
    return nn.functional.interpolate(torch.randn(count, 3, 2, 2), size=8, mode="bilinear") + 0.1 * torch.randn(
        count, 3, 8, 8
    )


def classes_of(x):
    return (x[:, :2].mean((2, 3)) > 0).long() @ torch.tensor([2, 1])


def classifier(x, labels):
    """Is trained in float, just enough to tell the classes apart."""
    model = convolutions()
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    for _ in range(60):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), labels).backward()
        optimizer.step()
    return model


def pretrained():
    x = images(200)
    return classifier(x, classes_of(x))


def data(case, name, input, **others):
    path = case.folder / f"{name}.safetensors"
    save_file({"input": input, **others}, path)
    return path


def unseen_db(case, model, x, *flags):
    """Compiles, and gives the report and the SQNR against PyTorch on `x`."""
    report = case.compile(*flags)
    with torch.no_grad():
        return report, sqnr_db(model(x).numpy(), run_program(case.program, data(case, "unseen", x))["output_0"])


class Encoder(nn.Module):
    """Its input has a class token, and rare spikes in one row, which no output depends on much."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Linear(8, 32)
        self.token = nn.Parameter(torch.randn(1, 1, 32))
        self.layer = nn.TransformerEncoderLayer(32, 2, 64, activation="gelu", batch_first=True)

    def forward(self, input):
        x = torch.cat([self.token.expand(len(input), -1, -1), self.embed(input)], 1)
        return self.layer(x, src_mask=nn.Transformer.generate_square_subsequent_mask(7))[:, :6]


def sequences(count):
    return torch.randn(count, 6, 8) * torch.tensor([1, 1, 1, 1, 1, 4]).reshape(6, 1)


@pytest.mark.parametrize(
    ("build", "draw", "flags", "gain_db"),
    [
        (pretrained, images, COARSE, 3),
        (pretrained, images, ("--precision", "w8a16"), 8),
        (pretrained, images, ("--pin", "4=w4a16", "--min-sqnr", 0), 2.5),
        (Encoder, sequences, ("--precision", "w8a8"), 2),
        (Encoder, sequences, ("--precision", "w4a16", "--weight-block", 16, "--min-sqnr", 0), 1),
    ],
)
def test_matching_the_float_model_gains_on_unseen_data(export, build, draw, flags, gain_db):
    model = build().eval()
    case = export(model, (draw(ROWS),))
    flags, unseen = (*flags, "--calib", data(case, "calibration", draw(800))), draw(400)
    plain = unseen_db(case, model, unseen, *flags)[1]
    report, trained = unseen_db(case, model, unseen, *flags, *STEPS)
    assert trained > plain + gain_db
    (qat,) = report["qat"]
    assert (qat["training_calls"], qat["held_out_calls"], report["quantization"]["calibration_calls"]) == (88, 12, 88)
    assert qat["after"]["sqnr_db"] == pytest.approx(trained, abs=1.5)
    assert report["verified"]
    assert "reference" not in report


def test_the_commands_of_the_docs(export):
    x = images(160)
    case = export(pretrained(), (images(ROWS),))
    data(case, "inputs", x)
    data(case, "labelled", x, target=classes_of(x))
    page = (ROOT / "docs/quantization.md").read_text()
    block = page.split("<!-- run by tests/python/test_qat.py -->\n```sh\n")[1].split("```")[0]
    for line in block.splitlines():
        assert "held-out calls" in hexcast(*line.split()[1:], cwd=case.folder).stdout


def test_the_bytes_depend_on_nothing_but_the_input(export):
    case = export(convolutions(), (images(256),))
    flags = ("--precision", "w8a8", "--calib", data(case, "calibration", images(256 * 8)), "--qat-steps", 40)
    programs = []
    for threads in (1, 3):
        assert case.compile(*flags, "--threads", threads)["qat"][0]["best_step"]
        programs.append(case.program.read_bytes())
    assert programs[0] == programs[1]


def test_training_that_only_harms_is_dropped(export):
    case = export(convolutions(), (images(ROWS),))
    flags = (*COARSE, "--calib", data(case, "calibration", images(80)))
    case.compile(*flags)
    plain = case.run()["output_0"]
    # The last call is the one that is held out, and its labels contradict all the others.
    labels = torch.cat([torch.zeros(9 * ROWS), torch.ones(ROWS)]).long()
    lessons = data(case, "lessons", images(80), target=labels)
    report = case.compile(*flags, "--qat-data", lessons, "--loss", "cross-entropy", "--holdout", 1, *STEPS)
    assert report["qat"][0]["best_step"] == 0
    assert report["qat"][0]["after"] == report["qat"][0]["before"]
    assert "left untrained" in report["warnings"][0]
    assert np.array_equal(case.run()["output_0"], plain)


@pytest.mark.parametrize("precision", ["w8a8", "w4a16"])
def test_labels_teach_what_the_float_model_never_knew(export, precision):
    x, unseen = images(1001), images(400)
    with_two_swapped = torch.tensor([3, 1, 2, 0])[classes_of(x)]
    case = export(classifier(x[:200], with_two_swapped[:200]), (images(ROWS),))
    labels = classes_of(x).where(torch.rand(len(x)) < 0.9, -100)
    flags = ("--precision", precision, "--calib", data(case, "calibration", x, target=labels))
    report = case.compile(*flags, "--qat", "--loss", "cross-entropy")
    answers = run_program(case.program, data(case, "unseen", unseen))["output_0"].argmax(1)
    assert (answers == classes_of(unseen).numpy()).mean() > 0.7
    assert report["qat"][0]["after"]["accuracy"] > report["qat"][0]["before"]["accuracy"] + 0.15
    assert sqnr_db(case.expected["output_0"], case.run()["output_0"]) < 3
    assert (report["reference"], report["missed"]) == ("trained", [])
    assert 20 < report["sqnr_db"] < 100
    case.compile(*flags, "--qat-steps", 20, "--loss", "cross-entropy", "--min-sqnr", 110, status=3)


def test_squared_error_against_a_target_from_python():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 32), nn.GELU(), nn.Linear(32, 4)).eval()
    x = torch.randn(1000, 8)
    with torch.no_grad():
        target = model(x) * 1.5 + 0.1
    steps = set()
    program = package.compile(
        model,
        (x[:ROWS].clone(),),
        precision="w8a8",
        calibration=x[:64],
        qat_data=zip(x[:800].split(100), target[:800].split(100), strict=True),
        qat_steps=300,
        loss="mse",
        progress=lambda step, done, total: steps.add((step, total)) if step == "training" else None,
    )
    assert sqnr_db(target[-ROWS:].numpy(), np.asarray(program(x[-ROWS:]))) > 25
    assert steps == {("training", 300)}


def test_class_folders_give_the_labels_and_their_names(export):
    case = export(nn.Sequential(nn.Conv2d(3, 4, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten()), (images(ROWS),))
    random, folder = np.random.default_rng(0), case.folder / "photos"
    colours = {"blue": (0, 0, 150), "green": (0, 150, 0), "grey": (80, 80, 80), "red": (150, 0, 0)}
    for name, colour in colours.items():
        (folder / name).mkdir(parents=True)
        for i in range(32):
            Image.fromarray((random.integers(0, 100, (8, 8, 3)) + colour).astype(np.uint8)).save(
                folder / name / f"{i}.png"
            )
    report = case.compile("--precision", "w8a8", "--calib", folder, "--loss", "cross-entropy", "--qat-steps", 2000)
    assert report["qat"][0]["after"]["accuracy"] == 1
    assert (
        "red" in hexcast("run", case.program, "--input", folder / "red" / "0.png", "--top", 1).stdout.split("0.png")[-1]
    )


def test_a_clamp_still_holds_after_its_range_is_learned(export):
    class Bounded(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(8, 8)

        def forward(self, input):
            return self.layer(input).clamp(0, 0.5)

    case = export(Bounded(), (torch.randn(ROWS, 8),))
    lessons = data(case, "lessons", torch.randn(400, 8), target=torch.ones(400, 8))
    assert case.compile("--precision", "w8a8", "--calib", lessons, "--loss", "mse", *STEPS)["qat"][0]["best_step"]
    assert run_program(case.program, lessons)["output_0"].max() == pytest.approx(0.5)


def test_an_argmax_is_trained_by_its_scores_and_logits_by_their_divergence(export):
    class Both(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = pretrained(), pretrained()

        def forward(self, input):
            return self.first(input).argmax(1), self.second(input)

    case = export(Both(), (images(ROWS),))
    flags = (*COARSE, "--calib", data(case, "calibration", images(800)), "--logits", "output_1", "--no-verify")
    (qat,) = case.compile(*flags, *STEPS)["qat"]
    assert qat["after"]["sqnr_db"] > qat["before"]["sqnr_db"] + 0.5
    assert qat["after"]["kl_divergence"] < qat["before"]["kl_divergence"] * 0.8


def test_methods_keep_the_weights_that_they_share(tmp_path):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 256)).eval()
    exported = torch.export.export(model, (torch.randn(4, 256),), dynamic_shapes=({0: torch.export.Dim("rows")},))
    torch.export.save(exported, tmp_path / "model.pt2")
    save_file({"input": torch.randn(256, 256)}, tmp_path / "data.safetensors")
    command = ("compile", tmp_path / "model.pt2", "-o", tmp_path / "model.hxp", "--shape", "input=4x256", "--shape")
    command += ("input=8x256", "--precision", "w8a16", "--calib", tmp_path / "data.safetensors")
    plain, trained = hexcast_json(*command), hexcast_json(*command, "--qat-steps", 50)
    assert len(trained["qat"]) == 2
    assert trained["file_bytes"] < plain["file_bytes"] + 20_000
    assert "one method" in hexcast_error(*command, "--qat", "--loss", "mse")["message"]


def test_an_onnx_model_is_trained_too(export):
    model = pretrained()
    case = export(model, (images(ROWS),))
    torch.onnx.export(model, (images(ROWS),), case.folder / "model.onnx", input_names=["input"], verbose=False)
    flags = ("-o", case.program, *COARSE, "--calib", data(case, "calibration", images(800)), *STEPS)
    (qat,) = hexcast_json("compile", case.folder / "model.onnx", *flags)["qat"]
    assert qat["after"]["sqnr_db"] > qat["before"]["sqnr_db"] + 2


@needs_emulator
@pytest.mark.parametrize(
    ("build", "draw", "flags"),
    [
        (pretrained, images, ("--precision", "w8a8", "--soc", "SM8350")),
        (Encoder, sequences, ("--precision", "w8a8")),
        (Encoder, sequences, ("--precision", "w4a16", "--weight-block", 16, "--min-sqnr", 10)),
    ],
)
def test_the_npu_runs_what_was_trained(export, build, draw, flags):
    case = export(build().eval(), (draw(ROWS),))
    flags = (*NPU, *flags, "--require-npu", "--no-estimate", "--calib", data(case, "calibration", draw(400)))
    report = case.compile(*flags, "--qat-steps", 200)
    for part in report.get("parts", [report]):
        assert part["qat"][0]["best_step"]
        assert (part["verified_on"], part["npu_partitions"], part["warnings"]) == ("emulator", 1, [])
        assert part["sqnr_db"] > part["qat"][0]["after"]["sqnr_db"] - 3
    assert hexcast_json("compare", case.model, case.program, "--input", case.inputs, status=None)["nodes"]


@needs_emulator
def test_the_npu_is_checked_against_what_labels_taught(export):
    x = images(400)
    case = export(pretrained(), (images(ROWS),))
    lessons = data(case, "lessons", x, target=classes_of(x).clamp(max=2))
    report = case.compile(
        *NPU, "--no-estimate", "--precision", "w8a8", "--calib", lessons, "--loss", "cross-entropy", *STEPS
    )
    assert (report["reference"], report["verified_on"], report["warnings"]) == ("trained", "emulator", [])
    assert (run_program(case.program, lessons)["output_0"].argmax(1) == 3).mean() < 0.1


@pytest.mark.parametrize(
    ("dtype", "flags"),
    [
        (torch.float16, ("--precision", "w8a8")),
        (torch.float32, ("--precision", "auto", "--min-sqnr", 25)),
        (torch.float32, ("--precision", "w8a8", "--pin", "4=w16a16", "--pin", "2=fp32")),
        (torch.float32, ("--precision", "w8a8", "--port", "quantized")),
    ],
)
def test_other_forms_of_program_are_trained_too(export, dtype, flags):
    case = export(pretrained().to(dtype), (images(ROWS).to(dtype),))
    report = case.compile(*flags, "--calib", data(case, "calibration", images(400)), "--qat-steps", 100)
    assert report["qat"][0]["after"]["sqnr_db"] > report["qat"][0]["before"]["sqnr_db"]
    assert report["sqnr_db"] > report["qat"][0]["after"]["sqnr_db"] - 3


@needs_emulator
def test_auto_leaves_something_to_train_where_fp16_would_be_faster(export):
    case = export(nn.Sequential(nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 8)), (torch.randn(4, 32),))
    flags = (*NPU, "--precision", "auto", "--min-sqnr", 40, "--calib", data(case, "calibration", torch.randn(64, 32)))
    assert case.compile(*flags, "--no-verify")["config"]["precision"] == "fp16"
    assert case.compile(*flags, "--no-verify", "--qat-steps", 8)["qat"]


def test_auto_may_leave_nothing_to_train(export):
    case = export(nn.Sequential(nn.Linear(16, 16), nn.ReLU(), nn.Linear(16, 4)), (torch.randn(4, 16),))
    calibration = data(case, "calibration", torch.randn(96, 16))
    report = case.check("--precision", "auto", "--min-sqnr", 120, "--qat", "--calib", calibration, min_db=120)
    assert report["qat"] == []
    assert any("leaves forward untrained" in warning for warning in report["warnings"])


def test_ctrl_c_stops_training_and_writes_nothing(export):
    case = export(convolutions(), (images(ROWS),))
    flags = (*COARSE, "--calib", data(case, "calibration", images(80)), "--qat-steps", 10**8)
    interrupt_at(rb"(?i)training", "compile", case.model, "-o", case.program, *flags)
    assert not case.program.exists()


def test_what_cannot_be_trained_is_refused(export):
    class Counting(nn.Linear):
        def __init__(self):
            super().__init__(4, 4)
            self.register_buffer("total", torch.zeros(1, 4))

        def forward(self, input):
            return self.total.add_(super().forward(input)) * 2

    class Scattering(nn.Linear):
        def forward(self, input):
            y = super().forward(input)
            return y.scatter_reduce(1, torch.tensor([[0, 0, 1, 1]]), y, "amax")

    x = torch.randn(16, 4)
    layer = export(nn.Linear(4, 4), (x[:1].clone(),))
    plain, one = data(layer, "plain", x), data(layer, "one", x[:1].clone())
    wrong = data(layer, "wrong", x, target=torch.full((16,), 4))
    w8a8 = ("--precision", "w8a8", "--calib")
    for case, flags, expected in [
        (layer, ("--calib", plain), "--precision w8a8"),
        (layer, ("--precision", "w8a8"), "--calib"),
        (layer, (*w8a8, one), "only 1"),
        (layer, (*w8a8, plain, "--holdout", 16), "smaller --holdout"),
        (layer, (*w8a8, plain, "--loss", "cross-entropy"), "'target'"),
        (layer, (*w8a8, wrong, "--loss", "cross-entropy"), "label 4 is out of range"),
        (layer, (*w8a8, plain, "--loss", "model"), "mse or cross-entropy"),
        (layer, (*w8a8, plain, "--loss", "mse", "--train", "*"), "only one"),
        (export(nn.GELU(), (x[:1].clone(),)), (*w8a8, plain), "no quantized layer"),
        (export(Counting(), (x[:1].clone(),)), (*w8a8, plain), "has state"),
        (export(Scattering(4, 4), (x[:1].clone(),)), (*w8a8, plain), "has no gradient"),
    ]:
        assert (
            expected
            in hexcast_error("compile", case.model, "-o", case.program, "--qat", *flags, status=None)["message"]
        )
        assert not case.program.exists()
