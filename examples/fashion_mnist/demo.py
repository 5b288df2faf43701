"""`make demo`: compiles a classifier to 8 bits for a Snapdragon 8 Gen 3, and runs it on Qualcomm's emulator.

It needs no PyTorch: classifier.pt2 is committed, and train.py is what made it.
"""

import argparse
import json
import os
import platform
import shlex
import subprocess
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

import fashion_mnist

ROOT = Path(__file__).resolve().parents[2]
MODEL = Path(__file__).with_name("classifier.pt2")
CALIBRATION_IMAGES = 256


def run(*words: str | Path) -> None:
    command = [os.path.relpath(word) if isinstance(word, Path) else word for word in words]
    print(f"\n$ {shlex.join(command)}", flush=True)
    if status := subprocess.run([words[0], *command[1:]], check=False).returncode:
        raise SystemExit(status)


def why_no_emulator(hexcast: Path) -> str | None:
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        return "Qualcomm makes it only for x86-64 Linux"
    error = json.loads(subprocess.run([hexcast, "doctor", "--json"], capture_output=True).stdout).get("error")
    return error["message"] if error and error["code"] == "qnn_missing" else None


def classify(hexcast: Path, program: Path, images: Path, *flags: str | Path) -> np.ndarray:
    logits = program.with_suffix(".safetensors")
    run(hexcast, "compile", MODEL, "-o", program, *flags)
    run(hexcast, "run", program, "--input", images, "-o", logits)
    return load_file(logits)["output_0"].argmax(axis=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=500, help="how many test images to classify")
    parser.add_argument("--hexcast", type=Path, default=ROOT / "build" / "hexcast")
    parser.add_argument("--folder", type=Path, default=ROOT / "build" / "demo", help="where the files go")
    options = parser.parse_args()
    hexcast, folder = options.hexcast.resolve(), options.folder

    folder.mkdir(parents=True, exist_ok=True)
    test, calibration = folder / "test.npy", folder / "calibration.npy"
    images, labels = fashion_mnist.load("test", options.images)
    np.save(test, images)
    np.save(calibration, fashion_mnist.load("train", CALIBRATION_IMAGES)[0])

    target, place = ["--soc", "SM8650", "--require-npu"], "for SM8650, on the HTP emulator"
    if reason := why_no_emulator(hexcast):
        print(f"There is no HTP emulator here, so the 8-bit program runs on the CPU: {reason}.")
        target, place = [], "on the CPU"

    exact = classify(hexcast, folder / "fp32.hxp", test)
    quantized = classify(hexcast, folder / "w8a8.hxp", test, *target, "--precision", "w8a8", "--calib", calibration)
    print(f"\nAccuracy on {len(labels)} Fashion-MNIST test images")
    print(f"  {np.mean(exact == labels):.1%}  fp32 on the CPU")
    print(f"  {np.mean(quantized == labels):.1%}  w8a8 {place}")
    print(f"The two give the same class for {np.sum(exact == quantized)} of them.")


if __name__ == "__main__":
    main()
