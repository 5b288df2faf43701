"""State that a model passes explicitly, and the front and back ends that stay in float32 around a network."""

import re
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from safetensors.numpy import load_file, save_file
from torch import nn

from harness import (
    HEXCAST,
    NPU,
    ROOT,
    export_case,
    hexcast,
    hexcast_error,
    hexcast_json,
    needs_emulator,
    run_program,
    sqnr_db,
)

SIZE, HOP, BINS = 64, 32, 33
STATE = ("--state", "hidden=next")


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.head = nn.GRUCell(6, 8), nn.Linear(8, 3)

    def forward(self, hidden, x):
        hidden = self.cell(x, hidden)
        return {"next": hidden, "y": self.head(hidden)}


@pytest.fixture(scope="module")
def recurrent(tmp_path_factory):
    """A dynamic export, twelve calls' data, and what PyTorch gives for them from a state of zeros."""
    torch.manual_seed(0)
    model, batch = Recurrent(), {0: torch.export.Dim("batch")}
    sample = torch.randn(3, 8), torch.randn(3, 6)
    case = export_case(tmp_path_factory.mktemp("recurrent"), model, sample, dynamic_shapes=(batch, batch))
    calls, results = torch.randn(12, 2, 6), [{"next": torch.zeros(2, 8)}]
    for x in calls:
        results.append(model(results[-1]["next"], x))
    for name, part in {"all": calls, "first": calls[:5], "rest": calls[5:]}.items():
        save_file({"x": part.numpy()}, case.folder / f"{name}.safetensors")
    return case, np.stack([result["y"].detach().numpy() for result in results[1:]])


def test_explicit_state_is_carried_saved_and_restored(recurrent):
    case, expected = recurrent
    assert case.compile(*STATE)["verified"]
    report = case.compile(*STATE, "--shape", "x=2x6")
    method = report["methods"][0]
    assert [[port["name"] for port in ports] for ports in (method["inputs"], method["outputs"], report["state"])] == [
        ["x"],
        ["output_1"],
        ["hidden"],
    ]
    saved = case.folder / "state.safetensors"
    first = run_program(case.program, case.folder / "first.safetensors", "--state-out", saved)["output_1"]
    assert list(load_file(saved)) == ["hidden"]
    rest = run_program(case.program, case.folder / "rest.safetensors", "--state-in", saved)["output_1"]
    assert sqnr_db(expected, np.concatenate([first, rest])) > 100


def test_explicit_state_is_calibrated_verified_and_compared(recurrent):
    case, expected = recurrent
    data = case.folder / "all.safetensors"
    assert 40 < case.compile(*STATE, "--shape", "x=2x6", "--precision", "w8a16", "--calib", data)["sqnr_db"] < 100
    assert sqnr_db(expected, run_program(case.program, data)["output_1"]) > 40
    compared = hexcast_json("compare", case.model, case.program, "--input", data)
    assert compared["first_bad"] is None and compared["methods"][0]["samples"] == 12


def test_methods_share_explicit_state_and_an_input_may_update_itself(export):
    def step(x, total):
        return total.add_(x.sum(0)) * 2

    class Step(nn.Module):
        forward = staticmethod(step)

    case = export(Step(), (torch.ones(3, 2), torch.ones(2)), dynamic_shapes=({0: torch.export.Dim("rows")}, None))
    report = case.compile("--state", "total=total", "--shape", "long:x=4x2", "--shape", "short:x=2x2")
    assert [len(method["outputs"]) for method in report["methods"]] == [1, 1] and len(report["state"]) == 1
    save_file({"x": np.ones((2, 4, 2), np.float32)}, case.inputs)
    assert case.run("--method", "long")["output_0"].ravel().tolist() == [8, 8, 16, 16]


@pytest.mark.parametrize(
    ("states", "words"),
    [
        (["hidden"], "--state takes [METHOD:]INPUT=OUTPUT"),
        (["h=next"], "names no input. They are: forward:hidden forward:x"),
        (["decode:hidden=next"], "names no input"),
        (["hidden=h"], "those of forward are: output_0 (next) output_1 (y)"),
        (["hidden=y"], "y is float32[3,3], and so cannot be the next hidden, which is float32[3,8]"),
        (["hidden=next", "hidden=output_0"], "'hidden' twice"),
    ],
)
def test_a_wrong_state_option_is_explained(recurrent, states, words):
    flags = [f"--state={state}" for state in states]
    error = hexcast_error("compile", recurrent[0].model, "-o", recurrent[0].folder / "no.hxp", *flags, status=2)
    assert words in error["message"]


