"""Trains one network with one runtime, and prints the losses, step times and peak memory as JSON.

Each measurement is a process of its own, and hexcast's never imports PyTorch.
"""

import json
import sys
import time
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path

import numpy as np

from bench.measures import MemoryMeter

RATE = 1e-4


class Meter:
    def __init__(self) -> None:
        self.losses: list[float] = []
        self.ends: list[float] = []

    def start(self) -> None:
        """Call it when the runtime has started up, before the model is loaded."""
        self.memory = MemoryMeter()

    def note_step(self, loss: float) -> None:
        self.losses.append(loss)
        self.ends.append(time.perf_counter())

    def report(self) -> dict[str, object]:
        step_ms = 1000 * float(np.median(np.diff(self.ends)))
        return {"losses": self.losses, "step_ms": step_ms, "peak_mb": self.memory.peak_mb()}


def train_in_hexcast(program: Path, threads: int, batches: Iterator[dict[str, np.ndarray]], meter: Meter) -> None:
    import hexcast

    meter.start()
    hexcast.train(
        hexcast.load(program, threads=threads), batches, lr=RATE, on_step=lambda _, loss: meter.note_step(loss)
    )


def train_in_pytorch(name: str, threads: int, batches: Iterator[dict[str, np.ndarray]], meter: Meter) -> None:
    import torch

    from bench.training import networks

    torch.set_num_threads(threads)
    networks.import_libraries(name)
    torch.optim.AdamW([torch.nn.Parameter(torch.zeros(1))], fused=True).step()  # imports more, on first use
    meter.start()
    model = networks.make(name).model
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], RATE, fused=True)
    for batch in batches:
        optimizer.zero_grad()
        inputs, *target = map(torch.from_numpy, batch.values())
        loss = torch.nn.functional.cross_entropy(model(inputs), *target) if target else model(inputs)
        loss.backward()
        optimizer.step()
        meter.note_step(loss.item())


def main(folder: Path, program: str, threads: int, steps: int) -> None:
    """With no program, PyTorch trains."""
    data = dict(np.load(folder / "batches.npz"))
    batches = [dict(zip(data, arrays, strict=True)) for arrays in zip(*data.values(), strict=True)]
    meter = Meter()
    if program:
        train_in_hexcast(Path(program), threads, islice(cycle(batches), steps), meter)
    else:
        train_in_pytorch(folder.name, threads, islice(cycle(batches), steps), meter)
    print(json.dumps(meter.report()))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]), int(sys.argv[4]))
