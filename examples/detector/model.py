"""A small detector in YOLO's style, and the pictures of shapes that it learns from."""

import math

import torch
from torch import Tensor, nn

SIZE = 96
STRIDE = 8
MIN_SCORE, MAX_IOU, MOST_DETECTIONS = 0.5, 0.45, 20
CLASSES = ("box", "ring", "cross")
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def draw_scenes(count: int, most_shapes: int = 3) -> tuple[Tensor, list[Tensor]]:
    """uint8 frames [count, SIZE, SIZE, 3], and for each a row of x1, y1, x2, y2 and class for every shape in it."""
    frames = torch.rand(count, 1, 1, 3) * 70 + torch.rand(count, SIZE, SIZE, 3) * 30
    pixels = torch.arange(SIZE) + 0.5
    labels = []
    for frame in frames:
        rows = []
        for quarter in torch.randperm(4)[: int(torch.randint(most_shapes + 1, ()))].tolist():
            radius = 9 + 7 * float(torch.rand(()))
            x, y = (
                SIZE / 2 * half + radius + (SIZE / 2 - 2 * radius) * float(torch.rand(()))
                for half in divmod(quarter, 2)
            )
            across, down = (pixels - x).abs()[None] / radius, (pixels - y).abs()[:, None] / radius
            square = torch.maximum(across, down) < 1
            kind = int(torch.randint(len(CLASSES), ()))
            inside = (square, (across**2 + down**2 - 0.7).abs() < 0.3, square & (torch.minimum(across, down) < 0.3))[
                kind
            ]
            frame[inside] = 140 + 115 * torch.rand(3)
            rows.append([x - radius, y - radius, x + radius, y + radius, kind])
        labels.append(torch.tensor(rows).reshape(-1, 5))
    return frames.to(torch.uint8), labels


def normalize(frames: Tensor) -> Tensor:
    return ((frames / 255 - torch.tensor(MEAN)) / torch.tensor(STD)).permute(0, 3, 1, 2)


def block(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.SiLU())


class Network(nn.Module):
    """For each cell of a grid, a box in pixels and a score for each class: [batch, 4 + classes, cells]."""

    centres: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.backbone = nn.Sequential(block(3, 8, 2), block(8, 16, 2), block(16, 32, 2), block(32, 32), block(32, 32))
        self.distances = nn.Conv2d(32, 4, 1)
        self.logits = nn.Conv2d(32, len(CLASSES), 1)
        for layer, start in ((self.distances, 1.5), (self.logits, -3.0)):
            assert layer.bias is not None
            nn.init.constant_(layer.bias, start)
        steps = torch.arange(SIZE // STRIDE) + 0.5
        self.register_buffer("centres", torch.stack(torch.meshgrid(steps, steps, indexing="xy")).flatten(1))

    def forward(self, image: Tensor) -> Tensor:
        features = self.backbone(image)
        before, after = self.distances(features).flatten(2).chunk(2, 1)
        boxes = torch.cat([self.centres - before, self.centres + after], 1) * STRIDE
        return torch.cat([boxes, self.logits(features).flatten(2).sigmoid()], 1)


class Detector(nn.Module):
    """The network and its post-processing. Returns a row of x1, y1, x2, y2, score and class for each detection."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, image: Tensor) -> Tensor:
        cells = self.network(image)[0].T
        cells = cells[cells[:, 4:].amax(1) > MIN_SCORE]
        boxes = cells[:, :4]
        scores, classes = cells[:, 4:].max(1)
        # Each class is moved far from the others, so that only boxes of one class suppress each other.
        keep = torch.ops.torchvision.nms(boxes + classes[:, None] * 7680, scores, MAX_IOU)[:MOST_DETECTIONS]
        return torch.cat([boxes, scores[:, None], classes[:, None]], 1)[keep]


def loss_of(network: Network, frames: Tensor, labels: list[Tensor]) -> Tensor:
    """The loss. Each shape must be predicted by the grid cells within one stride of its centre."""
    boxes, scores = network(normalize(frames)).transpose(1, 2).split([4, len(CLASSES)], 2)
    wanted_boxes, wanted_scores = torch.zeros_like(boxes), torch.zeros_like(scores)
    for index, shapes in enumerate(labels):
        for shape in shapes:
            near = (network.centres.T * STRIDE - (shape[:2] + shape[2:4]) / 2).abs().amax(1) < STRIDE
            wanted_boxes[index, near] = shape[:4]
            wanted_scores[index, near, int(shape[4])] = 1
    answers = wanted_scores.sum(2) > 0
    score_loss = nn.functional.binary_cross_entropy(scores, wanted_scores, reduction="sum")
    return (score_loss + (boxes - wanted_boxes)[answers].abs().sum() / STRIDE) / answers.sum().clamp(min=1)


def train(steps: int) -> Network:
    torch.manual_seed(0)
    network = Network()
    optimizer = torch.optim.AdamW(network.parameters())
    for step in range(steps):
        for group in optimizer.param_groups:
            group["lr"] = 0.01 * (1 + math.cos(math.pi * step / steps))
        optimizer.zero_grad()
        torch.autograd.backward(loss_of(network, *draw_scenes(8)))
        optimizer.step()
    return network.eval()