class Masker(nn.Module):
    """Log-mel features, a network, and its mask on the spectrum. The transform is written in one of three ways."""

    def __init__(self, transform):
        super().__init__()
        self.transform = transform
        self.network = nn.Sequential(nn.Conv1d(12, 16, 3, padding=1), nn.ReLU(), nn.Conv1d(16, BINS, 1), nn.Sigmoid())
        basis = torch.fft.rfft(torch.hann_window(SIZE).diag()).T
        self.register_buffer("basis", torch.cat([basis.real, basis.imag]))
        self.register_buffer("mel", (1 - (torch.arange(BINS) / 2.7 - torch.arange(12)[:, None]).abs()).relu())

    def forward(self, x):
        window = torch.hann_window(SIZE)
        if self.transform == "stft":
            spectrum = torch.stft(x, SIZE, HOP, window=window, return_complex=True)
            real, imag = spectrum.real, spectrum.imag
        elif self.transform == "convolution":
            real, imag = F.conv1d(x[:, None], self.basis[:, None], stride=HOP).chunk(2, 1)
        else:
            real, imag = (x.unfold(1, SIZE, HOP) @ self.basis.T).mT.chunk(2, 1)
        mask = self.network(torch.log(self.mel @ (real**2 + imag**2) + 1e-9) / 10)
        return torch.istft(spectrum * mask, SIZE, HOP, window=window) if self.transform == "stft" else mask


def sounds():
    """Silence, a whisper, noise, and a tone whose power passes 65,504."""
    tone = 30 * torch.sin(0.3 * torch.arange(512.0))
    return torch.stack([0 * tone, 1e-4 * torch.randn(512), 0.1 * torch.randn(512), tone])


def check_masker(export, transform, *flags, min_db):
    model, data = Masker(transform).eval(), sounds()
    case = export(model, torch.randn(1, 512))
    save_file({"x": data.numpy()}, case.inputs)
    report = case.compile(*flags, *(["--calib", case.inputs] if "--precision" in flags else []))
    assert report["warnings"] == []
    for expected, actual in zip(model(data).detach().numpy(), case.run()["output_0"], strict=True):
        assert sqnr_db(expected, actual) > min_db
    return report


@needs_emulator
@pytest.mark.parametrize(
    ("transform", "flags", "min_db"),
    [("stft", (), 50), ("convolution", (), 50), ("matrix", (), 50), ("stft", ("--precision", "w8a8"), 30)],
)
def test_the_front_end_stays_in_float32_and_the_network_in_one_graph(export, transform, flags, min_db):
    report = check_masker(export, transform, *NPU, *flags, "--lowering", "fuse-activations=off", min_db=min_db)
    reasons = {node["op"]: node["reason"] for node in report["cpu_nodes"]}
    assert report["npu_partitions"] == 1 and all("float32" in reason for reason in reasons.values())
    assert "spans 1e-09 to" in reasons["aten.log.default"]
    assert not [node for node in report["cpu_nodes"] if node["module"].startswith("network.")]


def test_quantizing_for_the_cpu_keeps_the_front_end_too(export):
    report = check_masker(export, "stft", "--precision", "w8a8", min_db=30)
    assert {"aten.matmul.default", "aten.istft.default"} <= {n["op"] for n in report["quantization"]["kept_float"]}
    assert report["quantization"]["nodes"]["w8a8"] >= 3


@needs_emulator
def test_a_transform_inside_a_network_takes_no_layer_with_it(export):
    first, blocks = nn.Linear(16, 16), nn.ModuleList(nn.Linear(16, 16) for _ in range(3))

    def mixer(x):
        x = first(x)
        x = x + torch.fft.fft2(x, norm="ortho").real
        for block in blocks:
            x = x + block(x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6))
        return x

    for layer in (first, blocks):
        layer.requires_grad_(False)
    report = export(mixer, torch.randn(8, 16)).check(*NPU, min_db=50)
    assert (report["npu_partitions"], report["npu_mac_share"]) == (2, 1)


@needs_emulator
def test_a_spectrum_that_enters_the_network_is_scaled_for_a_tone_that_the_sample_lacks(export):
    layer = nn.Linear(257, 16).requires_grad_(False)

    def levels(x):
        return F.layer_norm(layer(torch.fft.rfft(x).abs() ** 2), (16,))

    case, tone = export(levels, torch.randn(1, 512)), 2 * torch.cos(torch.pi / 4 * torch.arange(512.0))[None]
    assert case.compile(*NPU)["npu_mac_share"] == 1
    save_file({"x": tone.numpy()}, case.inputs)
    assert sqnr_db(levels(tone).numpy(), case.run()["output_0"]) > 50


def test_verification_goes_on_past_the_silence_that_starts_a_stream(tmp_path):
    layer = nn.Linear(4, 4).requires_grad_(False)
    case = export_case(tmp_path, lambda x, h: (x * layer(h), x.tanh()), (torch.randn(1, 4), torch.randn(1, 4)))
    save_file({"x_0": torch.cat([torch.zeros(10, 4), torch.randn(10, 4)]).numpy()}, case.inputs)
    assert 20 < case.compile("--state", "x_1=output_1", "--precision", "w8a8", "--calib", case.inputs)["sqnr_db"] < 80


@pytest.mark.slow
@needs_emulator
def test_the_denoiser_matches_pytorch_over_200_frames(tmp_path):
    example = ROOT / "examples" / "audio" / "denoiser.py"
    shown = hexcast(example, "--hexcast", HEXCAST, "--folder", tmp_path, binary=sys.executable).stdout
    on_cpu, on_emulator = map(float, re.findall(r"200 frames match PyTorch at ([\d.]+) dB", shown))
    assert on_cpu >= 80 and on_emulator >= 30 and "200 calls of forward on the HTP emulator" in shown
