"""--port: inputs and outputs that are channels-last, float16 or quantized."""

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.numpy import save_file
from torch import nn

import hexcast as package
from harness import export_case, hexcast_error, hexcast_json, needs_emulator, run_program, sqnr_db

CHIP = ("--soc", "SA8797")


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 5, 3, stride=2))

    def forward(self, image):
        maps = self.features(image)
        return maps, maps.mean((2, 3))


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    torch.manual_seed(0)
    model = Network().eval()
    case = export_case(tmp_path_factory.mktemp("ports"), model, torch.rand(1, 3, 12, 20))
    save_file({"image": torch.rand(16, 12, 20, 3).numpy()}, case.folder / "calibration.safetensors")
    return model, case


def expected_for(model, nhwc):
    with torch.no_grad():
        maps, means = model(torch.from_numpy(nhwc).float().permute(0, 3, 1, 2))
    return maps.permute(0, 2, 3, 1).contiguous().numpy(), means.numpy()


def run_on(case, array):
    save_file({"image": array}, case.folder / "fresh.safetensors")
    outputs = run_program(case.program, case.folder / "fresh.safetensors")
    return outputs["output_0"], outputs["output_1"]


@pytest.mark.parametrize("target", [(), pytest.param(CHIP, marks=needs_emulator)])
def test_channels_last_half_ports_give_pytorchs_results(network, target):
    model, case = network
    case.compile(*target, "--port", "channels-last", "--port", "fp16")
    image = np.random.default_rng(1).random((1, 12, 20, 3)).astype(np.float16)
    for expected, actual in zip(expected_for(model, image), run_on(case, image), strict=True):
        assert actual.dtype == np.float16
        assert sqnr_db(expected, actual.astype(np.float32)) > 50
    hexcast_json("compare", case.model, case.program)


def test_a_name_picks_one_port(network):
    (method,) = network[1].compile("--port", "output_0=channels-last", "--port", "image=fp16")["methods"]
    assert [(port["dtype"], port["shape"]) for port in method["inputs"] + method["outputs"]] == [
        ("float16", [1, 3, 12, 20]),
        ("float32", [1, 5, 9, 5]),
        ("float32", [1, 5]),
    ]


@pytest.mark.parametrize("precision", ["w8a8", "w8a16"])
@pytest.mark.parametrize("target", [(), pytest.param(CHIP, marks=needs_emulator)])
def test_quantized_ports_give_their_encodings(network, target, precision):
    model, case = network
    calibration = case.folder / "calibration.safetensors"
    ports = ("--port", "channels-last", "--port", "quantized")
    report = case.compile(*target, "--precision", precision, "--calib", calibration, *ports)
    assert not target or (report["npu_partitions"], report["cpu_nodes"]) == (1, [])
    (method,) = hexcast_json("inspect", case.program)["methods"]
    (port,) = method["inputs"]
    assert port["dtype"] == {"w8a8": "uint8", "w8a16": "uint16"}[precision]

    pixels = np.random.default_rng(2).integers(256, size=(12, 20, 3), dtype=np.uint8)
    image = (pixels[None] / 255).astype(np.float32)
    stored = (np.rint(image / np.float32(port["scale"])) + port["zero_point"]).clip(0, np.iinfo(port["dtype"]).max)
    results = run_on(case, stored.astype(port["dtype"]))
    for expected, actual, output in zip(expected_for(model, image), results, method["outputs"], strict=True):
        assert sqnr_db(expected, (actual.astype(np.float32) - output["zero_point"]) * np.float32(output["scale"])) > 30

    Image.fromarray(pixels).save(case.folder / "picture.png")
    assert np.array_equal(run_program(case.program, case.folder / "picture.png")["output_0"], results[0])
    assert "quantized" in hexcast_error("run", case.program, "--input", calibration)["message"]
    hexcast_json("compare", case.model, case.program, "--input", calibration)

    with package.load(case.program) as program:
        (info,) = program.methods["forward"].inputs
        assert (info.scale, info.zero_point) == (pytest.approx(port["scale"]), port["zero_point"])
        with pytest.raises(package.InputError, match="quantized"):
            program(np.ones_like(image))


@pytest.mark.parametrize("port", ["nhwc", "picture=fp16", "output_1=channels-last", "quantized"])
def test_a_form_that_fits_no_port_is_refused(network, port):
    _, case = network
    assert "--port" in hexcast_error("compile", case.model, "-o", case.program, "--port", port, status=2)["message"]


@needs_emulator
def test_native_ports_save_cycles(export):
    case = export(nn.Conv2d(32, 32, 1).eval(), torch.rand(1, 32, 64, 64))
    plain = case.compile(*CHIP, "--no-verify")["estimated_cycles"]
    assert case.compile(*CHIP, "--no-verify", "--port", "channels-last", "--port", "fp16")["estimated_cycles"] < plain


def test_an_input_that_the_model_changes_keeps_its_form(export):
    case = export(lambda x, y: x.mul_(2) + y, (torch.rand(1, 2, 3, 4), torch.rand(1, 2, 3, 4)))
    (method,) = case.compile("--port", "channels-last")["methods"]
    assert [port["shape"] for port in method["inputs"]] == [[1, 2, 3, 4], [1, 3, 4, 2]]
    hexcast_json("compare", case.model, case.program)
