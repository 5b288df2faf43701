"""`make example NAME=whisper`: the encoder of openai/whisper-tiny, with its log-mel front end inside.

espeak-ng speaks a few sentences. Transformers transcribes them from its own features, and PyTorch's decoder then from
the program's. The example fails unless the transcripts are the same.
"""

import argparse
import json
import subprocess
import wave
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from transformers import WhisperForConditionalGeneration, WhisperProcessor
from transformers.modeling_outputs import BaseModelOutput

from denoiser import ROOT, decibels, run

NAME = "openai/whisper-tiny"
RATE, SIZE, HOP, SECONDS = 16000, 400, 160, 30
TEXT = "The weather is fine today. Please turn on the light in the kitchen, and call my brother at seven."
TARGETS = {"CPU": [], "emulator": ["--soc", "SM8650", "--no-verify"]}


class Listener(nn.Module):
    def __init__(self, encoder: nn.Module, filters: Tensor) -> None:
        super().__init__()
        self.encoder = encoder
        self.register_buffer("filters", filters)

    def forward(self, samples: Tensor) -> Tensor:
        spectrum = torch.stft(samples, SIZE, HOP, window=torch.hann_window(SIZE), return_complex=True)
        bands = (self.filters @ spectrum[..., :-1].abs() ** 2).clamp(min=1e-10).log10()
        return self.encoder((torch.maximum(bands, bands.max() - 8) + 4) / 4).last_hidden_state


def speak(path: Path) -> Tensor:
    """The text as synthesized speech at 16 kHz, padded with silence."""
    subprocess.run(["espeak-ng", "-v", "en-us", "-s", "140", "-w", path, TEXT], check=True)
    with wave.open(str(path)) as file:
        rate = file.getframerate()
        speech = torch.frombuffer(bytearray(file.readframes(file.getnframes())), dtype=torch.int16) / 32768
    length = len(speech) * RATE // rate
    speech = torch.fft.irfft(torch.fft.rfft(speech, norm="forward"), length, norm="forward")
    return nn.functional.pad(speech, (0, RATE * SECONDS - length))[None]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hexcast", type=Path, default=ROOT / "build" / "hexcast")
    parser.add_argument("--folder", type=Path, default=ROOT / "build" / "whisper", help="where the files go")
    parser.add_argument("--on", nargs="+", choices=TARGETS, default=["CPU"], help="the emulator takes minutes")
    options = parser.parse_args()
    hexcast, folder = options.hexcast.resolve(), options.folder
    folder.mkdir(parents=True, exist_ok=True)

    torch.set_grad_enabled(False)
    processor = WhisperProcessor.from_pretrained(NAME)
    model = WhisperForConditionalGeneration.from_pretrained(NAME).eval()

    def transcribe(features: Tensor) -> str:
        tokens = model.generate(encoder_outputs=BaseModelOutput(features), language="en", task="transcribe")
        return str(processor.decode(tokens[0], skip_special_tokens=True)).strip()

    samples, source, data = speak(folder / "speech.wav"), folder / "listener.pt2", folder / "speech.safetensors"
    save_file({"samples": samples}, data)
    bands = processor(samples[0].numpy(), sampling_rate=RATE, return_tensors="pt").input_features
    expected = model.get_encoder()(bands).last_hidden_state
    transcript = transcribe(expected)
    lines = [f"PyTorch: {transcript}"]

    filters = torch.tensor(processor.feature_extractor.mel_filters.T, dtype=torch.float32).contiguous()
    listener = Listener(model.get_encoder(), filters)
    torch.export.save(torch.export.export(listener, (0.1 * torch.randn_like(samples),)), source)
    agree = True
    for place in options.on:
        program, results = folder / f"{place}.hxp", folder / f"{place}.safetensors"
        run(hexcast, "compile", source, "-o", program, *TARGETS[place])
        report = json.loads(subprocess.check_output([hexcast, "inspect", program, "--json"]))
        if TARGETS[place] and report["npu_partitions"] != 1:
            raise SystemExit("The encoder is not one NPU graph.")
        run(hexcast, "run", program, "--input", data, "-o", results)
        features = load_file(results)["output_0"]
        heard = transcribe(features)
        agree &= heard == transcript
        lines.append(f"{place}, at {decibels(expected, features):.1f} dB: {heard}")
    print("", *lines, sep="\n")
    if not agree or not transcript:
        raise SystemExit("The transcripts differ, or are empty.")


if __name__ == "__main__":
    main()
