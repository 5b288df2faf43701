"""Ten models that were never timed or profiled while the CPU back end was tuned. They show whether it carries over."""

from functools import partial
from itertools import pairwise

import torch
import torchvision
from architectures import timm_model
from case import Example
from torch import Tensor, nn
from torch.nn import functional
from zoo import pictures, vision

from bench.models.blocks import Residual, conv_norm, example, mlp


def s3d() -> Example:
    model = torchvision.models.video.s3d()
    model.avgpool = nn.AdaptiveAvgPool3d(1)
    return example(model, torch.randn(1, 3, 16, 96, 96))


class PointNet2(nn.Module):
    """PointNet++, with every fourth point as a centre and its 32 nearest points as its group."""

    def __init__(self) -> None:
        super().__init__()
        self.levels = nn.ModuleList(
            nn.Sequential(*(conv_norm(2, a, b).append(nn.ReLU()) for a, b in pairwise(widths)))
            for widths in ((6, 64, 64, 128), (131, 128, 128, 256))
        )
        self.embed, self.head = mlp(256, 512, 1024), mlp(1024, 256, 40)

    def forward(self, points: Tensor) -> Tensor:
        features = points
        for level in self.levels:
            centres = points[::4]
            groups = (centres[:, None] - points).square().sum(2).topk(32, largest=False).indices
            grouped = torch.cat((points[groups] - centres[:, None], features[groups]), 2)
            points, features = centres, level(grouped.permute(2, 1, 0)[None])[0].amax(1).T
        return self.head(self.embed(features).amax(0))


class MeshGraphNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        blocks = [mlp(width, 64, 64).append(nn.LayerNorm(64)) for width in (11, 3, *(192, 128) * 4)]
        self.blocks, self.head = nn.ModuleList(blocks), mlp(64, 64, 2)

    def forward(self, nodes: Tensor, edges: Tensor, source: Tensor, target: Tensor) -> Tensor:
        nodes, edges = self.blocks[0](nodes), self.blocks[1](edges)
        for of_edges, of_nodes in zip(self.blocks[2::2], self.blocks[3::2], strict=True):
            edges = edges + of_edges(torch.cat((edges, nodes[source], nodes[target]), 1))
            received = torch.zeros_like(nodes).scatter_add(0, target[:, None].expand_as(edges), edges)
            nodes = nodes + of_nodes(torch.cat((nodes, received), 1))
        return self.head(nodes)


def leaky_convs(*widths: int, stride: int = 1) -> nn.Sequential:
    convs = [nn.Conv2d(a, b, 3, 1 if i else stride, 1) for i, (a, b) in enumerate(pairwise(widths))]
    return nn.Sequential(*(layer for conv in convs for layer in (conv, nn.LeakyReLU(0.1))))


class PwcNet(nn.Module):
    """Optical flow by a pyramid, warping, and a cost volume of 7x7 shifts."""

    def __init__(self) -> None:
        super().__init__()
        self.pyramid = nn.ModuleList(leaky_convs(a, b, b, stride=2) for a, b in pairwise((3, 16, 32, 64, 96)))
        self.decoders = nn.ModuleList(leaky_convs(51 + width, 96, 64, 32, 2)[:-1] for width in (96, 64, 32))

    def forward(self, frames: Tensor) -> Tensor:
        levels = [frames]
        for stage in self.pyramid:
            levels.append(stage(levels[-1]))
        flow = torch.zeros_like(levels[-1][:1, :2])
        for decoder in self.decoders:
            first, second = levels.pop().chunk(2)
            height, width = first.shape[2:]
            grid = torch.meshgrid(torch.linspace(-1, 1, width), torch.linspace(-1, 1, height), indexing="xy")
            warped = functional.grid_sample(second, torch.stack(grid, 2) + flow.permute(0, 2, 3, 1), align_corners=True)
            padded = functional.pad(warped, (3, 3, 3, 3))
            costs = [(first * padded[..., y : y + height, x : x + width]).mean(1) for y in range(7) for x in range(7)]
            flow = flow + decoder(torch.cat((torch.stack(costs, 1), first, flow), 1))
            flow = functional.interpolate(flow, scale_factor=2, mode="bilinear")
        return flow


