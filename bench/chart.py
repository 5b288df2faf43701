"""Draws the README's chart, from the tables that the benchmarks have written into the docs."""

import re
import statistics
from typing import Any

from matplotlib.figure import Figure

from bench import ROOT, pages

SETS = {"Models used in tuning": "#2563a8", "Held-out models": "#e08a1e"}
TICKS = [0.75, 1, 1.5, 2, 3, 5]


def speeds(region: str, column: str) -> dict[str, float]:
    """The first column of that name in the region's table, by model. A model with no figure there is left out."""
    text = pages.read(region)
    header, _, *rows = (re.split(r" *\| *", line)[1:-1] for line in text.splitlines() if line.startswith("|"))
    return {row[0]: float(row[header.index(column)]) for row in rows if row[header.index(column)] != "-"}


def draw(axes: Any, title: str, sets: list[dict[str, float]]) -> None:
    """A bar for each model, which rises or falls from the best peer's speed."""
    ranked = sorted(
        (speed, name, label) for label, each in zip(SETS, sets, strict=True) for name, speed in each.items()
    )
    for label, colour in SETS.items():
        places = [place for place, entry in enumerate(ranked) if entry[2] == label]
        axes.bar(places, [ranked[place][0] - 1 for place in places], bottom=1, color=colour, label=label)
    mean = statistics.geometric_mean(speed for speed, _, _ in ranked)
    axes.set_title(f"{title}\n{mean:.2f}x in the geometric mean, {ranked[0][0]:.2f}x at worst", loc="left", size=10)
    axes.set_xticks(range(len(ranked)), [name for _, name, _ in ranked], rotation=90, size=6.5)
    axes.set_yscale("log")
    axes.set_yticks(TICKS, ["best peer" if tick == 1 else f"{tick}x" for tick in TICKS])
    axes.minorticks_off()
    axes.axhline(1, color="black", linewidth=0.8)
    axes.margins(x=0.01)
    axes.spines[["top", "right"]].set_visible(False)


def main() -> None:
    npu = [speeds(region, "Speed-up") for region in ("npu-zoo", "npu-held-out")]
    cpu = [speeds(region, "Speed-up, C") for region in ("models-tuned", "models-held-out")]
    figure = Figure(figsize=(10, 4), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True, width_ratios=[sum(map(len, sets)) for sets in (npu, cpu)])
    draw(left, "NPU, in simulated cycles, over ExecuTorch and ONNX Runtime", npu)
    draw(right, "CPU core, fp32, over ONNX Runtime and PyTorch", cpu)
    left.legend(frameon=False, loc="upper left")
    figure.savefig(ROOT / "docs/images/speed.png", dpi=130, metadata={"Software": None})


if __name__ == "__main__":
    main()
