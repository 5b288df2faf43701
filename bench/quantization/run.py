"""Measures the accuracy of hexcast's quantization beside its peers', and prints the tables of docs/quantization.md.

Every step is kept in the data folder and is not repeated. hexcast's own results are redone when it is rebuilt.
"""

import argparse
import json
import math
import multiprocessing
import subprocess
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file

import cases
import corpora
import peers

PRETRAINED = ["resnet-50", "vit-base", "distilbert", "minilm"]
PRECISIONS = ["w8a8", "w8a16"]
SOC = ("--soc", "SM8650", "--require-npu")
TARGET_DB = 25
EMULATED_SAMPLES = {"resnet-50": 3, "vit-base": 1, "distilbert": 64, "minilm": 8}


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


def ranges_table(bench: Bench) -> None:
    def row(name: str) -> list[str]:
        choices = [(), ("--range-method", "percentile"), ("--range-method", "minmax")]
        return [name, *(f"{bench.db(name, '--precision', 'w8a8', *flags):.1f} dB" for flags in choices)]

    print_table(["Model", "mse", "percentile", "minmax"], map(row, PRETRAINED))


def auto_table(bench: Bench) -> None:
    def row(name: str) -> list[str]:
        outputs, report = bench.ours(name, "--precision", "auto", "--min-sqnr", str(TARGET_DB))
        enough = (precision for precision in PRECISIONS if bench.db(name, "--precision", precision) >= TARGET_DB)
        uniform = next(enough, "fp16")
        return [
            name,
            f"{report['sqnr_db']:.1f} dB",
            f"{sqnr_db(bench.expected(name), outputs):.1f} dB",
            f"{report['quantization']['relative_cost']:.2f}",
            {"w8a8": "1 (w8a8)", "w8a16": "2 (w8a16)", "fp16": "4 (fp16)"}[uniform],
        ]

    print_table(["Model", "Held out", "Test data", "Cost", "Cheapest uniform precision"], map(row, PRETRAINED))


def emulator_table(bench: Bench) -> None:
    def row(name: str, precision: str) -> list[str]:
        samples = EMULATED_SAMPLES[name]
        expected = bench.expected(name)[:samples]
        predicted = bench.ours(name, "--precision", precision)[0][:samples]
        emulated, report = bench.ours(name, "--precision", precision, *SOC, samples=samples)
        dbs = (f"{sqnr_db(expected, outputs):.1f} dB" for outputs in (predicted, emulated))
        return [name, precision, str(samples), str(report["npu_partitions"]), *dbs]

    rows = (row(name, precision) for precision in PRECISIONS for name in PRETRAINED)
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


TABLES = {
    "fashion": fashion_table,
    "peers": peers_table,
    "ranges": ranges_table,
    "auto": auto_table,
    "emulator": emulator_table,
    "perplexity": perplexity_table,
    "speed": speed_table,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hexcast", type=Path, default=Path("build/hexcast"))
    parser.add_argument("--data", type=Path, default=Path("build/quantization"), help="needs about 3 GB")
    parser.add_argument("--table", action="append", choices=TABLES, help="may be repeated; the default is all")
    arguments = parser.parse_args()
    for name in arguments.table or TABLES:
        TABLES[name](Bench(arguments.hexcast, arguments.data))


if __name__ == "__main__":
    main()
