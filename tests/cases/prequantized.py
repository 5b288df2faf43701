"""Pretrained models that ONNX Runtime has quantized, against ONNX Runtime. `make test-models` runs this with pytest."""

import sys
import warnings
from pathlib import Path

import numpy as np
import torch
import transformers
from huggingface_hub import hf_hub_download, list_repo_files
from onnxruntime.quantization import QuantType, quantize_static
from onnxruntime.quantization.shape_inference import quant_pre_process

ROOT = Path(__file__).resolve().parents[2]
sys.path += [str(ROOT / folder) for folder in (".", "python", "tests/python")]
import hexcast  # noqa: E402
from bench.quantization.corpora import photograph_crops  # noqa: E402
from harness import NPU, sqnr_db  # noqa: E402
from onnx_quantized import Calls, compile_onnx, session_of  # noqa: E402

FOLDER = ROOT / "build/prequantized"
MINILM, RESNET = "Xenova/all-MiniLM-L6-v2", "microsoft/resnet-50"
SENTENCES = [
    "A compiler turns a model into a program.",
    "The harbour was empty by the time the fog had lifted, and the gulls had gone inland.",
    "Add two eggs and stir.",
    "Which train leaves first?",
]


def photographs(split, count):
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[:, :, None, None]
    return [{"x": crop[None].numpy()} for crop in (photograph_crops(split, count) - mean) / std]


def quantized_resnet():
    """In QDQ form, with a scale for each channel. Its weights have 7 bits, which ONNX Runtime needs without VNNI."""
    path, plain = FOLDER / "resnet.onnx", FOLDER / "float.onnx"
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        model = transformers.AutoModelForImageClassification.from_pretrained(RESNET, return_dict=False).eval()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            torch.onnx.export(model, (torch.zeros(1, 3, 224, 224),), plain, input_names=["x"], dynamo=False)
        quant_pre_process(plain, plain, skip_symbolic_shape=True)
        calls = Calls(photographs("calibration", 14))
        quantize_static(plain, path, calls, per_channel=True, reduce_range=True, activation_type=QuantType.QUInt8)
    return path


def minilm_file(name):
    return Path(hf_hub_download(MINILM, f"onnx/{name}"))


def quantized_minilm_files():
    names = [Path(name).name for name in list_repo_files(MINILM) if name.endswith(".onnx")]
    return [name for name in names if name not in ("model.onnx", "model_fp16.onnx")]


def sentences(length):
    tokenizer = transformers.AutoTokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    return [dict(tokenizer([text], padding="max_length", max_length=length, return_tensors="np")) for text in SENTENCES]


def compile_minilm(path, calls, **options):
    shapes = [f"{name}={'x'.join(map(str, value.shape))}" for name, value in calls[0].items()]
    return hexcast.compile(path, shape=shapes, **options)


def outputs(session, calls):
    return np.concatenate([session.run(None, call)[0] for call in calls])


def agreement(path, program, calls):
    """The SQNR against ONNX Runtime without its fused kernels: of hexcast, and of ONNX Runtime with them."""
    plain, fused = (outputs(session_of(path, fuses=fuses), calls) for fuses in (False, True))
    return sqnr_db(plain, np.concatenate([program(**call) for call in calls])), sqnr_db(plain, fused)


def test_resnet_50_in_qdq_form():
    path = quantized_resnet()
    compiled = compile_onnx(path)
    assert not compiled.float_ops
    assert compiled.program.stat().st_size < 1.05 * path.stat().st_size
    ours, _ = agreement(path, hexcast.load(compiled.program), photographs("test", 5))
    assert ours >= 35


def test_resnet_50_in_qdq_form_is_one_npu_graph():
    compiled = compile_onnx(quantized_resnet(), *NPU, "--require-npu", "--no-verify", "--no-estimate")
    assert compiled.report["npu_partitions"] == 1
    assert not compiled.float_ops


def test_minilm():
    """A last bit that rounds the other way spreads through the layers, so the measure is the quantization's noise."""
    names, calls = quantized_minilm_files(), sentences(32)
    assert names
    exact = outputs(session_of(minilm_file("model.onnx"), fuses=False), calls)
    for name in names:
        path = minilm_file(name)
        program, theirs = compile_minilm(path, calls), outputs(session_of(path, fuses=False), calls)
        ours = np.concatenate([program(**call) for call in calls])
        assert abs(sqnr_db(exact, ours) - sqnr_db(exact, theirs)) < 1, name
        assert sqnr_db(theirs, ours) > sqnr_db(exact, theirs) + 3, name
