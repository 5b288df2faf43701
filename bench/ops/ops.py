"""Times single ops in hexcast, eager PyTorch and ONNX Runtime, and lists them with hexcast's worst gap first.

The cases are in tables/, a file for each area. Exits 1 if a result differs from PyTorch's, or if a run of all the cases
misses an op of src/ir/op.h.
"""

import argparse
import importlib
import json
import re
import statistics
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from pathlib import Path

import numpy as np

from bench import ROOT, cache, exports, pages
from bench.command import hexcast
from bench.measures import MIN_FP32_DB
from bench.ops.formula import Case
from bench.speed import measuring
from bench.speed.runtimes import Hexcast, Infer, Inputs, OnnxRuntime

PEERS = ("PyTorch", "ONNX Runtime")
# No program for the CPU computes these: a partition or a plug-in, a mark for autodiff, and two forms made for the NPU.
NOT_COMPUTED = {"opaque", "detach", "space_to_depth", "depth_to_space"}
NOTICEABLE_MS = 0.05
MIN_SPEED = 0.9
MIN_16_BIT_DB = 35
MIN_QUANTIZED_DB = 15  # without VNNI, ONNX Runtime's sums saturate, and it scores about 17


@dataclass
class Trial:
    """A case, its files and its figures."""

    table: str
    case: Case
    folder: Path = field(init=False)
    own_ms: dict[int, float] = field(default_factory=dict)  # by thread count
    peer_ms: dict[tuple[str, int], float] = field(default_factory=dict)  # 0 if the peer failed
    failure: str = ""

    @property
    def stem(self) -> str:
        return self.case.name.replace("/", ".")

    @property
    def program(self) -> Path:
        return cache.scratch("ops") / f"{self.stem}.hxp"

    @property
    def key(self) -> str:
        return cache.key_of(self.case, Path(__file__).with_name("eager.py"), cache.versions("torch", "onnxruntime"))

    def export(self) -> None:
        def write(folder: Path) -> None:
            from bench.ops import eager

            eager.export(self.case, folder)

        try:
            self.folder = cache.folder(f"ops/{self.stem}", self.key, write)
        except Exception as failure:
            self.failure = f"PyTorch cannot export it: {str(failure)[:300]}"

    def peers_ms(self, threads: int) -> list[float]:
        return [self.peer_ms.get((peer, threads), 0) for peer in PEERS]

    def speed(self, threads: int) -> float:
        return min(filter(None, self.peers_ms(threads)), default=np.nan) / self.own_ms[threads]

    def worst_speed(self) -> float:
        """Over the thread counts at which the op is slow enough to notice, if there are any."""
        noticed = [threads for threads, ms in self.own_ms.items() if ms > NOTICEABLE_MS]
        return min(self.speed(threads) for threads in noticed or self.own_ms)

    def is_noticeable(self) -> bool:
        return max(self.own_ms.values()) > NOTICEABLE_MS

    def is_gap(self) -> bool:
        return self.is_noticeable() and self.worst_speed() < MIN_SPEED


def select(words: list[str]) -> list[Trial]:
    return [
        Trial(table.stem, case)
        for table in sorted(Path(__file__).with_name("tables").glob("*.py"))
        for case in importlib.import_module(f"bench.ops.tables.{table.stem}").CASES
        if not words or any(word == table.stem or re.match(word, case.name) for word in words)
    ]


def min_sqnr_db(case: Case) -> float:
    if case.precision != "fp32":
        return MIN_QUANTIZED_DB
    return MIN_16_BIT_DB if "float16" in repr(case) or "half" in case.formula else MIN_FP32_DB


def median_ms(trial: Trial, load: Callable[[Inputs, list[np.ndarray]], Infer], seconds: float) -> float:
    """Raises RuntimeError if the result is wrong."""
    names = exports.input_names(trial.folder) + ["train.scale"] * trial.case.trains
    inputs, expected = measuring.read_case(trial.folder, names)
    infer = load(inputs, expected)
    if not (score := measuring.lowest_sqnr_db(expected, infer())) >= min_sqnr_db(trial.case):
        raise RuntimeError(f"the result differs from PyTorch's: {score:.1f} dB")
    if not seconds:
        return np.nan
    measuring.time_calls(infer, seconds / 4)
    return statistics.median(measuring.time_calls(infer, seconds))


def time_peer(trial: Trial, peer: str, threads: int, seconds: float) -> float:
    if peer == "PyTorch":
        from bench.ops import eager

        return median_ms(trial, lambda *_: eager.load(trial.case, threads), seconds)
    try:
        return median_ms(trial, partial(OnnxRuntime().load, trial.folder / "model.onnx", threads), seconds)
    except Exception:  # the case has no ONNX form, or ONNX Runtime has no kernel for it, or computes something else
        return 0


def time_peers(trials: list[Trial], args: argparse.Namespace) -> None:
    """One peer at a time, so that the other's threads are asleep."""
    for threads in args.threads:
        for peer in PEERS:
            for trial in trials:
                name = f"times/ops/{trial.stem}.{peer}.{threads}"
                if args.peers == "time" or cache.load(name, trial.key) is None:
                    cache.store(name, trial.key, time_peer(trial, peer, threads, args.seconds))
                trial.peer_ms[peer, threads] = cache.load(name, trial.key)


