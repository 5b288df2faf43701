"""A model as a PyTorch module, which is both exported and timed. It is built again from its seed, and never stored."""

import importlib
import json
import warnings
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import torch
from case import Example, write_case
from torch.nn.utils import parametrize

from eager_onnx import write_onnx
from measuring import keep_freed_memory
from runtimes import Infer, Inputs


@lru_cache(1)
def build(model_set: str, name: str) -> Example:
    make = importlib.import_module(model_set).CASES[name]
    torch.manual_seed(0)
    model, inputs = make()
    for module in model.eval().modules():  # such as weight_norm, which eager PyTorch would compute in every call
        for weight in list(getattr(module, "parametrizations", ())):
            parametrize.remove_parametrizations(module, weight)
    return model, inputs


def export(model_set: str, folder: Path) -> None:
    """Writes a case for hexcast, model.onnx, and last facts.json."""
    warnings.simplefilter("ignore")
    model, inputs = build(model_set, folder.name)
    names = write_case(folder, model, inputs)
    write_onnx(model, dict(zip(names, inputs, strict=True)), folder / "model.onnx")
    (folder / "facts.json").write_text(json.dumps({"set": model_set, "inputs": names}))


class EagerPyTorch:
    def __init__(self) -> None:
        keep_freed_memory()

    def load(self, path: Path, threads: int, inputs: Inputs, outputs_like: list[np.ndarray]) -> Infer:
        """`path` is the model's facts.json."""
        torch.set_num_threads(threads)
        torch.set_grad_enabled(False)
        model, _ = build(json.loads(path.read_text())["set"], path.parent.name)
        return partial(model, *map(torch.from_numpy, inputs.values()))
