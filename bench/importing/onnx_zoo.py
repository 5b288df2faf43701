"""Compiles the zoo from ONNX, as both of PyTorch's exporters write it, and compares that with compiling its .pt2.

Exits 1 unless each is right at 80 dB, is one NPU graph with no CPU node, and takes at most 5% more simulated cycles and
CPU time. A file that gives the same graph as the .pt2 is neither timed nor simulated.
"""

import argparse
import functools
import json
import re
import statistics
import sys
import tempfile
import time
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors.numpy import load_file

ROOT = Path(__file__).parents[2]
sys.path += [str(ROOT / "tests/cases"), str(ROOT / "python")]

from check import hexcast, sqnr_db  # noqa: E402

from hexcast import Program, load  # noqa: E402

EXPORTERS = ("torchscript", "dynamo")
PARTS = ("cpu", "npu")
MIN_DB = 80
MOST_RATIO = 1.05
ROUNDS = 25


def export(folder: Path) -> None:
    import torch
    from case import write_case
    from zoo import CASES

    torch.manual_seed(0)
    model, inputs = CASES[folder.name]()
    names = write_case(folder, model, inputs)
    for exporter in EXPORTERS:
        with warnings.catch_warnings(action="ignore"):
            path = folder / f"{exporter}.onnx"
            torch.onnx.export(model, inputs, path, input_names=names, dynamo=exporter == "dynamo", verbose=False)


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

    binary: str
    model: Path
    scratch: Path

    def __post_init__(self) -> None:
        self.program = self.scratch / f"{self.model.stem}.hxp"
        self.data = self.model.with_name("inputs.safetensors")
        self.command("compile", self.model, "-o", self.program, "--no-verify")
        self.graph = canonical_graph(self.command("inspect", self.program, "--graph")["methods"][0]["graph"])

    def command(self, *arguments: object) -> dict[str, Any]:
        return dict(json.loads(hexcast(self.binary, *arguments, "--json")))

    def score_db(self) -> float:
        result = self.scratch / "result.safetensors"
        self.command("run", self.program, "--input", self.data, "-o", result)
        actual = load_file(result)
        return min(
            sqnr_db(y, actual[name]) for name, y in load_file(self.model.with_name("expected.safetensors")).items()
        )

    def cycles(self, soc: str) -> float:
        """Infinite unless the model is whole on the NPU."""
        report = self.command("compile", self.model, "-o", self.scratch / "npu.hxp", "--soc", soc, "--no-verify")
        return report["estimated_cycles"] if report["npu_partitions"] == 1 and not report["cpu_nodes"] else float("inf")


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


def compare(folder: Path, args: argparse.Namespace) -> bool:
    """Prints a row of the table."""
    cells, passed = [folder.name], True
    with tempfile.TemporaryDirectory() as scratch:
        base = Compiled(args.binary, folder / "model.pt2", Path(scratch))
        base_cycles = functools.cache(base.cycles)
        for exporter in EXPORTERS:
            ours = Compiled(args.binary, folder / f"{exporter}.onnx", Path(scratch))
            score, is_same = ours.score_db(), ours.graph == base.graph
            ratios = {}
            if not is_same and "cpu" in args.only:
                ratios["cpu"] = time_ratio(ours, base)
            if not is_same and "npu" in args.only:
                ratios["npu"] = ours.cycles(args.soc) / base_cycles(args.soc)
            cells.append(f"{score:.0f}")
            cells += [f"{ratios[part]:.3f}" if part in ratios else "same" if is_same else "" for part in PARTS]
            passed &= score >= MIN_DB and all(ratio <= MOST_RATIO for ratio in ratios.values())
    print(f"| {' | '.join(cells)} |{'' if passed else ' FAIL'}", flush=True)
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help="default: the whole zoo")
    parser.add_argument("--binary", default=str(ROOT / "build/hexcast"))
    parser.add_argument("--cache", type=Path, default=ROOT / "build/bench-onnx", help="where the exports are kept")
    parser.add_argument("--soc", default="SM8650")
    parser.add_argument("--only", nargs="*", choices=PARTS, default=PARTS, help="what to measure, besides accuracy")
    args = parser.parse_args()
    if not args.models:
        from zoo import CASES

        args.models = list(CASES)
    print(f"| Model | {' | '.join(f'{name}: dB | CPU time | Cycles' for name in EXPORTERS)} |\n|---|{'--:|' * 6}")
    results = []
    for folder in (args.cache / name for name in args.models):
        if not (folder / f"{EXPORTERS[-1]}.onnx").exists():
            export(folder)
        results.append(compare(folder, args))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
