/* The quantize and dequantize ops that PT2E leaves in a model, and the fake quantization of torch.ao's QAT. */
#include <math.h>

#include "import/aten/families.h"
#include "import/aten/quantized_grid.h"

enum granularity { PER_TENSOR, PER_CHANNEL };

/* PyTorch's fused observer raises any smaller scale to this. */
#define SMALLEST_OBSERVED_SCALE 6.1e-5f

static hx_grid read_grid(hx_call *call, const hx_value *x) {
    const char *scale = hx_has_arg(call, "scales") ? "scales" : "scale";
    const char *zero_point = hx_has_arg(call, "zero_points") ? "zero_points" : "zero_point";
    /* The file's declarations of the tensors already give both dtypes. */
    hx_arg_irrelevant(call, "dtype out_dtype");
    return (hx_grid){
        .scale = hx_widen(call->b, hx_arg_as(call, scale, HX_F32)),
        .zero_point = hx_has_arg(call, zero_point) ? hx_arg_as(call, zero_point, HX_F32) : hx_f32(call->b, 0),
        .lowest = hx_arg_int(call, "quant_min", 0),
        .highest = hx_arg_int(call, "quant_max", 0),
        .block = hx_block_across(x, call->variant == PER_CHANNEL ? hx_arg_axis(call, "axis", hx_rank(x), 0) : -1),
    };
}

static void lower_quantize(hx_call *call) {
    hx_value *x = hx_arg_as(call, "input", HX_F32);
    hx_grid g = read_grid(call, x);
    hx_yield(call, hx_quantize_on(call->b, x, &g));
}

static void lower_dequantize(hx_call *call) {
    hx_value *levels = hx_arg(call, "input");
    hx_grid g = read_grid(call, levels);
    hx_yield(call, hx_dequantize_on(call->b, levels, &g));
}

static void yield_rounded(hx_call *call, hx_value *x, const hx_grid *g) {
    hx_yield(call, hx_dequantize_on(call->b, hx_quantize_on(call->b, x, g), g));
}

static void lower_fake_quantize(hx_call *call) {
    hx_value *x = hx_arg_as(call, "self", HX_F32);
    hx_grid g = read_grid(call, x);
    yield_rounded(call, x, &g);
}

/* The zero point is learned as a float. */
static void lower_learnable(hx_call *call) {
    hx_value *x = hx_arg_as(call, "self", HX_F32);
    hx_grid g = read_grid(call, x);
    g.zero_point = hx_clamp(call->b, hx_unary(call->b, HX_OP_ROUND, g.zero_point), (float)g.lowest, (float)g.highest);
    hx_arg_irrelevant(call, "grad_factor");
    yield_rounded(call, x, &g);
}

/* The scale and zero point that PyTorch's fused observer gives a range. */
static void fit_observed(float least, float most, bool is_symmetric, const hx_grid *g, float *scale,
                         float *zero_point) {
    const double lowest = (double)g->lowest, highest = (double)g->highest;
    const float steps = (float)(highest - lowest), half = floorf(steps / 2);
    is_symmetric &= least < 0 && most > 0;
    if (is_symmetric) {
        double widest = fmaxf(-least / (half + 1), most / half);
        least = (float)(-widest * (half + 1)), most = (float)(widest * half);
    }
    least = fminf(least, 0), most = fmaxf(most, 0);
    *scale = (float)(((double)most - least) / steps);
    if (isinf(1 / *scale)) *scale = 0.1f;
    if (*scale < SMALLEST_OBSERVED_SCALE) {
        least *= SMALLEST_OBSERVED_SCALE / *scale, most *= SMALLEST_OBSERVED_SCALE / *scale;
        *scale = SMALLEST_OBSERVED_SCALE;
    }
    double below = least / (double)*scale, above = most / (double)*scale;
    double level = fabs(lowest) - below < fabs(highest) + above ? lowest - below : highest - above;
    *zero_point = (float)nearbyint(fmin(fmax(is_symmetric ? (lowest + highest) / 2 : level, lowest), highest));
}

/* What prepare_qat puts after each weight and activation. It ignores its `scale` and `zero_point` buffers, and derives
 * both from the range that it has observed. */
static void lower_observed(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = hx_arg_as(call, "self", HX_F32);
    hx_value *least = hx_arg_as(call, "running_min", HX_F32), *most = hx_arg_as(call, "running_max", HX_F32);
    int axis = hx_arg_bool(call, "per_row_fake_quant", false) ? hx_arg_axis(call, "ch_axis", hx_rank(x), 0) : -1;
    hx_grid g = {.lowest = hx_arg_int(call, "quant_min", 0),
                 .highest = hx_arg_int(call, "quant_max", 0),
                 .block = hx_block_across(x, axis)};
    bool is_symmetric = hx_arg_bool(call, "symmetric_quant", false);
    hx_arg_irrelevant(call, "scale zero_point averaging_const ch_axis");
    if (!hx_arg_int(call, "fake_quant_on", 1)) {
        hx_arg_irrelevant(call, "observer_on");
        hx_yield(call, x);
        return;
    }
    HX_REFUSE_IF(call, hx_arg_int(call, "observer_on", 0) || !hx_is_constant(least) || !hx_is_constant(most),
                 "its observer is on, so each call would change its scale. Call "
                 "model.apply(torch.ao.quantization.disable_observer) before export; after prepare_qat_pt2e, use "
                 "torchao.quantization.pt2e.disable_observer, or export the result of convert_pt2e");
    const float *lows = least->data, *highs = most->data;
    HX_REFUSE_IF(call, !hx_count(least) || hx_count(least) != hx_count(most) || !(lows[0] <= highs[0]),
                 "its observer has seen no data. Run the model on some before turning its observers off");
    void *scales, *zero_points;
    g.scale = hx_new_constant(b, least->type, &scales);
    g.zero_point = hx_new_constant(b, least->type, &zero_points);
    for (int64_t i = 0; hx_ok(call) && i < hx_count(least); i++)
        fit_observed(lows[i], highs[i], is_symmetric, &g, (float *)scales + i, (float *)zero_points + i);
    yield_rounded(call, x, &g);
}

const hx_rule hx_quantized_rules[] = {
    {"quantized_decomposed::quantize_per_tensor", lower_quantize, PER_TENSOR},
    {"quantized_decomposed::quantize_per_channel", lower_quantize, PER_CHANNEL},
    {"quantized_decomposed::dequantize_per_tensor", lower_dequantize, PER_TENSOR},
    {"quantized_decomposed::dequantize_per_channel", lower_dequantize, PER_CHANNEL},
    {"fake_quantize_per_tensor_affine fake_quantize_per_tensor_affine_cachemask", lower_fake_quantize, PER_TENSOR},
    {"fake_quantize_per_channel_affine fake_quantize_per_channel_affine_cachemask", lower_fake_quantize, PER_CHANNEL},
    {"_fake_quantize_learnable_per_tensor_affine", lower_learnable, PER_TENSOR},
    {"_fake_quantize_learnable_per_channel_affine", lower_learnable, PER_CHANNEL},
    {"fused_moving_avg_obs_fake_quant _fused_moving_avg_obs_fq_helper", lower_observed},
    {0},
};
