"""The options, the saved figures and the tables' cells of the benchmarks that time whole models."""

import argparse
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict

from bench import cache
from bench.speed.worker import Figures

Row = dict[str, Figures]  # by runtime
Table = dict[str, dict[int, Row]]  # by model and thread count


def add_common_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--rounds", type=int, default=3, help="how many turns each runtime gets")
    parser.add_argument("--prepare", action="store_true", help="only export and convert the models")
    parser.add_argument("--resume", action="store_true", help="keep the figures that this build already has")


def resumable(name: str, args: argparse.Namespace, measure: Callable[[], Mapping[int, Row]]) -> dict[int, Row]:
    """Saves a model's figures as soon as they are measured."""
    name, key = f"times/{name}", cache.key_of(cache.build_key(), args.threads, args.rounds)
    if not args.resume or not cache.load(name, key):
        cache.store(name, key, {n: {each: asdict(row[each]) for each in row} for n, row in measure().items()})
    return {int(n): {each: Figures(**row[each]) for each in row} for n, row in cache.load(name, key).items()}


def speedup(row: Row, own: str = "hexcast") -> float:
    """Over the faster peer."""
    peers_ms = [figures.median_ms for runtime, figures in row.items() if not runtime.startswith("hexcast")]
    return min(peers_ms, default=float("nan")) / row[own].median_ms


def speedups(table: Table, own: str = "hexcast") -> dict[str, float]:
    return {f"{name}, {threads_text(n)}": speedup(row, own) for name, rows in table.items() for n, row in rows.items()}


def figures_cell(row: Row, runtimes: Sequence[str], field: str, digits: int) -> str:
    return " / ".join(f"{getattr(row[each], field):.{digits}f}" if each in row else "-" for each in runtimes)


def times_cell(row: Row, runtimes: Sequence[str]) -> str:
    own_ms = row["hexcast"].median_ms
    return figures_cell(row, runtimes, "median_ms", 4 if own_ms < 0.1 else 2 if own_ms < 10 else 1)


def threads_text(threads: int) -> str:
    return f"{threads} thread{'s' if threads > 1 else ''}"
