"""The faults of HTP that docs/htp-faults.md lists: each graph must be right and whole with no help from the check.

The graphs are in the notation of tests/campaign, and all of one precision are compiled together.
"""

import functools

import pytest
import torch
from graphs import Graph
from trials import PRECISIONS, try_graphs

import hexcast
from harness import NPU, needs_emulator

pytestmark = needs_emulator
WHOLE = (*NPU, "--require-npu", "--no-verify")
HALF, WORDS, BYTES, QUANTIZED = ("fp16",), ("w8a16",), ("w8a8",), ("w8a16", "w8a8")

CASES = {
    "convolution_padded_past_its_kernel": (
        PRECISIONS,
        "x = normal(1, 3, 16, 16); y = nn.Conv2d(3, 8, (3, 1), padding=1)(x)",
    ),
    "strided_convolution_padded_past_its_kernel": (
        PRECISIONS,
        "x = normal(1, 3, 16, 15); y = nn.Conv2d(3, 8, 2, 3, 4)(x)",
    ),
    "one_tap_strides_over_one_column": (HALF, "x = normal(1, 16, 8, 1); y = nn.Conv2d(16, 64, 1, (1, 3))(x)"),
    "one_tap_strides_depthwise": (HALF, "x = normal(3, 143, 8); y = nn.Conv1d(143, 143, 1, 2, 0, 3, 143)(x)"),
    "depthwise_with_stride_and_dilation": (
        PRECISIONS,
        "x = normal(1, 7, 13, 15); y = nn.Conv2d(7, 7, 4, 2, 6, 3, 7)(x)",
    ),
    "transposed_convolution_of_joined_rows": (
        QUANTIZED,
        "x = normal(1, 16, 8, 12); a = F.silu(nn.Conv2d(16, 2, 3, 2, 1)(x)); b = torch.cat([a, a.relu() * 2], 2);"
        "y = nn.ConvTranspose2d(2, 3, 3, 2, 1)(b)",
    ),
    "output_padding_beyond_the_taps": (
        PRECISIONS,
        "x = normal(1, 13, 3, 2); y = nn.ConvTranspose2d(13, 65, 3, 3, 0, 1)(x)",
    ),
    "matmul_of_depth_one": (QUANTIZED, "a = normal(2, 9, 2, 1); b = normal(2, 9, 1, 2); y = a @ b"),
    "linear_of_one_feature": (
        QUANTIZED,
        "x = normal(1, 1, 1); a = nn.Linear(1, 32)(x).log_softmax(2);"
        "y = F.scaled_dot_product_attention(a, a.flip(-2), a, is_causal=True) * 3 + 1",
    ),
    "matmul_by_the_top_of_a_range": (WORDS, "x = normal(56, 4, std=3); w = normal(63, 56); y = w @ x.clamp(0, 1)"),
    "matmul_by_a_hardsigmoid": (WORDS, "x = normal(56, 4, std=2); w = normal(63, 56); y = w @ F.hardsigmoid(x)"),
    "matmul_by_a_clamped_sum": (WORDS, "x = normal(16, 32); z = normal(16, 32); y = z @ (x + z).relu().mT"),
    "matmul_by_a_clamped_resize": (
        WORDS,
        "x = normal(1, 1, 8, 16); a = F.interpolate(x * x - 1, scale_factor=2, mode='bilinear');"
        "w = normal(9, 16); y = w @ a.clamp(-0.5, 1)",
    ),
    "pad_value_below_a_clamped_sum": (
        QUANTIZED,
        "x = normal(16, 32); z = normal(16, 32); y = F.pad((x + z).relu(), (1, 2), value=-3)",
    ),
    "select_of_a_sum": (WORDS, "x = normal(16, 32); z = normal(16, 32); y = (x + z).where(z > 0, x)"),
    "select_of_a_product": (
        WORDS,
        "x = normal(16, 64); z = normal(16, 64); y = (x.sum(0, True) * z).relu().where(z > 0, z)",
    ),
    "clamp_between_a_product_and_a_sum": (BYTES, "x = normal(1, 32, 8, 8); y = (x * 0.7).relu() + 0.5"),
    "clamp_between_a_layer_and_a_leaky_relu": (
        QUANTIZED,
        "x = normal(16, 64); y = F.leaky_relu(nn.Linear(64, 64)(x).clamp(-0.5, 1), 0.2)",
    ),
    "clamp_between_a_layer_and_a_hardswish": (
        QUANTIZED,
        "x = normal(1, 3, 16, 32); y = F.hardswish(nn.Conv2d(3, 3, 3, padding=1)(x).clamp(-0.5, 1))",
    ),
    "silu_after_a_layer_norm": (WORDS, "x = normal(2, 16, 32); y = F.silu(nn.LayerNorm(32)(x))"),
    "silu_in_a_layer_before_a_layer_norm": (
        WORDS,
        "x = normal(2, 16, 32); y = nn.LayerNorm(32)(F.silu(nn.Linear(32, 32)(x)))",
    ),
    "select_of_a_clamped_resize": (
        QUANTIZED,
        "x = normal(1, 1, 32, 8); a = F.interpolate(x * x - 1, scale_factor=2, mode='bilinear').relu();"
        "m = mask(1, 1, 64, 1); y = a.masked_fill(m, -2)",
    ),
    "linear_between_images_of_one_channel": (
        HALF,
        "x = normal(1, 1, 16, 32); y = nn.Conv2d(1, 4, 3)(nn.Linear(32, 32)(nn.Conv2d(1, 1, 3, 1, 1)(x)))",
    ),
    "softplus_written_out": (QUANTIZED, "x = normal(16, 64); y = (x * 2).exp().log1p()"),
    "sigmoid_written_out": (QUANTIZED, "x = normal(16, 64); y = 1 / (1 + (x * -2).exp())"),
    "outer_product": (PRECISIONS, "a = normal(3, 5); b = normal(3, 5); y = a[:, :, None] * b[:, None]"),
    "outer_comparison": (HALF, "a = normal(3, 5); y = a[:, :, None] < a[:, None]"),
    "batched_integer_matmul": (HALF, "a = integers(2, 3, 3, high=3); b = integers(2, 3, 3, high=3); y = a @ b"),
    "pad_value_after_a_product": (PRECISIONS, "x = normal(64, 255); y = F.pad(x * 2, (0, 1), value=1)"),
    "pad_value_after_relu": (PRECISIONS, "x = normal(7, 9); y = F.pad(x.relu(), (8, 2, 0, 2), value=-2.5)"),
    "pad_of_three_axes": (PRECISIONS, "x = normal(2, 7, 6); y = F.pad(x, (0, 1, -1, 1, 1, 0))"),
    "average_pool_overhanging": (PRECISIONS, "x = normal(1, 8, 56, 56); y = F.avg_pool2d(x, 3, 2, 1, True)"),
    "average_pool_of_even_kernel": (PRECISIONS, "x = normal(1, 16, 16, 3); y = F.avg_pool2d(x, 2, 2, 1)"),
    "average_pool_taller_than_its_input": (HALF, "x = normal(1, 1, 2, 7); y = F.avg_pool2d(x, 3, 1, 1, False, False)"),
    "average_pool_of_oblong_kernel": (HALF, "x = normal(1, 5, 9, 7); y = F.avg_pool2d(x, (1, 3), 1, (0, 1))"),
    "average_pool_of_a_crop": (
        PRECISIONS,
        "x = normal(1, 14, 9, 30); a = nn.Conv2d(14, 14, 1)(x); y = F.avg_pool2d(a[..., 1:29], 3, 1)",
    ),
    "average_pool_of_a_pad": (
        HALF,
        "x = normal(1, 14, 9, 30); a = nn.Conv2d(14, 14, 1)(x); y = F.avg_pool2d(F.pad(a, (1, 0), value=1), 2)",
    ),
    "strided_depthwise_of_a_crop": (
        PRECISIONS,
        "x = normal(1, 14, 5, 30); a = nn.Conv2d(14, 14, 1)(x); y = nn.Conv2d(14, 14, 3, 2, groups=14)(a[..., 1:29])",
    ),
    "depthwise_of_two_by_two": (BYTES, "x = normal(1, 4, 16, 16); y = nn.Conv2d(4, 4, 2, 2, groups=4)(x)"),
    "max_pool_padded_off_centre": (HALF, "x = normal(3, 5, 4, 2); y = F.max_pool2d(x, 2, 2, 1)"),
    "max_pool_striding_with_one_tap": (HALF, "x = normal(1, 11, 100, 2); y = F.max_pool2d(x, (3, 1), 2)"),
    "slices_of_a_pad": (HALF, "x = normal(9, 9, 2, 11); a = F.pad(x, (1, 1)); y = (a[..., 1:] + a[..., :-1]) / 2"),
    "short_row_with_wide_padding": (HALF, "x = normal(1, 128, 16); y = nn.Conv1d(128, 256, 7, 1, 3, 1, 2)(x)"),
    "rows_of_one_feature": (HALF, "x = normal(1, 63, 1); y = nn.Linear(1, 12)(x)"),
    "number_added_before_a_residual": (
        BYTES,
        "x = normal(48, 40); r = normal(48, 64); y = (r + 1) + nn.Linear(40, 64)(x)",
    ),
    "nearest_resize_of_a_maximum": (
        QUANTIZED,
        "x = normal(2, 24, 8); a = F.adaptive_max_pool1d(x, 1); y = F.interpolate(a, 8)",
    ),
    "product_with_tanh_of_16_rows": (WORDS, "x = normal(16, 32); y = x.tanh() * x.sigmoid()"),
    "scatter_of_one_index": (
        HALF,
        "x = normal(3, 32, 3); i = integers(1, high=3); y = x.index_copy(2, i, weight(3, 32, 1))",
    ),
    "row_turned_into_a_column": (
        HALF,
        "x = normal(1, 33, 6); a = nn.Conv1d(33, 7, 3, 1, 1)(x).unsqueeze(3); y = nn.Conv2d(7, 4, (3, 1))(a)",
    ),
    "long_row_with_wide_padding": (HALF, "x = normal(1, 4, 512); y = nn.Conv1d(4, 256, 3, 1, 128, 128)(x)"),
    "scale_by_channel_of_a_sigmoid": (WORDS, "x = normal(1, 6, 9, 100); y = weight(100) * x.sigmoid()"),
    "norm_with_a_large_bias": (WORDS, "x = normal(2, 4, 32); y = trained(nn.LayerNorm(32))(x) * 0.125 + 3"),
    "average_pool_that_leaves_padding_out": (
        HALF,
        "x = normal(1, 22, 13, 13); y = F.avg_pool2d(x, 3, 1, 1, False, False)",
    ),
    "log_softmax_of_65": (PRECISIONS, "x = normal(8, 65); y = x.log_softmax(1)"),
    "first_of_four_channels": (QUANTIZED, "x = normal(2, 1, 129, 4); y = x[..., 0]"),
    "group_norm_of_joined_channels": (
        QUANTIZED,
        "a = normal(1, 6, 3); b = normal(1, 6, 3); y = nn.GroupNorm(2, 6)(torch.cat([a, b], 2).mT)",
    ),
    "tanh_of_an_outer_product_of_16_rows": (WORDS, "x = normal(16, 1); y = F.tanhshrink(x * weight(9))"),
    "average_pool_in_stages": (QUANTIZED, "x = normal(1, 8, 16, 16); y = F.avg_pool2d(x, 8)"),
    "average_pool_of_one_channel": (HALF, "x = normal(3, 1, 16, 9); y = F.avg_pool2d(x, 3, 1, 1)"),
    "padded_max_pool_with_an_even_kernel": (
        HALF,
        "a = normal(2, 2, 20, 8); b = normal(2, 2, 20, 8); c = b.unsqueeze(2) - a.unsqueeze(1); "
        "y = F.max_pool2d(b, 4, 2, 1)",
    ),
    "zeros_after_a_relu": (PRECISIONS, "x = normal(16, 6); y = F.pad(x.relu(), (0, 3))"),
    "zeros_after_gelu": (HALF, "x = normal(16, 6); y = F.pad(F.gelu(x), (0, 3))"),
    "zeros_after_layer_norm": (PRECISIONS, "x = normal(16, 6); y = F.pad(nn.LayerNorm(6)(x), (0, 3))"),
    "relu_of_a_cumulative_sum": (QUANTIZED, "x = normal(32, 5); a = x.cumsum(1); y = a.relu()"),
    "average_pool_of_nine_by_nine": (HALF, "x = normal(1, 8, 18, 18); y = F.avg_pool2d(x, 9)"),
    "rows_scaled_and_clamped": (HALF, "a = normal(2, 1, 31, 2); b = normal(2, 1, 1, 2); y = (a * b).relu()"),
    "sum_of_one_channel_plus_a_number": (HALF, "x = normal(2, 1, 24, 1); y = (x + 0.5).reshape(2, 1, 24).sum((1, 2))"),
    "embedding_of_short_rows": (
        WORDS,
        "x = normal(3, 4, 9, 8); i = integers(3, 4, 9, high=6); y = x + nn.Embedding(6, 8)(i)",
    ),
    "average_pool_down_a_narrow_image": (HALF, "x = normal(2, 16, 16, 3); y = F.avg_pool2d(x, (3, 2), 1)"),
    "scale_by_channel_of_one_row": (BYTES, "x = normal(4, 65); y = x.tanh()[1] * weight(65)"),
    "maximum_of_two_slices": (BYTES, "x = normal(1, 24, 3, 16); y = F.max_pool2d(x, 2, 1, 1, 2).tanh()"),
    "strided_projection_of_a_norm": (WORDS, "x = normal(2, 4, 12); y = nn.Conv1d(4, 5, 1, 2)(nn.InstanceNorm1d(4)(x))"),
    "max_pool_wider_than_its_input": (HALF, "x = normal(1, 11, 3, 1); y = F.max_pool2d(x, (3, 4), 2, 1, 1, True)"),
    "rows_of_three_features": (HALF, "x = normal(1, 255, 3); y = nn.Linear(3, 11)(x); z = nn.Conv1d(3, 11, 1)(x.mT)"),
    "grouped_stride_of_a_crop": (
        HALF,
        "x = normal(1, 8, 6, 11); a = nn.Conv2d(8, 8, 3, 1, 1)(x); y = nn.Conv2d(8, 24, (3, 1), 2, 1, 1, 8)(a)",
    ),
    "flip_of_short_integer_rows": (HALF, "x = integers(3, 3, 64, 8, high=9); y = x.flip(2)"),
    "mean_over_an_axis_of_one": (
        WORDS,
        "x = normal(1, 1, 6, 11); a = nn.Conv2d(1, 32, (1, 7), 2)(x); b = nn.Linear(3, 1)(a); y = b.mean((2, 3))",
    ),
    "mean_over_three_of_five_axes": (BYTES, "x = normal(1, 9, 3, 5, 20); y = x.mean((2, 3, 4))"),
    "silu_of_group_norm": (WORDS, "x = normal(2, 16, 9, 12); y = F.silu(nn.GroupNorm(1, 16)(x))"),
    "silu_of_a_low_group_norm": (WORDS, "x = normal(1, 16, 4, 12); y = F.silu(nn.GroupNorm(1, 16)(x))"),
    "silu_of_a_narrow_convolution": (WORDS, "x = normal(1, 16, 16, 4); y = F.silu(nn.Conv2d(16, 20, 1)(x))"),
    "silu_of_relu": (WORDS, "x = normal(1, 40, 4, 20); y = F.silu(x.relu())"),
    "softmax_of_a_narrow_range": (WORDS, "x = normal(11, 3); y = (x.sigmoid() / 10).softmax(1)"),
    "long_cumulative_sum": (QUANTIZED, "x = normal(27, 100, std=18); a = x.cumsum(1); y = F.gelu(a)"),
    "gather_of_short_rows": (QUANTIZED, "x = normal(2, 6, 16); y = x[:, torch.arange(36) * 5 % 6]"),
    "embedding_of_two_rows": (WORDS, "i = integers(297, high=2); y = nn.Embedding(2, 8)(i)"),
    "scaled_embedding": (WORDS, "i = integers(1, 297, high=50); y = nn.Embedding(50, 64)(i) * 2"),
    "reshaped_batch_of_single_rows": (
        HALF,
        "x = normal(16, 16); a = normal(1, 1, 16, 7); b = normal(1, 3, 16, 7); r = x.reshape(16, 1, 1, 16);"
        "y = r @ a; z = r @ b",
    ),
    "computed_column_times_a_row": (QUANTIZED, "a = normal(48, 1); b = normal(48, 1); c = normal(40); y = (a + b) * c"),
    "column_of_one_tile_times_a_row": (WORDS, "a = normal(8, 1); b = normal(8, 1); c = normal(40); y = (a + b) * c"),
    "zeros_joined_to_a_norm": (
        QUANTIZED,
        "x = normal(16, 6); y = torch.cat([nn.LayerNorm(6)(x), torch.zeros(16, 3)], 1)",
    ),
    "number_joined_to_a_product": (
        QUANTIZED,
        "x = normal(65, 1); y = torch.cat([x.mean(0) @ weight(1, 56), torch.tensor([-2.0])])",
    ),
    "slices_of_joined_zeros": (
        HALF,
        "x = normal(9, 9, 2, 11); a = torch.cat([torch.zeros(9, 9, 2, 1), x, torch.zeros(9, 9, 2, 1)], 3);"
        "y = (a[..., 1:] + a[..., :-1]) / 2",
    ),
    "log_softmax_of_wide_rows": (PRECISIONS, "x = normal(8, 64, std=300); y = x.log_softmax(1)"),
    "log_beyond_float16": (WORDS, "x = normal(64, 64, std=300); y = (x * x + 1000).log()"),
    "broadcast_between_group_norms": (
        QUANTIZED,
        "x = normal(1, 8, 6, 128); c = normal(1, 8, 1, 128); y = nn.GroupNorm(2, 8)(nn.GroupNorm(2, 8)(x) + c)",
    ),
    "softmax_of_flat_rows": (BYTES, "x = normal(16, 197, std=0.1); y = x.softmax(1)"),
}


