"""Times hexcast, ONNX Runtime and ExecuTorch with XNNPACK, taking turns on the same models, and checks their outputs.

Prints a Markdown table for each precision and thread count. Exits 1 if hexcast's float32 output is under 80 dB.
"""

import argparse
import json
import statistics
import subprocess
import sys
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from measuring import MIN_FP32_DB, compile_case, read_case, table_head, table_row
from runtimes import Hexcast, Inputs
from worker import Job, Worker

MODELS = "mobilenet_v2 mobilenet_v3 efficientnet_b0 resnet18 resnet50 convnext_tiny vit_b_16 distilbert"
PEERS = {"ONNX Runtime": "onnx", "ExecuTorch": "pte"}
ZOO_SCRIPT = Path(__file__).parents[2] / "tests/cases/zoo.py"
TURN_SECONDS = 0.12


@dataclass
class Case:
    name: str
    inputs: Inputs  # in the model's order
    expected: list[np.ndarray]
    gflop: float
    files: dict[str, Path]  # by runtime


@dataclass
class Figures:
    first_ms: float
    sqnr_db: float
    times_ms: list[float] = field(default_factory=list)
    peak_mb: float = 0

    @property
    def median_ms(self) -> float:
        return statistics.median(self.times_ms)


def prepare(name: str, precision: str, args: argparse.Namespace) -> Case:
    """Compiles the model. It is exported, and converted for the peers, only the first time."""
    folder, stem = args.cases / name, args.cache / f"{name}.{precision}"
    files = {peer: Path(f"{stem}.{suffix}") for peer, suffix in PEERS.items()}
    facts_file = Path(f"{stem}.json")
    if not (folder / "model.pt2").exists():
        subprocess.run([sys.executable, ZOO_SCRIPT, args.cases, name], check=True, stdout=sys.stderr)
    if not facts_file.exists():
        convert: list[str | Path] = [sys.executable, Path(__file__).with_name("peers.py"), folder, precision, stem]
        subprocess.run(convert, check=True, stdout=sys.stderr)
    facts = json.loads(facts_file.read_text())

    program = Path(f"{stem}.hxp")
    compile_case(args.build, folder, precision, program)
    return Case(
        name,
        *read_case(folder, facts["inputs"]),
        facts["gflop"],
        {"hexcast": program} | {peer: path for peer, path in files.items() if path.exists()},
    )


def measure(case: Case, threads: int, args: argparse.Namespace) -> dict[str, Figures]:
    with ExitStack() as stack:
        workers = {}
        for runtime, path in case.files.items():
            try:
                job = Job(runtime, args.build, path, threads, case.inputs, case.expected)
                workers[runtime] = stack.enter_context(closing(Worker(job)))
            except RuntimeError as failure:
                if runtime == "hexcast":
                    raise
                print(f"{runtime} cannot run {case.name}: {failure}", file=sys.stderr)
        figures = {name: Figures(each.first_ms, each.sqnr_db) for name, each in workers.items()}
        for _ in range(args.rounds):
            for runtime, worker in workers.items():
                figures[runtime].times_ms += worker.take_turn(TURN_SECONDS)
        for runtime, worker in workers.items():
            figures[runtime].peak_mb = worker.peak_mb()
    return figures


def speedup(figures: dict[str, Figures]) -> float | None:
    peers_ms = [figures[peer].median_ms for peer in PEERS if peer in figures]
    return min(peers_ms) / figures["hexcast"].median_ms if peers_ms else None


def print_row(*cells: str) -> None:
    print(table_row(*cells), flush=True)


def print_figures(case: Case, figures: dict[str, Figures], peak_gflops: float) -> None:
    def trio(name: str, digits: int) -> str:
        runtimes = ["hexcast", *PEERS]
        return " / ".join(f"{getattr(figures[r], name):.{digits}f}" if r in figures else "-" for r in runtimes)

    ratio, own_ms = speedup(figures), figures["hexcast"].median_ms
    print_row(
        case.name,
        trio("median_ms", 2 if own_ms < 10 else 1),
        f"{ratio:.2f}" if ratio else "-",
        f"{case.gflop / (own_ms / 1000) / peak_gflops:.0%}",
        trio("first_ms", 0),
        trio("peak_mb", 0),
        trio("sqnr_db", 1),
    )


def run_table(cases: list[Case], threads: int, peak_gflops: float, args: argparse.Namespace) -> float:
    """Returns hexcast's lowest SQNR."""
    titles = ["model", "median ms", "speed-up", "of fp32 peak", "load + first ms", "peak MB", "SQNR dB"]
    print(table_head(*titles))
    results = []
    for case in cases:
        results.append(measure(case, threads, args))
        print_figures(case, results[-1], threads * peak_gflops)
    if ratios := [ratio for ratio in map(speedup, results) if ratio]:
        print_row("geometric mean", "", f"**{statistics.geometric_mean(ratios):.2f}**", "", "", "", "")
    return float(np.min([figures["hexcast"].sqnr_db for figures in results]))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS.split(), help=f"default: {MODELS}")
    parser.add_argument("--build", type=Path, default=Path("build"), help="holds hexcast and libhexcast_bench.so")
    parser.add_argument("--cases", type=Path, default=Path("build/zoo"), help="holds a folder for each model")
    parser.add_argument("--cache", type=Path, default=Path("build/bench-cache"), help="for the converted models")
    parser.add_argument("--precision", nargs="+", choices=["fp32", "w8a8"], default=["fp32", "w8a8"])
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--rounds", type=int, default=7, help="how many turns each runtime gets")
    args = parser.parse_args()
    args.build = args.build.resolve()
    args.cache.mkdir(parents=True, exist_ok=True)

    peak_gflops = Hexcast(args.build).peak_gflops()
    print(f"One core's peak is {peak_gflops:.0f} GFLOP/s. Cells hold hexcast / {' / '.join(PEERS)}.")
    print("The speed-up is over the faster peer. The share of peak counts a direct convolution's operations.")
    is_accurate = True
    for precision in args.precision:
        cases = [prepare(name, precision, args) for name in args.models]
        for threads in args.threads:
            print(f"\n{precision}, {threads} thread{'s' if threads > 1 else ''}:\n")
            lowest_db = run_table(cases, threads, peak_gflops, args)
            is_accurate &= precision != "fp32" or lowest_db >= MIN_FP32_DB
    return 0 if is_accurate else 1


if __name__ == "__main__":
    sys.exit(main())
