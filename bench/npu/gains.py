"""Measures how many times fewer simulated cycles a model takes with --tune, and with native ports, than by default."""

import argparse
import sys
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file, save_file

from bench import cache, pages
from bench.command import hexcast
from bench.npu import sdk
from bench.npu.cells import Cell

MODELS = ["resnet18", "mobilenet_v3", "ssdlite", "deit_tiny"]


def row(model: str, precision: str) -> list[str]:
    cell, scratch = Cell(model, precision), cache.scratch("tuning")

    def compile_with(calibration: Path, *more: str) -> Any:
        files = [cell.case() / "model.pt2", "-o", scratch / "model.hxp", "--save-config", scratch / "config.json"]
        flags = ["--precision", precision, "--calib", calibration, "--no-verify", *more]
        return hexcast("compile", *files, *sdk.TARGET, *flags)

    nchw, nhwc = cell.calibration(), scratch / "nhwc.safetensors"
    save_file({name: np.ascontiguousarray(x.transpose(0, 2, 3, 1)) for name, x in load_file(nchw).items()}, nhwc)
    default = compile_with(nchw)["estimated_cycles"]
    tuned = compile_with(nchw, "--tune", "300")
    native = compile_with(nhwc, "--port", "channels-last", "--port", "fp16" if precision == "fp16" else "quantized")
    if not tuned["tuning"]["complete"]:
        print(f"the search for {model} {precision} ran out of time", file=sys.stderr)
    gains = (f"{default / report['estimated_cycles']:.2f}" for report in (tuned, native))
    return [f"{model} {precision}", f"{default / 1000:,.0f}", *gains]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS, help="image models of the benchmark beside the peers")
    rows = (row(model, precision) for model in parser.parse_args().models for precision in ("fp16", "w8a8"))
    table = pages.table(["Model", "Thousand cycles", "`--tune 300`", "Native ports"], rows)
    pages.publish("tuning", table, names_processor=False)


if __name__ == "__main__":
    main()
