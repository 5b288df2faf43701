"""Converts a case to the peers' own formats, each as its documentation advises.

For w8a8, each peer's own static quantizer has weights by channel, and calibrates on the inputs that hexcast gets.
"""

from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

from bench import exports

Inputs = dict[str, torch.Tensor]


def read_inputs(case: Path) -> Inputs:
    tensors = load_file(case / "inputs.safetensors")
    return {name: tensors[name] for name in exports.input_names(case)}


def write_onnx(case: Path, path: Path) -> None:
    program = torch.export.load(case / "model.pt2")
    torch.onnx.export(program, (), path, input_names=exports.input_names(case), external_data=False, verbose=False)


def quantize_onnx(source: Path, path: Path, calibration: Inputs) -> None:
    """To the QDQ form with unsigned activations, which is what ONNX Runtime's VNNI kernels take."""
    from onnxruntime import quantization

    class Reader:
        def __init__(self) -> None:
            self.calls = iter([{name: tensor.numpy() for name, tensor in calibration.items()}])

        def get_next(self) -> dict[str, Any] | None:
            return next(self.calls, None)

    quantization.quant_pre_process(source, path, skip_symbolic_shape=True)
    quantization.quantize_static(
        path,
        path,
        Reader(),
        quant_format=quantization.QuantFormat.QDQ,
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
        weight_type=quantization.QuantType.QInt8,
    )


def quantize_for_xnnpack(module: Any, inputs: tuple[torch.Tensor, ...]) -> Any:
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    quantizer = xnnpack_quantizer.XNNPACKQuantizer()
    quantizer.set_global(xnnpack_quantizer.get_symmetric_quantization_config(is_per_channel=True))
    if not all(tensor.is_floating_point() for tensor in inputs):
        # This step turns every scalar operand into a float tensor, which breaks arithmetic on indices.
        quantizer.transform_for_annotation = lambda model: model
    observed = prepare_pt2e(module, quantizer)
    with torch.no_grad():
        observed(*inputs)
    return convert_pt2e(observed)


def write_executorch(case: Path, precision: str, path: Path) -> None:
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower

    module, inputs = torch.export.load(case / "model.pt2").module(check_guards=False), tuple(read_inputs(case).values())
    lowered = to_edge_transform_and_lower(
        torch.export.export(module if precision == "fp32" else quantize_for_xnnpack(module, inputs), inputs),
        partitioner=[XnnpackPartitioner()],
        compile_config=EdgeCompileConfig(_check_ir_validity=False),
    )
    path.write_bytes(lowered.to_executorch().buffer)
