"""Compiles models with hexcast, ExecuTorch and ONNX Runtime on the same QNN libraries, and compares simulated cycles.

Prints Markdown tables. Each result is kept as it ends, and measured again only when its contender, model or libraries
change.
"""

import argparse
import math
import re
import statistics
import sys
from collections.abc import Callable
from pathlib import Path

from measure import FLOAT_ONLY, HELD_OUT, ROOT, SUFFIXES, ZOO, Bench, Cell, Figures

PEERS = ["executorch", "onnxruntime"]

Row = dict[str, Figures]  # by contender, of those that were measured
Rows = dict[str, Row]  # by model and precision


def compiled(row: Row, contender: str) -> Figures | None:
    figures = row.get(contender)
    return figures if figures and not figures.failure else None


def whole(row: Row, contender: str) -> Figures | None:
    """Cycles can be compared only where the whole model is on the NPU, since the CPU's work has none."""
    figures = compiled(row, contender)
    return figures if figures and figures.graphs and not figures.cpu_nodes else None


def port_sizes(ports: list[str]) -> list[tuple[str, int]]:
    """Each port's direction and dtype, and its elements. A reshape makes no difference to a port's bytes."""
    parts = (port.rstrip("]").partition("[") for port in ports)
    return sorted((kind, math.prod(map(int, re.findall(r"\d+", dims)))) for kind, _, dims in parts)


def speed(row: Row) -> float | None:
    """The better peer's cycles over ours, of the peers whose graph has the same ports."""
    ours, peers = whole(row, "hexcast"), [whole(row, peer) for peer in PEERS]
    theirs = [
        figures.cycles for figures in peers if figures and ours and port_sizes(figures.ports) == port_sizes(ours.ports)
    ]
    return min(theirs) / ours.cycles if ours and theirs else None


def compile_speed(row: Row) -> float | None:
    ours, theirs = compiled(row, "hexcast"), compiled(row, "executorch")
    return theirs.cpu_s / ours.cpu_s if ours and theirs else None


def cycles(row: Row, contender: str) -> str:
    if figures := whole(row, contender):
        return f"{figures.cycles / 1000:,.0f}"
    return "split" if compiled(row, contender) else "fails" if contender in row else "?"


def seconds(row: Row, contender: str) -> str:
    figures = compiled(row, contender)
    return f"{figures.cpu_s:.{1 if figures.cpu_s < 10 else 0}f}" if figures else "-"


def table(rows: Rows) -> list[str]:
    lines = [
        "| Model | hexcast | ExecuTorch | ONNX Runtime | Speed | SQNR, dB | Compile, s |",
        "|---|--:|--:|--:|--:|--:|---|",
    ]
    for name, row in rows.items():
        ratio, ours = speed(row), compiled(row, "hexcast")
        cells = [
            *(cycles(row, contender) for contender in SUFFIXES),
            f"{ratio:.2f}" if ratio else "-",
            f"{ours.sqnr_db:.1f}" if ours and ours.sqnr_db is not None else "?",
            " / ".join(seconds(row, contender) for contender in SUFFIXES),
        ]
        lines.append(f"| {name} | {' | '.join(cells)} |")
    return lines


def summary(subject: str, rows: Rows, ratio_of: Callable[[Row], float | None]) -> str:
    ratios = {name: ratio for name, row in rows.items() if (ratio := ratio_of(row))}
    if not ratios:
        return f"- {subject}: not measured."
    mean, worst = statistics.geometric_mean(ratios.values()), min(ratios, key=ratios.__getitem__)
    return (
        f"- {subject}: **{mean:.3g}** in the geometric mean of {len(ratios)} cases, "
        f"and {ratios[worst]:.3g} at worst ({worst})."
    )


def section(title: str, rows: Rows) -> str:
    summaries = [
        summary("Speed over the better peer", rows, speed),
        summary("Speed of compiling, over ExecuTorch", rows, compile_speed),
    ]
    return "\n".join([f"### {title}", "", *summaries, "", *table(rows), ""])


def replace_results(page: Path, results: str) -> None:
    before, heading, rest = page.read_text().partition("## Results\n")
    if not heading:
        sys.exit(f"{page} has no section named Results")
    _, next_heading, after = rest.partition("\n## ")
    page.write_text(f"{before}{heading}\n{results}{next_heading}{after}")


def measure(cells: list[Cell], verifies: bool) -> None:
    """Verifying is slow, so it waits until everything is compiled."""
    for cell in cells:
        figures = cell.kept()
        if not figures or (figures.ran_out_of_time and figures.wall_s < cell.bench.limit_s):
            print(f"compiling {cell.model} {cell.precision} with {cell.contender}", file=sys.stderr)
            cell.compile()
    for cell in cells if verifies else []:
        figures = cell.kept()
        if cell.contender == "hexcast" and figures and not figures.failure and figures.sqnr_db is None:
            print(f"verifying {cell.model} {cell.precision}", file=sys.stderr)
            cell.verify(figures)


def kept_rows(cells: list[Cell]) -> Rows:
    rows: Rows = {}
    for cell in cells:
        row = rows.setdefault(f"{cell.model} {cell.precision}", {})
        if figures := cell.kept():
            row[cell.contender] = figures
            if figures.failure:
                print(f"{cell.contender} fails on {cell.model} {cell.precision}: {figures.failure}", file=sys.stderr)
    return rows


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=ZOO + HELD_OUT, help="default: the zoo and the held-out models")
    parser.add_argument("--precision", nargs="+", choices=["fp16", "w8a8"], default=["fp16", "w8a8"])
    parser.add_argument("--measure", nargs="*", choices=SUFFIXES, default=SUFFIXES, help="the rest show what is kept")
    parser.add_argument("--no-sqnr", action="store_true", help="run nothing on the emulator")
    parser.add_argument("--limit", type=float, default=1200, help="seconds for each compile")
    parser.add_argument("--build", type=Path, default=Path("build"), help="holds hexcast and recorder/")
    parser.add_argument("--cases", type=Path, default=Path("build/zoo"), help="holds a folder for each model")
    parser.add_argument("--cache", type=Path, default=Path("build/npu-cache"), help="for logs and results")
    parser.add_argument("--page", type=Path, help="a page, such as docs/peers.md, whose Results section is replaced")
    return parser.parse_args()


def main() -> None:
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
        if precision == "fp16" or model not in FLOAT_ONLY
        for contender in SUFFIXES
    ]
    measure([cell for cell in cells if cell.contender in args.measure], not args.no_sqnr)

    groups = {
        "The zoo": kept_rows([cell for cell in cells if cell.model not in HELD_OUT]),
        "Held-out models": kept_rows([cell for cell in cells if cell.model in HELD_OUT]),
    }
    results = "\n".join(section(title, rows) for title, rows in groups.items() if rows)
    print(results, end="")
    if args.page:
        replace_results(args.page, results)


if __name__ == "__main__":
    main()
