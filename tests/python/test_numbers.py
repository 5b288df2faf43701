"""Numbers that float32 would get wrong: float64, wide integers, long sums, extremes, and 16-bit comparisons."""

import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import linalg, nn, special

from harness import NPU, hexcast_error, hexcast_json, needs_emulator


def mismatches(export, formulas, inputs, *flags, rtol, atol=0.0, exact=None):
    """The names of the formulas that differ from PyTorch in any element. `exact` are float64 inputs for it."""
    case = export(lambda *x: tuple(formula(*x) for formula in formulas.values()), inputs)
    case.compile(*flags)
    actual, expected = case.run(), case.expected
    if exact:
        expected = {f"output_{i}": formula(*exact).float().numpy() for i, formula in enumerate(formulas.values())}

    def agrees(got, want):
        same = np.allclose(got, want, rtol, atol, True) if want.dtype.kind == "f" else np.array_equal(got, want)
        return got.shape == want.shape and same

    return {
        name: (got.ravel()[-12:], want.ravel()[-12:])
        for i, name in enumerate(formulas)
        if not agrees(got := actual[f"output_{i}"], want := expected[f"output_{i}"])
    }


def image(t):
    return t.view(1, 2, 4, 3)


FLOAT64 = {
    "differences": lambda t, x: t[1:] - t[:-1],
    "widened": lambda t, x: (x.double() + 1e12 - 1e12).float(),
    "rounded_late": lambda t, x: (t - 1.7e9).float(),
    "promoted": lambda t, x: torch.cat([t + x, x]),
    "compared": lambda t, x: torch.stack([t > 1.7e9 + 20.01, t == t[3], torch.isin(t, t[:3])]),
    "integers": lambda t, x: (t * 1000).long(),
    "from_integers": lambda t, x: (t * 1000).long().double() / 7,
    "phase": lambda t, x: (t * 0.1).sin() + t.remainder(0.7),
    "statistics": lambda t, x: torch.stack([(t - t.mean()).std(), t.median(), t.max(), t.quantile(0.3), t.norm()]),
    "order": lambda t, x: torch.cat([t.argsort(), t.argmax(0, True), torch.searchsorted(t.sort()[0], t)]),
    "running": lambda t, x: t.cumsum(0) + t.cummax(0)[0],
    "product": lambda t, x: F.linear(t.view(4, 6), x.double().view(4, 6), t[:4]),
    "norm": lambda t, x: F.layer_norm(x.double() / 100, (24,), eps=1e-3),
    "softmax": lambda t, x: t.softmax(0),
    "attention": lambda t, x: F.scaled_dot_product_attention(*[image(x.double())] * 3),
    "activations": lambda t, x: F.gelu(x.double()) + F.softplus(x.double() * 20) + x.double().clamp(-0.1, 0.3),
    "convolution": lambda t, x: F.conv2d(image(t), x.double().view(4, 1, 3, 2), t[:4], 2, 1, groups=2),
    "transposed": lambda t, x: F.conv_transpose2d(image(t), x.double().view(2, 2, 3, 2), t[:4], 2, 1, 1, groups=2),
    "pools": lambda t, x: F.max_pool2d(-image(t), 3, 2, 1) + 2 * F.avg_pool2d(image(t), 3, 2, 1, False, False),
    "adaptive": lambda t, x: F.adaptive_avg_pool2d(image(t), (3, 2)),
    "spectrum": lambda t, x: torch.fft.rfft(x.double()).conj().abs(),
    "scatter": lambda t, x: t.index_add(0, torch.arange(24) // 2, t),
    "item": lambda t, x: t - t[0].item(),
    "selected": lambda t, x: t[x > 0].sum(),
    "factories": lambda t, x: x * torch.linspace(0, 0.1, 24, dtype=t.dtype) + torch.arange(24, dtype=t.dtype) / 3,
    "inverse": lambda t, x: linalg.inv(x.double()[:9].view(3, 3)),
}


@pytest.mark.parametrize("flags", [(), pytest.param(NPU, marks=needs_emulator)], ids=["cpu", "npu"])
def test_float64_keeps_its_digits(export, flags):
    torch.manual_seed(0)
    inputs = 1.7e9 + 40 * torch.rand(24, dtype=torch.float64), torch.randn(24).half().float()
    assert mismatches(export, FLOAT64, inputs, *flags, rtol=1e-11) == {}


@pytest.mark.parametrize("function", [torch.lgamma, lambda x: F.interpolate(x[None], 5, mode="linear")])
def test_an_op_without_a_float64_form_is_refused(export, function):
    case = export(function, torch.rand(2, 3).double())
    assert "call .float()" in hexcast_error("compile", case.model, "-o", case.program)["message"]


class Tables(nn.Module):
    """Its float64 comes from NumPy, and from a formula on constants."""

    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(8, 8), nn.Linear(8, 8)
        self.register_buffer("table", torch.from_numpy(np.random.default_rng(0).uniform(1, 2, (4, 8))))

    def forward(self, x, rows):
        angles = torch.arange(8, dtype=torch.float64) / 3
        x = ((x - self.table) / self.table.flip(0)).float()
        x = (self.first(x) + self.table).float() + self.table[rows].float()
        return self.last((x * angles.cos() + x.flip(1) * angles.sin()).float())


def test_float64_tables_leave_no_float64_node(export):
    case = export(Tables(), (torch.randn(4, 8), torch.tensor([3, 0, 0, 1])))
    case.check(min_db=120)
    assert "float64" not in hexcast_json("inspect", case.program, "--graph")["methods"][0]["graph"]


def test_python_floats_keep_their_range_and_digits(export):
    formulas = {
        "large": lambda x, t: x * (t.item() * 1e30 * 1e30 / 1e55),
        "small": lambda x, t: x * (t.item() * 1e-30 * 1e-30 * 1e30 * 1e30),
        "cancelled": lambda x, t: x * (t.item() + 1e9 - 1e9),
    }
    assert mismatches(export, formulas, (torch.randn(8), torch.tensor(0.3)), rtol=1e-6) == {}


@needs_emulator
def test_python_floats_that_only_scale_float32_data_stay_on_the_npu(export):
    case = export(lambda x, t: x * (1 - t.item() * 0.5) - (-t.item() + 2), (torch.randn(8), torch.tensor(0.3)))
    assert case.check(*NPU, min_db=50)["cpu_nodes"] == []


@pytest.mark.parametrize(("dtype", "reach"), [(torch.float32, 420), (torch.float64, 3200)])
def test_ldexp_takes_any_integer_exponent(export, dtype, reach):
    info = torch.finfo(dtype)
    least = info.tiny * info.eps
    x = torch.tensor([0, least, info.tiny, 1, -1.7, info.max, -torch.inf, torch.nan], dtype=dtype)
    inputs = [t.contiguous() for t in torch.broadcast_tensors(x[:, None], torch.arange(-reach, reach))]
    assert mismatches(export, {"ldexp": torch.ldexp}, inputs, rtol=0, atol=least) == {}


@needs_emulator
def test_float64_tables_stay_on_the_npu(export):
    report = export(Tables(), (torch.randn(4, 8), torch.tensor([3, 0, 0, 1]))).check(*NPU, min_db=40)
    assert (report["npu_partitions"], report["cpu_nodes"]) == (1, [])


INTEGERS = {
    "max": lambda x: F.max_pool2d(x.int(), 3, 2, 1),
    "max_indices": lambda x: F.max_pool2d(x, 2, 1, 1, return_indices=True)[1],
    "max3d": lambda x: F.max_pool3d(x[None], 2, ceil_mode=True),
    "average": lambda x: F.avg_pool2d(x, 3, 2, 1, True),
    "average_inside": lambda x: F.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
    "average_divided": lambda x: F.avg_pool2d(x, 2, divisor_override=3),
    "convolution": lambda x: F.conv2d(x, x[:, :1, :2, :3] % 100, x[:, 0, 0, 0], 2, 1, groups=2),
    "convolution1d": lambda x: F.conv1d(x[0], x[0, :, :, :2] % 100, dilation=2),
    "wrapping": lambda x: F.conv2d(x.to(torch.int8), x.to(torch.int8)[..., :2, :2]),
    "transposed": lambda x: F.conv_transpose2d(x, x[..., :2, :3] % 100, stride=2),
}


@pytest.mark.parametrize("flags", [(), pytest.param(NPU, marks=needs_emulator)], ids=["cpu", "npu"])
def test_integer_windows_are_exact(export, flags):
    torch.manual_seed(0)
    assert mismatches(export, INTEGERS, (torch.randint(-(2**31), 2**31, (2, 2, 5, 6)),), *flags, rtol=0) == {}


def one_query(x, queries):
    keys = x[: 2**19].view(1, 1, -1, 2)
    return F.scaled_dot_product_attention(keys[:, :, :queries], keys, keys)


LONG_SUMS = {
    "dot": lambda x: x @ x,
    "shorter_dot": lambda x: x[: 2**20] @ x[: 2**20],
    "linear": lambda x: F.linear(x[: 2**20], torch.full((2, 2**20), 0.1, dtype=x.dtype), x[:2]).relu(),
    "outer_sum": lambda x: x.view(-1, 8).T @ x.view(-1, 8),
    "columns": lambda x: x.view(-1, 4).sum(0),
    "mean": lambda x: x.mean(),
    "softmax": lambda x: torch.cat([x[:1] * 20, x[: 2**20]]).softmax(0)[:2],
    "decode": lambda x: one_query(x, 1),
    "prefill": lambda x: one_query(x, 16),
    "pool": lambda x: F.avg_pool1d(x.view(1, 2, -1), 2**20),
    "filter": lambda x: F.conv1d(x[: 2**19 + 2].view(1, 1, -1), x[: 2**19].view(1, 1, -1)),
    "channels": lambda x: F.conv1d(x[: 2**22].view(1, 2**17, -1), x[: 3 * 2**17].view(1, 2**17, 3)),
    "depthwise": lambda x: F.conv1d(x[: 2**20].view(1, 2, -1), x[: 2**20].view(2, 1, -1), groups=2),
    "norm": lambda x: F.rms_norm(x, x.shape, eps=1e-6)[:2],
}


def test_long_sums_do_not_drift(export):
    x = torch.rand(2**22, generator=torch.Generator().manual_seed(0)) * 0.01 + 0.1
    assert mismatches(export, LONG_SUMS, (x,), "--min-sqnr", 80, rtol=2e-5, exact=(x.double(),)) == {}


EXTREMES = torch.tensor([1e-30, 1e-8, 0.5, 1, 2, 5e3, 88, 89, 1e10, 3e20, 3e38])
UNARY = (
    *(torch.sinh, torch.cosh, torch.asinh, torch.acosh, torch.atanh, torch.tanh, torch.atan, torch.expm1, torch.log1p),
    *(torch.log2, torch.log10, torch.exp2, torch.erfc, torch.sigmoid, F.softplus, F.logsigmoid, F.mish, F.elu, F.silu),
    *(F.softsign, F.hardsigmoid, special.entr, special.ndtr),
)
BINARY = (torch.hypot, torch.atan2, torch.logaddexp, torch.logaddexp2, torch.xlogy, torch.copysign)
COMPLEX = {
    "abs": torch.abs,
    "angle": torch.angle,
    "sgn": torch.sgn,
    "log": torch.log,
    "reciprocal": torch.reciprocal,
    "quotient": lambda z: z / (z * (0.5 + 0.25j)),
}


def test_finite_results_do_not_overflow(export):
    def on_pairs(function, x):
        result = function(torch.complex(x * 0.3, x * 0.4))
        return torch.view_as_real(result) if result.is_complex() else result

    formulas = {f.__name__: f for f in UNARY} | {f.__name__: lambda x, f=f: f(x, x.roll(1)) for f in BINARY}
    formulas |= {f"complex_{name}": lambda x, f=f: on_pairs(f, x) for name, f in COMPLEX.items()}
    x = torch.cat([-EXTREMES, EXTREMES])
    assert mismatches(export, formulas, (x,), rtol=2e-5, atol=1e-7, exact=(x.double(),)) == {}


@needs_emulator
def test_the_formulas_that_avoid_overflow_stay_on_the_npu(export):
    def body(x):
        z = torch.complex(x, x.flip(1))
        return x.sinh(), x.asinh(), z.abs(), (1 / z).real

    report = export(body, torch.randn(2, 32, generator=torch.Generator().manual_seed(0))).check(*NPU, min_db=40)
    assert (report["npu_partitions"], report["cpu_nodes"]) == (1, [])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_narrow_floats_are_compared_as_rounded(export, dtype):
    formulas = {
        "number": lambda x: x == 0.1,
        "computed": lambda x: x / 10 == 0.1,
        "ordered": lambda x: x / 10 >= 0.3,
        "tensors": lambda x: x / 10 == x[0],
        "scalar_tensor": lambda x: x == torch.tensor(0.1),
        "integers": lambda x: x == torch.tensor([0, 1, 3, 2049]),
        "isin": lambda x: torch.isin(x, 0.1),
        "threshold": lambda x: torch.threshold(x, 0.1, 5) == 5,
    }
    assert mismatches(export, formulas, (torch.tensor([0.1, 1, 3, 2048], dtype=dtype),), rtol=0) == {}


def scaled_through_a_view(x, y):
    z = x.clone()
    z[::2] *= 10.3
    z[1::2] = y[1::2] * 7.7
    return z.long()


def steps_inside_a_loop(x, y):
    def turn(i, z, total):
        return i + 1, z * 1.3, total + z.long()

    return torch.while_loop(lambda i, *_: i < 4, turn, (torch.tensor(0), x.clone(), y.long()))[2]


STEPS = {
    "cast": lambda x, y: (x * 10).long(),
    "floor": lambda x, y: (x * y + 0.3).floor(),
    "ceil": lambda x, y: (0.7 - x / 0.3).ceil(),
    "round": lambda x, y: (x.abs() ** 1.3 * 9).round(),
    "trunc": lambda x, y: torch.cat([x * 3.3, y / x]).trunc(),
    "widened": lambda x, y: ((x * 10).float() * 3).int(),
    "pixels": lambda x, y: ((x / 9 + 0.5).clamp(0, 1) * 255).to(torch.uint8),
    "integer_operand": lambda x, y: (x * (y * 900).int() / 512).floor(),
    "compared": lambda x, y: x * 0.1 + y - y > x * 0.1,
    "remainder": lambda x, y: (x * 7) % 0.3,
    "floor_divide": lambda x, y: (x * 1.1) // 0.3,
    "truncated_quotient": lambda x, y: torch.div(x * 5, y, rounding_mode="trunc"),
    "buckets": lambda x, y: torch.bucketize(x * 1.7 + 0.1, torch.arange(-8, 8, 0.25, dtype=x.dtype)),
    "layer": lambda x, y: F.linear(x[:, None], y[:3, None]).long(),
    "view": scaled_through_a_view,
    "branch": lambda x, y: torch.cond(y[0] > 0, lambda z: z * 3.3, lambda z: z * 5.1, (x * 1.1,)).long(),
    "loop": steps_inside_a_loop,
    "copy": lambda x, y: torch.empty_like(x).copy_(x.float() * 1.1).float(),
}


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_narrow_floats_are_rounded_on_the_way_to_a_step(export, dtype):
    x, y = (3 * torch.randn(2, 4096, generator=torch.Generator().manual_seed(0))).to(dtype)
    assert mismatches(export, STEPS, (x.clone(), y.clone()), rtol=0) == {}


def test_narrow_floats_are_not_rounded_before_the_last_layer(export):
    weight = torch.randn(8, 8).half()
    case = export(lambda x: F.linear(F.linear(x * 3, weight).tanh() + x, weight).floor(), torch.randn(2, 8).half())
    case.compile()
    graph = hexcast_json("inspect", case.program, "--graph")["methods"][0]["graph"]
    assert graph.count("cast") == 4  # the input, the output, and there and back before floor


def test_writing_in_place_rounds_only_the_result(export):
    formulas = {
        "sub": lambda x, t: x.clone().sub_(t),
        "remainder": lambda x, t: x.clone().remainder_(t / 1e6),
        "addcmul": lambda x, t: x.clone().addcmul_(t, torch.ones_like(t), value=-1),
        "out": lambda x, t: torch.sin(t, out=torch.empty_like(x)),
    }
    t = 1e6 + torch.rand(16, dtype=torch.float64)
    assert mismatches(export, formulas, (t.float(), t), rtol=1e-6) == {}


def test_integer_arguments_beyond_a_double_are_exact(export):
    formulas = {"hardtanh": lambda n: F.hardtanh(n, -(2**60) - 1, 2**60 + 3), "pow": lambda n: n ** (2**60 + 1)}
    assert mismatches(export, formulas, (torch.tensor([-1, 3, 2**60 + 1, 2**61, -(2**61)]),), rtol=0) == {}


def test_bags_may_end_before_their_indices_do(export):
    def bags(mode, dtype, padding):
        options = {"mode": mode, "padding_idx": padding, "include_last_offset": True}
        return lambda weight, rows, offsets: F.embedding_bag(rows, weight.to(dtype), offsets, **options)

    kinds = itertools.product(("sum", "mean", "max"), (torch.float32, torch.float64), (None, 1))
    inputs = torch.randn(9, 4), torch.randperm(9), torch.tensor([0, 2, 2, 5])
    assert mismatches(export, {kind: bags(*kind) for kind in kinds}, inputs, rtol=1e-6, atol=1e-6) == {}


@pytest.mark.parametrize(("precision", "trained", "fix"), [("w8a8", "0.*", "w8a16"), ("w8a16", "*", "leave it out")])
def test_a_precision_that_training_would_not_apply_is_refused(export, precision, trained, fix):
    case = export(nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 2)), torch.randn(4, 8))
    flags = "--train", trained, "--loss", "mse", "--precision", precision
    assert fix in hexcast_error("compile", case.model, "-o", case.program, *flags, status=2)["message"]
