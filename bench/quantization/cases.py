"""The benchmark's models. Each is prepared once, as a folder that hexcast and its peers all read."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import save_file
from torch import nn

from bench import cache, exports
from bench.quantization import corpora, fashion
from bench.quantization.peers import batches

Tensors = dict[str, torch.Tensor]

TEXT_COUNT, TEXT_TOKENS = 128, 64
POOL_CROPS, POOL_TEXTS = 280, 4096


@dataclass
class Case:
    model: nn.Module
    calibration: Tensors
    test: Tensors
    batch_size: int = 1
    labels: torch.Tensor | None = None
    pool: Tensors | None = None
    """More data like the calibration data, to draw from."""


class Wrapper(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model


class ImageLogits(Wrapper):
    def forward(self, pixel_values: torch.Tensor) -> Any:
        return self.model(pixel_values).logits


class ImageEmbedding(Wrapper):
    """The final state of the class token."""

    def forward(self, pixel_values: torch.Tensor) -> Any:
        return self.model(pixel_values).pooler_output


class LogitsAndBoxes(Wrapper):
    def forward(self, pixel_values: torch.Tensor) -> Any:
        detections = self.model(pixel_values)
        return detections.logits, detections.pred_boxes


class TextLogits(Wrapper):
    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> Any:
        return self.model(input_ids, attention_mask).logits


class SentenceEmbedding(Wrapper):
    """The mean of the real tokens' states, normalized, as sentence-transformers computes it."""

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        states = self.model(input_ids, attention_mask).last_hidden_state
        weights = attention_mask.unsqueeze(-1).float()
        return nn.functional.normalize((states * weights).sum(1) / weights.sum(1), dim=-1)


def fashion_case(build: Callable[[], nn.Module], epochs: int) -> Case:
    images, labels = corpora.fashion_mnist("t10k")
    calibration = corpora.fashion_mnist("train")[0][:500]
    return Case(fashion.train(build(), epochs), {"input": calibration}, {"input": images}, 10, labels)


def image_case(name: str, loader: Any, wrapper: type[Wrapper], count: int, size: int = 224) -> Case:
    processor = transformers.AutoImageProcessor.from_pretrained(name)
    mean, std = (torch.tensor(values).reshape(3, 1, 1) for values in (processor.image_mean, processor.image_std))

    def crops(split: corpora.Split, count: int = count, seed: int = 0) -> Tensors:
        return {"pixel_values": (corpora.photograph_crops(split, count, size, seed) - mean) / std}

    model, pool = wrapper(loader.from_pretrained(name)), crops("calibration", POOL_CROPS, seed=1)
    return Case(model, crops("calibration"), crops("test"), pool=pool)


def text_case(name: str, loader: Any, wrapper: type[Wrapper]) -> Case:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)

    def tokens(split: corpora.Split, first: int = 0, count: int = TEXT_COUNT) -> Tensors:
        texts = corpora.fortunes(split)[first : first + count]
        batch = tokenizer(texts, padding="max_length", truncation=True, max_length=TEXT_TOKENS, return_tensors="pt")
        return {key: batch[key] for key in ("input_ids", "attention_mask")}

    model, pool = wrapper(loader.from_pretrained(name)), tokens("calibration", TEXT_COUNT, POOL_TEXTS)
    return Case(model, tokens("calibration"), tokens("test"), pool=pool)


def text_recognizer() -> Case:
    """The zoo's, with random weights and inputs."""
    model, _ = exports.build("zoo", "text_recognizer")
    return Case(model, {"pixels": torch.randn(8, 3, 32, 128)}, {"pixels": torch.randn(8, 3, 32, 128)})


CASES: dict[str, Callable[[], Case]] = {
    "fashion-mobilenet": partial(fashion_case, fashion.mobile_net, 3),
    "fashion-vit": partial(fashion_case, fashion.VisionTransformer, 5),
    "resnet-50": partial(
        image_case, "microsoft/resnet-50", transformers.AutoModelForImageClassification, ImageLogits, 40
    ),
    "vit-base": partial(
        image_case, "google/vit-base-patch16-224", transformers.AutoModelForImageClassification, ImageLogits, 20
    ),
    "dinov2": partial(image_case, "facebook/dinov2-small", transformers.AutoModel, ImageEmbedding, 20),
    "detr": partial(
        image_case, "facebook/detr-resnet-50", transformers.AutoModelForObjectDetection, LogitsAndBoxes, 20, 320
    ),
    "distilbert": partial(
        text_case,
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        transformers.AutoModelForSequenceClassification,
        TextLogits,
    ),
    "minilm": partial(text_case, "sentence-transformers/all-MiniLM-L6-v2", transformers.AutoModel, SentenceEmbedding),
    "text_recognizer": text_recognizer,
}


def write(name: str, to: Path) -> None:
    """Writes model.pt2, calibration.safetensors, test.safetensors and PyTorch's expected.safetensors."""
    torch.manual_seed(0)
    case = CASES[name]()
    model = case.model.eval()
    sample = tuple(tensor.clone() for tensor in batches(case.calibration, case.batch_size)[0])
    torch.export.save(torch.export.export(model, sample), to / "model.pt2")
    save_file(case.calibration, to / "calibration.safetensors")
    save_file(case.test, to / "test.safetensors")
    if case.pool:
        save_file(case.pool, to / "pool.safetensors")
    with torch.no_grad():
        calls = [model(*batch) for batch in batches(case.test, case.batch_size)]
    outputs = zip(*calls, strict=True) if isinstance(calls[0], tuple) else [calls]
    expected = {f"output_{index}": torch.cat(parts) for index, parts in enumerate(outputs)}
    if case.labels is not None:
        expected["labels"] = case.labels
    save_file(expected, to / "expected.safetensors")


def key() -> str:
    return exports.key(*(Path(__file__).with_name(f"{name}.py") for name in ("cases", "corpora", "fashion")))


def folder(name: str) -> Path:
    return cache.folder(f"quantization/{name}", key(), partial(write, name))
