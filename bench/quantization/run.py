"""Measures the accuracy of hexcast's quantization beside its peers', and prints the tables of docs/quantization.md.

Every step is kept in the data folder and is not repeated. hexcast's own results are redone when it is rebuilt.
"""

import argparse
import json
import math
import multiprocessing
import subprocess
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file

import cases
import corpora
import peers

PRETRAINED = ["resnet-50", "vit-base", "distilbert", "minilm"]
RECOVERED = [*PRETRAINED, "detr", "dinov2"]
PRECISIONS = ["w8a8", "w8a16"]
SOC = ("--soc", "SM8650", "--require-npu")
TARGET_DB = 25
COMPARED_SAMPLES = 8
MENDED = [("detr", "w8a16", 30), ("detr", "w8a16", 40), ("dinov2", "w8a8", 20)]  # each with its floor in dB
EMULATED_SAMPLES = {"resnet-50": 3, "minilm": 8, "dinov2": 2}


def in_own_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """The peers' libraries do not survive sharing a process."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def sqnr_db(expected: torch.Tensor, actual: torch.Tensor) -> float:
    return 10 * math.log10(expected.double().square().sum() / (expected.double() - actual).square().sum())


def answers(name: str, outputs: torch.Tensor) -> torch.Tensor:
    """The top class, or for embeddings the nearest other text."""
    if name == "minilm":
        outputs = (outputs @ outputs.T).fill_diagonal_(-math.inf)
    return outputs.argmax(-1)


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(f"| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
    print()


@dataclass
class Usage:
    cpu_seconds: float
    peak_mb: float


@dataclass
class Bench:
    hexcast: Path
    data: Path
    models: Sequence[str]
    draws: int

    def folder(self, name: str) -> Path:
        if not (self.data / name / "expected.safetensors").exists():
            cases.prepare(name, self.data / name)
        return self.data / name

    def expected(self, name: str, key: str = "output_0") -> torch.Tensor:
        return load_file(self.folder(name) / "expected.safetensors")[key]

    def peer(self, name: str, peer: str, precision: str) -> torch.Tensor:
        path = self.folder(name) / f"{peer}-{precision}.safetensors"
        if not path.exists():
            save_file({"output_0": in_own_process(peers.PEERS[peer], self.folder(name), precision)}, path)
        return load_file(path)["output_0"]

    def command(self, *arguments: str | Path) -> tuple[Any, Usage]:
        """Runs hexcast on one thread, under GNU time: a direct child would inherit this process's peak memory."""
        usage = self.data / "usage.txt"
        timed = ["/usr/bin/time", "-q", "-f", "%U %S %M", "-o", usage, self.hexcast, *arguments, "--threads", "1"]
        report = json.loads(subprocess.run([*map(str, timed), "--json"], stdout=subprocess.PIPE, check=False).stdout)
        if "error" in report:
            raise RuntimeError(report["error"]["message"])
        user, system, peak_kb = map(float, usage.read_text().split())
        return report, Usage(user + system, peak_kb / 1024)

    def compile(self, name: str, calibration: Path, *flags: str) -> tuple[Any, Usage]:
        model, program = self.folder(name) / "model.pt2", self.data / "program.hxp"
        return self.command("compile", model, "-o", program, "--calib", calibration, *flags)

    def ours(self, name: str, *flags: str, samples: int | None = None) -> tuple[torch.Tensor, Any]:
        """The outputs on the test data, or on the first of it, and the compile report."""
        folder = self.folder(name)
        key = "".join(letter if letter.isalnum() else "_" for letter in " ".join([*flags, str(samples or "all")]))
        outputs, report = folder / f"hexcast{key}.safetensors", folder / f"hexcast{key}.json"
        if not outputs.exists() or outputs.stat().st_mtime < self.hexcast.stat().st_mtime:
            verify = () if "auto" in flags else ("--no-verify",)
            report.write_text(json.dumps(self.compile(name, folder / "calibration.safetensors", *flags, *verify)[0]))
            inputs = self.data / "inputs.safetensors"
            save_file({key: data[:samples] for key, data in load_file(folder / "test.safetensors").items()}, inputs)
            self.command("run", self.data / "program.hxp", "--input", inputs, "-o", outputs)
        return load_file(outputs)["output_0"], json.loads(report.read_text())

    def subset(self, name: str, file: str, rows: slice | torch.Tensor, to: str) -> Path:
        tensors = load_file(self.folder(name) / f"{file}.safetensors")
        save_file({key: data[rows] for key, data in tensors.items()}, self.data / f"{to}.safetensors")
        return self.data / f"{to}.safetensors"

    def draw(self, name: str, seed: int) -> Path:
        """As many samples as the model's usual calibration data has, picked at random from its pool."""
        count, size = (
            len(next(iter(load_file(self.folder(name) / f"{file}.safetensors").values())))
            for file in ("calibration", "pool")
        )
        rows = torch.randperm(size, generator=torch.Generator().manual_seed(seed))[:count]
        return self.subset(name, "pool", rows, "drawn")

    def scores(self, name: str, rows: slice = slice(None)) -> dict[str, float]:
        """Each output's SQNR, for the program that was compiled last. A program for an SoC runs on its CPU twin."""
        (no_qnn := self.data / "no_qnn").mkdir(exist_ok=True)
        inputs, outputs = self.subset(name, "test", rows, "inputs"), self.data / "outputs.safetensors"
        self.command("run", self.data / "program.hxp", "--input", inputs, "-o", outputs, "--qnn", no_qnn)
        return {key: sqnr_db(self.expected(name, key)[rows], data) for key, data in load_file(outputs).items()}

    def db(self, name: str, *flags: str) -> float:
        return sqnr_db(self.expected(name), self.ours(name, *flags)[0])


