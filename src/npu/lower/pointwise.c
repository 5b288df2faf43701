/* Lowers unary and binary ops, WHERE and casts. The workarounds are for faults seen on the emulator of QAIRT 2.51. */
#include <math.h>

#include "npu/choices/choices.h"
#include "npu/lower/direct.h"
#include "npu/lower/lower.h"

static bool is_half(const hx_net_tensor *x) { return x->type.dtype == HX_F16; }

static hx_net_tensor *emit_unary(hx_lowering *l, const char *type, hx_net_tensor *x) {
    return hx_net_emit(l->net, type, &x, 1, x->type);
}

static hx_net_tensor *emit_clamp(hx_lowering *l, hx_net_tensor *x, float lowest, float highest, hx_type result) {
    if (lowest == 0 && highest == INFINITY) return hx_net_emit(l->net, "Relu", &x, 1, result);
    float limit = HX_F16_MAX;
    if (result.quant) limit = fmaxf(limit, ldexpf(result.quant->scales[0], result.quant->bits));
    hx_net_tensor *clamped = hx_net_emit(l->net, "ReluMinMax", &x, 1, result);
    hx_net_param_float(l->net, "min_value", fminf(fmaxf(lowest, -limit), highest));
    hx_net_param_float(l->net, "max_value", fminf(highest, fmaxf(limit, lowest)));
    return clamped;
}

/* HTP's exp gives garbage for inputs from -182 to -88, so clamp at -20, below which the float16 result is 0 anyway. */
static hx_net_tensor *emit_half_exp(hx_lowering *l, hx_net_tensor *x) {
    return emit_unary(l, "ElementWiseExp", emit_clamp(l, x, -20, INFINITY, x->type));
}

/* HTP's round changes odd numbers from 1024 up. Every float16 that large is whole already, so it is passed through. */
static hx_net_tensor *emit_half_round(hx_lowering *l, hx_net_tensor *x) {
    hx_net_tensor *size = emit_unary(l, "ElementWiseAbs", x);
    hx_net_tensor *small = hx_emit_binary(l, "ElementWiseLess", size, hx_static_number(l, HX_F16, 1024), HX_BOOL);
    hx_net_tensor *choice[] = {small, emit_unary(l, "ElementWiseRound", x), x};
    return hx_net_emit(l->net, "ElementWiseSelect", choice, 3, x->type);
}

/* Whether HTP would get a 16-bit x * sigmoid(x) wrong. It fuses the two into a kernel that repeats the first tile of
 * rows in place of the others. The kernel is right directly after a convolution whose image is over one tile wide. */
static bool silu_is_wrong(const hx_lowering *l, const hx_node *node) {
    const hx_value *x = node->in[0];
    if (node->op != HX_OP_SIGMOID || x->type.dtype != HX_U16 || !l->values[x->id].is_read_by[HX_OP_MUL]) return false;
    if (hx_made_by(hx_before_layout(x), HX_OP_GROUP_NORM)) return true; /* HTP regroups a GroupNorm's rows */
    int64_t rows = hx_rank(x) < 3 ? 1 : hx_shape_span(&x->type.shape, 0, hx_rank(x) - 2);
    /* For a norm, HTP splits rows that fill no whole tile into more of them, in the ops before and after it too. */
    if (l->has_norm && rows > 1 && rows % HX_TILE_SIDE != 0) return true;
    if (rows <= HX_TILE_SIDE) return false;
    return !hx_made_by(x, HX_OP_CONV) || hx_dim(x, -2) <= HX_TILE_SIDE;
}

/* The shape in which to run a unary op. HTP splits the 16 rows of a 16-bit Tanh into 8 groups, and does that wrongly
 * for the neighbouring ops. So such a Tanh is given its rows in 8 groups already. */
static hx_shape unary_shape(const hx_node *node) {
    const hx_value *x = node->in[0];
    bool regroups = node->op == HX_OP_TANH && x->type.dtype == HX_U16 && hx_rank(x) > 1 && hx_dim(x, -2) == 16;
    if (!regroups || (hx_rank(x) > 2 && hx_dim(x, -3) > 1)) return hx_inner_type(x).shape;
    return HX_SHAPE(hx_count(x) / (16 * hx_dim(x, -1)), 8, 2, hx_dim(x, -1));
}

