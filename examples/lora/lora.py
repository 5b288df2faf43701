"""Tunes LoRA adapters on DistilGPT-2, on Python's own help pages, and measures peak memory beside PyTorch's."""

import argparse
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from pydoc_data.topics import topics

import torch
import transformers
from safetensors.torch import load_file, save_file
from torch import nn

MODEL, LENGTH, RANK, RATE = "distilbert/distilgpt2", 64, 8, 0.002
ROOT = Path(__file__).resolve().parents[2]


class Adapted(nn.Module):
    def __init__(self, frozen: nn.Module) -> None:
        super().__init__()
        inputs, outputs = frozen.weight.shape
        self.frozen = frozen
        self.lora_a, self.lora_b = nn.Linear(inputs, RANK, bias=False), nn.Linear(RANK, outputs, bias=False)
        nn.init.zeros_(self.lora_b.weight)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.frozen(x) + self.lora_b(self.lora_a(x))


class LanguageLoss(nn.Module):
    def __init__(self, **config: float) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, use_cache=False, **config)
        self.model.requires_grad_(False)
        for block in self.model.transformer.h:
            block.attn.c_attn = Adapted(block.attn.c_attn)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.model(input_ids=tokens, labels=tokens).loss


def memory_mb(key: str) -> float:
    return int(re.findall(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def prepare(folder: Path) -> None:
    """Exports the model in train mode, and splits the text by page."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    pages = sorted({" ".join(page.split()) for page in topics.values()})
    rows = [tokens[:LENGTH] for tokens in tokenizer([page[:1000] for page in pages]).input_ids if len(tokens) >= LENGTH]
    save_file({"tokens": torch.tensor(rows[::6])}, folder / "held_out.safetensors")
    save_file({"tokens": torch.tensor([row for i, row in enumerate(rows) if i % 6])}, folder / "train.safetensors")
    torch.export.save(torch.export.export(LanguageLoss().train(), (torch.tensor(rows[:1]),)), folder / "model.pt2")


def train_in_pytorch(folder: Path, steps: int) -> None:
    _ = transformers.GPT2LMHeadModel, torch.optim.AdamW([nn.Parameter(torch.zeros(1))])  # imports more, on first use
    baseline = memory_mb("VmRSS")
    model = LanguageLoss().train()
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], RATE)
    for tokens in load_file(folder / "train.safetensors")["tokens"].split(1)[:steps]:
        optimizer.zero_grad()
        model(tokens).backward()
        optimizer.step()
    print(f"PyTorch: peak memory {memory_mb('VmHWM'):.0f} MB, of which {baseline:.0f} MB before loading the model")


def train_in_hexcast(hexcast: Path, folder: Path, steps: int) -> None:
    flags = ["--train", "*.lora_*", "--loss", "model"]
    subprocess.run(
        [hexcast, "compile", "model.pt2", "-o", "lora.hxp", "--json", *flags],
        cwd=folder,
        check=True,
        stdout=subprocess.DEVNULL,
    )
    files = ["--data", "train.safetensors", "--eval", "held_out.safetensors", "-o", "adapters.safetensors"]
    command = [str(hexcast), "train", "lora.hxp", *files, "--lr", str(RATE), "--steps", str(steps), "--json"]
    result = json.loads(subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, check=True).stdout)
    print(f"hexcast: peak memory {result['peak_rss_mb']:.0f} MB,", end=" ")
    print(f"held-out loss from {result['before']['loss']:.3f} to {result['after']['loss']:.3f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hexcast", type=Path, default=ROOT / "build/hexcast")
    parser.add_argument("--folder", type=Path, default=ROOT / "build/lora")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--pytorch", action="store_true", help="only train in PyTorch, as a process of its own")
    args = parser.parse_args()
    if args.pytorch:
        train_in_pytorch(args.folder, args.steps)
        return
    args.folder.mkdir(parents=True, exist_ok=True)
    if not (args.folder / "model.pt2").exists():
        prepare(args.folder)
    train_in_hexcast(args.hexcast.resolve(), args.folder, args.steps)
    os.execv(sys.executable, [sys.executable, *sys.argv, "--pytorch"])


if __name__ == "__main__":
    main()
