"""Times single ops in hexcast, eager PyTorch and ONNX Runtime, and lists them with hexcast's worst gap first.

The cases are in tables/, a file for each area. Exits 1 if a result differs from PyTorch's, or if a run of all the cases
misses an op of src/ir/op.h.
"""

import argparse
import importlib
import json
import re
import statistics
import subprocess
import sys
import tempfile
import zlib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[2]
sys.path += [str(ROOT / "bench/speed"), str(ROOT / "tests/cases")]

import numpy as np  # noqa: E402

import measuring  # noqa: E402
from formula import Case  # noqa: E402
from results import mean_cell, publish  # noqa: E402
from runtimes import Hexcast, Infer, Inputs, OnnxRuntime  # noqa: E402

PEERS = ("PyTorch", "ONNX Runtime")
# No program for the CPU computes these: a partition or a plug-in, a mark for autodiff, and two forms made for the NPU.
NOT_COMPUTED = {"opaque", "detach", "space_to_depth", "depth_to_space"}
NOTICEABLE_MS = 0.05
MIN_SPEED = 0.9
MIN_16_BIT_DB = 35
MIN_QUANTIZED_DB = 15  # without VNNI, ONNX Runtime's sums saturate, and it scores about 17


@dataclass
class Trial:
    """A case, its files and its figures. The folder's name changes with the case, so stale files are never used."""

    table: str
    case: Case
    folder: Path
    program: Path
    # The inputs' names, and each peer's time under a key such as "PyTorch 2". A peer that failed has None.
    facts: dict[str, Any] = field(default_factory=dict)
    own_ms: dict[int, float] = field(default_factory=dict)  # by thread count
    failure: str = ""

    def export(self) -> None:
        if (path := self.folder / "facts.json").exists():
            self.facts = json.loads(path.read_text())
            return
        import eager

        try:
            self.note("inputs", eager.export(self.case, self.folder))
        except Exception as failure:
            self.failure = f"PyTorch cannot export it: {str(failure)[:300]}"

    def note(self, key: str, fact: Any) -> None:
        self.facts[key] = fact
        (self.folder / "facts.json").write_text(json.dumps(self.facts))

    def peers_ms(self, threads: int) -> list[float | None]:
        return [self.facts.get(f"{peer} {threads}") for peer in PEERS]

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


def select(args: argparse.Namespace, programs: Path) -> list[Trial]:
    trials = []
    for table in sorted(Path(__file__).with_name("tables").glob("*.py")):
        for case in importlib.import_module(f"tables.{table.stem}").CASES:
            if not args.cases or any(word == table.stem or re.match(word, case.name) for word in args.cases):
                stem = f"{case.name.replace('/', '.')}-{zlib.crc32(repr(case).encode()):08x}"
                trials.append(Trial(table.stem, case, args.cache / stem, programs / f"{stem}.hxp"))
    return trials


def min_sqnr_db(case: Case) -> float:
    if case.precision != "fp32":
        return MIN_QUANTIZED_DB
    return MIN_16_BIT_DB if "float16" in repr(case) or "half" in case.formula else measuring.MIN_FP32_DB


def median_ms(trial: Trial, load: Callable[[Inputs, list[np.ndarray]], Infer], seconds: float) -> float:
    """Raises RuntimeError if the result is wrong."""
    inputs, expected = measuring.read_case(trial.folder, trial.facts["inputs"])
    infer = load(inputs, expected)
    if not (score := measuring.lowest_sqnr_db(expected, infer())) >= min_sqnr_db(trial.case):
        raise RuntimeError(f"the result differs from PyTorch's: {score:.1f} dB")
    if not seconds:
        return np.nan
    measuring.time_calls(infer, seconds / 4)
    return statistics.median(measuring.time_calls(infer, seconds))


def time_peer(trial: Trial, peer: str, threads: int, seconds: float) -> float | None:
    if peer == "PyTorch":
        import eager

        return median_ms(trial, lambda *_: eager.load(trial.case, threads), seconds)
    try:
        return median_ms(trial, partial(OnnxRuntime().load, trial.folder / "model.onnx", threads), seconds)
    except Exception:  # the case has no ONNX form, or ONNX Runtime has no kernel for it, or computes something else
        return None


def time_peers(trials: list[Trial], args: argparse.Namespace) -> None:
    """One peer at a time, so that the other's threads are asleep."""
    for threads in args.threads:
        for peer in PEERS:
            for trial in trials:
                if (key := f"{peer} {threads}") not in trial.facts or args.peers == "time":
                    trial.note(key, time_peer(trial, peer, threads, args.seconds))


def run_hexcast(args: argparse.Namespace, *words: str | Path) -> str:
    return subprocess.run([args.build / "hexcast", *words], check=True, capture_output=True, text=True).stdout


def time_hexcast(trial: Trial, runtime: Hexcast, args: argparse.Namespace) -> None:
    try:
        flags = ["--train=*", "--loss=model"] if trial.case.trains else []
        measuring.compile_case(args.build, trial.folder, trial.case.precision, trial.program, *flags)
        for threads in args.threads:
            load = partial(runtime.load, trial.program, threads, name=trial.case.method)
            trial.own_ms[threads] = median_ms(trial, load, args.seconds)
    except RuntimeError as failure:
        trial.failure = str(failure)