static hx_net_tensor *static_16_bit_number(hx_lowering *l, float number) {
    const hx_quant *quant = hx_encoding_of_range(l, fminf(number, 0), fmaxf(number, 0));
    return hx_static_full(l, (hx_type){HX_U16, HX_SHAPE(1), quant}, number);
}

/* HTP's 16-bit logarithm is wrong if the operand's step is under about 1/1000, so it runs in float16. If the chip lacks
 * that, or it cannot hold the operand, the operand is multiplied to get a suitable step, and the logarithm of the
 * factor is subtracted. */
static hx_net_tensor *emit_16_bit_log(hx_lowering *l, hx_net_tensor *x, const hx_quant *quant) {
    float own_step = x->type.quant->scales[0], highest = own_step * (float)(UINT16_MAX - x->type.quant->zero_point);
    if (!quant || (l->has_fp16 && own_step >= 0x1p-24f && highest <= HX_F16_MAX))
        return hx_emit_quantize(l, emit_unary(l, l->op_type, hx_emit_dequantize(l, x, HX_F16)), quant);
    const float step = 0x1p-6f, factor = step / own_step;
    hx_type type = {HX_U16, x->type.shape, hx_new_encoding(l, HX_U16, step, x->type.quant->zero_point)};
    x = hx_net_emit(l->net, "ElementWiseMultiply", (hx_net_tensor *[]){x, static_16_bit_number(l, factor)}, 2, type);
    type.quant = hx_encoding_of_range(l, logf(step / 2), logf(step * UINT16_MAX));
    x = hx_net_emit(l->net, l->op_type, &x, 1, type);
    type.quant = quant;
    return hx_net_emit(l->net, "ElementWiseAdd", (hx_net_tensor *[]){x, static_16_bit_number(l, -logf(factor))}, 2,
                       type);
}

hx_net_tensor *hx_lower_unary(hx_lowering *l, const hx_node *node) {
    hx_net_tensor *x = hx_operand_as(l, node->in[0], unary_shape(node));
    if (node->op == HX_OP_EXP && is_half(x)) return emit_half_exp(l, x);
    if (node->op == HX_OP_ROUND && is_half(x)) return emit_half_round(l, x);
    if (node->op == HX_OP_LOG && x->type.quant && x->type.dtype == HX_U16)
        return emit_16_bit_log(l, x, node->out[0]->type.quant);
    bool is_curve = node->op == HX_OP_TANH || node->op == HX_OP_SIGMOID || node->op == HX_OP_GELU;
    l->net->exact_activations |= is_curve && is_half(x);
    if (silu_is_wrong(l, node)) x = hx_emit_apart(l, x);
    return hx_net_emit(l->net, l->op_type, &x, 1, hx_with_shape(hx_inner_type(node->out[0]), x->type.shape));
}

/* Applies one bound of a clamp, with `type` ElementWiseMaximum or ElementWiseMinimum. `end` is the lowest or highest
 * integer of x's encoding. If the bound quantizes to that, saturation enforces it already, and no op is emitted. */
static hx_net_tensor *emit_bound(hx_lowering *l, const char *type, hx_net_tensor *x, float bound, int64_t end) {
    hx_net_tensor *stored = hx_static_full(l, hx_with_shape(x->type, HX_SHAPE(1)), bound);
    if (!hx_net_ok(l->net) || hx_load_int(x->type.dtype, stored->data, 0) == end) return x;
    return hx_net_emit(l->net, type, (hx_net_tensor *[]){x, stored}, 2, x->type);
}

/* Whether HTP, once it has dropped a quantized clamp, would merge the ops on its two sides into one that does not
 * saturate in between: a layer with an activation, or a product with a sum. */
static bool lies_between_merging_ops(const hx_lowering *l, const hx_node *clamp) {
    const bool *is_read_by = l->values[clamp->out[0]->id].is_read_by;
    for (hx_op op = 0; op < HX_OP_COUNT; op++)
        if (is_read_by[op] && hx_qnn_merges_into_layer(op)) return true;
    return is_read_by[HX_OP_ADD] && hx_made_by(hx_before_layout(clamp->in[0]), HX_OP_MUL);
}

