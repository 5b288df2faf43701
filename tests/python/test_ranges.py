"""Inputs unlike the sample: a program is right on them, or the run fails and names the input."""

import math

import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
from torch import nn, tensor
from torch.utils import _pytree as pytree

from harness import NPU, hexcast, hexcast_error, load_tensors, needs_emulator, sqnr_db

FP16 = (*NPU, "--no-verify")


class Compiled:
    """A model that was compiled on one sample, to be run on others."""

    def __init__(self, export, model, sample, *flags, calibration=None):
        self.model, self.case = model, export(model, sample)
        self.names = torch.export.load(self.case.model).graph_signature.user_inputs
        if calibration:
            flags = (*flags, "--calib", self.save(calibration, "calibration"))
        self.report = self.case.compile(*flags)

    @property
    def is_whole(self):
        return self.report["npu_partitions"] == 1 and not self.report["cpu_nodes"]

    def save(self, inputs, name="inputs"):
        path = self.case.folder / f"{name}.safetensors"
        safetensors.torch.save_file({n: x.contiguous().clone() for n, x in zip(self.names, inputs, strict=True)}, path)
        return path

    def check(self, *inputs, min_db=40):
        self.save(inputs)
        actual = self.case.run()
        with torch.no_grad():
            for index, expected in enumerate(pytree.tree_leaves(self.model(*inputs))):
                assert sqnr_db(expected.numpy(), actual[f"output_{index}"]) >= min_db, f"output_{index}"

    def refusal(self, *inputs, flags=()):
        error = hexcast_error("run", self.case.program, "--input", self.save(inputs), *flags)
        assert error["code"] == "bad_input"
        return error["message"]


@pytest.fixture
def compiled(export):
    return lambda *arguments, **options: Compiled(export, *arguments, **options)


def mlp():
    return nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 4)).eval()


def with_first(x, number):
    return x.index_fill(1, tensor([0]), number)


# Integers


@needs_emulator
def test_int64_is_narrowed_only_as_far_as_the_run_checks(compiled):
    program = compiled(lambda a, b: (a + 1, b * b), (tensor([1, 2, 3]), tensor([1, 2, 3])), *FP16)
    assert program.is_whole
    program.check(tensor([10**9, -(10**9), 0]), tensor([30000, -30000, 0]))
    assert "x_0 holds 1700000000000" in program.refusal(tensor([1700000000000, 0, 0]), tensor([1, 2, 3]))
    assert "x_1 holds 50000" in program.refusal(tensor([1, 2, 3]), tensor([50000, 2, 3]))


@needs_emulator
def test_int32_wraps_as_in_pytorch(compiled):
    small, large = tensor([3, 4], dtype=torch.int32), tensor([3000, 4000], dtype=torch.int32)
    compiled(lambda i: i * 7000021 + 1, large, *FP16).check(large)
    assert "holds 4000" in compiled(lambda i: i * 7000021 + 1, small, *FP16).refusal(large)


@needs_emulator
def test_large_integers_are_summed_and_ranked_exactly(compiled):
    numbers = tensor([[100000001, 100000003, 100000002, 7]])
    compiled(lambda a: (a.sum(), a.cumsum(1), a.argmax(), *a.topk(2)), numbers, *FP16).check(numbers)
    small = compiled(lambda a: a.sum(), numbers % 10, *FP16)
    assert small.is_whole and "holds 100000003" in small.refusal(numbers)


