"""Fits simulated cycles to the latencies that Qualcomm publishes for real devices, and prints each fit and its error.

published_ms.csv has those latencies, from Qualcomm AI Hub Models 0.47.0 (its QNN rows, taken with QAIRT 2.43). Each
model is rebuilt as it was measured there: it takes an NHWC image, normalizes it, and has quantized ports if it is
quantized. None of hexcast's own rewrites is applied, since Qualcomm's graphs do not have them.
"""

import csv
import itertools
import statistics
import sys
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file

from bench import cache, pages
from bench.command import hexcast
from bench.npu import sdk

STAND_INS = {"QCS9075": "SA8255", "QCS8550": "SA8255", "SM8650": "SA8797", "SM8750": "SA8797", "SM8850": "SA8797"}
SIZE = 224

Point = tuple[str, float, float]  # the model, its millions of cycles, and its published milliseconds


class Normalized(torch.nn.Module):
    def __init__(self, name: str) -> None:
        import torchvision
        from zoo import enliven

        super().__init__()
        self.is_inception = name in ("googlenet", "inception_v3")
        options = {"aux_logits": False, "init_weights": False} if self.is_inception else {}
        self.model = torchvision.models.get_model(name, weights=None, **options)
        enliven(self.model, SIZE if name.startswith("vit") else 96)
        self.mean = torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1)
        self.std = torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1)

    def forward(self, image: torch.Tensor) -> Any:
        return self.model(2 * image - 1 if self.is_inception else (image - self.mean) / self.std)


def simulate(work: Path, precision: str, soc: str, choices: list[str]) -> Any:
    flags: list[object] = ["--soc", soc, "--vtcm-mb", 8, "--precision", precision, "--port", "channels-last"]
    flags += ["--threads", 1, "--no-verify", "--no-cache", *(f"--lowering={choice}" for choice in choices)]
    if precision != "fp16":
        flags += ["--calib", work / "image.safetensors", "--port", "quantized"]
    return hexcast("compile", work / "model.pt2", "-o", work / "model.hxp", *flags)


def plain_cycles(work: Path, precision: str, soc: str, choices: list[str]) -> int:
    """Adds to `choices` the plain value of each choice that comes up. That is its first, but Qualcomm fuses."""
    while True:
        report = simulate(work, precision, soc, choices)
        plain = [(each, each["values"][-1 if each["costs_accuracy"] else 0]) for each in report["lowering"]]
        added = [
            f"{each['name']}={value}" for each, value in plain if not each["selected"] and each["by_rule"] != [value]
        ]
        if not added:
            return int(report["estimated_cycles"])
        choices += added


def measure_model(name: str, precisions: list[str], choices: list[str]) -> dict[str, int]:
    from zoo import pictures

    print(f"simulating {name}", file=sys.stderr)
    torch.manual_seed(0)
    work, image = cache.scratch("latency"), pictures(1, SIZE).sigmoid()
    torch.export.save(torch.export.export(Normalized(name).eval(), (image,)), work / "model.pt2")
    save_file({"image": image.permute(0, 2, 3, 1).contiguous()}, work / "image.safetensors")
    wanted = itertools.product(precisions, sorted(set(STAND_INS.values())))
    return {f"{name} {precision} {soc}": plain_cycles(work, precision, soc, choices) for precision, soc in wanted}


def measure(rows: list[dict[str, str]]) -> dict[str, int]:
    """Cycles by "MODEL PRECISION STAND_IN"."""
    cycles: dict[str, int] = {}
    choices: list[str] = []
    for name, group in itertools.groupby(rows, key=lambda row: row["model"]):
        precisions = [row["precision"] for row in group]
        key = cache.key_of(cache.build_key(), sdk.version(), precisions, Path(__file__))
        cycles |= cache.result(f"latency/{name}", key, partial(measure_model, name, precisions, choices))
    return cycles


def fit(points: list[Point]) -> tuple[float, float]:
    """The line with the least sum of relative errors. Such a line passes through two of the points."""
    lines = [
        (y0 - x0 * (y1 - y0) / (x1 - x0), (y1 - y0) / (x1 - x0))
        for (_, x0, y0), (_, x1, y1) in itertools.combinations(points, 2)
        if x0 != x1
    ]
    return min(lines, key=lambda line: sum(abs(line[0] + line[1] * x - y) / y for _, x, y in points))


def errors_left_out(points: list[Point]) -> list[tuple[float, str]]:
    """Each point's relative error, by a fit to the other models."""
    lines = {name: fit([point for point in points if point[0] != name]) for name in {point[0] for point in points}}
    return sorted((abs(lines[name][0] + lines[name][1] * x - y) / y, name) for name, x, y in points)


def main() -> None:
    rows = list(csv.DictReader(Path(__file__).with_name("published_ms.csv").read_text().splitlines()))
    cycles, lines = measure(rows), []
    for chip, soc in STAND_INS.items():
        points = [
            (row["model"], cycles[f"{row['model']} {row['precision']} {soc}"] / 1e6, float(row[chip])) for row in rows
        ]
        (constant, slope), errors = fit(points), errors_left_out(points)
        median, (worst, model) = statistics.median(error for error, _ in errors), errors[-1]
        shares = f"{median:.0%}", f"{errors[len(errors) * 9 // 10][0]:.0%}", f"{worst:.0%} ({model})"
        lines.append([chip, soc, f"{constant:.3f}", f"{slope:.3f}", *shares])
    header = ["Chip", "Simulated as", "ms per call", "ms per million cycles", "Median error", "9 in 10 within", "Worst"]
    pages.publish("latency", pages.table(header, lines), names_processor=False)


if __name__ == "__main__":
    main()
