"""Each peer's own static int8 quantizer, with weights per channel, calibrated on the inputs that hexcast gets."""

from pathlib import Path
from typing import Any

import torch


def quantize_onnx(path: Path, calibration: dict[str, torch.Tensor]) -> None:
    """In place, to the QDQ form with unsigned activations, which is what ONNX Runtime's VNNI kernels take."""
    from onnxruntime import quantization

    class Reader:
        def __init__(self) -> None:
            self.calls = iter([{name: tensor.numpy() for name, tensor in calibration.items()}])

        def get_next(self) -> dict[str, Any] | None:
            return next(self.calls, None)

    quantization.quant_pre_process(path, path, skip_symbolic_shape=True)
    quantization.quantize_static(
        path,
        path,
        Reader(),
        quant_format=quantization.QuantFormat.QDQ,
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
        weight_type=quantization.QuantType.QInt8,
    )


def quantize_for_xnnpack(
    program: torch.export.ExportedProgram, calibration: dict[str, torch.Tensor]
) -> torch.export.ExportedProgram:
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    inputs = tuple(calibration.values())
    quantizer = xnnpack_quantizer.XNNPACKQuantizer()
    quantizer.set_global(xnnpack_quantizer.get_symmetric_quantization_config(is_per_channel=True))
    if not all(tensor.is_floating_point() for tensor in inputs):
        # This step turns every scalar operand into a float tensor, which breaks arithmetic on indices.
        quantizer.transform_for_annotation = lambda model: model
    observed = prepare_pt2e(program.module(check_guards=False), quantizer)
    with torch.no_grad():
        observed(*inputs)
    return torch.export.export(convert_pt2e(observed), inputs)
