"""Compiles the zoo from ONNX, as both of PyTorch's exporters write it, and compares that with compiling its .pt2.

Exits 1 unless each is right at 80 dB, is one NPU graph with no CPU node, and takes at most 5% more simulated cycles and
CPU time. A model whose files give the same graph as its .pt2 is neither timed nor simulated.
"""

import argparse
import functools
import importlib
import math
import re
import statistics
import sys
import time
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors.numpy import load_file

from bench import cache, exports, pages
from bench.command import hexcast
from bench.measures import MIN_FP32_DB, sqnr_db
from hexcast import Program, load

EXPORTERS = ("torchscript", "dynamo")
SOC = "SM8650"
MOST_RATIO = 1.05
ROUNDS = 25


def onnx_files(name: str) -> list[Path]:
    case = exports.case(name)

    def export(folder: Path) -> None:
        import torch

        (model, inputs), names = exports.build("zoo", name), exports.input_names(case)
        for exporter in EXPORTERS:
            with warnings.catch_warnings(action="ignore"):
                path = folder / f"{exporter}.onnx"
                torch.onnx.export(model, inputs, path, input_names=names, dynamo=exporter == "dynamo", verbose=False)

    folder = cache.folder(f"onnx/{name}", cache.key_of(exports.model_key(case), cache.versions("onnx")), export)
    return [folder / f"{exporter}.onnx" for exporter in EXPORTERS]


def canonical_graph(text: str) -> list[int]:
    """A hash of each node's op, attributes, type and operands. It ignores names, the order of nodes, and numbers."""
    hashes: dict[str, int] = {}
    nodes = []
    for name, node in re.findall(r"^(%\d+)[^=\n]* = (.*?)(?:  # .*)?$", text, re.M):
        node = re.sub(r"^(constant|input) .*:", r"\1", node)
        hashes[name] = hash(re.sub(r"%\d+", lambda operand: str(hashes.get(operand[0])), node))
        if node.split()[0] != "constant":
            nodes.append(hashes[name])
    return sorted(nodes)


@dataclass
class Compiled:
    """One file of one model, compiled for the CPU and for the NPU."""

    model: Path
    case: Path

    def __post_init__(self) -> None:
        self.program, self.data = cache.scratch("onnx") / f"{self.model.stem}.hxp", self.case / "inputs.safetensors"
        hexcast("compile", self.model, "-o", self.program, "--no-verify")
        self.graph = canonical_graph(hexcast("inspect", self.program, "--graph")["methods"][0]["graph"])

    def score_db(self) -> float:
        result = self.program.with_suffix(".safetensors")
        hexcast("run", self.program, "--input", self.data, "-o", result)
        actual = load_file(result)
        return min(sqnr_db(y, actual[name]) for name, y in load_file(self.case / "expected.safetensors").items())

    @functools.cached_property
    def cycles(self) -> int:
        flags = ("--soc", SOC, "--no-verify")
        report = hexcast("compile", self.model, "-o", self.program.with_name("npu.hxp"), *flags)
        if report["npu_partitions"] != 1 or report["cpu_nodes"]:
            sys.exit(f"{self.model} is not one NPU graph")
        return int(report["estimated_cycles"])


def call_seconds(program: Program, inputs: dict[str, Any]) -> float:
    start = time.process_time()
    program(**inputs)
    return time.process_time() - start


def time_ratio(ours: Compiled, base: Compiled) -> float:
    """The median ratio of processor time, on one thread, over calls that take turns."""
    inputs = load_file(base.data)
    with load(ours.program, threads=1) as first, load(base.program, threads=1) as second:
        seconds = [[call_seconds(program, inputs) for program in (first, second)] for _ in range(ROUNDS)]
    return statistics.median(a / b for a, b in seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help="default: the whole zoo")
    parser.add_argument("--prepare", action="store_true", help="only export the models")
    args = parser.parse_args()
    files = {name: onnx_files(name) for name in args.models or importlib.import_module("zoo").CASES}
    if args.prepare:
        return
    scores, rows, ratios = [], [], []
    for name, paths in files.items():
        case = exports.case(name)
        base, *others = (Compiled(path, case) for path in (case / "model.pt2", *paths))
        scores += [each.score_db() for each in others]
        print(name, *(f"{score:.0f} dB" for score in scores[-len(others) :]), file=sys.stderr)
        if any(each.graph != base.graph for each in others):
            columns = [each.cycles / base.cycles for each in others], [time_ratio(each, base) for each in others]
            rows.append([f"`{name}`", *(", ".join(f"{ratio:.3f}" for ratio in column) for column in columns)])
            ratios += [*columns[0], *columns[1]]
    summary = (
        f"All {len(scores)} files score {math.floor(min(scores))} dB or more against PyTorch. "
        f"Of the {len(files)} models, {len(files) - len(rows)} give the same graph as their `.pt2`."
    )
    pages.publish("onnx", summary, pages.table(["Model", f"Simulated cycles on {SOC}, fp16", "Processor time"], rows))
    if min(scores) < MIN_FP32_DB or max(ratios, default=0) > MOST_RATIO:
        sys.exit(f"a file is under {MIN_FP32_DB} dB, or costs over {MOST_RATIO} times as much as its .pt2")


if __name__ == "__main__":
    main()
