"""A case of cases.py, compiled by hexcast and scored on its test data."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file

from bench import cache
from bench.command import hexcast, measured
from bench.measures import sqnr_db
from bench.quantization import cases

ALL = slice(None)


def data(name: str, file: str, rows: slice | torch.Tensor = ALL) -> cases.Tensors:
    return {key: tensor[rows] for key, tensor in load_file(cases.folder(name) / f"{file}.safetensors").items()}


def kept(script: str, name: str, measure: Callable[[], object]) -> Any:
    """A result of hexcast's, which is measured once for each build."""
    key = cache.key_of(cache.build_key(), cases.key(), Path(script), Path(__file__))
    return cache.result(f"quantization/{Path(script).stem}/{name}", key, measure)


class Program:
    """Is compiled on one thread, by default with the case's own calibration data."""

    def __init__(self, name: str, *flags: object, calibration: cases.Tensors | None = None) -> None:
        self.name, self.model = name, cases.folder(name) / "model.pt2"
        self.scratch = tempfile.TemporaryDirectory(dir=cache.scratch("quantization"))
        self.path = Path(self.scratch.name) / "program.hxp"
        flags += ("--calib", self.save("calibration", calibration or data(name, "calibration")), "--threads", 1)
        self.report, self.usage = measured("compile", self.model, "-o", self.path, *flags, may_miss_floor=True)

    def save(self, stem: str, tensors: cases.Tensors) -> Path:
        save_file(tensors, path := self.path.with_name(f"{stem}.safetensors"))
        return path

    def outputs(self, rows: slice = ALL, emulates: bool = False) -> cases.Tensors:
        """Unless it emulates, a program for an SoC is shown no QNN libraries, and so runs on its CPU twin."""
        inputs, outputs = self.save("inputs", data(self.name, "test", rows)), self.path.with_name("outputs.safetensors")
        flags = ["--threads", 1, *([] if emulates else ["--qnn", cache.scratch("empty")])]
        hexcast("run", self.path, "--input", inputs, "-o", outputs, *flags)
        return dict(load_file(outputs))

    def scores(self, rows: slice = ALL, emulates: bool = False) -> dict[str, float]:
        """Each output's SQNR against PyTorch's."""
        expected, outputs = data(self.name, "expected", rows), self.outputs(rows, emulates)
        return {key: sqnr_db(expected[key], output.reshape(expected[key].shape)) for key, output in outputs.items()}
