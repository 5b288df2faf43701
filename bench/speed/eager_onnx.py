"""Converts a PyTorch module to ONNX."""

from pathlib import Path
from typing import Any

import onnx
import torch


def write_onnx(module: torch.nn.Module, inputs: dict[str, torch.Tensor], path: Path) -> None:
    """Prefers the tracing exporter, which is many times quicker, but fails on some ops or writes an invalid model."""
    options: dict[str, Any] = {"input_names": list(inputs), "external_data": False, "verbose": False}
    try:
        torch.onnx.export(module, tuple(inputs.values()), path, dynamo=False, opset_version=20, **options)
        onnx.checker.check_model(path, full_check=True)
    except Exception:
        torch.onnx.export(module, tuple(inputs.values()), path, dynamo=True, **options)
