"""Quantization from the command line: options, the automatic choice, the NPU, and models that PT2E quantized."""

import json
import re

import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from harness import NPU, hexcast, hexcast_error, hexcast_json, needs_emulator, run_program, sqnr_db

quantized = torch.ops.quantized_decomposed


def calibration(case, *shape):
    path = case.folder / "calibration.safetensors"
    save_file({"input": torch.randn(shape)}, path)
    return "--calib", path


def convolutions():
    return nn.Sequential(
        nn.Conv2d(3, 16, 3, padding=1),
        nn.ReLU6(),
        nn.Conv2d(16, 16, 3, groups=16),
        nn.Hardswish(),
        nn.Conv2d(16, 32, 1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(288, 32),
    ).eval()


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.TransformerEncoderLayer(32, 2, 64, activation="gelu", batch_first=True)

    def forward(self, input):
        return self.layer(input, src_mask=nn.Transformer.generate_square_subsequent_mask(8))


class Difference(nn.Module):
    """`fragile` subtracts two large and nearly equal numbers, which 8 bits cannot do."""

    def __init__(self):
        super().__init__()
        self.sturdy = nn.Sequential(nn.Linear(32, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 8))
        self.fragile = nn.Linear(8, 8)

    def forward(self, input):
        y = self.sturdy(input)
        return (self.fragile(y) + 30 * y.sum(-1, keepdim=True)).softmax(-1).log() + 2.08


@pytest.mark.parametrize("precision", ["w8a8", "w8a16", "w4a16", "auto"])
def test_quantizing_without_data_is_refused(export, precision):
    case = export(nn.Linear(4, 4), (torch.randn(1, 4),))
    error = case.compile("--precision", precision, "--min-sqnr", 20, status=None)["error"]
    assert "--calib" in error["message"]
    assert not case.program.exists()


def test_slips_in_the_options_are_named(export):
    case = export(nn.Sequential(nn.Linear(4, 4)), (torch.randn(1, 4),))
    command = ("compile", case.model, "-o", case.program, *calibration(case, 8, 4), "--precision")
    for flags, expected in [
        (("w8a8", "--range-method", "entropy"), "minmax"),
        (("w8a8", "--pin", "0=int8"), "w8a16"),
        (("w4a16", "--weight-block", 24), "multiple of 16"),
        (("w8a8", "--holdout", 8), "8 calls"),
        (("auto",), "--min-sqnr"),
    ]:
        assert expected in hexcast_error(*command, *flags, status=None)["message"]
    assert "haed=fp32" in hexcast_json(*command, "w8a8", "--pin", "haed=fp32")["warnings"][0]
    assert hexcast_json(*command, "w8a8", "--pin", "0=W8A16")["quantization"]["nodes"]["w8a16"] == 1


@needs_emulator
@pytest.mark.parametrize(("precision", "least_db"), [("w8a8", 22), ("w8a16", 35), ("w4a16", 17)])
@pytest.mark.parametrize(("build", "shape"), [(convolutions, (3, 8, 8)), (lambda: Encoder().eval(), (8, 32))])
def test_the_cpu_predicts_the_emulator(export, build, shape, precision, least_db):
    case = export(build(), (torch.randn(1, *shape),))
    flags = ("--precision", precision, *calibration(case, 64, *shape))
    on_cpu = case.check(*flags, "--input", case.inputs, min_db=least_db)
    on_npu = case.check(*flags, "--input", case.inputs, *NPU, "--require-npu", min_db=least_db)
    assert on_npu["npu_partitions"] == 1
    assert on_npu["sqnr_db"] == pytest.approx(on_cpu["sqnr_db"], abs=2)


class Stream(nn.Module):
    """Like a language model's residual stream: the first row is huge in two channels."""

    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Linear(64, 64), nn.Linear(64, 16)
        self.blocks = nn.ModuleList(nn.Sequential(nn.RMSNorm(64), nn.Linear(64, 64)) for _ in range(2))
        self.norm = nn.RMSNorm(64)
        self.register_buffer("sink", torch.zeros(1, 8, 64))
        self.sink[0, 0, :2] = torch.tensor([30000, -9000])

    def forward(self, input):
        x = self.embed(input) + self.sink
        for block in self.blocks:
            x = x + block(x)
        return self.head(self.norm(x))


@pytest.mark.parametrize("target", [(), pytest.param((*NPU, "--require-npu"), marks=needs_emulator)])
def test_a_stream_with_huge_channels_stays_in_float(export, target):
    case = export(Stream(), (torch.randn(1, 8, 64),))
    report = case.check("--precision", "w8a16", *calibration(case, 16, 8, 64), *target, min_db=30)
    kept = [node["name"] for node in report["quantization"]["kept_float"]]
    assert kept == ["add", "rms_norm", "add_1", "rms_norm_1", "add_2", "rms_norm_2"]


@pytest.mark.parametrize("target", [(), pytest.param((*NPU, "--require-npu"), marks=needs_emulator)])
def test_16_bit_weights_remove_the_error_of_8_bit_ones(export, target):
    layers = nn.Conv2d(8, 16, 3), nn.ReLU(), nn.Conv2d(16, 16, 3, groups=16), nn.Flatten(), nn.Linear(256, 8)
    case = export(nn.Sequential(*layers), (torch.randn(1, 8, 8, 8),))
    flags = (*calibration(case, 16, 8, 8, 8), *target)
    assert case.compile("--precision", "w8a16", *flags)["sqnr_db"] < 55
    assert case.compile("--precision", "w16a16", *flags)["sqnr_db"] > 62
    assert case.compile("--precision", "w8a8", "--pin", "*=w16a16", *flags)["sqnr_db"] > 62


def test_auto_raises_only_what_it_must_and_its_config_repeats_it(export, tmp_path):
    case = export(Difference(), (torch.randn(4, 32),))
    data, config = calibration(case, 256, 32), tmp_path / "chosen.json"
    assert case.compile("--precision", "w8a8", *data, "--min-sqnr", 25, status=3)["sqnr_db"] < 25

    report = case.compile("--precision", "auto", *data, "--min-sqnr", 25, "--save-config", config)
    assert report["sqnr_db"] >= 25
    assert 1 < report["quantization"]["relative_cost"] < 1.5
    assert json.loads(config.read_text())["pin"]
    chosen = case.run()["output_0"]
    assert case.compile("--config", config, *data)["sqnr_db"] == report["sqnr_db"]
    assert (case.run()["output_0"] == chosen).all()

    assert case.compile("--precision", "auto", *data, "--min-sqnr", -20)["quantization"]["relative_cost"] == 1
    assert case.compile("--precision", "auto", *data, "--min-sqnr", 70)["quantization"]["nodes"]["float"] > 0


def test_auto_leaves_pins_alone(export):
    case = export(Difference(), (torch.randn(4, 32),))
    flags = ("--precision", "auto", *calibration(case, 64, 32), "--min-sqnr", 70, "--pin", "sturdy.0=w8a8")
    assert case.compile(*flags, status=3)["quantization"]["nodes"]["w8a8"] == 1


def test_methods_with_one_weight_store_it_once(export, tmp_path):
    model = nn.Sequential(nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 512))
    one, many = export(model, (torch.randn(1, 512),)), export(model, (torch.randn(4, 512),))
    data = [
        word
        for name, case in (("one", one), ("many", many))
        for word in ("--calib", f"{name}={calibration(case, 32, 512)[1]}")
    ]
    hexcast(
        "compile", f"one={one.model}", f"many={many.model}", "-o", tmp_path / "both.hxp", "--precision", "w8a8", *data
    )
    assert (tmp_path / "both.hxp").stat().st_size < 1.2 * 2 * 512 * 512
    actual = run_program(tmp_path / "both.hxp", many.inputs, "--method", "many")
    assert sqnr_db(many.expected["output_0"], actual["output_0"]) > 25