hx_net_tensor *hx_lower_clamp(hx_lowering *l, const hx_node *node) {
    float lowest = node->attr.clamp.lowest, highest = node->attr.clamp.highest;
    hx_net_tensor *y = emit_clamp(l, hx_operand(l, node->in[0]), lowest, highest, hx_inner_type(node->out[0]));
    if (!y->type.quant) return y;
    if (lies_between_merging_ops(l, node)) y = hx_emit_idle_maximum(l, y);
    /* HTP drops a clamp that follows a convolution, assuming that the encoding saturates at the clamp's bounds. An
     * encoding from PT2E may be wider, so the bounds are applied explicitly too. */
    int64_t first = 0, last = 0;
    hx_quant_limits(y->type.quant, &first, &last);
    return emit_bound(l, "ElementWiseMinimum", emit_bound(l, "ElementWiseMaximum", y, lowest, first), highest, last);
}

static hx_net_tensor *lower_logic(hx_lowering *l, const hx_node *node) {
    double number = 1;
    switch (node->op) {
    case HX_OP_MIN: return hx_emit_direct(l, node, "ElementWiseAnd");
    case HX_OP_MAX: return hx_emit_direct(l, node, "ElementWiseOr");
    case HX_OP_EQ:
        if (hx_as_scalar(node->in[1], &number) && number == 0 && hx_rank(node->in[1]) <= hx_rank(node->in[0]))
            return emit_unary(l, "ElementWiseNot", hx_operand(l, node->in[0]));
        return emit_unary(l, "ElementWiseNot", hx_emit_direct(l, node, "ElementWiseXor"));
    default: return hx_refuse(l, "QNN has no %s of bool", hx_op_name(node->op));
    }
}

/* If both operands are reshaped from one shape, as in a[:, :, None] * b[:, None], HTP drops the reshapes and so fails
 * to broadcast. */
static bool is_outer_product(const hx_node *node) {
    return hx_count(node->in[0]) == hx_count(node->in[1]) && hx_count(node->in[0]) < hx_count(node->out[0]);
}

/* HTP splits the rows of a computed, quantized column into 8 groups, and then broadcasts a row against it wrongly. */
static bool meets_column_with_row(const hx_node *node) {
    const hx_value *column = node->in[0], *row = node->in[1];
    return column->type.quant && hx_dim(column, -1) == 1 && hx_dim(column, -2) % HX_TILE_SIDE == 0 &&
           hx_dim(row, -1) > 1 && hx_dim(row, -2) == 1;
}

/* HTP can get an 8-bit add of a scalar to many rows wrong: if the result is then added to a linear layer's output, only
 * the first column gets the scalar. */
static bool adds_to_one_element(const hx_node *node) {
    const hx_value *x = node->in[0];
    return node->op == HX_OP_ADD && x->type.dtype == HX_U8 && hx_count(node->in[1]) == 1 &&
           hx_is_constant(node->in[1]) && (hx_rank(x) == 2 || hx_rank(x) == 3) && hx_dim(x, -2) > HX_TILE_SIDE;
}

/* When a batch of single rows is multiplied by a vector for each batch entry, and a clamp follows, HTP's float16 kernel
 * uses the first vector for all the entries. Swapping the operands avoids that. */
static bool scales_by_first_vector(const hx_node *node) {
    const hx_value *vectors = node->in[1], *result = node->out[0];
    return node->op == HX_OP_MUL && !result->type.quant && hx_is_batched(&vectors->type.shape) &&
           hx_dim(result, 1) == 1 && hx_dim(vectors, 2) == 1;
}

/* HTP may mix up rows in an 8-bit maximum or minimum of two slices of one tensor, as in a pool written with slices. */
static bool compares_two_slices(const hx_node *node) {
    const hx_node *a = hx_made_by(node->in[0], HX_OP_SLICE), *b = hx_made_by(node->in[1], HX_OP_SLICE);
    return (node->op == HX_OP_MAX || node->op == HX_OP_MIN) && node->in[0]->type.dtype == HX_U8 && a && b &&
           a->in[0] == b->in[0];
}

/* Whether to reshape away the batch axis, which arithmetic with a scalar does not need. A tensor with one channel keeps
 * the axis, or HTP may get a later sum wrong. */
static bool drops_batch_axis(const hx_node *node) {
    const hx_value *result = node->out[0];
    return hx_is_batched(&result->type.shape) && hx_count(node->in[1]) == 1 && hx_dim(result, 3) > 1;
}

