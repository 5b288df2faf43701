"""Trains networks beside eager PyTorch, checks that the losses agree, and scores whole models' gradients."""

import argparse
import json
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import gradients
import torch

from bench import BUILD, ROOT, cache, exports, pages
from bench.command import hexcast
from bench.training import networks

# The title and the number of steps, by the name in networks.py.
NETWORKS = {
    "fashion_cnn": ("Fashion-MNIST CNN, batch 50", 200),
    "resnet18": ("ResNet-18, 8 images of 128x128", 7),
    "lora": ("LoRA on DistilGPT-2, 64 tokens", 7),
    "mobilenet_v2": ("MobileNetV2, 8 images of 128x128", 7),
    "transformer": ("4-layer transformer, 16 x 64 tokens", 7),
    "mlp": ("3-layer MLP, batch 64", 100),
}
# Rounding errors grow from step to step, so only the first losses are compared.
COMPARED_STEPS, MOST_LOSS_ERROR = 3, 0.01


def measure(folder: Path, program: Path | str, threads: int) -> Any:
    words = sys.executable, "-m", "bench.training.trainers", folder, program, threads, NETWORKS[folder.name][1]
    return json.loads(subprocess.check_output([str(word) for word in words], cwd=ROOT))


def compare(folder: Path, program: Path, threads: int) -> tuple[float, list[str]]:
    """The speed-up, and a row's figures."""
    ours, theirs = measure(folder, program, threads), measure(folder, "", threads)
    error = max(abs(a / b - 1) for a, b in zip(ours["losses"][:COMPARED_STEPS], theirs["losses"], strict=False))
    if not error <= MOST_LOSS_ERROR:
        sys.exit(f"{folder.name}: the losses are {ours['losses']}, but PyTorch's are {theirs['losses']}")
    speedup = theirs["step_ms"] / ours["step_ms"]
    times, memory = (
        [f"{each['step_ms']:.1f}" for each in (ours, theirs)],
        [f"{each['peak_mb']:.0f}" for each in (ours, theirs)],
    )
    return speedup, [*times, f"{speedup:.2f}", *memory, f"{error:.0e}"]


def publish_speed(folders: list[Path], thread_counts: list[int]) -> None:
    rows, speedups, program = [], {}, cache.scratch("training") / "model.hxp"
    for folder in folders:
        hexcast("compile", folder / "model.pt2", "-o", program, "--no-verify", *(folder / "flags").read_text().split())
        for threads in thread_counts:
            speedups[f"{folder.name} on {threads}"], cells = compare(folder, program, threads)
            rows.append([NETWORKS[folder.name][0], threads, *cells])
    titles = ["hexcast, ms", "PyTorch, ms", "Speed-up", "hexcast, MB", "PyTorch, MB", "Loss error"]
    table = pages.table(["Training step", "Threads", *titles], rows)
    pages.publish("training", pages.summary("Speed over PyTorch", speedups), table)


def gradient_rows() -> Iterator[list[str]]:
    for name, make in gradients.MODELS.items():
        torch.manual_seed(0)
        if (score := gradients.score(BUILD / "hexcast", cache.scratch("gradients"), *make())) < gradients.MIN_DB:
            sys.exit(f"the gradients of {name} score only {score:.0f} dB")
        yield [f"`{name}`", f"{score:.0f} dB"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(NETWORKS)} (default: all, and the gradients)")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--prepare", action="store_true", help="only export the networks")
    args = parser.parse_args()
    key = exports.key(Path(networks.__file__))
    folders = [cache.folder(f"training/{name}", key, partial(networks.export, name)) for name in args.names or NETWORKS]
    if args.prepare:
        return
    publish_speed(folders, args.threads)
    if not args.names:
        pages.publish("gradients", pages.table(["Model", "SQNR"], gradient_rows()), names_processor=False)


if __name__ == "__main__":
    main()
