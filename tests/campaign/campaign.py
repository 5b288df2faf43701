"""Compiles seeded random graphs for SM8650, and judges what the emulator makes of them against PyTorch.

One graph in one precision is one program. Exits with 1 if any program is wrong, crashes or hangs.
"""

import argparse
import itertools
import logging
import sys
import warnings
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "python"))

import torch
from graphs import Graph
from pairs import PAIR_COUNT, pair_graph
from shrink import shrink
from trials import FAULTS, PRECISIONS, VERDICTS, try_graphs
from vocabulary import random_graph


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--seeds", type=int, default=300, help="how many graphs to try")
    parser.add_argument("--pairs", action="store_true", help=f"two ops in a row; {PAIR_COUNT} seeds cover each pair")
    parser.add_argument("--graphs", type=Path, help="try the graphs in this file, one on each line, and no seeds")
    parser.add_argument("--precision", action="append", choices=PRECISIONS, help="may be repeated; the default is all")
    parser.add_argument("--soc", default="SM8650", help="the chip; one without fp16 needs --precision")
    parser.add_argument("--no-verify", action="store_true", help="compile without the check, to see lowering faults")
    parser.add_argument("--lowering", action="append", default=[], help="NAME=VALUE, as for hexcast compile")
    parser.add_argument("--no-shrink", action="store_true", help="print a graph that fails as it is")
    parser.add_argument("--batch", type=int, default=20, help="how many graphs to compile as methods of one program")
    parser.add_argument("--verbose", action="store_true", help="also print warnings, and lossy or split programs")
    return parser.parse_args()


def named_graphs(options: argparse.Namespace) -> Iterable[tuple[str, Graph]]:
    if options.graphs:
        return [(f"line {i}", Graph.parse(text)) for i, text in enumerate(options.graphs.read_text().splitlines(), 1)]
    draw = pair_graph if options.pairs else random_graph
    return ((f"seed {seed}", draw(seed)) for seed in range(options.first, options.first + options.seeds))


def summary(counts: Counter[str]) -> str:
    verdicts = ", ".join(f"{counts[verdict]} {verdict}" for verdict in VERDICTS)
    return f"{sum(counts[verdict] for verdict in VERDICTS)} programs: {verdicts}; {counts['whole']} whole on the NPU"


def main() -> int:
    options = parse_options()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    if options.verbose:
        logging.getLogger("campaign").addHandler(logging.StreamHandler(sys.stdout))
        logging.getLogger("campaign").setLevel(logging.INFO)
    flags = ["--no-verify"] * options.no_verify + [f"--lowering={choice}" for choice in options.lowering]
    flags.append(f"--soc={options.soc}")
    counts, waiting = Counter[str](), iter(named_graphs(options))
    while batch := dict(itertools.islice(waiting, options.batch)):
        for precision, outcomes in try_graphs(list(batch.values()), options.precision or PRECISIONS, flags).items():
            for (name, graph), outcome in zip(batch.items(), outcomes, strict=True):
                counts.update({outcome.verdict: 1, "whole": outcome.is_whole})
                is_fine = outcome.verdict == "right" and outcome.is_whole
                if is_fine or (outcome.verdict in ("right", "lossy") and not options.verbose):
                    continue
                if outcome.verdict in FAULTS and not options.no_shrink:
                    graph, outcome = shrink(graph, outcome, precision, flags)
                print(f"{name}, {precision}: {outcome.verdict}: {outcome.detail}\n    {graph}")
        print(f"up to {list(batch)[-1]}, {summary(counts)}", flush=True)
    return int(any(counts[verdict] for verdict in FAULTS))


if __name__ == "__main__":
    sys.exit(main())
