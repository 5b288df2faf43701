"""Trains one network with one runtime, and prints the losses, step times and peak memory as JSON.

Each measurement is a process of its own, and hexcast's never imports PyTorch.
"""

import ctypes
import json
import re
import sys
import time
from collections.abc import Callable, Iterator
from itertools import cycle, islice
from pathlib import Path

import numpy as np

RATE = 1e-4


def memory_mb(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


class Meter:
    def __init__(self) -> None:
        self.losses: list[float] = []
        self.ends: list[float] = []
        self.baseline_mb = self.peak_mb = 0.0

    def start(self) -> None:
        """Call it when the runtime has started up, before the model is loaded."""
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
        self.baseline_mb = memory_mb("VmRSS")

    def note_step(self, loss: float) -> None:
        self.losses.append(loss)
        self.ends.append(time.perf_counter())

    def report(self) -> dict[str, object]:
        step_ms = 1000 * float(np.median(np.diff(self.ends)))
        return {"losses": self.losses, "step_ms": step_ms, "peak_mb": memory_mb("VmHWM") - self.baseline_mb}


def train_in_hexcast(folder: Path, threads: int, batches: Iterator[dict[str, np.ndarray]], meter: Meter) -> None:
    import hexcast

    meter.start()
    program = hexcast.load(folder / "model.hxp", threads=threads)
    hexcast.train(program, batches, lr=RATE, on_step=lambda _, loss: meter.note_step(loss))


def train_in_pytorch(folder: Path, threads: int, batches: Iterator[dict[str, np.ndarray]], meter: Meter) -> None:
    import torch

    import networks

    torch.set_num_threads(threads)
    networks.import_libraries(folder.name)
    torch.optim.AdamW([torch.nn.Parameter(torch.zeros(1))]).step()  # imports more, on first use
    meter.start()
    model = networks.make(folder.name).model
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], RATE)
    for batch in batches:
        optimizer.zero_grad()
        inputs, *target = map(torch.from_numpy, batch.values())
        loss = torch.nn.functional.cross_entropy(model(inputs), *target) if target else model(inputs)
        loss.backward()
        optimizer.step()
        meter.note_step(loss.item())


TRAINERS: dict[str, Callable[..., None]] = {"hexcast": train_in_hexcast, "pytorch": train_in_pytorch}


def main(runtime: str, folder: Path, threads: int, steps: int) -> None:
    data = dict(np.load(folder / "batches.npz"))
    batches = [dict(zip(data, arrays, strict=True)) for arrays in zip(*data.values(), strict=True)]
    meter = Meter()
    TRAINERS[runtime](folder, threads, islice(cycle(batches), steps), meter)
    print(json.dumps(meter.report()))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4]))