/* HTP gives 0 for 0 to the power of 0, where PyTorch gives 1. So 1 is selected wherever the exponent is 0. */
static hx_net_tensor *emit_half_power(hx_lowering *l, const hx_node *node) {
    hx_net_tensor *power = hx_lower_direct(l, node), *exponent = hx_operand(l, node->in[1]);
    hx_net_tensor *is_zero = hx_emit_binary(l, "ElementWiseEqual", exponent, hx_static_number(l, HX_F16, 0), HX_BOOL);
    hx_net_tensor *choice[] = {is_zero, hx_static_number(l, HX_F16, 1), power};
    return hx_net_emit(l->net, "ElementWiseSelect", choice, 3, power->type);
}

hx_net_tensor *hx_lower_binary(hx_lowering *l, const hx_node *node) {
    if (node->in[0]->type.dtype == HX_BOOL) return lower_logic(l, node);
    hx_type result = hx_inner_type(node->out[0]);
    double exponent = 0;
    if (node->op == HX_OP_POW && result.dtype == HX_F16 && !(hx_as_scalar(node->in[1], &exponent) && exponent != 0))
        return emit_half_power(l, node);
    if (drops_batch_axis(node)) {
        result.shape = hx_unit_axes_first(result.shape);
        hx_net_tensor *in[] = {hx_operand_as(l, node->in[0], result.shape), hx_operand_as(l, node->in[1], HX_SHAPE(1))};
        return hx_net_emit(l->net, l->op_type, in, 2, result);
    }
    hx_net_tensor *x = hx_operand(l, node->in[0]), *y = hx_operand(l, node->in[1]);
    if (is_outer_product(node)) x = hx_emit_tile(l, x, hx_with_shape(x->type, result.shape));
    if (meets_column_with_row(node)) y = hx_emit_tile(l, y, hx_with_shape(y->type, result.shape));
    if (adds_to_one_element(node)) {
        hx_type row = hx_with_shape(y->type, HX_SHAPE(hx_dim(node->in[0], -1)));
        y = hx_emit_tile(l, hx_emit_reshape(l, y, HX_SHAPE(1)), row);
    }
    if (compares_two_slices(node)) y = hx_emit_apart(l, y);
    bool swaps = scales_by_first_vector(node) || hx_puts_image_first(l, node);
    return hx_net_emit(l->net, l->op_type, (hx_net_tensor *[]){swaps ? y : x, swaps ? x : y}, 2, result);
}

/* Whether the value is 8 or 16 rows of 16-bit numbers. HTP may split those into 8 groups, and then crashes in a Select
 * that has them as its first choice. */
static bool may_be_regrouped(const hx_value *x) {
    int64_t rows = hx_dim(x, -2);
    return x->type.dtype == HX_U16 && hx_dim(x, -3) == 1 && (rows == HX_TILE_SIDE || rows == 2 * HX_TILE_SIDE);
}

/* A quantized Select converts its choices. HTP merges that into a resize, which then loses a clamp that it absorbed. */
static bool is_quantized_resize(const hx_value *x) {
    return x->type.quant && hx_made_by(hx_before_layout(x), HX_OP_RESIZE);
}

hx_net_tensor *hx_lower_where(hx_lowering *l, const hx_node *node) {
    hx_net_tensor *in[] = {hx_operand(l, node->in[0]), hx_operand(l, node->in[1]), hx_operand(l, node->in[2])};
    if (may_be_regrouped(node->in[1]) || is_quantized_resize(node->in[1])) in[1] = hx_emit_idle_maximum(l, in[1]);
    if (is_quantized_resize(node->in[2])) in[2] = hx_emit_idle_maximum(l, in[2]);
    return hx_net_emit(l->net, l->op_type, in, 3, hx_inner_type(node->out[0]));
}

hx_net_tensor *hx_lower_direct(hx_lowering *l, const hx_node *node) { return hx_emit_direct(l, node, l->op_type); }

/* Casts to a quantized type. QNN's Cast copies the number into the storage and ignores the encoding, which is right
 * only for a scale of 1. Bytes take that route and are then requantized, so they need no float16 in the chip. */
