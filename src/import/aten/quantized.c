/* The quantize and dequantize ops that PT2E leaves in a model.
 *
 * Each alone is lowered as plain arithmetic. A quantize followed by its matching dequantize becomes a CAST to an
 * encoding and back, which the quantizer later fuses with neighbouring ops. A quantized weight is folded to floats, and
 * its encoding is recorded in given_encodings. */
#include <math.h>

#include "import/aten/families.h"

enum granularity { PER_TENSOR, PER_CHANNEL };

typedef struct grid {
    hx_value *scale, *zero_point; /* float32, shaped to broadcast with the tensor */
    int64_t lowest, highest;
} grid;

static grid read_grid(hx_call *call, const hx_value *x) {
    const char *scale = hx_has_arg(call, "scales") ? "scales" : "scale";
    const char *zero_point = hx_has_arg(call, "zero_points") ? "zero_points" : "zero_point";
    grid g = {
        .scale = hx_arg_as(call, scale, HX_F32),
        .zero_point = hx_has_arg(call, zero_point) ? hx_arg_as(call, zero_point, HX_F32) : hx_f32(call->b, 0),
        .lowest = hx_arg_int(call, "quant_min", 0),
        .highest = hx_arg_int(call, "quant_max", 0),
    };
    /* The file's declarations of the tensors already give both dtypes. */
    hx_arg_irrelevant(call, "dtype out_dtype");
    if (call->variant == PER_CHANNEL) {
        int axis = hx_arg_axis(call, "axis", hx_rank(x), 0);
        g.scale = hx_laid_along(call->b, g.scale, axis, hx_rank(x));
        g.zero_point = hx_laid_along(call->b, g.zero_point, axis, hx_rank(x));
    } else {
        g.scale = hx_reshape(call->b, g.scale, HX_SCALAR_SHAPE);
        g.zero_point = hx_reshape(call->b, g.zero_point, HX_SCALAR_SHAPE);
    }
    return g;
}

/* Quantizes x to integer levels, held in float32. It multiplies by 1 / scale, as PyTorch does, to round the same
 * way. */
static hx_value *levels_of(hx_builder *b, hx_value *x, const grid *g) {
    hx_value *steps = hx_unary(b, HX_OP_ROUND, hx_mul(b, x, hx_div(b, hx_f32(b, 1), g->scale)));
    return hx_clamp(b, hx_add(b, steps, g->zero_point), (float)g->lowest, (float)g->highest);
}

/* If `levels` is x quantized on this same grid, returns x, and otherwise NULL. The check quantizes x again and compares
 * pointers, which works because the builder reuses equal nodes. */
static hx_value *quantized_from(hx_builder *b, hx_value *levels, const grid *g) {
    const hx_op chain[] = {HX_OP_CLAMP, HX_OP_ADD, HX_OP_ROUND, HX_OP_MUL};
    hx_value *x = levels;
    for (size_t i = 0; i < HX_COUNT(chain); i++) {
        if (!hx_made_by(x, chain[i])) return NULL;
        x = x->producer->in[0];
    }
    return levels_of(b, x, g) == levels ? x : NULL;
}

/* The grid as an unsigned encoding. NULL if it is not constant, is over 16 bits wide, or has several zero points. */
static const hx_quant *encoding_of(hx_builder *b, const grid *g) {
    if (!hx_is_constant(g->scale) || !hx_is_constant(g->zero_point) || !hx_count(g->zero_point)) return NULL;
    if (g->lowest < INT16_MIN || g->highest > UINT16_MAX || (g->lowest < 0 && g->highest > INT16_MAX)) return NULL;
    const float *zero_points = g->zero_point->data, *scales = g->scale->data;
    size_t count = (size_t)hx_count(g->scale);
    for (int64_t i = 0; i < hx_count(g->zero_point); i++)
        if (zero_points[i] != zero_points[0]) return NULL;
    for (size_t i = 0; i < count; i++)
        if (!isnormal(scales[i]) || scales[i] < 0) return NULL;
    if (!count || !(zero_points[0] >= (float)g->lowest && zero_points[0] <= (float)g->highest)) return NULL;

    int bits = g->lowest >= INT8_MIN && g->highest <= (g->lowest < 0 ? INT8_MAX : UINT8_MAX) ? 8 : 16;
    hx_quant quant = {
        .storage = bits == 8 ? HX_U8 : HX_U16,
        .bits = bits,
        .axis = count == 1 ? -1 : 0,
        .zero_point = (int32_t)zero_points[0] + (g->lowest < 0 ? 1 << (bits - 1) : 0),
        .scale_count = count,
        .scales = hx_arena_copy(&b->ir->arena, scales, count, sizeof *scales),
    };
    const hx_quant *kept = quant.scales ? hx_arena_copy(&b->ir->arena, &quant, 1, sizeof quant) : NULL;
    if (!kept) hx_builder_fail_memory(b);
    return kept;
}

static hx_value *round_trip(hx_builder *b, hx_value *x, const grid *g, const hx_quant *quant) {
    float scale = quant->scales[0], zero_point = *(const float *)g->zero_point->data;
    if (g->highest - g->lowest + 1 < (int64_t)1 << quant->bits)
        x = hx_clamp(b, x, ((float)g->lowest - zero_point) * scale, ((float)g->highest - zero_point) * scale);
    return hx_cast(b, hx_encode(b, x, quant), HX_F32);
}

static hx_value *dequantize(hx_builder *b, hx_value *levels, const grid *g) {
    const hx_quant *quant = hx_builder_ok(b) ? encoding_of(b, g) : NULL;
    if (quant && hx_is_constant(levels) && !HX_PUSH(&b->ir->arena, &b->ir->given_encodings, quant))
        return hx_builder_fail_memory(b);
    hx_value *source = quant && quant->axis < 0 ? quantized_from(b, levels, g) : NULL;
    if (source) return round_trip(b, source, g, quant);
    return hx_mul(b, hx_sub(b, hx_cast(b, levels, HX_F32), g->zero_point), g->scale);
}

static void lower_quantize(hx_call *call) {
    hx_value *x = hx_arg_as(call, "input", HX_F32);
    grid g = read_grid(call, x);
    hx_yield(call, levels_of(call->b, x, &g));
}

static void lower_dequantize(hx_call *call) {
    hx_value *stored = hx_arg(call, "input");
    grid g = read_grid(call, stored);
    const hx_node *cast = hx_made_by(stored, HX_OP_CAST);
    bool is_fresh = cast && quantized_from(call->b, cast->in[0], &g);
    hx_yield(call, dequantize(call->b, is_fresh ? cast->in[0] : stored, &g));
}

static void lower_fake_quantize(hx_call *call) {
    hx_value *x = hx_arg_as(call, "self", HX_F32);
    grid g = read_grid(call, x);
    hx_yield(call, dequantize(call->b, levels_of(call->b, x, &g), &g));
}

const hx_rule hx_quantized_rules[] = {
    {"quantized_decomposed::quantize_per_tensor", lower_quantize, PER_TENSOR},
    {"quantized_decomposed::quantize_per_channel", lower_quantize, PER_CHANNEL},
    {"quantized_decomposed::dequantize_per_tensor", lower_dequantize, PER_TENSOR},
    {"quantized_decomposed::dequantize_per_channel", lower_dequantize, PER_CHANNEL},
    {"fake_quantize_per_tensor_affine fake_quantize_per_tensor_affine_cachemask", lower_fake_quantize, PER_TENSOR},
    {"fake_quantize_per_channel_affine fake_quantize_per_channel_affine_cachemask", lower_fake_quantize, PER_CHANNEL},
    {0},
};
