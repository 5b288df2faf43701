"""Small models for ExecuTorch's programs, each with the calls to make of it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
import zoo
from torch import Tensor, nn
from torch.nn import functional

Call = tuple[Any, ...]


@dataclass
class Example:
    methods: dict[str, tuple[nn.Module, list[Call]]]  # a method's calls are one sequence
    constants: dict[str, Any] = field(default_factory=dict)  # further methods, which only return these
    dynamic_shapes: Any = None
    strict: bool = False


def lone(module: nn.Module | Callable[..., Any], *calls: Call, **options: Any) -> Example:
    class Function(nn.Module):
        def forward(self, *x: Any) -> Any:
            return module(*x)

    model = module if isinstance(module, nn.Module) else Function()
    return Example({"forward": (model.eval(), list(calls))}, **options)


def small_cnn() -> nn.Module:
    model = nn.Sequential(
        nn.Conv2d(3, 4, 3, padding=1),
        nn.BatchNorm2d(4),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(4, 4, 3, groups=4),
        nn.Hardtanh(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(4, 5),
    )
    model(torch.randn(8, 3, 8, 8) + 1)  # gives the norm some statistics
    return model


def cnn() -> Example:
    return lone(small_cnn(), (torch.randn(1, 3, 8, 8),))


def channels_last() -> Example:
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU()).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    image = torch.randn(1, 3, 6, 5).to(memory_format=torch.channels_last)

    class Model(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.features = model

        def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
            y = self.features(x)
            return y, y.contiguous().view(4, -1) + 1

    return lone(Model(), (image,))


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(50, 32)
        self.layers = nn.ModuleList(nn.TransformerEncoderLayer(32, 4, 64, 0, "gelu", batch_first=True) for _ in "ab")
        self.head = nn.Linear(32, 10)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.embed(tokens)
        for layer in self.layers:
            x = layer(x)
        return self.head(x)


def transformer() -> Example:
    return lone(Transformer(), (torch.randint(50, (2, 12)),))


class Ports(nn.Module):
    """Its results are listed in another order than they are computed in."""

    def __init__(self) -> None:
        super().__init__()
        self.embed, self.mix = nn.Embedding(10, 8), nn.Linear(8, 8)

    def forward(
        self, unused: Tensor, mask: Tensor, gain: float, volume: Tensor, ids: Tensor, shift: Tensor
    ) -> tuple[Tensor | None, ...]:
        first = self.embed(ids) + shift
        second = torch.where(mask, self.mix(first), first * gain)
        return second, volume * 2 + 1, None, first, second, ids, second.sum()


def ports() -> Example:
    mask, ids = torch.rand(4, 8) > 0.5, torch.randint(10, (4,))
    return lone(Ports(), (torch.randn(3), mask, 1.5, torch.randn(2, 1, 3, 2, 4), ids, torch.tensor(0.25)))


class Stream(nn.Module):
    """State that starts at other than zero, is returned, and is replaced by an input and by other state."""

    hidden: Tensor
    last: Tensor
    older: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.cell = nn.Linear(8, 8)
        for name in ("hidden", "last", "older"):
            self.register_buffer(name, torch.randn(2, 8))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        hidden = torch.tanh(self.cell(x + self.last) + self.hidden)
        result = hidden.view(16) * self.older.view(16)
        self.hidden.copy_(hidden)
        self.older.copy_(self.last * 1)  # ExecuTorch cannot export it without the product
        self.last.copy_(x * 1)
        return result, hidden


def stream() -> Example:
    return lone(Stream(), *[(torch.randn(2, 8),) for _ in range(4)])


class Cache(nn.Module):
    rows: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("rows", torch.zeros(4, 8))
        self.project = nn.Linear(8, 8)

    def forward(self, x: Tensor, position: Tensor) -> Tensor:
        self.rows.index_put_((position,), self.project(x))
        return x @ self.rows.t()


def cache() -> Example:
    return lone(Cache(), *[(torch.randn(1, 8), torch.tensor([step])) for step in range(4)])


def methods() -> Example:
    encode, decode = nn.Sequential(nn.Linear(8, 4), nn.Tanh()), nn.Linear(4, 8)
    calls = {"encode": (encode, [(torch.randn(2, 8),)]), "decode": (decode, [(torch.randn(3, 4),)])}
    return Example({name: (module.eval(), list(each)) for name, (module, each) in calls.items()}, {"get_width": 8})


def changed_input() -> Example:
    def accumulate(total: Tensor, x: Tensor) -> Tensor:
        total.add_(x.float().sigmoid())
        return (total * 2).half()

    return lone(accumulate, (torch.randn(2, 8), torch.randn(2, 8).half()))


def decoder() -> Example:
    """A language model with a static cache, as Hugging Face exports it for ExecuTorch."""
    from transformers import GenerationConfig, LlamaConfig, LlamaForCausalLM
    from transformers.integrations.executorch import TorchExportableModuleWithStaticCache

    sizes = {"vocab_size": 64, "hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2}
    model = LlamaForCausalLM(LlamaConfig(**sizes, num_attention_heads=4, num_key_value_heads=2)).eval()
    model.generation_config = GenerationConfig(
        use_cache=True, cache_implementation="static", cache_config={"batch_size": 1, "max_cache_len": 8}
    )

    class Step(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = TorchExportableModuleWithStaticCache(model)

        def forward(self, token: Tensor, position: Tensor) -> Tensor:
            return self.model(input_ids=token, cache_position=position)

    return lone(Step(), *[(torch.randint(64, (1, 1)), torch.tensor([step])) for step in range(4)], strict=True)


def branches() -> Example:
    def choose(x: Tensor, y: Tensor) -> Tensor:
        def inner(a: Tensor, b: Tensor) -> Tensor:
            return torch.cond(b.sum() > 0, lambda c: c.sin(), lambda c: c * 3, (a + b,))

        return torch.cond(x.sum() > 0, inner, lambda a, b: a - b, (x, y)) + 1

    return lone(choose, *[(x * torch.rand(2, 3), y * torch.rand(2, 3)) for x, y in ((1, 1), (1, -1), (-1, 1))])


def loop() -> Example:
    from torch._higher_order_ops.map import map as map_rows

    return lone(lambda x: map_rows(lambda row: row.sin(), x), (torch.randn(3, 2),))


def dynamic() -> Example:
    def flatten(x: Tensor) -> Tensor:
        return (x.view(x.shape[0] * 2, 2) + torch.arange(x.shape[0] * 2).unsqueeze(1)).softmax(0)

    return lone(flatten, (torch.randn(3, 4),), dynamic_shapes=(({0: torch.export.Dim("rows", max=6)},),))


def pointwise() -> Example:
    def compute(x: Tensor, y: Tensor, n: Tensor) -> list[Tensor]:
        unit, big, flag = x.tanh() * 0.9, y.abs() + 1.1, x > y
        names = (
            "abs asinh atan ceil cos cosh erf exp expm1 floor isinf isnan neg relu round sigmoid sign sin sinh trunc"
        )
        pairs = "add sub mul div atan2 eq ne ge gt le lt maximum minimum fmod remainder floor_divide"
        return [
            *(getattr(x, name)() for name in names.split()),
            *(getattr(unit, name)() for name in ["acos", "asin", "atanh", "tan"]),
            *(
                getattr(big, name)()
                for name in ["acosh", "log", "log10", "log1p", "log2", "reciprocal", "rsqrt", "sqrt"]
            ),
            *(getattr(x, name)(big) for name in pairs.split()),
            *(getattr(x, name)(0.3) for name in ["eq", "ne", "ge", "gt", "le", "lt", "fmod", "remainder"]),
            *(n & 6, n | 3, n ^ (n + 1), ~n, n // 3, n.abs() % 4, n.div(2, rounding_mode="trunc")),
            *(flag.logical_and(x > 0), flag.logical_or(x > 0), flag.logical_xor(x > 0), flag.logical_not()),
            *(big**x, big**2.5, 2**x, 1 - x, x.add(y, alpha=3), x.clamp(-0.5, 0.2), x.clamp(min=y), unit.abs().logit()),
            *(functional.gelu(x), functional.gelu(x, approximate="tanh"), functional.elu(x, 0.7), functional.silu(x)),
            *(functional.leaky_relu(x, 0.2), functional.hardswish(x), functional.glu(x), functional.softplus(x)),
            *(torch.where(flag, x, y), x.masked_fill(flag, -2), (x * 9).to(torch.int32), x.half(), n.float()),
        ]

    return lone(compute, (torch.randn(3, 4), torch.randn(3, 4), torch.randint(-20, 20, (3, 4))))


def movement() -> Example:
    def compute(x: Tensor, index: Tensor) -> list[Tensor]:
        spread = index.view(1, 2, 1).expand(2, 2, 6)
        put, part = x.clone(), x.clone()
        put[:, index] = x[:, :2] * 2
        part[:, 1:4:2] = 5
        part[1] += 1
        return [
            *(x.permute(2, 0, 1), x.flip(0, 2), x.roll(2, 2), x.repeat(1, 2, 1), x[1], x[:, 1:, ::2], x[0].t()),
            *(*x.split(4, 2), *x.split([1, 3], 1), *x.unbind(0), torch.cat([x, -x], 1), torch.stack([x, -x], 3)),
            *(x.unsqueeze(1).expand(2, 3, 4, 6), x[:1].squeeze(0), x.diagonal(1, 1, 2), x.unfold(2, 3, 2), x.tril(1)),
            *(x.as_strided((2, 3), (5, 2), 1), x.narrow(2, 1, 3), x[:, index], x.index_select(1, index), put, part),
            *(x.gather(1, spread), x.scatter(1, spread, -x[:, :2]), x.scatter(1, spread, 7.0)),
            *(
                x.scatter_add(1, spread, x[:, 2:]),
                functional.pad(x, (1, 2), value=3),
                functional.pad(x, (2, 1), "reflect"),
            ),
            *(functional.pad(x, (1, 1, 2, 0), "replicate"), functional.embedding(index, x[0])),
            *(x + torch.arange(6), x * torch.full((6,), 2.5), torch.ones_like(x), x + torch.arange(1, 13, 2)),
            *(x.sum(1), x.sum(), x.mean((0, 2), keepdim=True), x.mean(), x.amax(1), x.amin((0, 1)), x.prod(2), x.max()),
            *(*x.max(2), *x.min(1, keepdim=True), x.argmax(1), x.argmin(), x.var(2), x.cumsum(1), *x.topk(2)),
            *((x > 1).any(), (x > 1).any(1), (x > -1).all(2), x.softmax(1), x.log_softmax(2)),
        ]

    return lone(compute, (torch.randn(2, 4, 6), torch.tensor([3, 1])))


def layers() -> Example:
    def compute(x: Tensor, weight: Tensor, grid: Tensor) -> list[Tensor]:
        scale, rows = weight[:, 0, 0, 0], x.view(24, 6)
        return [
            functional.conv2d(x, weight, scale, stride=2, padding=1, groups=2),
            functional.conv_transpose2d(x, weight, stride=2, padding=1, output_padding=1),
            functional.conv1d(x[:, :, 0], weight[:, :, 0], dilation=2, groups=2),
            functional.avg_pool2d(x, 3, 2, 1, ceil_mode=True, count_include_pad=False),
            *functional.max_pool2d(x, 3, 2, 1, return_indices=True),
            functional.adaptive_avg_pool2d(x, (4, 2)),
            functional.interpolate(x, scale_factor=2.0),
            functional.interpolate(x, (9, 4), mode="bilinear", align_corners=True),
            functional.grid_sample(x, grid, align_corners=False),
            functional.pixel_shuffle(x, 2),
            functional.pixel_unshuffle(x, 3),
            functional.group_norm(x, 2, scale, -scale),
            functional.layer_norm(x, (6, 6)),
            functional.instance_norm(x),
            functional.scaled_dot_product_attention(x, x.sin(), x.cos(), is_causal=True),
            *(rows @ rows.t(), x[0] @ x[0], torch.addmm(rows[0], rows, rows[:6], beta=0.5, alpha=2)),
            *(torch.cdist(rows, rows[:3] + 1), functional.pdist(rows[:4])),
        ]

    return lone(compute, (torch.randn(1, 4, 6, 6), torch.randn(4, 2, 3, 3), torch.rand(1, 3, 3, 2) * 2 - 1))


def quantized_kernels() -> Example:
    """Each op of quantized_decomposed but those that `cnn` has when it is quantized."""
    ops = torch.ops.quantized_decomposed
    torch.library.register_fake(ops.add.default, lambda a, *_: torch.empty_like(a))

    def compute(x: Tensor, ids: Tensor, stored: Tensor, packed: Tensor, scales: Tensor) -> list[Tensor]:
        limits, lone_scales = (-128, 127), scales[:, 0].contiguous()
        whole, tokens = (
            ops.choose_qparams.tensor(x, *limits, 1e-7, torch.int8),
            ops.choose_qparams_per_token_asymmetric(x, torch.int8),
        )
        levels = ops.quantize_per_tensor.tensor(x, *whole, *limits, torch.int8)
        token_levels = ops.quantize_per_token(x, *tokens, *limits, torch.int8)
        return [
            ops.dequantize_per_tensor.tensor(levels, *whole, *limits, torch.int8),
            ops.dequantize_per_token(token_levels, *tokens, *limits, torch.int8, torch.float32),
            ops.embedding_byte(stored, lone_scales, None, *limits, ids),
            ops.embedding_byte(stored, scales, scales * 3, *limits, ids),
            ops.embedding_4bit(packed, scales, None, -8, 7, ids),
            ops.embedding_2bit(packed, scales, None, -2, 1, ids),
            ops.add(packed, 0.5, 100, 0, 255, packed.flip(0), 0.3, 3, 0, 255, 0.77, 60, 0, 255),
        ]

    stored, packed = torch.randint(-128, 128, (8, 8)).to(torch.int8), torch.randint(256, (8, 4)).to(torch.uint8)
    return lone(compute, (torch.randn(3, 8), torch.tensor([5, 0, 5]), stored, packed, torch.rand(8, 2)))


def mixed_kernels() -> Example:
    ops = torch.ops.quantized_decomposed
    for op in (ops.mixed_mm, ops.mixed_linear):
        torch.library.register_fake(op.default, lambda x, *_: torch.empty_like(x))  # the weight is square

    def compute(x: Tensor, stored: Tensor, scales: Tensor) -> list[Tensor]:
        return [ops.mixed_mm(x, stored, scales[:, 0].contiguous(), None), ops.mixed_linear(x, stored, scales, None)]

    return lone(compute, (torch.randn(3, 8), torch.randint(-128, 128, (8, 8)).to(torch.int8), torch.rand(8, 2)))


def mobilenet_v2() -> Example:
    model, inputs = zoo.CASES["mobilenet_v2"]()
    return lone(model, inputs)
