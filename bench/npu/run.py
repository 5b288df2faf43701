"""Compiles models with hexcast, ExecuTorch and ONNX Runtime on the same QNN libraries, and compares simulated cycles.

Each result is kept as it ends, and measured again only when its contender, model or libraries change. Exits 1 unless
hexcast puts every model on the NPU whole.
"""

import argparse
import math
import re
import subprocess
import sys
from collections.abc import Callable

from bench import ROOT, pages
from bench.command import measured
from bench.npu import sdk
from bench.npu.cells import FLOAT_ONLY, HELD_OUT, ZOO, Cell, Figures

PEERS = ["executorch", "onnxruntime"]
CONTENDERS = ["hexcast", *PEERS]
TUNED_ON = {"mobilevit"}  # held-out models that a rule was later written for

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
    return theirs.cpu_seconds / ours.cpu_seconds if ours and theirs else None


def cycles(row: Row, contender: str) -> str:
    if figures := whole(row, contender):
        return f"{figures.cycles / 1000:,.0f}"
    return "split" if compiled(row, contender) else "fails" if contender in row else "?"


def seconds(row: Row, contender: str) -> str:
    figures = compiled(row, contender)
    return f"{figures.cpu_seconds:.{1 if figures.cpu_seconds < 10 else 0}f}" if figures else "-"


def cells_of(row: Row) -> list[str]:
    ratio, ours = speed(row), compiled(row, "hexcast")
    return [
        *(cycles(row, contender) for contender in CONTENDERS),
        f"{ratio:.2f}" if ratio else "-",
        f"{ours.sqnr_db:.1f}" if ours and ours.sqnr_db is not None else "?",
        " / ".join(seconds(row, contender) for contender in CONTENDERS),
    ]


def publish(region: str, rows: Rows) -> None:
    def summary(subject: str, ratio_of: Callable[[Row], float | None]) -> str:
        return pages.summary(subject, {name: ratio for name, row in rows.items() if (ratio := ratio_of(row))})

    summaries = (
        summary("Speed over the better peer", speed),
        summary("Speed of compiling, over ExecuTorch", compile_speed),
    )
    header = ["Model", "hexcast", "ExecuTorch", "ONNX Runtime", "Speed-up", "SQNR, dB", "Compile, s"]
    pages.publish(region, "\n".join(summaries), pages.table(header, [[name, *cells_of(rows[name])] for name in rows]))


def measure_peer(peer: str, cells: list[Cell]) -> None:
    if missing := [f"{cell.model}:{cell.precision}" for cell in cells if cell.contender == peer and not cell.kept()]:
        command = [sys.executable, "-m", "bench.npu.peer", peer, *missing]
        subprocess.run(command, cwd=ROOT, env=sdk.environment(), check=True)


def measure_hexcast(cell: Cell, verifies: bool) -> None:
    """Times a compile without the check. The cycles are a default compile's, whose check may change the graph."""
    calibration = [] if cell.precision == "fp16" else ["--calib", cell.calibration()]
    command = ["compile", cell.case() / "model.pt2", "-o", cell.file("hxp"), *sdk.TARGET, "--threads", "1"]
    command += ["--precision", cell.precision, *calibration, "--no-cache"]
    try:
        if not (figures := cell.kept()) or figures.failure:
            print(f"compiling {cell.model} {cell.precision} with hexcast", file=sys.stderr)
            environment = sdk.environment() | sdk.recording_to(cell.file("graphs"))
            report, usage = measured(*command, "--no-verify", "--qnn", sdk.LIBRARIES, environment=environment)
            cell.keep(figures := cell.recorded(report["npu_partitions"], len(report["cpu_nodes"]), usage.cpu_seconds))
        if verifies and figures.sqnr_db is None:
            print(f"verifying {cell.model} {cell.precision}", file=sys.stderr)
            report, _ = measured(*command, "--qnn", sdk.wheel(), may_miss_floor=True)
            figures.graphs, figures.cpu_nodes = report["npu_partitions"], len(report["cpu_nodes"])
            figures.cycles, figures.sqnr_db = report["estimated_cycles"], report["sqnr_db"]
            cell.keep(figures)
    except RuntimeError as failure:
        cell.keep(Figures(failure=str(failure)))
    cell.file("hxp").unlink(missing_ok=True)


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
    parser.add_argument(
        "--measure", nargs="*", choices=CONTENDERS, default=CONTENDERS, help="the rest show what is kept"
    )
    parser.add_argument("--prepare", action="store_true", help="only export the models and measure the peers")
    parser.add_argument("--no-sqnr", action="store_true", help="run nothing on the emulator")
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    cells = [
        Cell(model, precision, contender)
        for precision in args.precision
        for model in args.models
        if precision == "fp16" or model not in FLOAT_ONLY
        for contender in CONTENDERS
    ]
    for peer in PEERS:
        if peer in args.measure:
            measure_peer(peer, cells)
    if args.prepare:
        return
    ours = [cell for cell in cells if cell.contender == "hexcast" and "hexcast" in args.measure]
    for cell in ours:
        measure_hexcast(cell, verifies=not args.no_sqnr)
    untuned = set(HELD_OUT) - TUNED_ON
    zoo = kept_rows([cell for cell in cells if cell.model not in untuned])
    held_out = kept_rows([cell for cell in cells if cell.model in untuned])
    for region, rows in (("npu-zoo", zoo), ("npu-held-out", held_out)):
        if rows:
            publish(region, rows)
    if behind := [name for name, row in (zoo | held_out).items() if ours and not whole(row, "hexcast")]:
        sys.exit(f"not whole on the NPU: {', '.join(behind)}")


if __name__ == "__main__":
    main()
