"""Quantizes a prepared case with ExecuTorch's QnnQuantizer or ONNX Runtime's QNN configuration, and simulates it.

Both get per-channel 8-bit weights, which is better than their defaults, and otherwise their default settings.
"""

import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

from bench.npu import sdk


def batches(data: dict[str, torch.Tensor], batch_size: int = 1) -> list[tuple[torch.Tensor, ...]]:
    return list(zip(*(tensor.split(batch_size) for tensor in data.values()), strict=True))


def load_batches(folder: Path, name: str, input_names: list[str]) -> list[tuple[torch.Tensor, ...]]:
    data = load_file(folder / f"{name}.safetensors")
    return batches({key: data[key] for key in input_names})


def load_program(folder: Path) -> tuple[Any, list[str]]:
    program = torch.export.load(folder / "model.pt2")
    return program, [str(name) for name in program.graph_signature.user_inputs]


def qnn_quantizer(precision: str, **options: object) -> Any:
    sdk.show_to_executorch()
    from executorch.backends.qualcomm.quantizer.quantizer import QnnQuantizer, QuantDtype

    dtypes = {"w8a8": QuantDtype.use_8a8w, "w8a16": QuantDtype.use_16a8w, "w4a16": QuantDtype.use_16a4w}
    quantizer = QnnQuantizer()
    quantizer.set_default_quant_config(
        dtypes[precision], is_conv_per_channel=True, is_linear_per_channel=True, **options
    )
    return quantizer


def executorch_quantize(program: Any, precision: str, calibration: list[tuple[torch.Tensor, ...]]) -> Any:
    from torchao.quantization.pt2e import MovingAverageMinMaxObserver
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    quantizer = qnn_quantizer(precision, act_observer=MovingAverageMinMaxObserver)
    prepared = prepare_pt2e(program.module(check_guards=False), quantizer)
    with torch.no_grad():
        for batch in calibration:
            prepared(*batch)
    return convert_pt2e(prepared)


def executorch(folder: Path, precision: str) -> torch.Tensor:
    program, names = load_program(folder)
    model = executorch_quantize(program, precision, load_batches(folder, "calibration", names))
    with torch.no_grad():
        return torch.cat([model(*batch) for batch in load_batches(folder, "test", names)])


def onnx_feeds(names: list[str], calls: list[tuple[torch.Tensor, ...]]) -> Iterator[dict[str, Any]]:
    for batch in calls:
        yield {key: tensor.numpy() for key, tensor in zip(names, batch, strict=True)}


def onnxruntime_quantize(
    exported: Path,
    precision: str,
    names: list[str],
    calibration: list[tuple[torch.Tensor, ...]],
    unsigned_weights: Iterable[str] = (),
) -> Path:
    """Returns the quantized model, which it writes beside the exported one."""
    from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize
    from onnxruntime.quantization.execution_providers.qnn import get_qnn_qdq_config, qnn_preprocess_model

    class Reader(CalibrationDataReader):
        remaining = onnx_feeds(names, calibration)

        def get_next(self) -> dict[str, Any] | None:
            return next(self.remaining, None)

    fused, quantized = exported.with_stem("fused"), exported.with_stem("quantized")
    source = fused if qnn_preprocess_model(exported, fused, fuse_layernorm=True) else exported
    activations = {"w8a8": QuantType.QUInt8, "w8a16": QuantType.QUInt16}[precision]
    unsigned = {name: [{"quant_type": QuantType.QUInt8, "symmetric": False}] for name in unsigned_weights}
    config = get_qnn_qdq_config(
        source,
        Reader(),
        activation_type=activations,
        weight_type=QuantType.QInt8,
        per_channel=True,
        init_overrides=unsigned,
    )
    quantize(source, quantized, config)
    return quantized


def onnxruntime(folder: Path, precision: str) -> torch.Tensor:
    import onnxruntime as ort

    program, names = load_program(folder)
    with tempfile.TemporaryDirectory() as work:
        exported = Path(work) / "exported.onnx"
        torch.onnx.export(program, f=exported, external_data=False, verbose=False)
        quantized = onnxruntime_quantize(exported, precision, names, load_batches(folder, "calibration", names))
        options = ort.SessionOptions()
        options.intra_op_num_threads = 1
        session = ort.InferenceSession(quantized, options)
        feeds = onnx_feeds(names, load_batches(folder, "test", names))
        return torch.cat([torch.from_numpy(session.run(None, feed)[0]) for feed in feeds])


PEERS = {"ExecuTorch": executorch, "ONNX Runtime": onnxruntime}