static hx_net_tensor *emit_cast_to_encoding(hx_lowering *l, hx_net_tensor *x, const hx_quant *quant) {
    static const float ONE = 1;
    static const hx_quant WHOLE_BYTES = {.storage = HX_U8, .bits = 8, .axis = -1, .scale_count = 1, .scales = &ONE};
    if (!x->type.quant && hx_dtype_size(x->type.dtype) == 1)
        x = hx_net_emit(l->net, "Cast", &x, 1, (hx_type){HX_U8, x->type.shape, &WHOLE_BYTES});
    if (!hx_dtype_is_float(hx_real_dtype(&x->type))) x = hx_emit_cast(l, hx_emit_cast(l, x, HX_I32), HX_F32);
    return hx_emit_quantize(l, x, quant);
}

/* Rounds towards zero explicitly. HTP merges two Casts in a row, and loses the truncation that the first should do. */
static hx_net_tensor *emit_truncate(hx_lowering *l, hx_net_tensor *x) {
    hx_net_tensor *choice[3] = {hx_emit_binary(l, "ElementWiseLess", x, hx_static_number(l, HX_F16, 0), HX_BOOL)};
    choice[1] = emit_unary(l, "ElementWiseCeil", x);
    choice[2] = emit_unary(l, "ElementWiseFloor", x);
    return hx_net_emit(l->net, "ElementWiseSelect", choice, 3, x->type);
}

/* Casts between unquantized dtypes. QNN's Cast saturates where PyTorch wraps, and treats bool as an ordinary byte, so a
 * cast to uint8 gets a modulo, and a cast to bool becomes a comparison with 0. */
static hx_net_tensor *emit_plain_cast(hx_lowering *l, hx_net_tensor *x, hx_dtype dtype) {
    if (x->type.dtype == dtype) return x;
    if (x->type.dtype == HX_I64 && dtype != HX_I32) return hx_refuse(l, "HTP converts int64 only to int32");
    if (hx_dtype_is_float(dtype)) return hx_emit_cast(l, x, dtype);
    if (x->type.dtype == HX_F32) x = hx_emit_cast(l, x, HX_F16);
    if (dtype != HX_BOOL && is_half(x)) x = emit_truncate(l, x);
    if (dtype != HX_BOOL || !is_half(x)) x = hx_emit_cast(l, x, HX_I32);
    if (dtype == HX_BOOL)
        return hx_emit_binary(l, "ElementWiseNotEqual", x, hx_static_number(l, x->type.dtype, 0), dtype);
    if (dtype == HX_U8) x = hx_emit_binary(l, "ElementWiseMod", x, hx_static_number(l, HX_I32, 256), HX_I32);
    return hx_emit_cast(l, x, dtype);
}

/* HTP pads a row to a whole tile of rows, and converts the padding too. So one long row, such as a language model's
 * logits, is folded into as many rows as divide it. */
static hx_net_tensor *fold_long_row(hx_lowering *l, hx_net_tensor *x) {
    enum { LONG_ROW = 8192, MOST_ROWS = 32 };
    int64_t count = hx_shape_count(&x->type.shape), rows = MOST_ROWS;
    if (count < LONG_ROW || x->type.shape.dims[x->type.shape.rank - 1] != count) return x;
    while (count % rows) rows--;
    return hx_emit_reshape(l, x, HX_SHAPE(1, 1, rows, count / rows));
}

hx_net_tensor *hx_lower_cast(hx_lowering *l, const hx_node *node) {
    const hx_value *result = node->out[0];
    hx_net_tensor *x = hx_elements(l, node->in[0]);
    hx_type type = hx_inner_type(result);
    if (x->type.shape.rank > 4) x = hx_emit_reshape(l, x, hx_port_shape(result));
    if (type.quant) return emit_cast_to_encoding(l, x, type.quant);
    if (x->type.quant && type.dtype == HX_BOOL)
        return hx_emit_binary(l, "ElementWiseNotEqual", x, hx_static_full(l, hx_with_shape(x->type, HX_SHAPE(1)), 0),
                              HX_BOOL);
    /* A graph output is cast straight to float32, which loses no precision and works on a chip without float16. */
    if (l->values[result->id].is_output && result->type.dtype == HX_F32) type.dtype = HX_F32;
    if (x->type.quant && type.dtype == HX_F32) x = fold_long_row(l, x);
    x = hx_emit_dequantize(l, x, type.dtype == HX_F32 ? HX_F32 : HX_F16);
    return emit_plain_cast(l, x, type.dtype);
}
