"""Times hexcast, ONNX Runtime and ExecuTorch with XNNPACK, taking turns on the same models, and checks their outputs.

Prints a Markdown table for each precision. Exits 1 if hexcast's float32 output is under 80 dB.
"""

import argparse
import json
import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import Any

from measuring import MIN_FP32_DB, compile_case, table_head, table_row
from results import (
    Results,
    Row,
    add_common_arguments,
    figures_cell,
    mean_cell,
    publish,
    speedup,
    times_cell,
    times_title,
)
from runtimes import ExecuTorch, Hexcast, OnnxRuntime
from worker import Job, Maker, measure, start_workers

MODELS = "mobilenet_v2 mobilenet_v3 efficientnet_b0 resnet18 resnet50 convnext_tiny vit_b_16 distilbert"
SUFFIXES = {"hexcast": "hxp", "ONNX Runtime": "onnx", "ExecuTorch": "pte"}
RUNTIMES = list(SUFFIXES)
ZOO_SCRIPT = Path(__file__).parents[2] / "tests/cases/zoo.py"


def prepare(name: str, precision: str, args: argparse.Namespace) -> dict[str, Any]:
    """Compiles the model, and returns its facts. It is exported, and converted for the peers, only the first time."""
    folder, stem = args.cases / name, args.cache / f"{name}.{precision}"
    facts_file = Path(f"{stem}.json")
    if not (folder / "model.pt2").exists():
        subprocess.run([sys.executable, ZOO_SCRIPT, args.cases, name], check=True, stdout=sys.stderr)
    if not facts_file.exists():
        convert: list[str | Path] = [sys.executable, Path(__file__).with_name("peers.py"), folder, precision, stem]
        subprocess.run(convert, check=True, stdout=sys.stderr)
    compile_case(args.build, folder, precision, Path(f"{stem}.hxp"))
    return json.loads(facts_file.read_text())


def measure_afresh(name: str, precision: str, input_names: list[str], threads: int, args: argparse.Namespace) -> Row:
    """In new processes, so that the load time and the peak memory are those of a first model."""
    files = {runtime: args.cache / f"{name}.{precision}.{suffix}" for runtime, suffix in SUFFIXES.items()}
    makers: list[Maker] = [partial(Hexcast, args.build), OnnxRuntime, ExecuTorch]
    with start_workers(
        {each: make for each, make in zip(RUNTIMES, makers, strict=True) if files[each].exists()}
    ) as workers:
        return measure(workers, Job(args.cases / name, input_names, files, threads), args.rounds)


def run_table(precision: str, results: Results, args: argparse.Namespace) -> float:
    """Returns hexcast's lowest SQNR."""
    peak_gflops = args.threads[0] * Hexcast(args.build).peak_gflops()
    titles = [title for threads in args.threads for title in (times_title(threads), "Speed-up")]
    lines, table = [table_head("Model", *titles, "Of peak", "Load + first, ms", "Peak MB", "SQNR, dB")], []
    for name in args.models:
        facts = prepare(name, precision, args)
        run = partial(measure_afresh, name, precision, facts["inputs"], args=args)
        table.append(rows := [results.get(f"{name} {precision} {n}", partial(run, n)) for n in args.threads])
        times = [cell for row in rows for cell in (times_cell(row, RUNTIMES), f"{speedup(row):.2f}")]
        share = 1000 * facts["gflop"] / rows[0]["hexcast"].median_ms / peak_gflops
        more = [figures_cell(rows[0], RUNTIMES, *how) for how in (("first_ms", 0), ("peak_mb", 0), ("sqnr_db", 1))]
        lines.append(table_row(name, *times, f"{share:.0%}", *more))
        print(lines[-1], file=sys.stderr)
    means = [cell for column in zip(*table, strict=True) for cell in ("", mean_cell(map(speedup, column)))]
    publish(precision, "\n".join([*lines, table_row("Geometric mean", *means, "", "", "", "")]), args.page)
    return min(row["hexcast"].sqnr_db for rows in table for row in rows)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS.split(), help=f"default: {MODELS}")
    parser.add_argument("--cases", type=Path, default=Path("build/zoo"), help="holds a folder for each model")
    parser.add_argument("--precision", nargs="+", choices=["fp32", "w8a8"], default=["fp32", "w8a8"])
    add_common_arguments(parser, "build/bench-cache")
    args = parser.parse_args()
    args.build = args.build.resolve()
    args.cache.mkdir(parents=True, exist_ok=True)

    print(f"Cells hold {' / '.join(RUNTIMES)}. The speed-up is over the faster peer.\n")
    results = Results(args.cache / "results.json", args.resume)
    lowest_db = {precision: run_table(precision, results, args) for precision in args.precision}
    return 0 if lowest_db.get("fp32", MIN_FP32_DB) >= MIN_FP32_DB else 1


if __name__ == "__main__":
    sys.exit(main())
