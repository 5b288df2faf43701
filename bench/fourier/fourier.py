"""Times the CPU's Fourier transforms beside PyTorch's, on one thread. Times are the best."""

import timeit
from collections.abc import Callable

import torch
from torch import Tensor

from bench import cache, pages
from bench.command import hexcast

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


def row(name: str, function: Callable[[Tensor], Tensor], shape: tuple[int, ...]) -> list[str]:
    x, source, program = (
        torch.randn(shape),
        cache.scratch("fourier") / "model.pt2",
        cache.scratch("fourier") / "model.hxp",
    )
    torch.export.save(torch.export.export(Function(function), (x,)), source)
    hexcast("compile", source, "-o", program, "--min-sqnr", 100)
    ours = hexcast("bench", program, "--threads", 1, "--runs", RUNS)["min_ms"]
    theirs = 1000 * min(timeit.repeat("f(x)", number=1, repeat=RUNS, globals={"f": function, "x": x}))
    return [name, f"{ours:.3g}", f"{theirs:.3g}", f"{theirs / ours:.2f}"]


def main() -> None:
    torch.set_num_threads(1)
    rows = (row(name, *case) for name, case in CASES.items())
    pages.publish("fourier", pages.table(["Work", "hexcast, ms", "PyTorch, ms", "Speed-up"], rows))


if __name__ == "__main__":
    main()