def fashion_table(bench: Bench) -> None:
    def row(name: str) -> list[str]:
        outputs = [bench.expected(name), *(bench.ours(name, "--precision", precision)[0] for precision in PRECISIONS)]
        labels = bench.expected(name, "labels")
        return [name, *(f"{(output.argmax(-1) == labels).double().mean():.2%}" for output in outputs)]

    print_table(["Model", "fp32", *PRECISIONS], map(row, ["fashion-mobilenet", "fashion-vit"]))


def peers_table(bench: Bench) -> None:
    def row(name: str, precision: str) -> list[str]:
        expected = bench.expected(name)
        outputs = [
            bench.ours(name, "--precision", precision)[0],
            *(bench.peer(name, p, precision) for p in peers.PEERS),
        ]
        dbs = [sqnr_db(expected, output) for output in outputs]
        agreements = [(answers(name, output) == answers(name, expected)).double().mean() for output in outputs]
        cells = [f"{db:.1f} dB, {agreement:.0%}" for db, agreement in zip(dbs, agreements, strict=True)]
        return [name, precision, *cells, f"{dbs[0] - max(dbs[1:]):+.1f} dB"]

    rows = (row(name, precision) for precision in PRECISIONS for name in PRETRAINED)
    print_table(["Model", "Precision", "hexcast", *peers.PEERS, "Gain over the better peer"], rows)


def fragile_table(bench: Bench) -> None:
    """DETR is scored on its logits, and then on its boxes."""

    def row(name: str, precision: str) -> list[str]:
        bench.compile(name, bench.folder(name) / "calibration.safetensors", "--precision", precision, "--no-verify")
        return [name, precision, ", ".join(f"{db:.1f} dB" for _, db in sorted(bench.scores(name).items()))]

    print_table(["Model", "Precision", "SQNR"], [row("dinov2", "w8a8"), row("detr", "w8a16")])


def ranges_table(bench: Bench) -> None:
    def row(name: str) -> list[str]:
        choices = [(), ("--range-method", "percentile"), ("--range-method", "minmax")]
        return [name, *(f"{bench.db(name, '--precision', 'w8a8', *flags):.1f} dB" for flags in choices)]

    print_table(["Model", "mse", "percentile", "minmax"], map(row, PRETRAINED))


def fix_table(bench: Bench) -> None:
    """`compare` sees the first test samples, and no calibration data. Its fix is then measured on the other samples."""

    def row(name: str, precision: str, floor: int) -> list[str]:
        folder, fix, others = bench.folder(name), bench.data / "fix.json", slice(COMPARED_SAMPLES, None)
        flags = (name, folder / "calibration.safetensors", "--precision", precision, "--no-verify")
        bench.compile(*flags)
        before = bench.scores(name, others)
        compared = bench.subset(name, "test", slice(COMPARED_SAMPLES), "compared")
        arguments = ("--input", compared, "--min-sqnr", str(floor), "--save-fix", fix)
        report, usage = bench.command("compare", folder / "model.pt2", bench.data / "program.hxp", *arguments)
        if not (trial := report["fix_trial"]):
            return [name, precision, f"{floor} dB", " ".join(report["findings"]), "", "", "", ""]
        bench.compile(*flags, "--config", str(fix))
        gain = bench.scores(name, others)[trial["output"]] - before[trial["output"]]
        dbs = (f"{db:.1f} dB" for db in (before[trial["output"]], trial["gain_db"], gain))
        costs = f"{trial['relative_cost']:.2f} to {trial['fixed_relative_cost']:.2f}"
        return [name, precision, f"{floor} dB", *dbs, costs, f"{usage.cpu_seconds:.0f} s"]

    header = ["Model", "Precision", "Floor", "Before", "Stated gain", "Real gain", "Relative cost", "Time to compare"]
    print_table(header, (row(*case) for case in MENDED if case[0] in bench.models))


def span(numbers: Sequence[float], form: str) -> str:
    return " to ".join(dict.fromkeys(format(number, form) for number in (min(numbers), max(numbers))))


