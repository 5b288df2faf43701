"""A model as a PyTorch module, which is both exported and timed. It is built again from its seed, and never stored."""

import warnings
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import torch
from case import Example
from torch.nn.utils import parametrize

from bench import exports
from bench.speed.eager_onnx import write_onnx
from bench.speed.measuring import keep_freed_memory
from bench.speed.runtimes import Infer, Inputs


@lru_cache(1)
def build(module_name: str, name: str) -> Example:
    model, inputs = exports.build(module_name, name)
    for module in model.modules():  # such as weight_norm, which eager PyTorch would compute in every call
        for weight in list(getattr(module, "parametrizations", ())):
            parametrize.remove_parametrizations(module, weight)
    return model, inputs


def export(module_name: str, folder: Path) -> None:
    """Writes a case for hexcast, model.onnx, and module.txt for eager PyTorch."""
    warnings.simplefilter("ignore")
    model, inputs = build(module_name, folder.name)
    names = exports.write(folder, model, inputs)
    write_onnx(model, dict(zip(names, inputs, strict=True)), folder / "model.onnx")
    (folder / "module.txt").write_text(module_name)


class EagerPyTorch:
    def __init__(self) -> None:
        keep_freed_memory()

    def load(self, path: Path, threads: int, inputs: Inputs, outputs_like: list[np.ndarray]) -> Infer:
        """`path` is the model's module.txt."""
        torch.set_num_threads(threads)
        torch.set_grad_enabled(False)
        model, _ = build(path.read_text(), path.parent.name)
        return partial(model, *map(torch.from_numpy, inputs.values()))
