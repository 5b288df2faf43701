"""Figures that are saved as they are measured, so that a run can resume, and the tables that show them."""

import argparse
import json
import platform
import re
import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict
from pathlib import Path

from worker import Figures

Row = dict[str, Figures]  # by runtime


class Results:
    def __init__(self, path: Path, resumes: bool) -> None:
        self.path = path
        self.rows = json.loads(path.read_text()) if resumes and path.exists() else {}

    def get(self, key: str, measure: Callable[[], Row]) -> Row:
        if key not in self.rows:
            self.rows[key] = {runtime: asdict(figures) for runtime, figures in measure().items()}
            self.path.write_text(json.dumps(self.rows))
        return {runtime: Figures(**figures) for runtime, figures in self.rows[key].items()}


def add_common_arguments(parser: argparse.ArgumentParser, cache: str) -> None:
    parser.add_argument("--build", type=Path, default=Path("build"), help="holds hexcast and libhexcast_bench.so")
    parser.add_argument("--cache", type=Path, default=Path(cache), help="for the converted models and the figures")
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--rounds", type=int, default=5, help="how many turns each runtime gets")
    parser.add_argument("--resume", action="store_true", help="keep the figures that the last run measured")
    parser.add_argument("--page", type=Path, help="a page, such as docs/cpu-speed.md, whose tables are replaced")


def speedup(row: Row, own: str = "hexcast") -> float:
    """Over the faster peer."""
    peers_ms = [figures.median_ms for runtime, figures in row.items() if not runtime.startswith("hexcast")]
    return min(peers_ms, default=float("nan")) / row[own].median_ms


def mean_cell(speedups: Iterable[float]) -> str:
    return f"**{statistics.geometric_mean(speedups):.2f}**"


def figures_cell(row: Row, runtimes: Sequence[str], field: str, digits: int) -> str:
    return " / ".join(f"{getattr(row[each], field):.{digits}f}" if each in row else "-" for each in runtimes)


def times_cell(row: Row, runtimes: Sequence[str]) -> str:
    own_ms = row["hexcast"].median_ms
    return figures_cell(row, runtimes, "median_ms", 4 if own_ms < 0.1 else 2 if own_ms < 10 else 1)


def times_title(threads: int) -> str:
    return f"ms, {threads} thread{'s' if threads > 1 else ''}"


def publish(title: str, text: str, page: Path | None) -> None:
    """Prints a section, which also replaces what the page has under that third-level heading."""
    found = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    section = f"### {title}\n\n{text}\n\nProcessor: {found[1] if found else platform.machine()}.\n"
    print(section, flush=True)
    if page:
        pattern = rf"^### {re.escape(title)}\n.*?(?=^\n##|\Z)"
        replaced, count = re.subn(pattern, lambda _: section, page.read_text(), flags=re.M | re.S)
        if not count:
            raise SystemExit(f"{page} has no section named {title}")
        page.write_text(replaced)
