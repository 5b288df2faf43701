"""Times models that another tool has quantized, on one thread, beside that tool's own runtime."""

import argparse
import copy
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torchao.quantization as ao
import transformers
from torch import nn

sys.path.insert(0, str(Path(__file__).parents[2] / "tests/cases"))
import prequantized as cases
from prequantized import hexcast, session_of, sqnr_db

CONFIGS = {
    "8-bit weights": ao.Int8WeightOnlyConfig(),
    "4-bit weights in groups of 32": ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(32)),
    "8-bit weights, dynamic activations": ao.Int8DynamicActivationInt8WeightConfig(),
    "4-bit weights in groups of 32, dynamic activations": ao.Int8DynamicActivationIntxWeightConfig(torch.int4),
}


def milliseconds(*functions: Callable[[], object]) -> list[float]:
    """The least processor time of each function. They take turns, so that a busy machine slows them alike."""
    best = [float("inf")] * len(functions)
    for _ in range(5):
        for index, function in enumerate(functions):
            for _ in range(3):
                start = time.thread_time()
                function()
                best[index] = min(best[index], 1000 * (time.thread_time() - start))
    return best


def report(name: str, program: Any, call: dict[str, Any], peer: Callable[[], object], agreement: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        program.save(path := Path(folder) / "program.hxp")
        loaded, megabytes = hexcast.load(path, threads=1), path.stat().st_size / 1e6
        ours, theirs = milliseconds(lambda: loaded(**call), peer)
    print(
        f"| {name} | {megabytes:.1f} MB | {ours:.2f} | {theirs:.2f} | {theirs / ours:.1f} | {agreement} |", flush=True
    )


def time_onnx(name: str, path: Path, program: Any, calls: list[dict[str, Any]]) -> None:
    session, (ours, fused) = session_of(path, fuses=True), cases.agreement(path, program, calls)
    report(name, program, calls[0], lambda: session.run(None, calls[0]), f"{ours:.1f} dB | {fused:.1f} dB")


def onnx_files() -> None:
    path = cases.quantized_resnet()
    time_onnx("ResNet-50, QDQ", path, hexcast.compile(path, no_verify=True), cases.photographs("test", 5))
    for name in cases.quantized_minilm_files():
        for length in (32, 128):
            path, calls = cases.minilm_file(name), cases.sentences(length)
            time_onnx(
                f"MiniLM's {name}, {length} tokens", path, cases.compile_minilm(path, calls, no_verify=True), calls
            )


class Encoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.model = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")

    def forward(self, input: torch.Tensor) -> Any:
        return self.model(input).last_hidden_state


def time_torchao(name: str, model: nn.Module, x: torch.Tensor, unquantized: torch.Tensor) -> None:
    program = hexcast.compile(model, (x,), no_verify=True)
    ours, theirs = np.asarray(program(x.numpy())), model(x).numpy()
    scores = sqnr_db(theirs, ours), sqnr_db(unquantized.numpy(), ours), sqnr_db(unquantized.numpy(), theirs)
    report(name, program, {"input": x.numpy()}, lambda: model(x), " | ".join(f"{db:.1f} dB" for db in scores))


@torch.no_grad()
def torchao_models() -> None:
    torch.manual_seed(0)
    layers = nn.Sequential(nn.Linear(2048, 4096), nn.SiLU(), nn.Linear(4096, 2048))
    models = {
        "MiniLM, 128 tokens": (Encoder(), torch.randint(1000, 20000, (1, 128))),
        "Two layers of 2,048 by 4,096, one row": (layers, torch.randn(1, 2048)),
    }
    for name, (model, x) in models.items():
        for label, config in CONFIGS.items():
            quantized = copy.deepcopy(model).eval()
            ao.quantize_(quantized, config)
            time_torchao(f"{name} | {label}", quantized, x, model.eval()(x))


if __name__ == "__main__":
    tables = {"onnx": onnx_files, "torchao": torchao_models}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--table", choices=tables, help="print only this table")
    chosen = parser.parse_args().table
    torch.set_num_threads(1)
    for table in [chosen] if chosen else tables:
        tables[table]()