class Converted(nn.Module):
    """What convert_pt2e makes of a convolution, a ReLU, a pool and a linear layer."""

    SCALES = (0.03125, 0.0171, 0.0093)

    def __init__(self, dtype, relu_zero_point=0):
        import torch.ao.quantization.fx._decomposed

        super().__init__()
        self.dtype, self.relu_zero_point = dtype, relu_zero_point
        self.register_buffer("kernel", torch.randint(-100, 100, (8, 3, 3, 3), dtype=torch.int8))
        self.register_buffer("kernel_scales", torch.linspace(0.001, 0.003, 8))
        self.register_buffer("matrix", torch.randint(-100, 100, (16, 72), dtype=torch.int8))
        self.register_buffer("bias", -16000 * self.SCALES[0] * self.kernel_scales * (torch.arange(8) % 2))

    def rounded(self, x, scale, zero_point):
        limits = torch.iinfo(self.dtype)
        grid = (scale, limits.min + zero_point, limits.min, limits.max, self.dtype)
        return quantized.dequantize_per_tensor(quantized.quantize_per_tensor(x, *grid), *grid)

    def forward(self, x):
        kernel = quantized.dequantize_per_channel(self.kernel, self.kernel_scales, None, 0, -127, 127, torch.int8)
        matrix = quantized.dequantize_per_tensor(self.matrix, 0.0007, 0, -127, 127, torch.int8)
        x = self.rounded(x, self.SCALES[0], 120)
        x = self.rounded(torch.conv2d(x, kernel, self.bias).relu(), self.SCALES[1], self.relu_zero_point)
        x = self.rounded(torch.max_pool2d(x, 2), self.SCALES[1], self.relu_zero_point)
        return self.rounded(nn.functional.linear(x.flatten(1), matrix), self.SCALES[2], 131)


