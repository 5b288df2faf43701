"""`make bench NAME=fourier`: the CPU's Fourier transforms beside PyTorch's, on one thread. Times are the best."""

import argparse
import json
import subprocess
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

ROOT = Path(__file__).resolve().parents[2]
RUNS = 100
WINDOW, FILTERS = torch.hann_window(400), torch.rand(80, 201)


def log_mel(samples: Tensor) -> Tensor:
    spectrum = torch.stft(samples, 400, 160, window=WINDOW, return_complex=True)
    return (FILTERS @ spectrum.abs() ** 2).clamp(min=1e-10).log()


def round_trip(frames: Tensor) -> Tensor:
    return torch.fft.irfft(torch.fft.rfft(frames), frames.shape[-1])


def resynthesis(samples: Tensor) -> Tensor:
    return torch.istft(torch.stft(samples, 400, 160, window=WINDOW, return_complex=True), 400, 160, window=WINDOW)


CASES: dict[str, tuple[Callable[[Tensor], Tensor], tuple[int, ...]]] = {
    "`rfft` and `irfft`, 1 frame of 512": (round_trip, (1, 512)),
    "the same, 1,000 frames of 512": (round_trip, (1000, 512)),
    "1,000 frames of 400": (round_trip, (1000, 400)),
    "1,000 frames of 509, a prime": (round_trip, (1000, 509)),
    "1 frame of 65,536": (round_trip, (1, 65536)),
    "`stft` and `istft` of 10 s": (resynthesis, (1, 160000)),
    "log-mel bands of 30 s": (log_mel, (1, 480000)),
}


class Function(torch.nn.Module):
    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, x: Tensor) -> Tensor:
        return self.function(x)


def hexcast_ms(hexcast: Path, module: Function, x: Tensor, folder: Path) -> float:
    source, program = folder / "model.pt2", folder / "model.hxp"
    torch.export.save(torch.export.export(module, (x,)), source)
    subprocess.check_output([hexcast, "compile", source, "-o", program, "--min-sqnr", "100"])
    timed = subprocess.check_output([hexcast, "bench", program, "--threads", "1", "--runs", str(RUNS), "--json"])
    return float(json.loads(timed)["min_ms"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hexcast", type=Path, default=ROOT / "build" / "hexcast")
    hexcast = parser.parse_args().hexcast
    torch.set_num_threads(1)
    print("| Work | hexcast, ms | PyTorch, ms | Times as fast |\n|---|---|---|---|")
    for name, (function, shape) in CASES.items():
        x = torch.randn(shape)
        with tempfile.TemporaryDirectory() as folder:
            ours = hexcast_ms(hexcast, Function(function), x, Path(folder))
        theirs = 1000 * min(timeit.repeat("f(x)", number=1, repeat=RUNS, globals={"f": function, "x": x}))
        print(f"| {name} | {ours:.3g} | {theirs:.3g} | {theirs / ours:.2f} |", flush=True)


if __name__ == "__main__":
    main()
