"""Trains a small detector, compiles it for camera frames, and compares its detections with PyTorch's."""

import argparse
import json
import statistics
import subprocess
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

import torchvision_ops
from model import MEAN, MIN_SCORE, STD, Detector, draw_scenes, normalize, train

ROOT = Path(__file__).resolve().parents[2]
FRAMES = ("--frame-input", "image", "--mean", ",".join(map(str, MEAN)), "--std", ",".join(map(str, STD)))
TARGETS = {
    "fp32 on the CPU": (),
    "fp16 on the emulator": ("--soc", "SM8650"),
    "w8a8 on the emulator": ("--soc", "SM8650", "--precision", "w8a8", "--calib", "calibration.safetensors"),
}


def prepare(folder: Path, frame_count: int) -> list[Tensor]:
    """Writes the model and its data, and returns PyTorch's detections for each frame."""
    torchvision_ops.define()
    detector = Detector(train(steps=200)).eval()
    frames = draw_scenes(frame_count)[0]
    images = normalize(frames).contiguous()
    torch.export.save(torch.export.export(detector, (images[:1].clone(),)), folder / "detector.pt2")
    save_file({"image": frames}, folder / "frames.safetensors")
    save_file({"image": draw_scenes(64)[0]}, folder / "calibration.safetensors")
    with torch.no_grad():
        return [detector(image[None]) for image in images]


def agreement(expected: list[Tensor], actual: list[Tensor]) -> dict[str, float]:
    """A detection is found again if the nearest box of its class overlaps it by more than half.

    The score of one that is lost has fallen at least as far as the threshold.
    """
    box_errors, score_errors = [], []
    for wanted, given in zip(expected, actual, strict=True):
        for row in wanted:
            alike = given[given[:, 5] == row[5]]
            sides = torch.minimum(alike[:, 2:4], row[2:4]) - torch.maximum(alike[:, :2], row[:2])
            shared = sides.clamp(min=0).prod(1)
            overlaps = shared / ((alike[:, 2:4] - alike[:, :2]).prod(1) + (row[2:4] - row[:2]).prod() - shared)
            if len(alike) and overlaps.max() > 0.5:
                errors = (alike[overlaps.argmax()] - row).abs()
                box_errors.append(float(errors[:4].max()))
                score_errors.append(float(errors[4]))
            else:
                score_errors.append(float(row[4]) - MIN_SCORE)
    return {
        "expected": sum(map(len, expected)),
        "found": len(box_errors),
        "extra": sum(map(len, actual)) - len(box_errors),
        "median_box_error": statistics.median(box_errors or [0]),
        "box_error": max(box_errors, default=0),
        "score_error": max(score_errors, default=0),
    }


def measure(hexcast: Path, folder: Path, flags: tuple[str, ...], expected: list[Tensor]) -> dict[str, Any]:
    def call(*words: str) -> Any:
        return json.loads(subprocess.check_output([hexcast, *words, "--json"], cwd=folder))

    report = call("compile", "detector.pt2", "-o", "detector.hxp", *FRAMES, *flags)
    result = call("run", "detector.hxp", "--input", "frames.safetensors", "-o", "detections.safetensors")
    rows = load_file(folder / "detections.safetensors")["output_0"]
    return agreement(expected, list(rows.split(result["outputs"][0]["lengths"]))) | {"report": report}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=100)
    parser.add_argument("--hexcast", type=Path, default=ROOT / "build" / "hexcast")
    parser.add_argument("--folder", type=Path, default=ROOT / "build" / "detector")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    expected = prepare(arguments.folder, arguments.frames)
    print(f"{len(expected)} frames, in {sum(len(rows) == 0 for rows in expected)} of which PyTorch finds nothing")
    for name, flags in TARGETS.items():
        result = measure(arguments.hexcast.resolve(), arguments.folder, flags, expected)
        print(
            f"{name}: {result['found']} of {result['expected']} detections and {result['extra']} more, "
            f"boxes off by {result['median_box_error']:.2g} px (median) and {result['box_error']:.2g} (most), "
            f"scores within {result['score_error']:.2g}, "
            f"NPU graphs: {result['report']['npu_partitions']}"
        )


if __name__ == "__main__":
    main()
