"""Prints how transformers at w8a16 fare on QCS6490 (HTP V68, no fp16), beside SM8650. Scores are from the emulator."""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file

ROOT = Path(__file__).parents[2]
sys.path += [str(ROOT / "bench/quantization"), str(ROOT / "tests/cases")]

import zoo  # noqa: E402

import cases  # noqa: E402

# How many test samples the emulator runs. DistilBERT gives only two numbers for each.
SAMPLES = {"dinov2": 2, "text_recognizer": 2, "distilbert": 8}
SOCS = ["SM8650", "QCS6490"]


def text_recognizer() -> cases.Case:
    model, _ = zoo.CASES["text_recognizer"]()
    return cases.Case(model, {"pixels": torch.randn(8, 3, 32, 128)}, {"pixels": torch.randn(8, 3, 32, 128)})


def hexcast(options: argparse.Namespace, *arguments: str | Path) -> Any:
    """The report. Exit status 3 only says that a score is low, which the table shows."""
    done = subprocess.run([options.hexcast, *arguments, "--json", "--threads=1"], stdout=subprocess.PIPE, check=False)
    if done.returncode not in (0, 3):
        sys.exit(done.returncode)
    return json.loads(done.stdout)


def row(options: argparse.Namespace, name: str, soc: str) -> str:
    folder, count = options.data / name, SAMPLES[name]
    program, test, results = (folder / f"older_chips.{suffix}" for suffix in ("hxp", "safetensors", "out.safetensors"))
    save_file({key: x[:count] for key, x in load_file(folder / "test.safetensors").items()}, test)
    flags = ["--soc", soc, "--precision=w8a16", *(f"--lowering={choice}" for choice in options.lowering)]
    flags += ["--calib", folder / "calibration.safetensors"]
    report = hexcast(options, "compile", folder / "model.pt2", "-o", program, *flags)
    hexcast(options, "run", program, "--input", test, "-o", results)
    expected = load_file(folder / "expected.safetensors")["output_0"][:count].double()
    error = load_file(results)["output_0"].reshape(expected.shape) - expected
    db = 10 * (expected.square().sum() / error.square().sum()).log10()
    cells = name, soc, report["npu_partitions"], len(report["cpu_nodes"]), count, f"{db:.1f} dB"
    return f"| {' | '.join(map(str, cells))} | {report['estimated_cycles'] / 1e6:.2f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(SAMPLES), help=f"default: all of {', '.join(SAMPLES)}")
    parser.add_argument("--soc", action="append", help=f"may be repeated; default: {' and '.join(SOCS)}")
    parser.add_argument("--lowering", action="append", default=[], help="NAME=VALUE, as for hexcast compile")
    parser.add_argument("--hexcast", type=Path, default=Path("build/hexcast"))
    parser.add_argument("--data", type=Path, default=Path("build/quantization"), help="holds a folder for each model")
    options = parser.parse_args()
    cases.CASES["text_recognizer"] = text_recognizer
    print("| Model | SoC | NPU graphs | CPU nodes | Samples | SQNR | Million cycles |\n|---|---|--:|--:|--:|--:|--:|")
    for name in options.models:
        if not (options.data / name / "expected.safetensors").exists():
            cases.prepare(name, options.data / name)
        for soc in options.soc or SOCS:
            print(row(options, name, soc), flush=True)


if __name__ == "__main__":
    main()