def time_hexcast(trial: Trial, runtime: Hexcast, args: argparse.Namespace) -> None:
    try:
        flags = ["--train=*", "--loss=model"] if trial.case.trains else []
        measuring.compile_case(trial.folder, trial.case.precision, trial.program, *flags)
        for threads in args.threads:
            load = partial(runtime.load, trial.program, threads, name=trial.case.method)
            trial.own_ms[threads] = median_ms(trial, load, args.seconds)
    except RuntimeError as failure:
        trial.failure = str(failure)


def name_steps(trial: Trial) -> str:
    """The time that each kind of step takes in one call on one thread, in microseconds."""
    inputs, trace = trial.folder / "inputs.safetensors", trial.program.with_suffix(".json")
    flags = [f"--method={trial.case.method}", "--runs=1", "--threads=1"]
    hexcast("bench", trial.program, "--input", inputs, *flags, "--trace", trace)
    totals: Counter[str] = Counter()
    for event in json.loads(trace.read_text())["traceEvents"]:
        if event["ph"] == "X":
            totals[event["args"]["kernel"]] += event["dur"]
    return ", ".join(f"{kernel} {time:.0f}" for kernel, time in totals.items())


def missed_ops(trials: list[Trial]) -> set[str]:
    ops = set(re.findall(r'X\(\w+, +\d+, "(\w+)"', (ROOT / "src/ir/op.h").read_text()))
    for trial in trials:
        for method in hexcast("inspect", trial.program, "--graph")["methods"]:
            ops -= set(re.findall(r"= (\w+)\(", method["graph"]))
    return ops - NOT_COMPUTED


def print_table(trials: list[Trial], args: argparse.Namespace) -> None:
    titles = [title for threads in args.threads for title in (f"Microseconds on {threads}", "Speed")]
    print(f"Cells hold hexcast / {' / '.join(PEERS)}. The speed is relative to the faster peer.\n")
    rows = []
    for trial in sorted(trials, key=lambda trial: (not trial.is_noticeable(), np.nan_to_num(trial.worst_speed()))):
        cells = []
        for threads, own_ms in trial.own_ms.items():
            times = (f"{1000 * ms:.0f}" if ms else "-" for ms in (own_ms, *trial.peers_ms(threads)))
            cells += [" / ".join(times), f"{trial.speed(threads):.2f}"]
        if trial.is_gap() or not args.gaps:
            rows.append([trial.case.name, *cells, f"`{trial.case}`", *([name_steps(trial)] if args.steps else [])])
    print(pages.table(["Case", *titles, "What", *["Steps"] * args.steps], rows))
    gaps = sum(trial.is_gap() for trial in trials)
    print(f"\n{gaps} of {len(trials)} cases take over {1000 * NOTICEABLE_MS:.0f} microseconds at under {MIN_SPEED}.\n")


def publish(trials: list[Trial], threads: list[int]) -> None:
    """A row for each table, over the cases that are slow enough to notice."""
    noticeable, rows = list(filter(Trial.is_noticeable, trials)), []
    for table, group in groupby(noticeable, lambda trial: trial.table):
        members = sorted(group, key=Trial.worst_speed)
        gaps = [f"`{trial.case.name}` {trial.worst_speed():.2f}" for trial in members if trial.is_gap()]
        means = [f"{statistics.geometric_mean(trial.speed(n) for trial in members):.2f}" for n in threads]
        rows.append([table, len(members), *means, len(gaps), ", ".join(gaps[:5])])
    titles = [f"Mean speed-up on {n}" for n in threads]
    pages.publish("ops", pages.table(["Table", "Cases", *titles, f"Under {MIN_SPEED}", "The worst of those"], rows))


def report_failures(trials: list[Trial]) -> bool:
    for trial in trials:
        if trial.failure:
            print(f"{trial.case.name}: {trial.failure}", file=sys.stderr)
    return any(trial.failure for trial in trials)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "cases", nargs="*", help="tables, or regular expressions for the start of a name (default: all)"
    )
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--seconds", type=float, default=0.04, help="how long each runtime runs each case")
    parser.add_argument(
        "--peers",
        choices=["time", "reuse", "skip"],
        default="time",
        help="reuse: time the peers only where the cache has no figure. skip: never, so PyTorch is not imported",
    )
    parser.add_argument("--prepare", action="store_true", help="only export the cases")
    parser.add_argument("--check", action="store_true", help="check the results, but time nothing")
    parser.add_argument("--gaps", action="store_true", help="list only the cases in which hexcast is behind")
    parser.add_argument("--steps", action="store_true", help="name the steps that run each listed case")
    args = parser.parse_args()
    if args.check:
        args.seconds, args.peers, args.threads = 0, "skip", args.threads[-1:]
    return args


def main() -> int:
    args = parse_arguments()
    measuring.keep_freed_memory()
    if not (trials := select(args.cases)):
        sys.exit(f"no table or case matches {args.cases}")
    for trial in trials:
        trial.export()
    if args.prepare:
        return report_failures(trials)
    runtime = Hexcast()
    for trial in trials:
        if not trial.failure:
            time_hexcast(trial, runtime, args)
    passed = [trial for trial in trials if not trial.failure]
    if args.peers != "skip":
        time_peers(passed, args)
    if not args.check:
        print_table(passed, args)
    if report_failures(trials):
        return 1
    if not args.cases and (missed := missed_ops(passed)):
        sys.exit(f"no case reaches these ops: {', '.join(sorted(missed))}")
    if args.peers != "skip":
        publish(passed, args.threads)
    return 0


if __name__ == "__main__":
    sys.exit(main())
