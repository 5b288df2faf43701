"""Writes a model's folder: a case for hexcast, model.onnx, the pickled module for PyTorch, and facts.json."""

import json
import warnings
from collections.abc import Callable
from pathlib import Path

import torch
from case import Example, write_case
from torch.nn.utils import parametrize

from eager_onnx import write_onnx


def export(make: Callable[[], Example], folder: Path) -> None:
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    model, inputs = make()
    for module in model.eval().modules():  # such as weight_norm, which eager PyTorch would compute in every call
        for name in list(getattr(module, "parametrizations", ())):
            parametrize.remove_parametrizations(module, name)
            module._load_state_dict_pre_hooks.clear()  # weight_norm leaves one that cannot be pickled
    folder.mkdir(parents=True, exist_ok=True)
    torch.save(model, folder / "module.pt")  # before the first call, which may add hooks that cannot be pickled
    names = write_case(folder, model, inputs)
    write_onnx(model, dict(zip(names, inputs, strict=True)), folder / "model.onnx")
    (folder / "facts.json").write_text(json.dumps({"inputs": names}))