@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8])
def test_a_pt2e_model_keeps_its_scales(export, dtype):
    case = export(Converted(dtype), (torch.randn(2, 3, 8, 8),))
    case.check(min_db=55)
    text = hexcast("inspect", case.program, "--graph").stdout
    assert {float(scale) for scale in re.findall(r"scale=([\d.]+)", text)} == set(Converted.SCALES)
    assert re.search(r"= conv\(.*: uint8", text)
    assert re.search(r"= linear\(.*: uint8", text)
    assert text.count("= cast(") == 2


@needs_emulator
@pytest.mark.parametrize("relu_zero_point", [0, 100])
def test_a_pt2e_model_is_one_npu_graph(export, relu_zero_point):
    case = export(Converted(torch.int8, relu_zero_point), (torch.randn(2, 3, 8, 8),))
    assert case.compile(*NPU, "--require-npu")["npu_partitions"] == 1
    steps_off = (case.run()["output_0"] - case.expected["output_0"]) / Converted.SCALES[2]
    assert abs(steps_off).round().max() <= 1


def test_w8a16_compensates_its_rounding_where_plain_rounding_is_too_coarse(export):
    """The inputs lie near a subspace that the weights mostly ignore, so rounding errors loom large."""
    layer, basis = nn.Linear(64, 64, bias=False), torch.linalg.qr(torch.randn(64, 64))[0][:, :8]
    layer.weight.data -= 0.95 * layer.weight.data @ basis @ basis.T
    draw = lambda: torch.randn(256, 8) @ basis.T + 0.002 * torch.randn(256, 64)  # noqa: E731
    case, calibration = export(layer, draw()), export(layer, draw()).inputs
    case.check("--precision", "w8a16", "--calib", calibration, min_db=30)
    assert case.compile("--pin", "*=w8a16", "--calib", calibration, "--input", case.inputs, status=None)["sqnr_db"] < 25


def test_compensation_does_not_pile_errors_on_inputs_that_calibration_saw_as_quiet(export):
    """In calibration most inputs faintly echo a few loud ones. Later they wake up. The pin turns compensation on."""
    layer, loud = nn.Linear(128, 64), torch.randn(2048, 32)
    calibration = export(layer, torch.cat([loud, 0.005 * loud @ torch.randn(32, 96)], 1)).inputs
    case = export(layer, 0.4 * torch.randn(2048, 128))
    flags = "--precision", "w8a16", "--calib", calibration, "--input", case.inputs
    assert case.compile(*flags, "--pin", "linear=w8a16")["sqnr_db"] > case.compile(*flags)["sqnr_db"] - 3


def test_a_16_bit_input_absorbs_an_outlying_column_of_weights(export):
    """The column would set the scale of every row, and leave 32 dB."""
    model = nn.Sequential(nn.LayerNorm(256), nn.Linear(256, 64, bias=False))
    model[1].weight.data[:, 7] = 0.6
    case, calibration = export(model, torch.randn(512, 256)), export(model, torch.randn(512, 256)).inputs
    case.check("--precision", "w8a16", "--calib", calibration, min_db=42)


@pytest.mark.parametrize("precision", ["w8a8", "w8a16"])
def test_a_mask_of_whole_numbers_is_tested_exactly(export, precision):
    def hide(x, keep):
        hidden = 1 - keep.float()
        return x.masked_fill(hidden.bool(), 0), hidden > 0, keep.float() * 3 == 3

    case = export(hide, (torch.randn(4, 16), torch.randint(2, (4, 16))))
    case.check("--precision", precision, "--calib", case.inputs, min_db=35)


@pytest.mark.parametrize("precision", ["w8a8", "w8a16", "w4a16"])
def test_layers_with_equal_weights_keep_their_own_biases(export, precision):
    class ZeroedBranches(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = nn.Linear(16, 16), nn.Linear(16, 16)
            for parameter in (self.first.weight, self.first.bias, self.second.weight):
                nn.init.zeros_(parameter)

        def forward(self, input):
            x = input + self.first(input)
            return x + 3 * self.second(x.tanh())

    case = export(ZeroedBranches(), (torch.randn(4, 16),))
    case.check("--precision", precision, *calibration(case, 96, 16), min_db=30)