def auto_table(bench: Bench, on_npu: bool = False) -> None:
    """A draw counts if it meets the target on the test data. Uniform precisions use the usual calibration data."""
    target = ("--no-verify", *(("--soc", "SM8650", "--cpu-twin") if on_npu else ()))

    def cost(report: Any) -> float:
        return float(report["estimated_cycles"] / 1000 if on_npu else report["quantization"]["relative_cost"])

    def cheapest_uniform(name: str) -> str:
        enough = {} if on_npu else {"fp32": 4.0}
        for precision in [*PRECISIONS, "fp16"] if on_npu else PRECISIONS:
            calibration = bench.folder(name) / "calibration.safetensors"
            report, _ = bench.compile(name, calibration, "--precision", precision, *target)
            if min(bench.scores(name).values()) >= TARGET_DB:
                enough[precision] = cost(report)
                if not on_npu:
                    break
        best = min(enough, key=lambda precision: enough[precision])
        return f"{enough[best]:,.0f} ({best})"

    def row(name: str) -> list[str]:
        dbs, costs, seconds, chosen, refused = [], [], [], set(), 0
        for seed in range(bench.draws):
            flags = ("--precision", "auto", "--min-sqnr", str(TARGET_DB), *target)
            (bench.data / "program.config.json").unlink(missing_ok=True)
            report, usage = bench.compile(name, bench.draw(name, seed), *flags)
            refused += bool(report["missed"])
            dbs.append(min(bench.scores(name).values()))
            costs.append(cost(report))
            seconds.append(usage.cpu_seconds)
            chosen.add(report["config"]["precision"] + (" with pins" if report["config"]["pin"] else ""))
            print(name, seed, f"{dbs[-1]:.1f} dB", costs[-1], report["cross_validation"], file=sys.stderr, flush=True)
        met = f"{sum(db >= TARGET_DB for db in dbs)} of {len(dbs)}"
        spans = [f"{span(dbs, '.1f')} dB", ", ".join(sorted(chosen)), span(costs, ",.0f" if on_npu else ".2f")]
        return [name, met, str(refused), *spans, cheapest_uniform(name), f"{span(seconds, '.0f')} s"]

    unit = "Thousands of cycles" if on_npu else "Relative cost"
    header = ["Model", "Met", "Exit 3", "Test data", "Choice", unit, "Cheapest uniform precision", "Time"]
    print_table(header, map(row, bench.models))


def emulator_table(bench: Bench) -> None:
    def row(name: str, precision: str) -> list[str]:
        samples = EMULATED_SAMPLES[name]
        expected = bench.expected(name)[:samples]
        predicted = bench.ours(name, "--precision", precision)[0][:samples]
        emulated, report = bench.ours(name, "--precision", precision, *SOC, samples=samples)
        dbs = (f"{sqnr_db(expected, outputs):.1f} dB" for outputs in (predicted, emulated))
        return [name, precision, str(samples), str(report["npu_partitions"]), *dbs]

    rows = [*(row(name, "w8a8") for name in EMULATED_SAMPLES), row("resnet-50", "w8a16")]
    print_table(["Model", "Precision", "Samples", "NPU graphs", "CPU", "Emulator"], rows)


def perplexity_table(bench: Bench) -> None:
    flags = ("--precision", "w8a16", "--pin", "*.h.*.c_*=w4a16", "--pin", "loss=fp32")
    exact, rounded = (float(losses.mean().exp()) for losses in (bench.expected("gpt2"), bench.ours("gpt2", *flags)[0]))
    print_table(
        ["Model", "fp32", "w4a16", "Change"],
        [["gpt2", f"{exact:.2f}", f"{rounded:.2f}", f"{rounded / exact - 1:+.1%}"]],
    )


def speed_table(bench: Bench) -> None:
    def row(count: int) -> list[str]:
        images = bench.data / "images.safetensors"
        save_file({"pixel_values": corpora.photograph_crops("calibration", count)}, images)
        usage = bench.compile("resnet-50", images, "--precision", "w8a8", "--range-method", "minmax", "--no-verify")[1]
        ours = usage.cpu_seconds
        theirs = in_own_process(peers.executorch_seconds, bench.folder("resnet-50"), images)
        return [
            str(count),
            f"{ours:.1f} s",
            f"{usage.peak_mb:.0f} MB",
            f"{theirs:.1f} s",
            f"{theirs / ours:.1f}x",
        ]

    print_table(["Images", "hexcast", "Peak memory", "ExecuTorch", "Ratio"], map(row, [40, 100]))


TABLES: dict[str, Callable[[Bench], None]] = {
    "fashion": fashion_table,
    "peers": peers_table,
    "fragile": fragile_table,
    "ranges": ranges_table,
    "fix": fix_table,
    "auto": auto_table,
    "auto-npu": partial(auto_table, on_npu=True),
    "emulator": emulator_table,
    "perplexity": perplexity_table,
    "speed": speed_table,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hexcast", type=Path, default=Path("build/hexcast"))
    parser.add_argument("--data", type=Path, default=Path("build/quantization"), help="needs about 5 GB")
    parser.add_argument("--table", action="append", choices=TABLES, help="may be repeated; the default is all")
    parser.add_argument("--model", action="append", choices=RECOVERED, help="for fix and auto; the default is all")
    parser.add_argument("--draws", type=int, default=10, help="of the calibration data, for auto")
    arguments = parser.parse_args()
    for name in arguments.table or TABLES:
        TABLES[name](Bench(arguments.hexcast, arguments.data, arguments.model or RECOVERED, arguments.draws))


if __name__ == "__main__":
    main()
