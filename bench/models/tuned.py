"""Twenty models of many kinds, with seeded random weights. These were profiled while the CPU back end was tuned."""

from functools import partial
from itertools import pairwise

import torch
import torchvision
from architectures import RESNET, hugging_face, timm_model
from case import Example
from torch import Tensor, nn
from torch.nn import functional
from zoo import pictures, vision

from bench.models.blocks import Residual, conv_norm, example, mlp


class SqueezeExcite3d(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.gate = nn.Sequential(nn.Conv3d(width, 8, 1), nn.ReLU(), nn.Conv3d(8, width, 1), nn.Sigmoid())

    def forward(self, x: Tensor) -> Tensor:
        return x * self.gate(x.mean((2, 3, 4), keepdim=True))


def x3d() -> Example:
    """X3D-XS, on four frames of 160x160."""
    layers = [nn.Conv3d(3, 24, (1, 3, 3), (1, 2, 2), (0, 1, 1)), conv_norm(3, 24, 24, (5, 1, 1), groups=24), nn.ReLU()]
    for (before, width), depth in zip(pairwise((24, 24, 48, 96, 192)), (3, 5, 11, 7), strict=True):
        for i in range(depth):
            inner = width * 9 // 4
            block = [conv_norm(3, width if i else before, inner), nn.ReLU()]
            block += [conv_norm(3, inner, inner, 3, 1 if i else (1, 2, 2), inner)]
            block += [SqueezeExcite3d(inner)] * (i % 2 == 0) + [nn.SiLU(), conv_norm(3, inner, width)]
            layers += [(Residual if i else nn.Sequential)(*block), nn.ReLU()]
    head = [conv_norm(3, 192, 432), nn.ReLU(), nn.AdaptiveAvgPool3d(1), nn.Flatten(), mlp(432, 2048, 400)]
    return example(nn.Sequential(*layers, *head), torch.randn(1, 3, 4, 160, 160))


class Dgcnn(nn.Module):
    """Edge convolutions over each point's 20 nearest neighbours."""

    def __init__(self) -> None:
        super().__init__()
        widths = pairwise((3, 64, 64, 128))
        self.edges = nn.ModuleList(nn.Sequential(conv_norm(2, 2 * a, b), nn.LeakyReLU(0.2)) for a, b in widths)
        self.embed, self.head = nn.Sequential(conv_norm(1, 256, 1024), nn.LeakyReLU(0.2)), mlp(2048, 512, 40)

    def forward(self, x: Tensor) -> Tensor:
        features = []
        for edge in self.edges:
            squares = (x**2).sum(1, keepdim=True)
            nearest = (2 * x.mT @ x - squares - squares.mT).topk(20).indices
            neighbours, centres = x[0].T[nearest], x.mT[:, :, None].expand(-1, -1, 20, -1)
            x = edge(torch.cat((neighbours - centres, centres), 3).permute(0, 3, 1, 2)).max(3).values
            features.append(x)
        x = self.embed(torch.cat(features, 1))
        return self.head(torch.cat((x.amax(2), x.mean(2)), 1))


class GraphAttention(nn.Module):
    """GAT with 8 heads, with the gathers and scatters that PyTorch Geometric uses."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(width, 64) for width in (128, 64, 64))
        self.scorers, self.head = nn.Parameter(torch.randn(3, 2, 8, 8)), nn.Linear(64, 40)

    def forward(self, x: Tensor, edges: Tensor) -> Tensor:
        source, target = edges[0], edges[1]
        for layer, (of_source, of_target) in zip(self.layers, self.scorers, strict=True):
            h = layer(x).view(-1, 8, 8)
            scores = functional.leaky_relu((h * of_source).sum(2)[source] + (h * of_target).sum(2)[target], 0.2)
            index, zeros = target[:, None].expand_as(scores), x.new_zeros(len(x), 8)
            weights = (scores - zeros.scatter_reduce(0, index, scores, "amax")[target]).exp()
            weights = weights / (zeros.scatter_add(0, index, weights)[target] + 1e-16)
            messages = h[source] * weights[..., None]
            sums = torch.zeros_like(h).scatter_add(0, target[:, None, None].expand_as(messages), messages)
            x = functional.elu(sums.flatten(1))
        return self.head(x).log_softmax(1)


class Raft(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.model = torchvision.models.optical_flow.raft_small()

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        return self.model(first, second, num_flow_updates=4)[-1]


class Dlrm(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tables = nn.ModuleList(nn.EmbeddingBag(5000, 32, mode="sum") for _ in range(26))
        self.bottom, self.top = mlp(13, 512, 256, 32), mlp(32 + 27 * 13, 512, 256, 1)
        self.pairs = nn.Buffer(torch.tril_indices(27, 27, -1))

    def forward(self, dense: Tensor, sparse: Tensor) -> Tensor:
        x = self.bottom(dense)
        features = torch.stack([x, *(table(sparse[i]) for i, table in enumerate(self.tables))], 1)
        interactions = (features @ features.mT)[:, self.pairs[0], self.pairs[1]]
        return self.top(torch.cat((x, interactions), 1)).sigmoid()


class Upscaler(nn.Module):
    """Real-ESRGAN's compact network, at 4x, on a uint8 frame."""

    def __init__(self) -> None:
        super().__init__()
        body = [layer for a in (3, *[64] * 7) for layer in (nn.Conv2d(a, 64, 3, padding=1), nn.PReLU(64))]
        self.body = nn.Sequential(*body, nn.Conv2d(64, 48, 3, padding=1), nn.PixelShuffle(4))

    def forward(self, frame: Tensor) -> Tensor:
        x = frame.permute(0, 3, 1, 2).contiguous() / 255
        return (self.body(x) + functional.interpolate(x, scale_factor=4)).clamp(0, 1)


def conv_silu(inputs: int, outputs: int, kernel: int = 1, stride: int = 1) -> nn.Sequential:
    return conv_norm(2, inputs, outputs, kernel, stride).append(nn.SiLU())


class CrossStage(nn.Module):
    def __init__(self, inputs: int, outputs: int, depth: int = 1) -> None:
        super().__init__()
        half = outputs // 2
        self.split, self.join = conv_silu(inputs, outputs), conv_silu((2 + depth) * half, outputs)
        self.blocks = nn.ModuleList(Residual(conv_silu(half, half, 3), conv_silu(half, half, 3)) for _ in range(depth))

    def forward(self, x: Tensor) -> Tensor:
        parts = list(self.split(x).chunk(2, 1))
        for block in self.blocks:
            parts.append(block(parts[-1]))
        return self.join(torch.cat(parts, 1))


class Yolo(nn.Module):
    """A detector of YOLOv8n's shape, which decodes its boxes and ranks its scores."""

    def __init__(self) -> None:
        super().__init__()
        widths = zip(pairwise((16, 32, 64, 128, 256)), (1, 2, 2, 1), strict=True)
        self.stem, self.pooled = conv_silu(3, 16, 3, 2), conv_silu(1024, 256)
        self.stages = nn.ModuleList(nn.Sequential(conv_silu(a, b, 3, 2), CrossStage(b, b, n)) for (a, b), n in widths)
        self.necks = nn.ModuleList([CrossStage(384, 128), CrossStage(192, 64)])
        self.heads = nn.ModuleList(
            nn.Sequential(conv_silu(width, 80, 3), conv_silu(80, 80, 3), nn.Conv2d(80, 144, 1))
            for width in (256, 128, 64)
        )

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        maps = [self.stem(image)]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        pools = [maps.pop()]
        for _ in range(3):
            pools.append(functional.max_pool2d(pools[-1], 5, 1, 2))
        levels = [self.pooled(torch.cat(pools, 1))]
        for neck in self.necks:
            levels.append(neck(torch.cat((functional.interpolate(levels[-1], scale_factor=2), maps.pop()), 1)))
        flat = torch.cat([head(level).flatten(2) for head, level in zip(self.heads, levels, strict=True)], 2)
        bins, classes = flat.split((64, 80), 1)
        boxes = (bins.view(1, 4, 16, -1).softmax(2) * torch.arange(16.0)[:, None]).sum(2)
        return boxes, classes.sigmoid().flatten(1).topk(300).values


class Segmenter(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.model = torchvision.models.segmentation.lraspp_mobilenet_v3_large(weights_backbone=None)

    def forward(self, image: Tensor) -> Tensor:
        return self.model(image)["out"].softmax(1)


class DiffusionBlock(nn.Module):
    def __init__(self, inputs: int, width: int, attends: bool) -> None:
        super().__init__()
        self.first, self.second = (
            nn.Sequential(nn.GroupNorm(32, a), nn.SiLU(), nn.Conv2d(a, width, 3, padding=1)) for a in (inputs, width)
        )
        self.time, self.skip = nn.Linear(256, width), nn.Conv2d(inputs, width, 1)
        self.qkv = nn.Sequential(nn.GroupNorm(32, width), nn.Conv2d(width, 3 * width, 1)) if attends else None

    def forward(self, x: Tensor, time: Tensor) -> Tensor:
        x = self.skip(x) + self.second(self.first(x) + self.time(time)[..., None, None])
        if self.qkv is None:
            return x
        q, k, v = self.qkv(x).view(len(x), 3, 4, x.shape[1] // 4, -1).mT.contiguous().unbind(1)
        return x + functional.scaled_dot_product_attention(q, k, v).mT.reshape(x.shape)


class DiffusionUnet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.time = mlp(64, 256, 256, activation=nn.SiLU)
        self.stem, self.head = nn.Conv2d(4, 64, 3, padding=1), nn.Conv2d(64, 4, 3, padding=1)
        self.down = nn.ModuleList(DiffusionBlock(a, b, b > 64) for a, b in pairwise((64, 64, 128, 256)))
        self.up = nn.ModuleList(DiffusionBlock(a + b, b, b > 64) for a, b in pairwise((256, 256, 128, 64)))

    def forward(self, latent: Tensor, step: Tensor) -> Tensor:
        angles = step[:, None] * torch.exp(-0.29 * torch.arange(32))
        time, x, skips = self.time(torch.cat((angles.sin(), angles.cos()), 1)), self.stem(latent), []
        for block in self.down:
            skips.append(block(x, time))
            x = functional.avg_pool2d(skips[-1], 2)
        for block in self.up:
            x = block(torch.cat((functional.interpolate(x, scale_factor=2), skips.pop()), 1), time)
        return self.head(x)


class Crnn(nn.Module):
    """Reads a line of text with convolutions and two bidirectional LSTMs."""

    def __init__(self) -> None:
        super().__init__()
        stages = zip(pairwise((1, 32, 64, 128, 256)), (2, 2, (2, 1), (4, 1)), strict=True)
        self.convs = nn.Sequential(
            *(nn.Sequential(conv_norm(2, a, b, 3), nn.ReLU(), nn.MaxPool2d(pool)) for (a, b), pool in stages)
        )
        self.lstm, self.head = nn.LSTM(256, 256, 2, bidirectional=True), nn.Linear(512, 97)

    def forward(self, line: Tensor) -> Tensor:
        return self.head(self.lstm(self.convs(line)[:, :, 0].permute(2, 0, 1))[0]).log_softmax(2)


def style_transfer() -> Example:
    """Johnson's network, at half its width."""

    def conv(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> list[nn.Module]:
        padded = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, padding_mode="reflect")
        return [padded, nn.InstanceNorm2d(outputs, affine=True), nn.ReLU()]

    down = [*conv(3, 16, 9), *conv(16, 32, 3, 2), *conv(32, 64, 3, 2)]
    middle = [Residual(*conv(64, 64), *conv(64, 64)[:2]) for _ in range(5)]
    up = [nn.Upsample(scale_factor=2), *conv(64, 32), nn.Upsample(scale_factor=2), *conv(32, 16), conv(16, 3, 9)[0]]
    return nn.Sequential(*down, *middle, *up), (pictures(1, 224),)


def encoder(width: int, depth: int, heads: int) -> dict[str, object]:
    sizes = {"hidden_size": width, "intermediate_size": 4 * width}
    return sizes | {"num_hidden_layers": depth, "num_attention_heads": heads}


def sentences() -> dict[str, Tensor]:
    is_token = torch.arange(24) < torch.randint(8, 25, (16, 1))
    return {"input_ids": torch.randint(30000, (16, 24)), "attention_mask": is_token.long()}


CASES = {
    "x3d_xs": x3d,
    "dgcnn": lambda: example(Dgcnn(), torch.randn(1, 3, 1024)),
    "gat": lambda: (GraphAttention(), (torch.randn(5000, 128), torch.randint(5000, (2, 30000)))),
    "raft_small": lambda: (Raft(), (pictures(1, 192), pictures(1, 192))),
    "wav2vec2": partial(
        hugging_face,
        "Wav2Vec2ForCTC",
        lambda: {"input_values": torch.randn(1, 32000)},
        encoder(384, 4, 6),
        conv_dim=(256,) * 7,
    ),
    "hifigan": partial(
        hugging_face,
        "SpeechT5HifiGan",
        lambda: {"spectrogram": torch.randn(1, 64, 80)},
        {"upsample_initial_channel": 128, "initializer_range": 0.05},
    ),
    "dlrm": lambda: (Dlrm(), (torch.randn(256, 13), torch.randint(5000, (26, 256, 4)))),
    "real_esrgan": lambda: (Upscaler(), (torch.randint(256, (1, 90, 160, 3), dtype=torch.uint8),)),
    "yolo": lambda: example(Yolo(), pictures(1, 416)),
    "detr": partial(
        hugging_face,
        "DetrForObjectDetection",
        lambda: {"pixel_values": pictures(1, 320)},
        {"encoder_layers": 3, "decoder_layers": 3, "encoder_ffn_dim": 1024, "decoder_ffn_dim": 1024},
        backbone_config=RESNET | {"embedding_size": 64, "hidden_sizes": [128, 256, 512, 1024]},
    ),
    "lraspp": lambda: example(Segmenter(), pictures(1, 384)),
    "segformer_b0": partial(
        hugging_face, "SegformerForSemanticSegmentation", lambda: {"pixel_values": pictures(1, 256)}, {"num_labels": 19}
    ),
    "diffusion_unet": lambda: (DiffusionUnet(), (torch.randn(2, 4, 32, 32), torch.tensor([20.0, 20.0]))),
    "crnn": lambda: example(Crnn(), torch.randn(1, 1, 32, 256)),
    "style_transfer": style_transfer,
    "mobilenet_v3_batch_16": lambda: (vision("mobilenet_v3_small", 160)[0], (pictures(16, 160),)),
    "minilm_batch_16": partial(hugging_face, "BertModel", sentences, encoder(384, 6, 12)),
    "policy": lambda: (mlp(17, 64, 64, 6, activation=nn.Tanh), (torch.randn(1, 17),)),
    "resnet34": partial(vision, "resnet34"),
    "mobilevit_v2": partial(timm_model, "mobilevitv2_050", 256),
}
