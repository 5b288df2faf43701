"""Formats results as Markdown, and writes them into the pages under docs/benchmarks.

A benchmark owns the regions of those pages that lie between `<!-- figures: NAME -->` and `<!-- end -->`.
"""

import platform
import re
import statistics
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from bench import ROOT

PAGES = ROOT / "docs/benchmarks"
# A virtual machine may give no more than "AMD EPYC" as its processor's name.
AMD_FAMILIES = {"23": "Zen 1 or 2", "25": "Zen 3 or 4", "26": "Zen 5"}


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Rows may be slow to make, so each is also shown on stderr as it comes."""
    lines = [f"| {' | '.join(header)} |", f"{'|---' * len(header)}|"]
    for row in rows:
        lines.append(f"| {' | '.join(map(str, row))} |")
        if not isinstance(rows, list):
            print(lines[-1], file=sys.stderr)
    return "\n".join(lines)


def times(ratio: float) -> str:
    return f"{ratio:.{2 if ratio < 10 else 1}f}x"


def summary(subject: str, ratios: Mapping[str, float]) -> str:
    """An item of a list, from each case's ratio. The README quotes what is in bold."""
    if not ratios:
        return f"- {subject}: not measured."
    mean, worst = statistics.geometric_mean(ratios.values()), min(ratios, key=ratios.__getitem__)
    figures = f"{times(mean)} in the geometric mean of {len(ratios)} cases, and {times(ratios[worst])} at worst"
    return f"- {subject}: **{figures}** ({worst})."


def processor() -> str:
    facts = dict(re.findall(r"^(.+?)\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.M))
    name, flags = facts.get("model name", platform.machine()), facts.get("flags", "").split()
    if name.startswith("AMD") and not re.search(r"\d", name):
        name = f"AMD {AMD_FAMILIES.get(facts['cpu family'], 'family ' + facts['cpu family'])}"
    return name + (" with AVX-512" if "avx512f" in flags else " with AVX2" if "avx2" in flags else "")


def region(name: str, text: str) -> re.Match[str] | None:
    return re.search(rf"^<!-- figures: {re.escape(name)} -->\n(.*?)^<!-- end -->$", text, re.M | re.S)


def find(name: str) -> tuple[Path, re.Match[str]]:
    for page in [*PAGES.glob("*.md"), ROOT / "README.md"]:
        if found := region(name, page.read_text()):
            return page, found
    raise LookupError(f"no page has the region {name}")


def read(name: str) -> str:
    return find(name)[1][1].strip()


def write(name: str, text: str) -> None:
    page, found = find(name)
    page.write_text(f"{found.string[: found.start(1)]}\n{text}\n\n{found.string[found.end(1) :]}")


def is_standard_run() -> bool:
    """Any flag but --resume selects a part of a benchmark, or changes its method."""
    return set(sys.argv[1:]) <= {"--resume"}


def publish(name: str, *paragraphs: str, names_processor: bool = True) -> None:
    """Prints a region's text. Only a standard run also writes it into its page."""
    text = "\n\n".join([*paragraphs, *[f"Processor: {processor()}."] * names_processor])
    print(text, end="\n\n", flush=True)
    if is_standard_run():
        write(name, text)