@functools.cache
def outcomes(precision):
    names = [name for name, (precisions, _) in CASES.items() if precision in precisions]
    graphs = [Graph.parse(CASES[name][1]) for name in names]
    return dict(zip(names, try_graphs(graphs, [precision])[precision], strict=True))


@pytest.mark.parametrize(
    ("name", "precision"), [(name, p) for name, (precisions, _) in CASES.items() for p in precisions]
)
def test_fault_is_avoided(name, precision):
    outcome = outcomes(precision)[name]
    assert (outcome.verdict, outcome.is_whole) == ("right", True), outcome.detail


@pytest.mark.parametrize("precision", PRECISIONS)
def test_whole_numbers_jump_where_pytorch_does(export, precision):
    def jumps(a, b):
        quotients = a.div(b, rounding_mode="trunc"), (a / b).long(), (a / 7).ceil(), a // b
        return *quotients, a % b, a.fmod(b), a.abs().sqrt().floor()

    divisors = torch.randint(1, 30, (2000,)) * (torch.randint(2, (2000,)) * 2 - 1)
    case = export(jumps, (torch.arange(-1000.0, 1000), divisors.float()))
    case.check(*WHOLE, "--precision", precision, "--calib", case.inputs, min_db=120)  # one error of 1 leaves 90 dB


