"""`make example NAME=audio`: a streaming denoiser. Its GRU runs on the NPU, between transforms on the CPU.

The model learns for a few seconds to take hiss off synthetic vowels. It then hears 200 frames that run from silence
to full scale, and the example fails unless the program matches PyTorch at 80 dB on the CPU and 30 dB on the emulator.
"""

import argparse
import json
import math
import shlex
import subprocess
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

ROOT = Path(__file__).resolve().parents[2]
RATE, SIZE, HOP, HIDDEN, FRAMES = 16000, 512, 256, 96, 200
BINS = SIZE // 2 + 1
STATES = {"history": "output_1", "hidden": "output_2", "overlap": "output_3"}
TARGETS = {"CPU": ([], 80), "emulator": (["--soc", "SM8650"], 30)}


class Denoiser(nn.Module):
    """Takes one hop of samples and the state. Returns the previous hop, denoised, and the next state."""

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("window", torch.hann_window(SIZE).sqrt())
        self.encoder = nn.Linear(BINS, HIDDEN)
        self.gru = nn.GRU(HIDDEN, HIDDEN, batch_first=True)
        self.decoder = nn.Linear(HIDDEN, BINS)

    def analyze(self, samples: Tensor) -> Tensor:
        return torch.stft(samples, SIZE, HOP, window=self.window, center=False, return_complex=True).mT

    def clean(self, spectrum: Tensor, hidden: Tensor | None) -> tuple[Tensor, Tensor]:
        features = torch.log10(spectrum.abs().square() + 1e-9) / 4
        mixed, next_hidden = self.gru(self.encoder(features).relu(), hidden)
        return spectrum * self.decoder(mixed).sigmoid(), next_hidden

    def forward(self, samples: Tensor, history: Tensor, hidden: Tensor, overlap: Tensor) -> tuple[Tensor, ...]:
        spectrum, hidden = self.clean(self.analyze(torch.cat([history, samples], 1)), hidden)
        frame = torch.fft.irfft(spectrum[:, 0]) * self.window
        return overlap + frame[:, :HOP], samples, hidden, frame[:, HOP:]


def initial_state() -> list[Tensor]:
    return [torch.zeros(1, HOP), torch.zeros(1, 1, HIDDEN), torch.zeros(1, HOP)]


def vowels(count: int, frames: int) -> tuple[Tensor, Tensor]:
    """Synthetic speech, made of harmonics of a gliding pitch, and a copy of it with noise added."""
    time = torch.arange(frames * HOP) / RATE
    pitch = (100 + 150 * torch.rand(count, 1)) * (1 + 0.1 * torch.sin(5 * time))
    phase = 2 * math.pi * pitch.cumsum(1) / RATE
    syllables = torch.sin(20 * time + 6 * torch.rand(count, 1)).relu()
    voice = 0.3 * syllables * sum(torch.sin(k * phase) / k for k in range(1, 9))
    return voice, voice + 0.05 * torch.randn_like(voice)


def train(model: Denoiser, steps: int) -> None:
    optimizer = torch.optim.Adam(model.parameters(), 5e-3)
    for _ in range(steps):
        voice, noisy = vowels(8, 16)
        cleaned, _ = model.clean(model.analyze(noisy), None)
        optimizer.zero_grad()
        (cleaned - model.analyze(voice)).abs().square().mean().backward()
        optimizer.step()


@torch.no_grad()
def stream(model: Denoiser, frames: Tensor) -> Tensor:
    state, results = initial_state(), []
    for frame in frames:
        result, *state = model(frame[None], *state)
        results.append(result)
    return torch.cat(results)


def decibels(expected: Tensor, actual: Tensor) -> float:
    return float(10 * torch.log10(expected.double().square().sum() / (expected - actual).double().square().sum()))


def run(*words: object) -> None:
    command = [str(word) for word in words]
    print(f"\n$ {shlex.join(command)}", flush=True)
    subprocess.run(command, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hexcast", type=Path, default=ROOT / "build" / "hexcast")
    parser.add_argument("--folder", type=Path, default=ROOT / "build" / "denoiser", help="where the files go")
    options = parser.parse_args()
    hexcast, folder = options.hexcast.resolve(), options.folder
    folder.mkdir(parents=True, exist_ok=True)

    torch.manual_seed(0)
    model = Denoiser()
    train(model, 60)
    source, data = folder / "denoiser.pt2", folder / "noisy.safetensors"
    torch.export.save(torch.export.export(model.eval(), (0.1 * torch.randn(1, HOP), *initial_state())), source)

    voice, noisy = (signal.view(FRAMES, HOP) for signal in vowels(1, FRAMES))
    noisy[:10] = 0
    noisy[-10:] = torch.sin(2 * math.pi * 440 * torch.arange(10 * HOP) / RATE).view(10, HOP)
    save_file({"samples": noisy}, data)
    expected = stream(model, noisy)
    before, after = decibels(voice[10:-12], noisy[10:-12]), decibels(voice[10:-12], expected[11:-11])
    lines = [f"The model raises the signal-to-noise ratio from {before:.1f} to {after:.1f} dB."]

    states = [word for name, output in STATES.items() for word in ("--state", f"{name}={output}")]
    for place, (flags, least) in TARGETS.items():
        program, results = folder / f"{place}.hxp", folder / f"{place}.safetensors"
        run(hexcast, "compile", source, "-o", program, *states, *flags)
        report = json.loads(subprocess.check_output([hexcast, "inspect", program, "--json"]))
        if flags and (report["npu_partitions"], report["npu_mac_share"]) != (1, 1):
            raise SystemExit("The network is not one NPU graph.")
        run(hexcast, "run", program, "--input", data, "-o", results)
        actual = load_file(results)["output_0"]
        # The tone is loud enough to hide any error in the speech.
        score = min(decibels(expected, actual), decibels(expected[:-12], actual[:-12]))
        if not score >= least:
            raise SystemExit(f"On the {place}, the program matches PyTorch at only {score:.1f} dB.")
        lines.append(f"On the {place}, {FRAMES} frames match PyTorch at {score:.1f} dB.")
    print("", *lines, sep="\n")


if __name__ == "__main__":
    main()
