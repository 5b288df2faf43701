"""Trains a small CNN for one epoch with hexcast and with eager PyTorch, and compares their speed and accuracy."""

import argparse
import copy
import json
import statistics
import subprocess
import time
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import nn

import fashion_mnist

BATCH, RATE = 50, 0.002
ROOT = Path(__file__).resolve().parents[2]


def make_cnn() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(1, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(16, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(32 * 7 * 7, 10)),
    )


def accuracy(model: nn.Module, data: dict[str, torch.Tensor]) -> float:
    with torch.no_grad():
        guesses = torch.cat([model(images).argmax(1) for images in data["input"].split(500)])
    return float((guesses == data["target"]).float().mean())


def pytorch_epoch(model: nn.Module, data: dict[str, torch.Tensor]) -> float:
    """Trains for one epoch, and returns the time taken in seconds."""
    optimizer = torch.optim.AdamW(model.parameters(), RATE)
    start = time.perf_counter()
    for rows in torch.randperm(len(data["target"])).split(BATCH):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(data["input"][rows]), data["target"][rows]).backward()
        optimizer.step()
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hexcast", type=Path, default=ROOT / "build/hexcast")
    parser.add_argument("--folder", type=Path, default=ROOT / "build/learn")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=1)
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)

    def hexcast(*words: object) -> dict:
        command = [str(word) for word in (args.hexcast.resolve(), *words, "--json")]
        return json.loads(subprocess.run(command, cwd=args.folder, stdout=subprocess.PIPE, check=True).stdout)

    data = {}
    for split in ("train", "test"):
        images, labels = fashion_mnist.load(split)
        data[split] = {"input": torch.tensor(images), "target": torch.tensor(labels).long()}
        save_file(data[split], args.folder / f"{split}.safetensors")
    torch.manual_seed(0)
    start = make_cnn()
    torch.export.save(torch.export.export(start, (data["train"]["input"][:BATCH].clone(),)), args.folder / "cnn.pt2")
    hexcast("compile", "cnn.pt2", "-o", "cnn.hxp", "--train", "*", "--loss", "cross-entropy")

    for threads in args.threads:
        torch.set_num_threads(threads)
        ours, theirs = [], []
        for _ in range(args.rounds):
            files = ("--data", "train.safetensors", "--eval", "test.safetensors", "-o", "weights.safetensors")
            result = hexcast("train", "cnn.hxp", *files, "--lr", RATE, "--threads", threads)
            ours.append(result["train_ms"] / 1000)
            model = copy.deepcopy(start)
            theirs.append(pytorch_epoch(model, data["train"]))
        in_pytorch = accuracy(model, data["test"])
        model.load_state_dict(load_file(args.folder / "weights.safetensors"))
        our_time, their_time = statistics.median(ours), statistics.median(theirs)
        print(f"{threads} threads, on the CPU: {their_time / our_time:.2f} times as fast as PyTorch")
        print(f"  PyTorch {their_time:5.1f} s, {in_pytorch:.2%}")
        print(f"  hexcast {our_time:5.1f} s, {result['after']['accuracy']:.2%}", end="")
        print(f", and {accuracy(model, data['test']):.2%} with its weights loaded into PyTorch")


if __name__ == "__main__":
    main()
