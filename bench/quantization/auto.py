"""Measures whether the choice of `--precision auto` meets its target on test data, and what it costs."""

import argparse
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from bench import pages
from bench.quantization import cases
from bench.quantization.programs import Program, data, kept

MODELS = ["resnet-50", "vit-base", "distilbert", "minilm", "dinov2", "detr"]
TARGET_DB = 25
FLAGS = {"cpu": ["--no-verify"], "npu": ["--no-verify", "--soc", "SM8650", "--cpu-twin"]}
DRAWS = {"cpu": 2, "npu": 1}


def draw(name: str, seed: int) -> cases.Tensors:
    """As many samples as the model's usual calibration data has, picked at random from its pool."""
    count, size = (len(next(iter(data(name, file).values()))) for file in ("calibration", "pool"))
    return data(name, "pool", torch.randperm(size, generator=torch.Generator().manual_seed(seed))[:count])


def trial(name: str, target: str, seed: int) -> dict[str, Any]:
    flags = ("--precision", "auto", "--min-sqnr", TARGET_DB, *FLAGS[target])
    program = Program(name, *flags, calibration=draw(name, seed))
    report = program.report
    return {
        "db": min(program.scores().values()),
        "choice": f"`{report['config']['precision']}`{' with pins' if report['config']['pin'] else ''}",
        "missed": bool(report["missed"]),
        "cost": report["estimated_cycles"] / 1000 if target == "npu" else report["quantization"]["relative_cost"],
        "seconds": program.usage.cpu_seconds,
    }


def cheapest_uniform(name: str) -> str:
    """On the NPU, with the usual calibration data."""
    cycles = {}
    for precision in ("w8a8", "w8a16", "fp16"):
        program = Program(name, "--precision", precision, *FLAGS["npu"])
        if min(program.scores().values()) >= TARGET_DB:
            cycles[precision] = program.report["estimated_cycles"]
    best = min(cycles, key=cycles.__getitem__)
    return f"{cycles[best] / 1000:,.0f} (`{best}`)"


def span(numbers: Sequence[float], form: str) -> str:
    return " to ".join(dict.fromkeys(format(number, form) for number in (min(numbers), max(numbers))))


def row(name: str, target: str, draws: int) -> list[str]:
    trials = [kept(__file__, f"{name}.{target}.{seed}", partial(trial, name, target, seed)) for seed in range(draws)]
    dbs, costs, seconds = ([each[key] for each in trials] for key in ("db", "cost", "seconds"))
    choices = {each["choice"] + (", with exit status 3" if each["missed"] else "") for each in trials}
    scores = "Not predicted" if choices == {"`fp16`"} else f"{span(dbs, '.1f')} dB"  # the twin computes in float32
    cells = [f"{sum(db >= TARGET_DB for db in dbs)} of {draws}", scores, " or ".join(sorted(choices))]
    if target == "npu":
        cells += [span(costs, ",.0f"), kept(__file__, f"{name}.uniform", partial(cheapest_uniform, name))]
    else:
        cells.append(span(costs, ".2f"))
    return [name, *cells, f"{span(seconds, '.0f')} s"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS, help=f"of {', '.join(MODELS)}")
    parser.add_argument("--target", nargs="+", choices=FLAGS, default=list(FLAGS))
    parser.add_argument("--draws", type=int, help="of the calibration data")
    args = parser.parse_args()
    costs = {"cpu": ["Relative cost"], "npu": ["Thousand cycles", "The cheapest uniform precision that is enough"]}
    for target in args.target:
        header = ["Model", "Draws that met it", "Worst output on the test data", "Choice", *costs[target], "Time"]
        rows = (row(name, target, args.draws or DRAWS[target]) for name in args.models)
        pages.publish(f"auto-{target}", pages.table(header, rows))


if __name__ == "__main__":
    main()
