"""Runs models that another tool has quantized, on one thread, and compares them with that tool's own results."""

import copy
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import prequantized as cases
import torch
import torchao.quantization as ao
import transformers
from torch import nn

import hexcast
from bench import cache, pages
from bench.measures import least_ms, sqnr_db

CONFIGS = {
    "8-bit weights": ao.Int8WeightOnlyConfig(),
    "4-bit weights in groups of 32": ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(32)),
    "8-bit weights, dynamic activations": ao.Int8DynamicActivationInt8WeightConfig(),
    "4-bit weights in groups of 32, dynamic activations": ao.Int8DynamicActivationIntxWeightConfig(torch.int4),
}


def on_one_thread(program: Any) -> tuple[Any, float]:
    """The program loaded again, and its size in MB."""
    program.save(path := cache.scratch("prequantized") / "model.hxp")
    return hexcast.load(path, threads=1), path.stat().st_size / 1e6


def onnx_row(name: str, path: Path, program: Any, calls: list[dict[str, Any]]) -> list[str]:
    session, (loaded, megabytes) = cases.session_of(path, fuses=True), on_one_thread(program)
    ours, theirs = least_ms(partial(loaded, **calls[0]), partial(session.run, None, calls[0]), calls=3)
    scores = (f"{db:.1f} dB" for db in cases.agreement(path, loaded, calls))
    return [name, f"{megabytes:.1f} MB", f"{ours:.2f}", f"{theirs:.2f}", f"{theirs / ours:.1f}", *scores]


def onnx_rows() -> Iterator[list[str]]:
    path = cases.quantized_resnet()
    yield onnx_row("ResNet-50, QDQ", path, hexcast.compile(path, no_verify=True), cases.photographs("test", 5))
    for length in (32, 128):
        path, calls = cases.minilm_file("model_quantized.onnx"), cases.sentences(length)
        yield onnx_row(f"MiniLM, {length} tokens", path, cases.compile_minilm(path, calls, no_verify=True), calls)


class Encoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.model = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")

    def forward(self, input: torch.Tensor) -> Any:
        return self.model(input).last_hidden_state


def torchao_cells(model: nn.Module, config: Any, x: torch.Tensor) -> list[str]:
    """PyTorch is not timed, since torchao is meant to be fast only under torch.compile."""
    quantized = copy.deepcopy(model)
    ao.quantize_(quantized, config)
    run = partial(on_one_thread(hexcast.compile(quantized, (x,), no_verify=True))[0], x.numpy())
    ours, theirs, exact = run(), quantized(x), model(x)
    [ms] = least_ms(run, calls=3)
    against_float = ", ".join(f"{sqnr_db(exact, each):.1f} dB" for each in (ours, theirs))
    return [f"{ms:.2f}", f"{sqnr_db(theirs, ours):.1f} dB", against_float]


def torchao_rows() -> Iterator[list[str]]:
    torch.manual_seed(0)
    layers = nn.Sequential(nn.Linear(2048, 4096), nn.SiLU(), nn.Linear(4096, 2048))
    models = {
        "MiniLM, 128 tokens": (Encoder(), torch.randint(1000, 20000, (1, 128))),
        "Two layers of 2,048 by 4,096, one row": (layers, torch.randn(1, 2048)),
    }
    for name, (model, x) in models.items():
        for label, config in CONFIGS.items():
            yield [name, label, *torchao_cells(model.eval(), config, x)]


@torch.no_grad()
def main() -> None:
    torch.set_num_threads(1)
    scores = ["hexcast's SQNR", "That of ONNX Runtime's optimized graph"]
    header = ["Model", "Program", "hexcast, ms", "ONNX Runtime, ms", "Speed-up", *scores]
    pages.publish("prequantized-onnx", pages.table(header, onnx_rows()))
    header = [
        "Model",
        "Quantization",
        "hexcast, ms",
        "SQNR against PyTorch",
        "Against the float model: hexcast, PyTorch",
    ]
    pages.publish("prequantized-torchao", pages.table(header, torchao_rows()))


if __name__ == "__main__":
    main()