@needs_emulator
@pytest.mark.parametrize("factor", [1, 2**32], ids=["narrowed", "int64"])
def test_an_index_cannot_wrap_into_range(compiled, factor):
    table = torch.randn(10, 4)
    program = compiled(lambda i: F.embedding(i * factor + 1, table), tensor([0, 0]), *FP16)
    program.check(tensor([0, 0]))
    assert program.refusal(tensor([2**32 // factor, 0]))


@needs_emulator
@pytest.mark.parametrize(
    "pick",
    [lambda table, x: table[(x * 2).long()], lambda table, x: table.gather(0, (x.relu() * 2).long()[:, None])],
    ids=["gather", "gather_elements"],
)
def test_an_index_from_floats_is_checked_after_the_npu_runs(compiled, pick):
    table = torch.randn(10, 4)
    program = compiled(lambda x: pick(table, x).tanh(), tensor([0.6, 3.1]), *FP16)
    assert program.is_whole
    program.check(tensor([4.6, -0.7]))
    assert "out of range for an axis of length 10" in program.refusal(tensor([7.1, 0]))


@needs_emulator
def test_an_index_from_a_large_tensor_is_checked(compiled):
    table = torch.randn(10)
    indices = torch.randint(9, (1, 70_000))
    program = compiled(lambda i: table.gather(0, (i + 1)[0]), indices, *FP16)
    assert program.is_whole
    program.check(indices)
    assert "out of range" in program.refusal(with_first(indices, 9))


@needs_emulator
@pytest.mark.parametrize("precision", ["fp16", "w8a8", "w8a16"])
def test_winners_past_65536(compiled, precision):
    def scores(first):
        row = torch.rand(1, 140_000) * 0.05
        row[0, first : first + 5000 : 1000] = torch.linspace(0.55, 0.95, 5)
        return row

    def select(x):
        return x.topk(5)[1], (-x).topk(2, largest=False)[1], x.argmax(-1), x.t().argmax(0)

    program = compiled(select, scores(100), *FP16, "--precision", precision, calibration=[scores(100)])
    assert program.is_whole
    program.check(scores(69_000))
    program.check(scores(135_000))


@needs_emulator
@pytest.mark.parametrize(
    "use",
    [lambda i: i % 96, lambda i: (i / 96).floor(), lambda i: i, lambda i: (i * 0.5).long(), lambda i: i == 6911],
    ids=["remainder", "floor", "returned", "cast", "compared"],
)
def test_an_index_does_not_pass_through_float16(compiled, use):
    maps = F.one_hot(tensor([6911, 6909, 4127, 2111, 5]), 96 * 72).float()
    compiled(lambda x: use(x.argmax(-1).float()), maps, *FP16).check(maps, min_db=120)


@needs_emulator
def test_a_float_input_that_is_an_index(compiled):
    large, small = tensor([6911.0, 4127]), tensor([11.0, 127])
    compiled(lambda x: (x % 96, x.long()), large, *FP16).check(large, min_db=120)
    for function in (lambda x: x % 96, lambda x: x.long()):
        program = compiled(function, small, *FP16)
        assert program.is_whole and "holds 6911" in program.refusal(large)


# Norms, means and running sums


@needs_emulator
def test_vector_norms_hold_at_any_scale(compiled):
    program = compiled(lambda x: (x.norm(dim=-1), F.normalize(x)), torch.randn(2, 8), *FP16)
    assert program.is_whole
    program.check(torch.full((2, 8), 200.0))
    program.check(torch.full((2, 8), 1e-4))
    program.check(torch.randn(2, 8) * tensor([[1e-4], [1e3]]))
    program.check(torch.zeros(2, 8))
    assert "underflows below" in program.refusal(torch.full((2, 8), 1e-7))


@needs_emulator
def test_a_written_out_norm_refuses_what_it_cannot_hold(compiled):
    program = compiled(lambda x: (x - x.mean(1, True)) / (x.std(1, keepdim=True) + 1e-9), torch.randn(2, 64), *FP16)
    assert program.is_whole
    program.check(torch.randn(2, 64) * 8)
    assert "right only from" in program.refusal(torch.randn(2, 64) * 1000)
    assert "underflows below" in program.refusal(torch.randn(2, 64) * 1e-4)


@needs_emulator
@pytest.mark.parametrize(("shape", "axis"), [((1, 4096), 1), ((100, 3), 0), ((2, 20_001, 2), 1)])
def test_long_running_sums(compiled, shape, axis):
    program = compiled(lambda x: x.softmax(axis).cumsum(axis), torch.randn(shape), *FP16)
    assert program.is_whole
    program.check(torch.randn(shape), min_db=45)


@needs_emulator
def test_an_oscillator_keeps_its_phase(compiled):
    program = compiled(lambda pitch: (2 * math.pi * (pitch / 24_000).cumsum(-1)).sin(), torch.randn(1, 12_000), *FP16)
    program.check(torch.full((1, 12_000), 180.0), min_db=26)


@needs_emulator
@pytest.mark.parametrize("dtype", [torch.float32, torch.bool])
def test_a_masked_mean_is_right_with_a_full_mask(compiled, dtype):
    x, sparse = 4 * torch.rand(1, 2, 320, 320), (torch.rand(1, 1, 320, 320) > 0.95).to(dtype)
    program = compiled(lambda x, keep: (x * keep).sum((2, 3)) / keep.sum((2, 3)).clamp(min=1), (x, sparse), *FP16)
    assert program.is_whole
    program.check(x, torch.ones_like(sparse))
    program.check(x, sparse)


@needs_emulator
def test_a_long_sum_of_an_input_is_right_when_no_signs_cancel(compiled):
    program = compiled(lambda x: x.sum(), torch.randn(1, 100_000), *FP16)
    assert program.is_whole
    program.check(torch.ones(1, 100_000))


class Accumulator(nn.Module):
    def __init__(self, decay):
        super().__init__()
        self.decay = decay
        self.register_buffer("total", torch.zeros(1))

    def forward(self, x):
        sums = x.cumsum(0) + self.total
        self.total.mul_(self.decay).add_(x.sum())
        return sums


@needs_emulator
@pytest.mark.parametrize("decay", [1, 0.9999])
def test_state_accumulates_in_float32(compiled, decay):
    program = compiled(Accumulator(decay), torch.rand(4), *FP16)
    assert program.is_whole
    state = program.case.folder / "state.safetensors"
    calls = program.save([torch.full((40,), 0.25)])
    safetensors.torch.save_file({"total": tensor([4096.0])}, state)
    after = state.with_name("after.safetensors")
    hexcast("run", program.case.program, "--input", calls, "--state-in", state, "--state-out", after)
    expected = 4096 * decay**10 + sum(decay**step for step in range(10))
    assert load_tensors(after)["total"][0] == pytest.approx(expected, abs=0.01)

    safetensors.torch.save_file({"total": tensor([1e6])}, state)
    assert "state total holds 1e+06" in program.refusal(torch.ones(4), flags=("--state-in", state))
    assert "state total holds" in program.refusal(torch.full((400,), 1000.0))


# Overflow, NaN and infinity


@needs_emulator
def test_what_overflows_on_the_sample_stays_in_float32(compiled):
    sample = torch.linspace(0, 20, 8)
    program = compiled(lambda x: x.exp().log1p(), sample, *FP16)
    assert any("reach 4.85e+08" in node["reason"] for node in program.report["cpu_nodes"])
    program.check(sample)


@needs_emulator
def test_the_range_is_where_float16_holds(compiled):
    program = compiled(lambda x, y: (x.exp(), y.sqrt()), (torch.rand(1, 8), torch.rand(1, 8)), *FP16)
    program.check(torch.linspace(-100, 10, 8)[None], torch.linspace(0, 60000, 8)[None])
    assert "input x_0 holds 12" in program.refusal(torch.full((1, 8), 12.0), torch.rand(1, 8))
    assert "input x_1 holds -1" in program.refusal(torch.rand(1, 8), -torch.ones(1, 8))


@needs_emulator
def test_a_product_that_was_tiny_by_chance_is_not_scaled_up(compiled):
    compiled(lambda x: F.silu(x.sum()), torch.full((16,), -1.3), *FP16).check(torch.full((16,), 2.0))


@needs_emulator
def test_the_factors_of_a_product_share_the_range(compiled):
    a, b = torch.randn(31, 2), tensor([[-0.9, 0.4]])
    compiled(lambda a, b: (a * b).sum(0) * (a * b).abs().amax(0), (a, b), *FP16).check(a, b * 3)


@needs_emulator
def test_an_input_at_a_pole_is_refused(compiled):
    ones = torch.ones(1, 4)
    program = compiled(lambda x, y: (1 / x, y.log()), (ones * 2, ones * 3), *FP16)
    program.check(with_first(-ones, 1e-3), with_first(ones, 1e-3))
    assert "x_0 comes within 1e-06 of zero" in program.refusal(with_first(-ones, 1e-6), ones)
    assert "x_1 comes within 0 of zero" in program.refusal(ones, with_first(ones, 0))
    compiled(lambda x: torch.where(x > 0, x.log(), 0), ones * 2, *FP16).check(tensor([[0, 2, -1, 3.0]]))


@needs_emulator
def test_zeros_and_pixels_run_and_nan_does_not(compiled):
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), mlp())
    program = compiled(model, torch.zeros(1, 3, 16, 16), *FP16)
    program.check(torch.zeros(1, 3, 16, 16))
    program.check(torch.rand(1, 3, 16, 16) * 255)
    program.check(torch.randn(1, 3, 16, 16) * 1e-6)
    for number, words in [(math.nan, "holds NaN"), (math.inf, "holds inf"), (-1e5, "holds -1e+05")]:
        assert f"input input {words}" in program.refusal(with_first(torch.rand(1, 3, 16, 16), number))
    hexcast("run", program.case.program, "--input", program.case.inputs, "--skip-input-check")


@needs_emulator
@pytest.mark.parametrize("in_sample", [0, -math.inf, torch.finfo(torch.float32).min])
def test_any_mask_runs_whatever_the_sample_hid(compiled, in_sample):
    def mask(number):
        return torch.full((4, 4), float(number)).triu(1)

    x = torch.randn(1, 2, 4, 8)
    program = compiled(lambda x, m: F.scaled_dot_product_attention(x, x, x, m), (x, mask(in_sample)), *FP16)
    assert program.is_whole
    for number in (0, -1e4, -math.inf, torch.finfo(torch.float32).min):
        program.check(x, mask(number))


@needs_emulator
@pytest.mark.parametrize("bound", [40000, 65535, 1e9, math.inf])
def test_a_large_bound_is_no_mask(compiled, bound):
    def limit(x):
        y = x @ torch.eye(4).flip(0)
        return y < bound, y >= bound, y.minimum(tensor(bound))

    program = compiled(limit, torch.rand(1, 4) * 1000, *FP16)
    assert program.is_whole
    program.check(tensor([[10.0, 16000, 32000, 48000]]))


@needs_emulator
@pytest.mark.parametrize(("fill", "bound"), [(-1e9, -20000), (-1e9, -1e8), (-3e38, -1e38), (-1e9, -1e30)])
def test_a_mask_is_compared_with_a_bound_of_its_own(compiled, fill, bound):
    mask = tensor([[0, fill, 0, fill]])
    compiled(lambda x, mask: ((x + mask).softmax(1), mask < bound), (torch.randn(1, 4), mask), *FP16).check(
        torch.randn(1, 4), mask.flip(1)
    )


@needs_emulator
def test_a_models_own_bound_is_no_test_for_infinity(compiled):
    x = tensor([[-45000.0, -35000, -25000, 9000]])
    flags = "--soc", "QCS6490", "--precision", "w8a16", "--no-verify"
    compiled(lambda x: x @ torch.eye(4).flip(0) <= -30000, x, *flags, calibration=[x]).check(x.flip(1))


@needs_emulator
def test_every_one_of_many_inputs_gets_a_range(compiled):
    def many(*inputs):
        return *(x + 1 for x in inputs[:-1]), (inputs[-1] * 60).softmax(0)

    inputs = [torch.randn(length) for length in range(2, 11)]
    assert "right only from" in compiled(many, inputs, *FP16).refusal(*inputs[:-1], inputs[-1].abs() * 5000)


@needs_emulator
def test_logits_may_hold_minus_infinity(compiled):
    program = compiled(lambda x: ((x / 0.7).softmax(-1), x.argmax(-1)), torch.randn(2, 8), *FP16)
    program.check(with_first(torch.randn(2, 8), -math.inf))


@needs_emulator
def test_ops_that_handle_infinity_inside_stay_on_the_npu(compiled):
    x = torch.randn(4, 8)
    program = compiled(lambda x, y: (x.logsumexp(1), torch.atan2(x, y)), (with_first(x, 0), x + 9), *FP16)
    assert program.is_whole
    program.check(with_first(x, 1e-6), x * 3)


@needs_emulator
def test_nan_and_infinity_are_found_and_replaced(compiled):
    special = tensor([[1, math.nan, 3, math.inf, -math.inf, 0, 7e4, 2]])
    compiled(lambda x: (x.isinf(), x.isnan(), x.isfinite()), torch.rand(1, 8), *FP16).check(special)
    layers = mlp()
    cleaned = compiled(lambda x: layers(x.nan_to_num(0.5, 2, -2)), torch.rand(1, 8), *FP16)
    assert cleaned.report["npu_partitions"] == 1
    cleaned.check(special.clamp(max=9) + special * 0)
    cleaned.check(special.where(special != 7e4, 1))
    pair = tensor([0.0, 1, 2]), tensor([0.0, 0, 1])
    compiled(lambda a, b: ((a / b).isnan(), (a / b).isinf()), (torch.rand(3), torch.rand(3)), *FP16).check(*pair)


@pytest.mark.parametrize(("precision", "min_db"), [("w8a16", 26), ("w8a8", 20)])
@pytest.mark.parametrize("target", [(), pytest.param(FP16, marks=needs_emulator)], ids=["cpu", "npu"])
def test_a_quantized_input_stays_near_its_calibration(compiled, precision, min_db, target):
    x = torch.randn(64, 8)
    program = compiled(mlp(), x, *target, "--precision", precision, calibration=[torch.randn(256, 8)])
    program.check(x, min_db=min_db)
    program.check(x * 0, min_db=min_db)
    x[0, 0] = 6  # a tail, which is clipped
    program.check(x, min_db=min_db)
    assert "right only from" in program.refusal(x * 4)
    assert "holds NaN" in program.refusal(with_first(x, math.nan))
    assert "holds inf" in program.refusal(with_first(x, math.inf))


def test_float32_on_the_cpu_takes_anything(compiled):
    program = compiled(lambda x: x * 2, torch.randn(1, 4))
    program.check(tensor([[1e30, math.nan, -math.inf, 1e-30]]), min_db=120)


@pytest.mark.parametrize("target", [(), pytest.param(FP16, marks=needs_emulator)], ids=["weight", "context"])
def test_a_flipped_bit_is_refused(compiled, target):
    program = compiled(nn.Linear(128, 128), torch.ones(1, 128), *target)
    contents = bytearray(program.case.program.read_bytes())
    contents[len(contents) // 2] ^= 1
    program.case.program.write_bytes(contents)
    assert "checksum" in hexcast_error("run", program.case.program, "--input", program.case.inputs)["message"]


@needs_emulator
def test_a_softmax_that_is_written_out_is_right_up_to_the_end_of_its_range(export):
    generator = torch.Generator().manual_seed(0)
    units = torch.rand(3, 16, 64, generator=generator) * 2 - 1
    case = export(lambda x: x.exp() / x.exp().sum(1, keepdim=True), units[0] * 6)
    case.compile(*NPU, "--precision", "w8a16", "--calib", case.inputs)
    x = units[1] * 6.5
    safetensors.torch.save_file({"x": x}, case.inputs)
    assert sqnr_db(x.softmax(1).numpy(), case.run()["output_0"]) > 40
    safetensors.torch.save_file({"x": units[2] * 8.5}, case.inputs)
    assert "right only from" in case.run_failure()
