"""Random graphs of the layers and tensor ops that models have, in odd shapes.

A word takes the graph so far and one of its values, and gives the text of a step on that value. A word need not check
that it applies: a step that PyTorch refuses, or whose result is too large or says nothing, is dropped.
"""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from graphs import Graph, Line, Step
from torch import Tensor

SMALL = (1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 8, 9, 11, 12, 13, 16, 16, 17)
LARGE = (20, 24, 28, 31, 32, 32, 33, 40, 48, 56, 63, 64, 64, 65, 96, 100, 128, 255, 256)
MOST_ELEMENTS = 18_000
LARGEST_BATCH = 20  # HTP prepares an op once for each item of a batch, which would take most of the campaign's time


@dataclass(frozen=True)
class Value:
    name: str
    shape: tuple[int, ...]

    def __str__(self) -> str:
        return self.name

    @property
    def rank(self) -> int:
        return len(self.shape)


def listed(numbers: Sequence[object]) -> str:
    return ", ".join(map(str, numbers))


def is_telling(x: Tensor) -> bool:
    """Whether a result is small enough to emulate, within float16, and varied enough to show a fault."""
    if not 0 < x.numel() <= MOST_ELEMENTS or x.dim() > 6 or math.prod(x.shape[:-3]) > LARGEST_BATCH:
        return False
    peak = float(x.float().abs().max())
    return 0.02 < peak < 500 and (x.numel() == 1 or float(x.float().std()) > 0.01 * peak)


class Draft(random.Random):
    """A graph that is being written, with one sample of each value."""

    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self.lines: list[Line] = []
        self.samples: dict[str, Tensor] = {}

    def add(self, expression: str) -> Value:
        line = Line(f"v{len(self.lines)}", expression)
        sample = line.draw(1)[0] if line.is_input else Step(line)(self.samples)
        if not line.is_input and not is_telling(sample):
            raise ValueError(expression)
        self.lines.append(line)
        self.samples[line.name] = sample
        return Value(line.name, tuple(sample.shape))

    def undo(self, line_count: int) -> None:
        while len(self.lines) > line_count:
            del self.samples[self.lines.pop().name]

    def floats(self) -> list[Value]:
        return [Value(name, tuple(x.shape)) for name, x in self.samples.items() if x.is_floating_point()]

    def pick(self, *choices: object) -> object:
        return self.choice(choices)

    def chance(self, probability: float) -> bool:
        return self.random() < probability

    def size(self) -> int:
        return self.choice(LARGE if self.chance(0.25) else SMALL)

    def axis(self, x: Value) -> int:
        return self.randrange(x.rank)

    def divisor(self, number: int) -> int:
        return self.choice([d for d in range(1, number + 1) if number % d == 0])

    def per_axis(self, count: int, *choices: int) -> tuple[int, ...]:
        """Usually the same choice for every axis."""
        return tuple(self.choices(choices, k=count)) if self.chance(0.35) else (self.choice(choices),) * count

    def shape(self) -> tuple[int, ...]:
        while True:
            rank = self.choice((1, 2, 2, 3, 3, 3, 4, 4, 4, 4, 4, 4, 5))
            shape = [self.size() for _ in range(rank)]
            if rank > 2:
                shape[0] = self.choice((1, 1, 1, 1, 2, 2, 3, 4))
            if math.prod(shape) <= MOST_ELEMENTS // 3:
                return tuple(shape)

    def broadcast(self, shape: Sequence[int]) -> tuple[int, ...]:
        """A shape that broadcasts with this one, and may widen its axes of length 1."""
        other = [self.choice((1, self.choice(SMALL) if n == 1 and self.chance(0.5) else n)) for n in shape]
        return tuple(other[self.randrange(len(other)) :] if self.chance(0.3) else other)

    def tensor(self, shape: Sequence[int]) -> str:
        """An earlier value of this shape, a new input or a weight."""
        earlier = [value for value in self.floats()[:-1] if value.shape == tuple(shape)]
        if earlier and self.chance(0.7):
            return self.choice(earlier).name
        return self.add(f"normal({listed(shape)})").name if self.chance(0.5) else f"weight({listed(shape)})"

    def partner(self, x: Value) -> str:
        return self.tensor(x.shape if self.chance(0.45) else self.broadcast(x.shape))


Word = Callable[[Draft, Value], str]
WORDS: dict[Word, float] = {}


def word(frequency: float) -> Callable[[Word], Word]:
    def register(function: Word) -> Word:
        WORDS[function] = frequency
        return function

    return register


