#include "import/aten/quantized_grid.h"

#include <math.h>

#include "import/core/levels.h"

/* How many casts and moves may lie between a quantize and its dequantize. */
#define MOST_STEPS_BETWEEN 16

hx_shape hx_block_across(const hx_value *x, int axis) {
    hx_shape block = x->type.shape;
    for (int i = 0; i < block.rank; i++) block.dims[i] = i == axis ? 1 : HX_MAX(block.dims[i], 1);
    return block;
}

/* The number of blocks along each axis of x. */
static hx_shape count_blocks(hx_builder *b, const hx_value *x, const hx_grid *g) {
    hx_shape counts = x->type.shape;
    for (int i = 0; i < counts.rank && hx_builder_ok(b); i++) {
        if (g->block.rank != counts.rank || g->block.dims[i] < 1)
            hx_builder_fail(b, HX_BAD_MODEL, "blocks of %s do not fit a tensor of %s", hx_shape_text(&g->block).text,
                            hx_shape_text(&x->type.shape).text);
        else
            counts.dims[i] = counts.dims[i] ? (counts.dims[i] - 1) / g->block.dims[i] + 1 : 0;
    }
    return counts;
}

/* A scale or zero point as a scalar, or else with one number for each block along each axis. */
static hx_value *by_block(hx_builder *b, hx_value *numbers, const hx_value *x, const hx_grid *g) {
    if (hx_count(numbers) == 1) return hx_reshape(b, numbers, HX_SCALAR_SHAPE);
    hx_shape counts = count_blocks(b, x, g);
    if (hx_count(numbers) == hx_shape_count(&counts)) return hx_reshape(b, numbers, counts);
    return hx_builder_fail(b, HX_BAD_MODEL, "it has scales or zero points of shape %s for blocks that need %s",
                           hx_shape_text(&numbers->type.shape).text, hx_shape_text(&counts).text);
}

/* A scale or zero point in a shape that broadcasts against x. */
static hx_value *spread(hx_builder *b, hx_value *numbers, const hx_value *x, const hx_grid *g) {
    numbers = by_block(b, numbers, x, g);
    for (int axis = 0; axis < hx_rank(numbers); axis++) {
        if (hx_dim(numbers, axis) == 1 || g->block.dims[axis] == 1) continue;
        hx_value *positions = hx_iota(b, HX_I64, hx_dim(x, axis));
        numbers = hx_gather(b, numbers, hx_binary_number(b, HX_OP_DIV, positions, (double)g->block.dims[axis]), axis);
    }
    return numbers;
}

static bool holds_numbers(const hx_value *value) { return hx_is_constant(value) && value->data; }

static bool is_all_constant(hx_builder *b, const hx_value *x, const hx_grid *g) {
    return hx_builder_ok(b) && holds_numbers(x) && holds_numbers(g->scale) && holds_numbers(g->zero_point);
}

static void convert_run(float *numbers, int64_t count, float scale, float zero_point, const hx_grid *g,
                        bool quantizes) {
    const float lowest = (float)g->lowest, highest = (float)g->highest;
    for (int64_t i = 0; !quantizes && i < count; i++) numbers[i] = (numbers[i] - zero_point) * scale;
    for (int64_t i = 0; quantizes && i < count; i++) {
        float level = rintf(g->divides ? numbers[i] / scale : numbers[i] * (1 / scale)) + zero_point;
        numbers[i] = level < lowest ? lowest : HX_MIN(highest, level);
    }
}

/* Quantizes or dequantizes in one pass, since folding the arithmetic node by node would hold several float copies of a
 * weight. */
static hx_value *convert_constant(hx_builder *b, const hx_value *x, const hx_grid *g, bool quantizes) {
    const hx_value *scale = by_block(b, g->scale, x, g), *zero_point = by_block(b, g->zero_point, x, g);
    const hx_shape counts = count_blocks(b, x, g);
    void *data;
    hx_value *result = hx_new_constant(b, (hx_type){HX_F32, x->type.shape}, &data);
    if (!data) return result;
    hx_convert(HX_F32, data, x->type.dtype, x->data, (size_t)hx_count(x));
    const int last = counts.rank - 1;
    const int64_t length = hx_dim(x, -1), run = last < 0 ? 1 : g->block.dims[last];
    const int64_t scale_step = hx_rank(scale) > 0, zero_step = hx_rank(zero_point) > 0;
    const float *scales = scale->data, *zero_points = zero_point->data;
    for (int64_t row = 0; row * length < hx_count(x); row++) {
        int64_t block = 0, rest = row;
        for (int axis = last - 1; axis >= 0; rest /= hx_dim(x, axis--))
            block += rest % hx_dim(x, axis) / g->block.dims[axis] * hx_shape_span(&counts, axis + 1, counts.rank);
        float *reals = (float *)data + row * length;
        for (int64_t i = 0; i < length; i += HX_MIN(run, length), block++)
            convert_run(reals + i, HX_MIN(run, length - i), scales[block * scale_step], zero_points[block * zero_step],
                        g, quantizes);
    }
    return result;
}