@pytest.mark.parametrize("precision", PRECISIONS)
def test_the_sign_of_zero_decides_an_angle(export, precision):
    inputs = torch.tensor([0.0, 0, 1, -2, 0, -0.0]), torch.tensor([-1.0, -3, 2, 1, -0.0, -1])
    case = export(lambda imag, real: torch.atan2(-imag, real), inputs)
    case.check(*WHOLE, "--precision", precision, "--calib", case.inputs, min_db=40)


def test_zero_to_the_power_of_zero_is_one(export):
    def powers(base, exponent):
        return base**exponent, base[..., None] ** torch.arange(4.0), base ** exponent[:1], base ** exponent[0, 0]

    base, exponent = torch.meshgrid(torch.tensor([0.0, -1.5, 0.5, 2]), torch.arange(4.0), indexing="ij")
    export(powers, (base.contiguous(), exponent.contiguous())).check(*WHOLE, min_db=50)


@pytest.mark.parametrize("precision", QUANTIZED)
def test_a_running_total_comes_back_from_beyond_its_range(export, precision):
    """The total rises to 24, where calibration saw 12. The elements after it has fallen again must be right."""
    calibrated = torch.tensor([1.0] * 12 + [-1.0] * 24 + [1.0] * 12).repeat(2, 1)
    x = torch.tensor([1.0] * 24 + [-1.0] * 24).repeat(2, 1)
    case = export(lambda x: x.cumsum(1), calibrated)
    case.compile(*WHOLE, "--precision", precision, "--calib", case.inputs)
    actual = hexcast.load(case.program)(x)
    rounding = 48 * 1 / 255 + 24 / 255  # in 8 bits: half a step of each term, and a step of the result
    torch.testing.assert_close(actual[:, 36:], x.cumsum(1)[:, 36:], rtol=0, atol=rounding)


