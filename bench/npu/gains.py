"""Prints how many times fewer simulated cycles a model takes with --tune, and with native ports, than by default."""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file, save_file

from measure import TARGET, Bench

MODELS = ["resnet18", "mobilenet_v3", "ssdlite", "deit_tiny"]


def row(bench: Bench, model: str, precision: str) -> str:
    case = bench.case(model)

    def compile_with(calibration: Path, *flags: str) -> Any:
        command: list[str | Path] = [bench.build / "hexcast", "compile", case / "model.pt2", *TARGET, "--no-verify"]
        command += ["-o", bench.cache / "gains.hxp", "--save-config", bench.cache / "gains.json", "--no-cache"]
        command += ["--precision", precision, "--calib", calibration, "--json", *flags]
        return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)

    nchw, nhwc = case / "calibration.safetensors", bench.cache / "gains.safetensors"
    save_file({name: np.ascontiguousarray(x.transpose(0, 2, 3, 1)) for name, x in load_file(nchw).items()}, nhwc)
    default = compile_with(nchw)["estimated_cycles"]
    tuned = compile_with(nchw, "--tune", "300")
    native = compile_with(nhwc, "--port", "channels-last", "--port", "fp16" if precision == "fp16" else "quantized")
    if not tuned["tuning"]["complete"]:
        print(f"the search for {model} {precision} ran out of time", file=sys.stderr)
    gains = (f"{default / report['estimated_cycles']:.2f}" for report in (tuned, native))
    return f"| {model} {precision} | {default / 1000:,.0f} | {' | '.join(gains)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS, help="image models of the benchmark beside the peers")
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--cases", type=Path, default=Path("build/zoo"), help="holds a folder for each model")
    parser.add_argument("--cache", type=Path, default=Path("build/npu-cache"), help="for the programs")
    args = parser.parse_args()
    args.cache.mkdir(parents=True, exist_ok=True)
    bench = Bench(args.build, args.cases, args.cache, wheel=Path(), limit_s=0)
    print("| Model | Thousand cycles | `--tune 300` | Native ports |\n|---|--:|--:|--:|")
    for model in args.models:
        for precision in ("fp16", "w8a8"):
            print(row(bench, model, precision), flush=True)


if __name__ == "__main__":
    main()