static hx_value *levels_of(hx_builder *b, hx_value *x, const hx_grid *g) {
    hx_value *scale = spread(b, g->scale, x, g);
    hx_value *steps = g->divides ? hx_div(b, x, scale) : hx_mul(b, x, hx_div(b, hx_f32(b, 1), scale));
    hx_value *levels = hx_add(b, hx_unary(b, HX_OP_ROUND, steps), spread(b, g->zero_point, x, g));
    return hx_clamp(b, levels, (float)g->lowest, (float)g->highest);
}

/* The grid as an unsigned encoding. NULL if it is not constant, is over 16 bits wide, or has several zero points. */
static const hx_quant *encoding_of(hx_builder *b, const hx_grid *g) {
    if (!hx_builder_ok(b) || !g->scale->data || !g->zero_point->data || !hx_count(g->zero_point)) return NULL;
    if (!hx_is_constant(g->scale) || !hx_is_constant(g->zero_point)) return NULL;
    if (g->lowest < INT16_MIN || g->highest > UINT16_MAX || (g->lowest < 0 && g->highest > INT16_MAX)) return NULL;
    const float *zero_points = g->zero_point->data, *scales = g->scale->data;
    size_t count = (size_t)hx_count(g->scale);
    for (int64_t i = 0; i < hx_count(g->zero_point); i++)
        if (zero_points[i] != zero_points[0]) return NULL;
    for (size_t i = 0; i < count; i++)
        if (!isnormal(scales[i]) || scales[i] < 0) return NULL;
    if (!count || !(zero_points[0] >= (float)g->lowest && zero_points[0] <= (float)g->highest)) return NULL;
    if (zero_points[0] != floorf(zero_points[0])) return NULL;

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

/* The encoding of a tensor that is computed at run time, which must have one scale. */
static const hx_quant *activation_encoding(hx_builder *b, const hx_grid *g) {
    return hx_count(g->scale) == 1 ? encoding_of(b, g) : NULL;
}

static hx_value *round_trip(hx_builder *b, hx_value *x, const hx_grid *g, const hx_quant *quant) {
    float scale = quant->scales[0], zero_point = *(const float *)g->zero_point->data;
    if (g->highest - g->lowest + 1 < (int64_t)1 << quant->bits)
        x = hx_clamp(b, x, ((float)g->lowest - zero_point) * scale, ((float)g->highest - zero_point) * scale);
    const hx_node *decode = hx_made_by(x, HX_OP_CAST);
    if (decode && hx_quant_equal(decode->in[0]->type.quant, quant)) return x;
    return hx_cast(b, hx_encode(b, x, quant), HX_F32);
}

hx_value *hx_quantize_on(hx_builder *b, hx_value *x, const hx_grid *g) {
    x = hx_widen(b, x);
    if (is_all_constant(b, x, g)) return convert_constant(b, x, g, true);
    /* The encoding lets the node that made x run quantized, even if the model then goes on with the levels. */
    const hx_quant *quant = g->divides && x->producer ? activation_encoding(b, g) : NULL;
    return levels_of(b, quant ? round_trip(b, x, g, quant) : x, g);
}

/* If `levels` is x quantized on this same grid, returns x, and otherwise NULL. The check quantizes x again and compares
 * pointers, which works because the builder reuses equal nodes. */
static hx_value *quantized_from(hx_builder *b, hx_value *levels, const hx_grid *g) {
    const hx_op chain[] = {HX_OP_CLAMP, HX_OP_ADD, HX_OP_ROUND, g->divides ? HX_OP_DIV : HX_OP_MUL};
    hx_value *x = levels;
    for (size_t i = 0; i < HX_COUNT(chain); i++) {
        if (!hx_made_by(x, chain[i])) return NULL;
        x = x->producer->in[0];
    }
    return levels_of(b, x, g) == levels ? x : NULL;
}

static bool has_blocks(const hx_value *x, const hx_grid *g) {
    int varying = 0;
    for (int i = 0; i < g->block.rank; i++)
        varying += g->block.dims[i] >= hx_dim(x, i) ? 0 : 1 + (g->block.dims[i] > 1);
    return varying > 1;
}

/* Whether a cast to this dtype keeps every level of the grid. */
static bool holds_levels(hx_dtype dtype, const hx_grid *g) {
    int64_t span = (int64_t)1 << (8 * HX_MIN(hx_dtype_size(dtype), 4));
    int64_t lowest = dtype == HX_U8 || dtype == HX_U16 ? 0 : -span / 2;
    if (hx_dtype_is_float(dtype)) return dtype == HX_F32;
    return dtype != HX_BOOL && g->lowest >= lowest && g->highest < lowest + span;
}

/* Dequantizes at the place where the levels were quantized or stored, and repeats on the floats whatever has moved the
 * levels since. NULL if they come from anywhere else. The grid has one scale. */
static hx_value *dequantize_at_source(hx_builder *b, hx_value *levels, hx_grid g, const hx_quant *quant,
                                      int *steps_left) {
    g.block = hx_block_across(levels, -1);
    if (holds_numbers(levels)) return holds_levels(levels->type.dtype, &g) ? hx_dequantize_on(b, levels, &g) : NULL;
    hx_value *source = quantized_from(b, levels, &g);
    if (source) return round_trip(b, source, &g, quant);
    const hx_node *node = levels->producer;
    if (!node || node->output_count != 1 || hx_node_is_quantized(node) || (*steps_left)-- <= 0) return NULL;
    if (node->op == HX_OP_CAST)
        return holds_levels(levels->type.dtype, &g) ? dequantize_at_source(b, node->in[0], g, quant, steps_left) : NULL;
    bool selects = node->op == HX_OP_MAX_POOL || (hx_op_has(node->op, HX_MOVES) && node->op != HX_OP_PAD);
    hx_value **in = selects ? (hx_value **)hx_builder_scratch(b, (size_t)node->input_count, sizeof *in) : NULL;
    for (int i = 0; in && i < node->input_count; i++) {
        bool is_index = i > 0 && node->op != HX_OP_CONCAT;
        in[i] = is_index ? node->in[i] : dequantize_at_source(b, node->in[i], g, quant, steps_left);
        if (!in[i]) return NULL;
    }
    return in ? hx_emit(b, node->op, in, node->input_count, &node->attr) : NULL;
}

hx_value *hx_dequantize_on(hx_builder *b, hx_value *levels, const hx_grid *g) {
    if (is_all_constant(b, levels, g)) {
        const hx_quant *quant = has_blocks(levels, g) ? NULL : encoding_of(b, g);
        if (quant && !HX_PUSH(&b->ir->arena, &b->ir->given_encodings, quant)) return hx_builder_fail_memory(b);
        hx_note_levels(b, levels);
        return convert_constant(b, levels, g, false);
    }
    const hx_quant *quant = activation_encoding(b, g);
    hx_value *reals = quant ? dequantize_at_source(b, levels, *g, quant, &(int){MOST_STEPS_BETWEEN}) : NULL;
    if (reals) return reals;
    hx_value *steps = hx_sub(b, hx_cast(b, levels, HX_F32), spread(b, g->zero_point, levels, g));
    reals = hx_mul(b, steps, spread(b, g->scale, levels, g));
    /* If the levels' dtype is just as wide as the grid, the encoding changes nothing, and lets their users run on it.
     */
    bool fills = quant && !hx_has_float_dtype(levels) && hx_dtype_size(levels->type.dtype) * 8 == (size_t)quant->bits &&
                 g->highest - g->lowest + 1 == (int64_t)1 << quant->bits && holds_levels(levels->type.dtype, g);
    return fills ? round_trip(b, reals, g, quant) : reals;
}

/* AMIN or AMAX over each block. */
static hx_value *reduce_blocks(hx_builder *b, hx_op op, hx_value *x, const hx_grid *g) {
    const hx_shape counts = count_blocks(b, x, g);
    int whole_axes = 0;
    for (int axis = 0; axis < counts.rank && hx_builder_ok(b); axis++) {
        hx_shape shape = x->type.shape;
        whole_axes |= (counts.dims[axis] == 1) << axis;
        if (counts.dims[axis] == 1 || g->block.dims[axis] == 1) continue;
        x = hx_reshape(b, x,
                       HX_SHAPE(hx_shape_span(&shape, 0, axis) * counts.dims[axis], g->block.dims[axis],
                                hx_shape_span(&shape, axis + 1, shape.rank)));
        shape.dims[axis] = counts.dims[axis];
        x = hx_reshape(b, hx_along(b, op, x, 1), shape);
    }
    return hx_reduce(b, op, x, whole_axes);
}

void hx_fit_grid(hx_builder *b, hx_value *x, hx_grid_fit fit, double smallest, hx_grid *g) {
    const double lowest = (double)g->lowest, highest = (double)g->highest;
    hx_value *least = hx_binary_number(b, HX_OP_MIN, reduce_blocks(b, HX_OP_AMIN, x, g), 0);
    hx_value *most = hx_binary_number(b, HX_OP_MAX, reduce_blocks(b, HX_OP_AMAX, x, g), 0);
    if (fit == HX_FIT_RANGE)
        g->scale = hx_binary_number(b, HX_OP_DIV, hx_sub(b, most, least), highest - lowest);
    else if (fit == HX_FIT_SYMMETRIC)
        g->scale =
            hx_binary_number(b, HX_OP_DIV, hx_binary(b, HX_OP_MAX, hx_neg(b, least), most), (highest - lowest) / 2);
    else
        g->scale = hx_binary(b, HX_OP_MAX, hx_binary_number(b, HX_OP_DIV, least, lowest),
                             hx_binary_number(b, HX_OP_DIV, most, highest));
    g->scale = hx_binary_number(b, HX_OP_MAX, g->scale, smallest);
    if (fit == HX_FIT_RANGE) {
        hx_value *level = hx_sub(b, hx_f32(b, lowest), hx_unary(b, HX_OP_ROUND, hx_div(b, least, g->scale)));
        g->zero_point = hx_clamp(b, level, (float)lowest, (float)highest);
    } else {
        g->zero_point = hx_full(b, HX_F32, g->scale->type.shape, trunc((highest + lowest + 1) / 2));
    }
}