class FaintChannels(torch.nn.Module):
    """Each layer's channels fade by halves, from ordinary weights to 2^-47 of them."""

    def __init__(self):
        super().__init__()
        self.wide, self.narrow = torch.nn.Linear(64, 48), torch.nn.Linear(16, 24)
        self.dense, self.depthwise = torch.nn.Conv2d(64, 48, 3), torch.nn.Conv2d(64, 64, 3, groups=64)
        self.transposed = torch.nn.ConvTranspose2d(64, 48, 2, 2, bias=False)
        for layer in self.wide, self.narrow, self.dense, self.depthwise:
            fading = 0.5 ** (torch.arange(len(layer.bias)) % 48)
            layer.weight.data.movedim(0, -1).mul_(fading)
            layer.bias.data.mul_(fading)
        self.transposed.weight.data.movedim(1, -1).mul_(0.5 ** torch.arange(48))

    def forward(self, x):
        rows = x.flatten(2).mT
        return self.wide(rows), self.narrow(rows[..., :16]), self.dense(x), self.depthwise(x), self.transposed(x)


@pytest.mark.parametrize(("precision", "min_db"), [("w8a16", 38), ("w4a16", 14), ("w16a16", 50)])
def test_nearly_dead_channels_stay_near_zero(export, precision, min_db):
    case = export(FaintChannels(), torch.randn(1, 64, 8, 8))
    case.check(*WHOLE, "--precision", precision, "--calib", case.inputs, min_db=min_db)
