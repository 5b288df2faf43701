"""Compiles the zoo for SM8650 with hexcast, ExecuTorch and ONNX Runtime on the same QNN libraries, and compares.

Prints Markdown tables, and whether each target is met: exits 1 if one is missed. Each result is kept as it ends, and
measured again only when its contender, model or libraries change.
"""

import argparse
import io
import statistics
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path

from measure import ROOT, SUFFIXES, Bench, Cell, Figures

# The quickest first.
QUANTIZED = "resnet18 mobilenet_v2 mobilenet_v3 efficientnet_b0 deeplab_v3 resnet50 inception_v3 convnext_tiny vit_b_16"
FLOAT_ONLY = "llama_prefill distilbert swin_t recurrent whisper_encoder text_recognizer"
PEERS = ["executorch", "onnxruntime"]
DDR_TOLERANCE = 1.02
OUTSIDE_PREPARE_SPEEDUP = 10

Row = dict[str, Figures]  # by contender, of those that were measured
Rows = dict[str, Row]  # by model and precision


def compiled(row: Row, contender: str) -> Figures | None:
    figures = row.get(contender)
    return figures if figures and not figures.failure else None


def is_whole(figures: Figures) -> bool:
    return figures.graphs == 1 and figures.cpu_nodes == 0


def outside_prepare_s(figures: Figures) -> float:
    return figures.cpu_s - figures.prepare_cpu_s


def rounded(number: float) -> str:
    return f"{number:.{2 if number < 10 else 1 if number < 100 else 0}f}"


def seconds(number: float) -> str:
    return f"{number:.{1 if number < 10 else 0}f}"


def sqnr(figures: Figures) -> str:
    if figures.sqnr_db is not None:
        return f"{figures.sqnr_db:.1f}"
    return "fails" if figures.run_failure else "?"


GRAPH_COLUMNS: dict[str, Callable[[Figures], str]] = {
    "NPU graphs + CPU nodes": lambda f: f"{f.graphs}+{f.cpu_nodes}" if f.cpu_nodes else str(f.graphs),
    "DDR, MB": lambda f: rounded(f.ddr_bytes / 1e6),
    "Spill, MB": lambda f: rounded(f.spill_bytes / 1e6) if f.spill_bytes else "0",
    "File, MB": lambda f: f"{f.file_bytes / 1e6:.1f}",
    "SQNR, dB": sqnr,
}
COST_COLUMNS: dict[str, Callable[[Figures], str]] = {
    "CPU s outside prepare": lambda f: seconds(outside_prepare_s(f)),
    "CPU s in prepare": lambda f: seconds(f.prepare_cpu_s),
    "Peak MB": lambda f: f"{f.peak_mb:.0f}",
}


def print_table(rows: Rows, columns: dict[str, Callable[[Figures], str]]) -> None:
    def entry(row: Row, contender: str, text: Callable[[Figures], str]) -> str:
        figures = compiled(row, contender)
        return text(figures) if figures else "-" if contender in row else "?"

    print(f"\n| Model | {' | '.join(columns)} |\n{'|---' * (len(columns) + 1)}|")
    for name, row in rows.items():
        cells = (" / ".join(entry(row, contender, text) for contender in SUFFIXES) for text in columns.values())
        print(f"| {name} | {' | '.join(cells)} |")


def print_failures(rows: Rows) -> None:
    print()
    for name, row in rows.items():
        for contender, figures in row.items():
            if figures.failure:
                print(f"- {contender} does not compile {name}: {figures.failure}")
            elif figures.run_failure:
                print(f"- {contender} does not run {name}: {figures.run_failure}")


def partition_ratios(rows: Rows) -> dict[str, float]:
    """Ours over the fewest of a peer that put anything on the NPU."""
    ratios = {}
    for name, row in rows.items():
        theirs = [figures.graphs for peer in PEERS if (figures := compiled(row, peer)) and figures.graphs]
        if theirs and "hexcast" in row:
            ratios[name] = (row["hexcast"].graphs or float("inf")) / min(theirs)
    return ratios


def ddr_ratios(rows: Rows) -> dict[str, float]:
    """Ours over the better peer's, where both are whole and have the same ports."""
    ratios = {}
    for name, row in rows.items():
        ours = compiled(row, "hexcast")
        if not ours or not is_whole(ours):
            continue
        peers = (compiled(row, peer) for peer in PEERS)
        if theirs := [f.ddr_bytes for f in peers if f and is_whole(f) and f.ports == ours.ports]:
            ratios[name] = ours.ddr_bytes / min(theirs)
    return ratios


def speedups(rows: Rows, cost: Callable[[Figures], float]) -> dict[str, float]:
    pairs = {name: (compiled(row, "hexcast"), compiled(row, "executorch")) for name, row in rows.items()}
    return {name: cost(theirs) / cost(ours) for name, (ours, theirs) in pairs.items() if ours and theirs}


