"""The networks that the training benchmark trains, each with its batch."""

import importlib
import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import nn

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
sys.path += [str(EXAMPLES / "fashion_mnist"), str(EXAMPLES / "lora")]

BATCHES = 4
Batch = tuple[torch.Tensor, ...]


@dataclass
class Task:
    """Parameters that are to stay frozen have requires_grad off. A batch with no labels means the model's own loss."""

    model: nn.Module
    batch: Callable[[], Batch]
    pattern: str = "*"


def labelled(shape: tuple[int, ...], classes: int) -> Callable[[], Batch]:
    return lambda: (torch.rand(shape), torch.randint(classes, shape[:1]))


def fashion_cnn() -> Task:
    import learn

    return Task(learn.make_cnn(), labelled((learn.BATCH, 1, 28, 28), 10))


def resnet18() -> Task:
    import torchvision

    return Task(torchvision.models.resnet18(num_classes=10), labelled((8, 3, 128, 128), 10))


def lora() -> Task:
    import lora as example

    model = example.LanguageLoss(attn_pdrop=0, embd_pdrop=0, resid_pdrop=0)
    return Task(model, lambda: (torch.randint(1000, (1, example.LENGTH)),), "*.lora_*")


def mobilenet_v2() -> Task:
    import torchvision

    return Task(torchvision.models.mobilenet_v2(num_classes=10, dropout=0), labelled((8, 3, 128, 128), 10))


def transformer() -> Task:
    layers = [nn.TransformerEncoderLayer(192, 3, 768, 0, "gelu", batch_first=True, norm_first=True) for _ in range(4)]
    model = nn.Sequential(nn.Linear(48, 192), *layers, nn.LayerNorm(192), nn.Flatten(), nn.Linear(64 * 192, 10))
    return Task(model, labelled((16, 64, 48), 10))


def mlp() -> Task:
    model = nn.Sequential(nn.Linear(784, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 10))
    return Task(model, labelled((64, 784), 10))


def make(name: str) -> Task:
    torch.manual_seed(0)
    task: Task = globals()[name]()
    task.model.train()
    return task


def import_libraries(name: str) -> None:
    """Imports all that the network needs, so that the libraries count as start-up and not as training."""
    if name == "lora":
        importlib.import_module("transformers.models.gpt2.modeling_gpt2")
    if name in ("resnet18", "mobilenet_v2"):
        importlib.import_module("torchvision")


def export(name: str, folder: Path) -> None:
    """Writes the network, some batches, and the flags that compile it for training."""
    task = make(name)
    batches = [task.batch() for _ in range(BATCHES)]
    sample, *target = batches[0]
    torch.export.save(torch.export.export(task.model, (sample,)), folder / "model.pt2")
    keys = [next(iter(inspect.signature(task.model.forward).parameters)), *(["target"] if target else [])]
    columns = zip(*batches, strict=True)
    np.savez(folder / "batches.npz", **{key: torch.stack(c).numpy() for key, c in zip(keys, columns, strict=True)})
    (folder / "flags").write_text(f"--train {task.pattern} --loss {'cross-entropy' if target else 'model'}")