class ConvTasNet(nn.Module):
    """Separates two speakers."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder, self.decoder = nn.Conv1d(1, 256, 16, 8), nn.ConvTranspose1d(256, 1, 16, 8)
        blocks = [
            Residual(
                *(nn.Conv1d(128, 256, 1), nn.PReLU(), nn.GroupNorm(1, 256)),
                *(nn.Conv1d(256, 256, 3, 1, step, step, groups=256), nn.PReLU(), nn.GroupNorm(1, 256)),
                nn.Conv1d(256, 128, 1),
            )
            for step in (1, 2, 4, 8, 16, 32) * 2
        ]
        self.masks = nn.Sequential(nn.Conv1d(256, 128, 1), *blocks, nn.Conv1d(128, 512, 1), nn.Sigmoid())

    def forward(self, sound: Tensor) -> Tensor:
        frames = self.encoder(sound).relu()
        return self.decoder(frames * self.masks(frames).view(2, 256, -1))


class SasRec(nn.Module):
    """Scores 30,000 items after a user's last 50, and gives the best 100 scores."""

    def __init__(self) -> None:
        super().__init__()
        self.items, self.positions = nn.Embedding(30000, 64), nn.Parameter(torch.randn(50, 64))
        self.layers = nn.ModuleList(nn.TransformerEncoderLayer(64, 2, 256, batch_first=True) for _ in range(2))

    def forward(self, history: Tensor) -> Tensor:
        x, hidden = self.items(history) + self.positions, nn.Transformer.generate_square_subsequent_mask(50)
        for layer in self.layers:
            x = layer(x, hidden, is_causal=True)
        return (x[:, -1] @ self.items.weight.T).topk(100).values


def norm_convs_3d(*widths: int) -> nn.Sequential:
    blocks = [
        (nn.Conv3d(a, b, 3, 1, 1), nn.InstanceNorm3d(b, affine=True), nn.LeakyReLU()) for a, b in pairwise(widths)
    ]
    return nn.Sequential(*(layer for block in blocks for layer in block))


class Unet3d(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.down = nn.ModuleList(norm_convs_3d(a, b, b) for a, b in pairwise((1, 16, 32, 64)))
        self.grow = nn.ModuleList(nn.ConvTranspose3d(2 * width, width, 2, 2) for width in (32, 16))
        self.up = nn.ModuleList(norm_convs_3d(2 * width, width, width) for width in (32, 16))
        self.head = nn.Conv3d(16, 4, 1)

    def forward(self, scan: Tensor) -> Tensor:
        skips = [self.down[0](scan)]
        for block in self.down[1:]:
            skips.append(block(functional.max_pool3d(skips[-1], 2)))
        x = skips.pop()
        for grow, block in zip(self.grow, self.up, strict=True):
            x = block(torch.cat((grow(x), skips.pop()), 1))
        return self.head(x).softmax(1)


class AtariAgent(nn.Module):
    """One step of a recurrent actor and critic, on four uint8 frames."""

    def __init__(self) -> None:
        super().__init__()
        convs = nn.Conv2d(4, 32, 8, 4), nn.Conv2d(32, 64, 4, 2), nn.Conv2d(64, 64, 3)
        self.convs = nn.Sequential(*(layer for conv in convs for layer in (conv, nn.ReLU())), nn.Flatten())
        self.embed, self.memory = nn.Linear(3136, 256), nn.GRUCell(256, 256)
        self.actor, self.critic = nn.Linear(256, 18), nn.Linear(256, 1)

    def forward(self, frames: Tensor, state: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        state = self.memory(self.embed(self.convs(frames / 255)).relu(), state)
        return self.actor(state).softmax(1), self.critic(state), state


def mesh() -> Example:
    return MeshGraphNet(), (
        torch.randn(1900, 11),
        torch.randn(11000, 3),
        *map(torch.clone, torch.randint(1900, (2, 11000))),
    )


CASES = {
    "s3d": s3d,
    "pointnet2": lambda: example(PointNet2(), torch.randn(2048, 3)),
    "mesh_graph_net": mesh,
    "pwc_net": lambda: (PwcNet(), (pictures(2, 256),)),
    "conv_tasnet": lambda: (ConvTasNet(), (torch.randn(1, 1, 16000),)),
    "sasrec": lambda: (SasRec(), (torch.randint(30000, (16, 50)),)),
    "unet_3d": lambda: (Unet3d(), (torch.randn(1, 1, 32, 48, 48),)),
    "atari_agent": lambda: (AtariAgent(), (torch.randint(256, (1, 4, 84, 84), dtype=torch.uint8), torch.randn(1, 256))),
    "shufflenet_batch_16": lambda: (vision("shufflenet_v2_x1_0", 160)[0], (pictures(16, 160),)),
    "edgenext": partial(timm_model, "edgenext_x_small", 256),
}
