"""Measures what a large language model costs: to compile, in its file, and in memory while it generates.

The model has the shape of Llama 3.2 1B, with random bfloat16 weights. Memory is the peak resident size of all the
command's processes together, mapped files included.
"""

import argparse
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
CALIBRATION_CHARACTERS = 8000
POLL_S = 0.2


@dataclass
class Cost:
    wall_s: float
    processor_s: float
    peak_bytes: int

    def __str__(self) -> str:
        return f"{self.wall_s:.0f} s, {self.processor_s:.0f} s of processor time, {self.peak_bytes / 1e6:.0f} MB"


def make_model(folder: Path, layers: int, vocabulary: int) -> None:
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig

    config = LlamaConfig(
        vocab_size=vocabulary,
        hidden_size=2048,
        intermediate_size=8192,
        num_hidden_layers=layers,
        num_attention_heads=32,
        num_key_value_heads=8,
        max_position_embeddings=131072,
        tie_word_embeddings=True,
    )
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    AutoTokenizer.from_pretrained(TOKENIZER).save_pretrained(folder)


def resident_bytes(pid: int) -> int:
    """The resident size of a process and its descendants."""
    try:
        own = int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        children = " ".join(path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children"))
    except OSError:  # it has just ended
        return 0
    return own + sum(resident_bytes(int(child)) for child in children.split())


def measure(*command: object) -> Cost:
    start, peak = time.monotonic(), 0
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"  # for the Python that exports the model
    environment = os.environ | {"PATH": path, "PYTHONPATH": str(ROOT / "python")}
    pid = os.posix_spawn(str(command[0]), list(map(str, command)), environment)
    while not (ended := os.wait4(pid, os.WNOHANG))[0]:
        peak = max(peak, resident_bytes(pid))
        time.sleep(POLL_S)
    _, status, usage = ended
    if status:
        sys.exit(f"{command[1]} failed")
    # Polling can miss a short peak, but the kernel knows that of the largest process.
    return Cost(time.monotonic() - start, usage.ru_utime + usage.ru_stime, max(peak, usage.ru_maxrss * 1024))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=ROOT / "build" / "large")
    parser.add_argument("--layers", type=int, default=16)
    parser.add_argument("--vocabulary", type=int, default=128256)
    parser.add_argument("--target", choices=("SM8650", "cpu"), action="append")
    parser.add_argument("--only-make-model", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    model = options.folder / f"llama-{options.layers}-{options.vocabulary}"
    if options.only_make_model:
        make_model(model, options.layers, options.vocabulary)
        return
    if not (model / "tokenizer.json").exists():  # in another process, so that this one stays small
        subprocess.run([sys.executable, *sys.argv, "--only-make-model"], check=True)
    text = options.folder / "calibration.txt"
    text.write_text((ROOT / "docs" / "architecture.md").read_text()[:CALIBRATION_CHARACTERS])

    hexcast = ROOT / "build" / "hexcast"
    for target in options.target or ("SM8650", "cpu"):
        program = options.folder / f"{target}.hxp"
        flags = ["--context", 2048, "--precision", "w4a16", "--calib", text, "--no-verify"]
        flags += [] if target == "cpu" else ["--soc", target, "--no-cache"]
        cost = measure(hexcast, "from-pretrained", model, "-o", program, *flags)
        size = program.stat().st_size
        print(f"compiling for {target}: {cost}; the program has {size / 1e6:.0f} MB", flush=True)
        if target == "cpu":
            cost = measure(hexcast, "generate", program, "--prompt", text.read_text()[:2000], "--max-tokens", 64)
            print(f"\ngenerating: {cost}, which is {cost.peak_bytes / size:.2f} times the program", flush=True)


if __name__ == "__main__":
    main()
