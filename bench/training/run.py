"""Trains networks beside eager PyTorch, checks that the losses agree, and writes the table of docs/training.md."""

import argparse
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
HEXCAST = ROOT / "build/hexcast"
PAGE = ROOT / "docs/training.md"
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
HEADER = "| Training step | Threads | hexcast, ms | PyTorch, ms | Speed-up | hexcast, MB | PyTorch, MB | Loss error |"


def prepare(folders: list[Path]) -> None:
    """Exports what is not exported yet, and compiles what is older than the compiler."""
    if missing := [folder for folder in folders if not (folder / "flags").exists()]:
        subprocess.run([sys.executable, HERE / "networks.py", *missing], check=True)
    for folder in folders:
        program = folder / "model.hxp"
        if program.exists() and program.stat().st_mtime > HEXCAST.stat().st_mtime:
            continue
        flags = ["-o", str(program), "--no-verify", *(folder / "flags").read_text().split()]
        subprocess.run([HEXCAST, "compile", folder / "model.pt2", *flags], check=True, stdout=subprocess.PIPE)


def measure(runtime: str, folder: Path, threads: int) -> dict[str, Any]:
    words = sys.executable, HERE / "trainers.py", runtime, folder, threads, NETWORKS[folder.name][1]
    environment = os.environ | {"PYTHONPATH": str(ROOT / "python")}
    result: dict[str, Any] = json.loads(subprocess.check_output([str(word) for word in words], env=environment))
    return result


def compare(folder: Path, threads: int) -> str:
    ours, theirs = (measure(runtime, folder, threads) for runtime in ("hexcast", "pytorch"))
    error = max(abs(a / b - 1) for a, b in zip(ours["losses"][:COMPARED_STEPS], theirs["losses"], strict=False))
    if not error <= MOST_LOSS_ERROR:
        sys.exit(f"{folder.name}: the losses are {ours['losses']}, but PyTorch's are {theirs['losses']}")
    times = f"{ours['step_ms']:.1f} | {theirs['step_ms']:.1f} | {theirs['step_ms'] / ours['step_ms']:.2f}"
    memory = f"{ours['peak_mb']:.0f} | {theirs['peak_mb']:.0f}"
    return f"| {NETWORKS[folder.name][0]} | {threads} | {times} | {memory} | {error:.0e} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(NETWORKS), help=f"of {', '.join(NETWORKS)}")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--folder", type=Path, default=ROOT / "build/training", help="where the exports are kept")
    parser.add_argument("--write", action="store_true", help="replace the table in docs/training.md")
    args = parser.parse_args()
    folders = [args.folder.resolve() / name for name in args.names]
    prepare(folders)
    lines = [HEADER, "|---" * (HEADER.count("|") - 1) + "|"]
    print(*lines, sep="\n")
    for folder in folders:
        for threads in args.threads:
            lines.append(compare(folder, threads))
            print(lines[-1], flush=True)
    if args.write:
        PAGE.write_text(re.sub(rf"{re.escape(HEADER)}\n(\|.*\n)*", "\n".join(lines) + "\n", PAGE.read_text()))


if __name__ == "__main__":
    main()