def name_steps(trial: Trial, args: argparse.Namespace) -> str:
    """The time that each kind of step takes in one call on one thread, in microseconds."""
    inputs, trace = trial.folder / "inputs.safetensors", trial.program.with_suffix(".json")
    flags = [f"--method={trial.case.method}", "--runs=1", "--threads=1"]
    run_hexcast(args, "bench", trial.program, "--input", inputs, *flags, "--trace", trace)
    totals: Counter[str] = Counter()
    for event in json.loads(trace.read_text())["traceEvents"]:
        if event["ph"] == "X":
            totals[event["args"]["kernel"]] += event["dur"]
    return ", ".join(f"{kernel} {time:.0f}" for kernel, time in totals.items())


def missed_ops(trials: list[Trial], args: argparse.Namespace) -> set[str]:
    ops = set(re.findall(r'X\(\w+, +\d+, "(\w+)"', (ROOT / "src/ir/op.h").read_text()))
    for trial in trials:
        ops -= set(re.findall(r"= (\w+)\(", run_hexcast(args, "inspect", trial.program, "--graph")))
    return ops - NOT_COMPUTED


def print_table(trials: list[Trial], args: argparse.Namespace) -> None:
    titles = [title for threads in args.threads for title in (f"Microseconds on {threads}", "Speed")]
    print(f"Cells hold hexcast / {' / '.join(PEERS)}. The speed is relative to the faster peer.\n")
    print(measuring.table_head("Case", *titles, "What", *["Steps"] * args.steps))
    for trial in sorted(trials, key=lambda trial: (not trial.is_noticeable(), np.nan_to_num(trial.worst_speed()))):
        cells = []
        for threads, own_ms in trial.own_ms.items():
            times = (f"{1000 * ms:.0f}" if ms else "-" for ms in (own_ms, *trial.peers_ms(threads)))
            cells += [" / ".join(times), f"{trial.speed(threads):.2f}"]
        if trial.is_gap() or not args.gaps:
            steps = [name_steps(trial, args)] if args.steps else []
            print(measuring.table_row(trial.case.name, *cells, f"`{trial.case}`", *steps))
    gaps = sum(trial.is_gap() for trial in trials)
    print(f"\n{gaps} of {len(trials)} cases take over {1000 * NOTICEABLE_MS:.0f} microseconds at under {MIN_SPEED}.")


def format_summary(trials: list[Trial], args: argparse.Namespace) -> str:
    """A row for each table, over the cases that are slow enough to notice."""
    means = [f"Mean speed on {threads}" for threads in args.threads]
    lines = [measuring.table_head("Table", "Cases", *means, f"Under {MIN_SPEED}", "The worst of those")]
    for table, group in groupby(filter(Trial.is_noticeable, trials), lambda trial: trial.table):
        members = sorted(group, key=Trial.worst_speed)
        gaps = [f"`{trial.case.name}` {trial.worst_speed():.2f}" for trial in members if trial.is_gap()]
        means = [mean_cell(trial.speed(threads) for trial in members) for threads in args.threads]
        lines.append(measuring.table_row(table, str(len(members)), *means, str(len(gaps)), ", ".join(gaps[:5])))
    return "\n".join(lines)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "cases", nargs="*", help="tables, or regular expressions for the start of a name (default: all)"
    )
    parser.add_argument("--build", type=Path, default=Path("build"), help="holds hexcast and libhexcast_bench.so")
    parser.add_argument("--cache", type=Path, default=Path("build/bench-ops"), help="for exports and peers' times")
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--seconds", type=float, default=0.04, help="how long each runtime runs each case")
    parser.add_argument(
        "--peers",
        choices=["time", "reuse", "skip"],
        default="time",
        help="reuse: time the peers only where the cache has no figure. skip: never, so PyTorch is not imported",
    )
    parser.add_argument("--check", action="store_true", help="export the cases and check the results, but time nothing")
    parser.add_argument("--gaps", action="store_true", help="list only the cases in which hexcast is behind")
    parser.add_argument("--steps", action="store_true", help="name the steps that run each listed case")
    parser.add_argument("--programs", type=Path, help="keep the compiled programs in this folder")
    parser.add_argument("--page", type=Path, help="a page, such as docs/cpu-speed.md, whose summary is replaced")
    args = parser.parse_args()
    args.build = args.build.resolve()
    if args.check:
        args.seconds, args.peers, args.threads = 0, "skip", args.threads[-1:]
    return args


def main() -> int:
    args = parse_arguments()
    measuring.keep_freed_memory()
    with tempfile.TemporaryDirectory() as scratch:
        (programs := args.programs or Path(scratch)).mkdir(parents=True, exist_ok=True)
        if not (trials := select(args, programs)):
            sys.exit(f"no table or case matches {args.cases}")
        for trial in trials:
            trial.export()
        runtime = Hexcast(args.build)
        for trial in trials:
            if not trial.failure:
                time_hexcast(trial, runtime, args)
        passed = [trial for trial in trials if not trial.failure]
        if args.peers != "skip":
            time_peers(passed, args)
        if not args.check:
            print_table(passed, args)
        if args.page and not args.check:
            publish("Ops by table", format_summary(passed, args), args.page)
        failures = [f"{trial.case.name}: {trial.failure}" for trial in trials if trial.failure]
        if not args.cases and (missed := missed_ops(passed, args)):
            failures.append(f"no case reaches these ops: {', '.join(sorted(missed))}")
    print(*failures, sep="\n", file=sys.stderr)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