def judge(target: str, ratios: dict[str, float], passes: Callable[[float], bool]) -> bool:
    if not ratios:
        print(f"- Not measured: {target}.")
        return True
    misses = [f"{name} ({ratio:.3g})" for name, ratio in ratios.items() if not passes(ratio)]
    least, mean, most = min(ratios.values()), statistics.geometric_mean(ratios.values()), max(ratios.values())
    spread = f"{least:.3g} to {most:.3g} in {len(ratios)} cases, geometric mean {mean:.3g}"
    summary = spread if len(ratios) > 1 else f"{mean:.3g}"
    print(
        f"- {'MISSED' if misses else 'Met'}: {target}: {summary}.", *(["Missed on", ", ".join(misses)] * bool(misses))
    )
    return not misses


def judge_targets(rows: Rows) -> bool:
    print()
    ddr = ddr_ratios(rows)
    mean_ddr = {"the mean": statistics.geometric_mean(ddr.values())} if ddr else {}
    verdicts = [
        judge("no more partitions than a peer", partition_ratios(rows), lambda ratio: ratio <= 1),
        judge("DDR bytes within 2% of the better peer's", ddr, lambda ratio: ratio <= DDR_TOLERANCE),
        judge("fewer DDR bytes in the geometric mean", mean_ddr, lambda ratio: ratio < 1),
        judge("a faster compile than ExecuTorch's", speedups(rows, lambda f: f.cpu_s), lambda ratio: ratio > 1),
        judge(
            f"{OUTSIDE_PREPARE_SPEEDUP} times faster outside prepare",
            speedups(rows, outside_prepare_s),
            lambda ratio: ratio >= OUTSIDE_PREPARE_SPEEDUP,
        ),
    ]
    return all(verdicts)


def report(rows: Rows) -> bool:
    print("Cells hold hexcast / ExecuTorch / ONNX Runtime. `-` did not compile, and `?` was not measured.")
    print_table(rows, GRAPH_COLUMNS)
    print_table(rows, COST_COLUMNS)
    print_failures(rows)
    return judge_targets(rows)


def replace_results(page: Path, results: str) -> None:
    before, heading, rest = page.read_text().partition("## Results\n")
    if not heading:
        sys.exit(f"{page} has no section named Results")
    _, next_heading, after = rest.partition("\n## ")
    page.write_text(f"{before}{heading}\n{results}{next_heading}{after}")


def measure(cells: list[Cell], emulates: bool) -> None:
    """Emulating is slow, so it waits until everything is compiled."""
    for cell in cells:
        figures = cell.kept()
        if not figures or (figures.ran_out_of_time and figures.wall_s < cell.bench.limit_s):
            print(f"compiling {cell.model} {cell.precision} with {cell.contender}", file=sys.stderr)
            cell.compile()
    for cell in cells if emulates else []:
        figures = cell.kept()
        if figures and not figures.failure and figures.sqnr_db is None and not figures.run_failure:
            print(f"emulating {cell.model} {cell.precision} from {cell.contender}", file=sys.stderr)
            cell.emulate(figures)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=f"{QUANTIZED} {FLOAT_ONLY}".split(), help="default: the zoo")
    parser.add_argument("--precision", nargs="+", choices=["fp16", "w8a8"], default=["fp16", "w8a8"])
    parser.add_argument("--measure", nargs="*", choices=SUFFIXES, default=SUFFIXES, help="the rest show what is kept")
    parser.add_argument("--no-sqnr", action="store_true", help="run nothing on the emulator")
    parser.add_argument("--limit", type=float, default=1200, help="seconds for each compile and each run")
    parser.add_argument("--build", type=Path, default=Path("build"), help="holds hexcast and recorder/")
    parser.add_argument("--cases", type=Path, default=Path("build/zoo"), help="holds a folder for each model")
    parser.add_argument("--cache", type=Path, default=Path("build/npu-cache"), help="for programs, logs and results")
    parser.add_argument("--page", type=Path, help="a page, such as docs/peers.md, whose Results section is replaced")
    return parser.parse_args()


def main() -> int:
    args = parse_arguments()
    wheel = next(ROOT.glob(".venv/lib/*/site-packages/onnxruntime_qnn"), None)
    if not wheel:
        sys.exit("Qualcomm's libraries are missing: run `make setup`")
    bench = Bench(args.build.resolve(), args.cases.resolve(), args.cache.resolve(), wheel.resolve(), args.limit)
    bench.lay_out_sdk()
    cells = [
        Cell(bench, model, precision, contender)
        for precision in args.precision
        for model in args.models
        if precision == "fp16" or model in QUANTIZED.split()
        for contender in SUFFIXES
    ]
    measure([cell for cell in cells if cell.contender in args.measure], not args.no_sqnr)

    rows: Rows = {}
    for cell in cells:
        row = rows.setdefault(f"{cell.model} {cell.precision}", {})
        if figures := cell.kept():
            row[cell.contender] = figures
    with redirect_stdout(io.StringIO()) as results:
        all_met = report(rows)
    print(results.getvalue(), end="")
    if args.page:
        replace_results(args.page, results.getvalue())
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
