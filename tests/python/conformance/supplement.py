"""Samples that OpInfo lacks: recurrent layers, awkward values, and overloads that only decomposed graphs hold."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
import torch.nn.functional as F

from conformance.exporting import Call, export_entry

ENTRIES: dict[str, Callable[[], Iterator[Call]]] = {}


def entry(samples):
    ENTRIES[samples.__name__] = samples
    return samples


def call(function, *args, **kwargs) -> Call:
    return Call(function, args, kwargs)


def export(name: str, cache: Path, *, decompose: bool = False) -> Path:
    torch.manual_seed(0)
    return export_entry(name, list(ENTRIES[name]()), cache, decompose=decompose)


def awkward_values() -> torch.Tensor:
    sizes = [0.0, 1e-30, 1e-6, 0.25, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 8.0, 21.0, 80.0, 1000.0, 1e20, math.inf]
    return torch.tensor([*sizes, *(-size for size in sizes), math.nan])


def through_module(module: torch.nn.Module, *inputs) -> Call:
    """The module's weights become inputs too."""
    return call(torch.func.functional_call, module.eval(), dict(module.named_parameters()), inputs)


@entry
def unary_on_awkward_values():
    plain = "abs acos acosh angle asin asinh atan atanh ceil cosh digamma erf erfc erfinv exp exp2 expm1 floor frac"
    plain += " isfinite isinf isnan isneginf isposinf lgamma log log10 log1p log2 logical_not logit nan_to_num neg"
    plain += " reciprocal relu round rsqrt sigmoid sign signbit sinh sqrt square tanh trunc"
    activations = "celu elu hardshrink hardsigmoid hardtanh leaky_relu logsigmoid mish relu6 selu softplus softshrink"
    special = "entr erfcx log_ndtr ndtr ndtri"
    for space, names in ((torch, plain), (F, activations), (torch.special, special)):
        for name in names.split():
            yield call(getattr(space, name), awkward_values())


@entry
def accuracy_near_zero():
    """Scaled up, so that the absolute tolerance cannot hide a lost digit."""
    x = torch.tensor([1e-8, -3e-7, 2e-5, -1e-3])
    for function in (torch.sinh, torch.asinh, torch.atanh, torch.asin, torch.tan, torch.erfinv, F.elu, F.selu):
        yield call(lambda x, function=function: function(x) / x, x)
    tail = torch.tensor([5.0, 20.0, 60.0])
    yield call(lambda x: F.softplus(-x).log(), tail)
    yield call(lambda x: F.logsigmoid(x).neg().log(), tail)
    yield call(lambda x: torch.erfc(x / 8).log(), tail)


@entry
def whole_logarithms():
    yield call(lambda x: x.log2().floor().long(), 2.0 ** torch.arange(-60.0, 60.0))
    yield call(lambda x: x.log10().floor().long(), torch.tensor([10.0**power for power in range(11)]))


@entry
def binary_on_awkward_values():
    x = awkward_values()
    names = "atan2 eq fmax fmin ge heaviside hypot isclose logaddexp lt maximum minimum ne pow xlogy"
    for name in names.split():
        yield call(getattr(torch, name), x[:, None], x)
    moderate = x[(x.abs() >= 0.25) & (x.abs() <= 1000) | (x == 0) | ~x.isfinite()]
    for function in (torch.floor_divide, torch.remainder, torch.fmod):
        yield call(function, moderate[:, None], torch.cat([moderate, torch.tensor([0.1])]))
    yield call(torch.copysign, x[:, None], x[:-1])


