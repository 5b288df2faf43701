"""Two small Fashion-MNIST classifiers of kinds that are hard to quantize, and their training."""

import torch
from torch import nn

from bench.quantization.corpora import fashion_mnist


def convolution(inputs: int, outputs: int, kernel: int = 1, stride: int = 1, groups: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False), nn.BatchNorm2d(outputs)
    )


class InvertedResidual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        hidden = inputs * 3
        self.has_shortcut = stride == 1 and inputs == outputs
        self.layers = nn.Sequential(
            convolution(inputs, hidden),
            nn.Hardswish(),
            convolution(hidden, hidden, 3, stride, groups=hidden),
            nn.Hardswish(),
            convolution(hidden, outputs),
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y: torch.Tensor = self.layers(x)
        return x + y if self.has_shortcut else y


def mobile_net() -> nn.Module:
    return nn.Sequential(
        convolution(1, 16, 3, 2),
        nn.Hardswish(),
        InvertedResidual(16, 16, 1),
        InvertedResidual(16, 32, 2),
        InvertedResidual(32, 32, 1),
        InvertedResidual(32, 48, 2),
        InvertedResidual(48, 48, 1),
        convolution(48, 128),
        nn.Hardswish(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(128, 10),
    )


class TransformerBlock(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.to_qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.project = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = self.to_qkv(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        x = x + self.project(nn.functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))
        y: torch.Tensor = x + self.mlp(x)
        return y


class VisionTransformer(nn.Module):
    def __init__(self, width: int = 64) -> None:
        super().__init__()
        self.patches = nn.Conv2d(1, width, 7, 7)
        self.positions = nn.Parameter(torch.randn(1, 16, width) * 0.1)
        self.blocks = nn.Sequential(*(TransformerBlock(width, 4) for _ in range(4)), nn.LayerNorm(width))
        self.head = nn.Linear(width, 10)

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        tokens = self.patches(input).flatten(2).transpose(1, 2) + self.positions
        logits: torch.Tensor = self.head(self.blocks(tokens).mean(1))
        return logits


def train(model: nn.Module, epochs: int, batch_size: int = 128) -> nn.Module:
    images, labels = fashion_mnist("train")
    steps = epochs * (len(images) // batch_size)
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.02, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 4e-3, total_steps=steps)
    order = torch.cat([torch.randperm(len(images)) for _ in range(epochs)])
    for batch in order.split(batch_size)[:steps]:
        optimizer.zero_grad()
        torch.autograd.backward(nn.functional.cross_entropy(model(images[batch]), labels[batch]))
        optimizer.step()
        schedule.step()
    return model.eval()
