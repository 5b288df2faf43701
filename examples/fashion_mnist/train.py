"""Trains the demo's classifier and exports it as classifier.pt2. It takes about two minutes on one core."""

import re
from pathlib import Path

import torch
from torch import nn

import fashion_mnist

EPOCHS, BATCH = 3, 128


def block(in_channels: int, out_channels: int) -> nn.Sequential:
    convolution = nn.Conv2d(in_channels, out_channels, 3, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(out_channels), nn.ReLU())


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(block(1, 16), nn.MaxPool2d(2), block(16, 32), nn.MaxPool2d(2), block(32, 32))
        self.head = nn.Linear(32 * 7 * 7, 10)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return self.head(self.features(image).flatten(1))


def train(model: nn.Module, images: torch.Tensor, labels: torch.Tensor) -> None:
    steps = len(images) // BATCH
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, max_lr=0.01, total_steps=EPOCHS * steps)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(images))[: steps * BATCH].view(steps, BATCH):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
            optimizer.step()
            schedule.step()


def export(model: nn.Module, sample: torch.Tensor, path: Path) -> None:
    exported = torch.export.export(model, (sample,))
    # The file is committed, so its source lines keep their file names and lose their folders.
    for node in exported.graph.nodes:
        if trace := node.meta.get("stack_trace"):
            node.meta["stack_trace"] = re.sub(r'File "[^"]*?/(torch/nn/[^"]*|[^"/]*)"', r'File "\1"', trace)
    torch.export.save(exported, path)


def main() -> None:
    torch.manual_seed(0)
    model = Classifier()
    train(model, *map(torch.from_numpy, fashion_mnist.load("train")))
    model.eval()
    images, labels = map(torch.from_numpy, fashion_mnist.load("test"))
    with torch.no_grad():
        guesses = torch.cat([model(batch).argmax(1) for batch in images.split(BATCH)])
    print(f"Accuracy on {len(labels)} test images: {(guesses == labels).float().mean():.2%}")
    export(model, images[:1].clone(), Path(__file__).with_name("classifier.pt2"))


if __name__ == "__main__":
    main()