# Layers


@word(14)
def convolution(d: Draft, x: Value) -> str:
    n, channels = x.rank - 2, x.shape[1]
    groups = d.choice((1, 1, 1, 1, channels, d.divisor(channels)))
    out = d.size() if groups == 1 else groups * d.choice((1, 1, 1, 2, 3))
    kernel, stride = d.per_axis(n, 1, 1, 2, 3, 3, 3, 4, 5, 7), d.per_axis(n, 1, 1, 1, 1, 2, 2, 3, 4)
    dilation = d.per_axis(n, 1, 1, 1, 1, 1, 2, 3)
    same = tuple(k // 2 * step for k, step in zip(kernel, dilation, strict=True))
    padding = d.pick(0, same, same, "same", d.per_axis(n, 0, 1, 1, 2, 3))
    mode = f", padding_mode={d.pick('reflect', 'replicate', 'circular')!r}" if d.chance(0.1) else ""
    options = listed([kernel, stride, repr(padding), dilation, groups, d.chance(0.7)])
    return f"nn.Conv{n}d({channels}, {out}, {options}{mode})({x})"


@word(4)
def transposed_convolution(d: Draft, x: Value) -> str:
    n, channels = x.rank - 2, x.shape[1]
    groups = d.choice((1, 1, 1, 1, 1, channels, d.divisor(channels)))
    out = d.size() if groups == 1 else groups * d.choice((1, 2))
    kernel, stride, padding = (
        d.per_axis(n, 1, 2, 2, 3, 3, 4, 5),
        d.per_axis(n, 1, 2, 2, 2, 3, 4),
        d.per_axis(n, 0, 1, 2),
    )
    options = listed([kernel, stride, padding, d.per_axis(n, 0, 0, 1), groups, d.chance(0.7), d.pick(1, 1, 1, 1, 2)])
    return f"nn.ConvTranspose{n}d({channels}, {out}, {options})({x})"


@word(8)
def linear(d: Draft, x: Value) -> str:
    return f"nn.Linear({x.shape[-1]}, {d.size()}, {d.chance(0.8)})({x})"


@word(7)
def pool(d: Draft, x: Value) -> str:
    n = x.rank - 2
    window = listed([d.per_axis(n, 1, 2, 2, 3, 3, 4, 5), d.per_axis(n, 1, 2, 2, 3), d.per_axis(n, 0, 0, 1, 1, 2)])
    if d.chance(0.5):
        return f"F.max_pool{n}d({x}, {window}, {d.pick(1, 1, 1, 1, 2)}, {d.chance(0.3)})"
    return f"F.avg_pool{n}d({x}, {window}, {d.chance(0.3)}, {d.chance(0.6)})"


@word(3)
def adaptive_pool(d: Draft, x: Value) -> str:
    return (
        f"F.adaptive_{d.pick('avg', 'avg', 'max')}_pool{x.rank - 2}d({x}, {d.per_axis(x.rank - 2, 1, 1, 1, 2, 3, 7)})"
    )


@word(9)
def norm(d: Draft, x: Value) -> str:
    n, channels = max(x.rank - 2, 1), x.shape[1]
    layer = d.pick(
        f"nn.BatchNorm{n}d({channels})",
        f"nn.GroupNorm({d.divisor(channels)}, {channels})",
        f"nn.InstanceNorm{n}d({channels}, affine={d.chance(0.5)})",
        f"nn.LayerNorm({x.shape[-1]})",
        f"nn.LayerNorm({x.shape[-d.choice((1, 2, 3)) :]})",
        f"nn.RMSNorm({x.shape[-1]}, 1e-6)",
    )
    return f"trained({layer})({x})" if d.chance(0.7) else f"{layer}({x})"


@word(3)
def resize(d: Draft, x: Value) -> str:
    smooth = {3: "linear", 4: "bilinear", 5: "trilinear"}[x.rank]
    mode = d.pick("nearest", "nearest", "nearest-exact", smooth, smooth, smooth, "bicubic", "area")
    size = f"scale_factor={d.pick(2, 2, 3, 4, 0.5, 1.5)}" if d.chance(0.6) else [d.size() for _ in x.shape[2:]]
    corners = ", align_corners=True" if mode in (smooth, "bicubic") and d.chance(0.4) else ""
    return f"F.interpolate({x}, {size}, mode={mode!r}{corners})"


@word(0.7)
def sample_grid(d: Draft, x: Value) -> str:
    grid = d.add(f"normal({x.shape[0]}, {d.choice(SMALL)}, {d.choice(SMALL)}, 2, std=0.6)")
    return f"F.grid_sample({x}, {grid}, 'bilinear', {d.pick('zeros', 'border', 'reflection')!r}, {d.chance(0.5)})"


@word(3)
def attention(d: Draft, x: Value) -> str:
    if math.prod(x.shape[:-2]) > 2 * LARGEST_BATCH:
        return linear(d, x)
    keys = (*x.shape[:-2], d.choice((x.shape[-2], d.size())), x.shape[-1])
    operands = listed([x, d.tensor(keys), d.tensor(keys)] if d.chance(0.7) else [x, x, x])
    extra = d.pick("", "", ", is_causal=True", f", weight({x.shape[-2]}, {keys[-2]})")
    return f"F.scaled_dot_product_attention({operands}{extra})"


@word(0.8)
def sequence_layer(d: Draft, x: Value) -> str:
    _, length, width = x.shape
    if length <= 5 and d.chance(0.6):
        return f"nn.{d.pick('LSTM', 'GRU', 'RNN')}({width}, {d.size()}, batch_first=True)({x})[0]"
    return f"nn.MultiheadAttention({width}, {d.divisor(width)}, batch_first=True)({x}, {x}, {x})[0]"


# Arithmetic


@word(16)
def activation(d: Draft, x: Value) -> str:
    common = "relu relu relu relu6 gelu gelu silu silu sigmoid tanh hardswish leaky_relu"
    rare = "hardsigmoid hardtanh elu selu celu softplus mish softsign logsigmoid tanhshrink softshrink glu"
    if d.chance(0.06):
        return f"trained(nn.PReLU({d.pick(1, x.shape[1])}))({x})"
    return f"F.{d.choice((common if d.chance(0.75) else rare).split())}({x})"


@word(5)
def function(d: Draft, x: Value) -> str:
    forms = (
        "x.abs()|-x|x.square()|x ** 3|x.sin()|x.cos()|x.erf()|x.atan()|x.clamp(max=2).exp()|(-x.abs()).exp()|"
        "(x.abs() + 0.5).log()|x.abs().log1p()|(x.abs() + 0.1).sqrt()|(x * x + 0.5).rsqrt()|1 / (x.abs() + 1)|"
        "(x.abs() + 0.5) ** 1.5|x.clamp(-0.5, 0.8)|x.clamp(min=0.2)|x.floor()|x.round()|x.sign()|x.tril()|x.triu(1)"
    )
    return d.choice(forms.split("|")).replace("x.", f"{x}.").replace("x ", f"{x} ").replace("-x", f"-{x}")


@word(6)
def with_number(d: Draft, x: Value) -> str:
    a, b = d.pick(2, 3, 0.5, 0.125, -1.5, 10), d.pick(1, -1, 0.5, 3)
    return d.choice((f"{x} * {a}", f"{x} * {a}", f"{x} + {b}", f"{b} - {x}", f"{x} / {a}", f"{x} * {a} + {b}"))


@word(13)
def binary(d: Draft, x: Value) -> str:
    a, b = d.sample([x.name, d.partner(x)], 2)
    common = (f"{a} + {b}", f"{a} + {b}", f"{a} * {b}", f"{a} * {b}", f"{a} - {b}", f"{a} * {b}.sigmoid()")
    rare = (f"{a} / ({b}.abs() + 1)", f"{a}.maximum({b})", f"{a}.minimum({b})", f"{a}.lerp({b}, 0.3)")
    return d.choice(common if d.chance(0.75) else rare)


@word(1.5)
def outer(d: Draft, x: Value) -> str:
    axis = d.axis(x)
    other = d.tensor((*x.shape[:axis], d.choice((x.shape[axis], d.size())), *x.shape[axis + 1 :]))
    return f"{x}.unsqueeze({axis + 1}) {d.pick('*', '*', '+', '-')} {other}.unsqueeze({axis})"


@word(2.5)
def select(d: Draft, x: Value) -> str:
    if d.chance(0.5):
        condition = d.add(f"mask({listed(d.broadcast(x.shape))})")
    else:
        condition = d.add(f"{x} {d.pick('>', '<', '>=')} {d.pick(0, 0.3, d.partner(x))}")
    if d.chance(0.15):
        return f"{x}.masked_fill({condition}, {d.pick(-1e4, -1e9)}).softmax(-1)"
    return d.choice(
        (
            f"{x}.where({condition}, {d.partner(x)})",
            f"{x}.masked_fill({condition}, {d.pick(0, -2)})",
            f"{x} * {condition}",
        )
    )


@word(5)
def matmul(d: Draft, x: Value) -> str:
    batch = d.choice((x.shape[:-2], x.shape[:-2], (), tuple(d.choice((1, n)) for n in x.shape[:-2])))
    match d.randrange(5):
        case 0:
            return d.choice((f"{x} @ {x}.mT", f"{x}.mT @ {x}"))
        case 1:
            return f"{d.tensor((*batch, d.size(), x.shape[-2]))} @ {x}"
        case 2:
            return f"{x} @ {d.tensor((*batch, d.size(), x.shape[-1]))}.mT"
    return f"{x} @ {d.tensor((*batch, x.shape[-1], d.size()) if d.chance(0.9) else x.shape[-1:])}"


@word(7)
def reduction(d: Draft, x: Value) -> str:
    axes = sorted({d.axis(x) for _ in range(d.choice((1, 1, 2, 3)))})
    name = d.pick("mean", "mean", "mean", "sum", "sum", "amax", "amin", "var", "std", "norm", "logsumexp")
    if d.chance(0.3):
        return f"{x} {d.pick('-', '*', '+')} {x}.{name}(dim={axes}, keepdim=True)"
    return f"{x}.{name}(dim={axes}, keepdim={d.chance(0.5)})"


@word(6)
def along_axis(d: Draft, x: Value) -> str:
    axis = d.choice((x.rank - 1, d.axis(x)))
    if d.chance(0.15):
        # F.normalize in two steps, so that the judge knows how much a small sum of squares loses to rounding.
        return f"{x} / {d.add(f'{x}.square().sum({axis}, True)')}.sqrt().clamp(min=1e-12)"
    if d.chance(0.15):
        return f"{x}.topk({d.randint(1, min(x.shape[axis], 8))}, {axis}, {d.chance(0.8)})[0]"
    return f"{x}.{d.pick('softmax', 'softmax', 'softmax', 'log_softmax', 'cumsum')}({axis})"


# Movement


@word(7)
def reshape(d: Draft, x: Value) -> str:
    axis = d.axis(x)
    return d.choice(
        (
            f"{x}.flatten({axis})",
            f"{x}.flatten({axis}, {axis + 1})",
            f"{x}.unflatten({axis}, ({d.divisor(x.shape[axis])}, -1))",
            f"{x}.unsqueeze({d.randint(0, x.rank)})",
            f"{x}.reshape({x.shape[0]}, {d.divisor(math.prod(x.shape[1:]))}, -1)",
            f"{x}.flatten(2).transpose(1, 2)",
        )
    )


@word(6)
def permute(d: Draft, x: Value) -> str:
    if d.chance(0.5):
        return f"{x}.transpose({listed(d.sample(range(x.rank), 2))})"
    return f"{x}.permute({listed(d.sample(range(x.rank), x.rank))})"


@word(6)
def cut(d: Draft, x: Value) -> str:
    parts = [":"] * x.rank
    for axis in {d.axis(x) for _ in range(d.choice((1, 1, 2)))}:
        start, half = d.randrange(x.shape[axis]), x.shape[axis] // 2
        parts[axis] = d.choice(
            (f"{start}", f"{start}:", f":{start + 1}", f":{half}", f"{half}:", "1:-1", "::2", "1::3")
        )
    return f"{x}[{listed(parts)}]"


@word(6)
def join(d: Draft, x: Value) -> str:
    axis = d.axis(x)
    if d.chance(0.2):
        return f"torch.stack([{x}, {d.tensor(x.shape)}], {d.randint(0, x.rank)})"
    other = d.tensor((*x.shape[:axis], d.choice((x.shape[axis], d.size())), *x.shape[axis + 1 :]))
    parts = d.sample([x, other, f"{x}.relu() * 2", f"-{x}"], d.choice((1, 1, 2)))
    parts.insert(d.randint(0, len(parts)), x)
    return f"torch.cat([{listed(parts)}], {axis})"


@word(5)
def pad(d: Draft, x: Value) -> str:
    amounts = tuple(d.choices((0, 0, 1, 1, 1, 2, 3, 8, -1), k=2 * d.randint(1, min(x.rank, 3))))
    how = d.pick("value=0", "value=0", "value=1", "value=-2.5", "'reflect'", "'replicate'", "'circular'")
    return f"F.pad({x}, {amounts}, {how})"


@word(5)
def rearrange(d: Draft, x: Value) -> str:
    axis = d.axis(x)
    return d.choice(
        (
            f"{x}.flip({axis})",
            f"{x}.roll({d.pick(1, -1, 3)}, {axis})",
            f"{x}.repeat({listed(d.choices((1, 1, 2, 3), k=x.rank))})",
            f"{x}.repeat_interleave({d.pick(2, 3)}, {axis})",
            f"{x}.expand({listed([d.choice(SMALL) if n == 1 else n for n in x.shape])})",
            f"F.pixel_shuffle({x}, 2)",
            f"F.pixel_unshuffle({x}, 2)",
            f"F.channel_shuffle({x}, {d.divisor(x.shape[1])})",
            f"F.unfold({x}, {d.pick(2, 3)}, 1, {d.pick(0, 1)}, {d.pick(1, 2)})",
            f"{x}.unfold({axis}, {d.pick(2, 3, 4)}, {d.pick(1, 2)})",
            f"{x}.diff(dim={axis})",
        )
    )


# Indices and integers


@word(3)
def index(d: Draft, x: Value) -> str:
    axis = d.axis(x)
    length, count = x.shape[axis], d.choice(SMALL)
    shape = (*x.shape[:axis], count, *x.shape[axis + 1 :])
    match d.randrange(5):
        case 0:
            return f"{x}[{':, ' * axis}{d.choices(range(length), k=count)}]"
        case 1:
            return f"{x}.index_select({axis}, {d.add(f'integers({count}, high={length})')})"
        case 2:
            return f"{x}.gather({axis}, {d.add(f'integers({listed(shape)}, high={length})')})"
        case 3:
            return f"{x}.index_add({axis}, {d.add(f'integers({count}, high={length})')}, {d.tensor(shape)})"
    return f"{x}.index_copy({axis}, torch.tensor({d.sample(range(length), count)}), {d.tensor(shape)})"


@word(0.8)
def embedding(d: Draft, x: Value) -> str:
    rows = d.size()
    tokens = d.add(f"integers({listed(x.shape[:-1])}, high={rows})")
    return f"{x} + nn.Embedding({rows}, {x.shape[-1]})({tokens})"


@word(0.8)
def winner(d: Draft, x: Value) -> str:
    return f"{x}.{d.pick('argmax', 'argmax', 'argmin')}({d.axis(x)}, {d.chance(0.5)})"


@word(2)
def integer_arithmetic(d: Draft, x: Value) -> str:
    a = d.add(f"integers({listed(x.shape)}, low=-4, high=9)")
    b = d.add(f"integers({listed(d.choice((x.shape, d.broadcast(x.shape))))}, low=1, high=6)")
    axis = d.axis(x)
    forms = [f"{a} {operator} {b}" for operator in ("+", "-", "*", "//", "%", "==", "<")]
    forms += [f"{a}.maximum({b})", f"{a} @ {a}.mT", f"{a}.cumsum({axis})", f"({a} > 0) & ({b} < 4)", f"{a}.clamp(0, 5)"]
    forms += [f"{a}.{name}({axis}, keepdim=True)" for name in ("sum", "amax")] + [f"({a} > 6).any({axis}, True)"]
    result = d.add(d.choice(forms))
    return d.choice((f"{x} + {result}", f"{x} * {result}", f"{result}.transpose(0, -1)", f"{result}.flip({axis})"))


def random_graph(seed: int) -> Graph:
    """Half of the graphs are chains. In the others a step may start from any earlier value."""
    d = Draft(seed)
    x = d.add(f"normal({listed(d.shape())})")
    branching, returned = d.choice((0, 0.3)), []
    for _ in range(d.randint(2, 9)):
        for function in d.choices(list(WORDS), list(WORDS.values()), k=40):
            line_count = len(d.lines)
            try:
                result = d.add(function(d, d.choice(d.floats()) if d.chance(branching) else x))
            except (RuntimeError, ValueError, TypeError, LookupError, AttributeError, AssertionError, SyntaxError):
                d.undo(line_count)
                continue
            x = result if torch.is_floating_point(d.samples[result.name]) else x
            returned += [result.name] if d.chance(branching / 4) else []
            break
    lines = [line for line in d.lines if not line.is_input or any(other.reads(line.name) for other in d.lines)]
    return Graph(tuple(lines), tuple(returned))
