"""Checks the gradients of whole models, all taken together, against PyTorch's autograd in float64.

`make bench NAME=training` runs it.
"""

import subprocess

import torch
import torchvision
import transformers
from safetensors.torch import load_file, save_file
from zoo import pictures

MIN_DB = 50


def vision(name, **options):
    return torchvision.models.get_model(name, **options), pictures(4, 96), torch.randint(0, 1000, (4,))


class Text(torch.nn.Module):
    def __init__(self):
        super().__init__()
        config = transformers.DistilBertConfig(dropout=0, attention_dropout=0, seq_classif_dropout=0)
        self.model = transformers.DistilBertForSequenceClassification(config)

    def forward(self, x):
        return self.model(x, attention_mask=x > 0).logits


def text():
    tokens = torch.randint(1, 30000, (2, 32))
    tokens[1, 20:] = 0
    return Text(), tokens, torch.tensor([0, 1])


# In train mode, so that norms use the batch's statistics, and without dropout, whose masks PyTorch draws its own way.
MODELS = {
    "resnet18": lambda: vision("resnet18"),
    "mobilenet_v3": lambda: vision("mobilenet_v3_large", dropout=0),
    "distilbert": text,
}


def score(hexcast, folder, model, x, target):
    torch.export.save(torch.export.export(model.train(), (x,)), folder / "model.pt2")
    batch = {"x": x, "target": target, "train.weights": torch.ones(len(x)), "train.scale": torch.tensor(1.0)}
    save_file(batch, folder / "batch.safetensors")
    for words in (
        "compile model.pt2 -o model.hxp --train * --loss cross-entropy --no-verify",
        "run model.hxp --method train --input batch.safetensors -o gradients.safetensors",
    ):
        subprocess.run([hexcast, *words.split()], cwd=folder, check=True, stdout=subprocess.DEVNULL)
    actual = load_file(folder / "gradients.safetensors")
    logits = model.double()(x.double() if x.is_floating_point() else x)
    torch.nn.functional.cross_entropy(logits, target, reduction="sum").backward()
    signal = sum(p.grad.square().sum() for p in model.parameters())
    noise = sum((p.grad - actual[name]).square().sum() for name, p in model.named_parameters())
    return float(10 * torch.log10(signal / noise))