@entry
def integer_arithmetic():
    for dtype in (torch.int8, torch.uint8, torch.int32, torch.int64):
        limits = torch.iinfo(dtype)
        x = torch.tensor([limits.min + 1, -7, -1, 0, 1, 6, limits.max]).to(dtype)
        counts = torch.tensor([0, 1, limits.bits - 2, limits.bits - 1, limits.bits, 100], dtype=dtype)
        yield call(lambda x, n: (x << n, x >> n, ~x, -x, x & 5, x | 3, x ^ 9), x[:, None], counts)
        yield call(lambda x, y: (x // y, x % y, x // 4, x % 4), x[:, None], x[x != 0])
        ends = torch.tensor([limits.min, -8, -7, -1, 0, 7, limits.max]).to(dtype)
        yield call(lambda x: (x // 1, x // 7, x >> 0, x >> 2), ends)
    yield call(lambda x: (x // -3, x % -3, x + (2**53 + 1), x == 2**53 + 1, x**2, 2**x), torch.arange(7))


@entry
def in_place_with_wider_integers():
    x, wide = torch.tensor([0, 2, 44, 200, 255], dtype=torch.uint8), torch.tensor([300, -3, 300, 256, 1000])
    yield call(lambda x, y: x.clone().remainder_(y), x, wide)
    yield call(lambda x, y: x.clone().floor_divide_(y), x, wide)
    yield call(lambda x, y: x.clone().clamp_(max=y), x, wide)
    yield call(lambda x, y: torch.maximum(x, -y, out=torch.empty_like(x)), x, wide)


@entry
def python_floats():
    """They are float64, but count as float32 beside a tensor."""
    yield call(lambda n: n * 0 + torch.sym_int(n.item() * 0.7), torch.tensor(90))
    yield call(lambda n: n * 0 + torch.sym_int(n.item() / 1), torch.tensor(2**31 + 5))
    yield call(lambda x: x * 0 + torch.sym_int(x.item() * 100), torch.tensor(0.29))
    yield call(lambda n: torch.arange(120) < n.item() * 1.1, torch.tensor(90))


@entry
def edges_of_number_formats():
    x = awkward_values()
    yield call(torch.ldexp, torch.tensor([1e-30, 1e30, 3.0]), torch.tensor([140, -160, 5]))
    yield call(torch.isclose, torch.tensor([2**40, 7]), torch.tensor([2**40 + 1, 7]), rtol=0, atol=0)
    yield call(lambda x: x + torch.arange(1000, dtype=torch.bfloat16).float(), torch.zeros(1))
    yield call(lambda x: x + torch.full((2,), 0.1, dtype=torch.bfloat16).float(), torch.zeros(1))
    yield call(lambda y, x: torch.atan2((y + 0.0).T, x), torch.tensor([[-0.0, 0.0], [1.0, -0.0]]), -torch.ones(2, 2))
    for test in (torch.isnan, torch.isinf, torch.isfinite):
        yield call(lambda x, y, test=test: test(torch.complex(x, y)), x[:, None] * 3e18, x * 3e18)


@entry
def results_that_share_memory():
    def after_writing_through(view):
        return lambda x: (y := x.clone(), view(y).add_(1))[0]

    for equation in ("iji->ji", "iii->i", "ijk->kij"):
        yield call(after_writing_through(functools.partial(torch.einsum, equation)), torch.randn(3, 3, 3))
    yield call(after_writing_through(torch.cartesian_prod), torch.randn(3))


@entry
def padding_of_a_selection():
    labels = torch.tensor([-100, 1, 2, -100, 0])
    yield call(lambda x: F.one_hot(x[x >= 0], 3), labels)
    yield call(lambda x: x.byte()[x >= 0].softmax(0, dtype=torch.float32), labels)


@entry
def order_with_nan():
    x = torch.tensor([[3.0, math.nan, -1.0, 7.0, 0.5], [2.0, 9.0, -math.inf, 4.0, 1.0]])
    for function in (torch.sort, torch.max, torch.min, torch.median, torch.nanmedian, torch.cummax, torch.logsumexp):
        yield call(function, x, 1)
    for function in (torch.quantile, torch.nanquantile):
        yield call(function, x, 0.4, 1)


@entry
def scans_of_many_lengths():
    for shape in ((2, 2), (3, 5), (2, 11, 3), (2, 64, 20), (3, 700)):
        x = torch.randn(shape).round()
        x[0, shape[1] // 2] = math.nan
        yield call(lambda x, y: (*x.cummax(1), *x.cummin(1), y.cumprod(1)), x, 1 + torch.randn(shape) / 20)


@entry
def long_searches():
    for length, right in itertools.product((65, 200, 256), (False, True)):
        boundaries = torch.randint(100, (length,)).sort().values
        yield call(torch.bucketize, torch.arange(-1, 102), boundaries, right=right)


@entry
def recurrent_layers():
    x = torch.randn(4, 2, 5)
    for kind in (torch.nn.LSTM, torch.nn.GRU, torch.nn.RNN):
        yield through_module(kind(5, 3, num_layers=2, bidirectional=True, dropout=0.5), x)
        yield through_module(kind(5, 3, bias=False, batch_first=True), x)
    yield through_module(
        torch.nn.LSTM(5, 6, num_layers=2, proj_size=3), x, (torch.randn(2, 2, 3), torch.randn(2, 2, 6))
    )
    yield through_module(torch.nn.GRU(5, 3), x[:, 0], torch.randn(1, 3))
    yield through_module(torch.nn.RNN(5, 3, nonlinearity="relu"), x)
    yield through_module(torch.nn.LSTMCell(5, 3), x[0], (torch.randn(2, 3), torch.randn(2, 3)))
    yield through_module(torch.nn.GRUCell(5, 3), x[0], torch.randn(2, 3))
    yield through_module(torch.nn.RNNCell(5, 3, bias=False), x[0], torch.randn(2, 3))
    yield through_module(torch.nn.RNNCell(5, 3, nonlinearity="relu"), x[0], torch.randn(2, 3))


@entry
def einsum_equations():
    lengths = dict(zip("abcdhijkB1", (2, 3, 4, 5, 2, 3, 4, 5, 3, 1), strict=True))
    equations = "bhid,bhjd->bhij bihd,bjhd->bhij bhij,bjhd->bihd bchk,hkd->bdc abcij,abcjk->kabci ij,jk,kd,dc->ci"
    equations += " iij,jkk->ik ii iji->j i,j,k->kji aB,Bc Ba ij,ij-> abi,abi,abi->a i,ij->"
    for equation in equations.split():
        operands = [torch.randn([lengths[label] for label in term]) for term in equation.split("->")[0].split(",")]
        yield call(torch.einsum, equation, *operands)
    yield call(torch.einsum, "...ij, ...jk -> ...ik", torch.randn(2, 1, 3, 4), torch.randn(5, 4, 2))
    yield call(torch.einsum, "i...j,j...", torch.randn(2, 3, 4), torch.randn(4, 5, 3))
    yield call(torch.einsum, "i...->i", torch.randn(2, 3, 4))
    yield call(torch.einsum, "ij,jk->ik", torch.randn(2, 1), torch.randn(4, 3))
    yield call(torch.einsum, "ij,jk->ik", torch.randn(2, 0), torch.randn(0, 3))


@entry
def images():
    x = torch.randn(2, 3, 9, 12)
    for mode, size in itertools.product(("bilinear", "bicubic"), ((4, 5), (13, 7))):
        yield call(F.interpolate, x, size, mode=mode, antialias=True)
    for mode in ("nearest", "nearest-exact", "bilinear", "bicubic"):
        yield call(F.interpolate, x, scale_factor=(1.05, 2.05), mode=mode)
    holed = x.clone()
    holed[0, 0, 0, 0], holed[1, 1, -1, -1] = math.nan, math.inf
    yield call(F.interpolate, holed, (4, 5), mode="area")
    yield call(F.interpolate, holed, (4, 5), mode="bilinear", antialias=True)
    yield call(F.interpolate, torch.randn(1, 1, 9, 120), scale_factor=(1.05, 1.0))
    yield call(F.interpolate, (x * 40).abs().to(torch.uint8), (5, 20))
    for align_corners in (False, True):
        yield call(F.affine_grid, torch.randn(2, 2, 3), (2, 1, 4, 5), align_corners)
        yield call(F.affine_grid, torch.randn(1, 3, 4), (1, 1, 1, 3, 2), align_corners)
    for window in ({"kernel_size": 3, "stride": 3}, {"kernel_size": (2, 3), "dilation": 2, "padding": (1, 2)}):
        yield call(F.fold, F.unfold(x, **window), (9, 12), **window)
        yield call(F.unfold, x[0], **window)


@entry
def awkward_systems():
    singular, swapped = torch.tensor([[1.0, 2, 3], [2, 4, 6], [1, 0, 1]]), torch.eye(3).flip(0)
    yield call(torch.linalg.det, torch.stack([singular, swapped, torch.zeros(3, 3)]))
    yield call(lambda x: torch.linalg.inv_ex(x).info, torch.stack([singular, swapped]))
    for order in (1, 5, 64):
        matrix = torch.eye(order) + torch.rand(2, order, order) / 4
        yield call(torch.linalg.solve_triangular, matrix, torch.randn(order, 3), upper=False, unitriangular=order > 5)


@entry
def indices():
    x, rows = torch.randn(1, 6, 4), torch.tensor([[4, 0, 4]])
    yield call(lambda x, rows: x.gather(1, rows.unsqueeze(-1).expand(-1, -1, 4)), x, rows)
    yield call(lambda x, rows: x.take_along_dim(rows.unsqueeze(-1), 1), x, rows)
    yield call(F.one_hot, rows, 6)
    yield call(torch.isin, rows, 4)
    yield call(torch.masked_select, torch.randn(6), torch.eye(4, 6, dtype=torch.bool))


@torch.library.custom_op("transformers::grouped_mm_fallback", mutates_args=())
def grouped_product(input: torch.Tensor, weight: torch.Tensor, offs: torch.Tensor) -> torch.Tensor:
    """Stands in for the op that the transformers library defines for its mixtures of experts."""
    *runs, rest = input.tensor_split(offs.tolist())
    return torch.cat([*map(torch.mm, runs, weight), rest.new_zeros(len(rest), weight.size(2))])


grouped_product.register_fake(lambda input, weight, offs: input.new_empty(len(input), weight.size(2)))


@entry
def mixture_of_experts():
    for ends in ([2, 2, 7], [0, 3, 5]):
        yield call(grouped_product, torch.randn(7, 4), torch.randn(3, 4, 5), torch.tensor(ends, dtype=torch.int32))


@entry
def fake_quantization():
    x = torch.randn(3, 8)
    yield call(torch.fake_quantize_per_tensor_affine, x, 0.01, 100, 0, 255)
    zero_points = torch.tensor([0, 5, -3], dtype=torch.int32)
    yield call(torch.fake_quantize_per_channel_affine, x, torch.tensor([0.1, 0.02, 0.003]), zero_points, 0, -128, 127)


@entry
def core_overloads():
    """Core ATen overloads that PyTorch's front end turns into others."""
    aten, x, whole = torch.ops.aten, torch.randn(2, 3, 4), torch.arange(-3, 4)
    for op in (aten.add, aten.sub, aten.mul, aten.div, aten.fmod, aten.remainder, aten.le, aten.lt):
        yield call(op.Scalar, x, 0.3)
    yield call(aten.div.Scalar_mode, whole, 2, rounding_mode="floor")
    yield call(lambda x, y: aten.atan2.out(x, y, out=torch.empty_like(x)), x, x.flip(0))
    yield call(aten.native_dropout.default, x, 0.5, False)
    for op in (aten.bitwise_and, aten.bitwise_or, aten.bitwise_xor):
        yield call(op.Scalar, whole, 6)
    volume = torch.randn(2, 3, 4, 5)
    for kind, axes in itertools.product(("reflection", "replication"), (1, 2, 3)):
        yield call(getattr(aten, f"{kind}_pad{axes}d").default, volume[0] if axes == 1 else volume, [2, 1] * axes)
    rows, offsets = torch.tensor([0, 2, 2, 1, 3]), torch.tensor([0, 2, 2])
    for mode in range(3):
        yield call(lambda *bag, mode=mode: aten._embedding_bag.default(*bag, mode=mode)[0], volume[0, 0], rows, offsets)
    yield call(lambda x, y: x * aten._local_scalar_dense.default(y), x, torch.tensor(3))
