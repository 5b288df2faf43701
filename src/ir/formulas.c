#include "ir/formulas.h"

/* Makes a negative axis count from the end. False, with the builder failed, if there is no such axis. */
static bool settle_axis(hx_builder *b, int *axis, int rank) {
    if (*axis < -rank || *axis >= rank)
        hx_builder_fail(b, HX_BAD_MODEL, "axis %d is not among %d axes", *axis, rank);
    else if (*axis < 0)
        *axis += rank;
    return hx_builder_ok(b);
}

static bool allows_rank(hx_builder *b, int rank) {
    if (rank > HX_MAX_RANK)
        hx_builder_fail(b, HX_UNSUPPORTED, "a tensor has %d axes, and the limit is %d", rank, HX_MAX_RANK);
    return hx_builder_ok(b);
}

/* The `op` node that made x. NULL if another op made x, or if that node also changed the encoding. */
static const hx_node *moved_by(const hx_value *x, hx_op op) {
    const hx_node *node = hx_made_by(x, op);
    return node && hx_quant_equal(node->in[0]->type.quant, x->type.quant) ? node : NULL;
}

/* One element of any dtype. */
typedef union element {
    double real;
    int64_t integer;
    float single;
    uint32_t word;
    uint16_t half;
    uint8_t byte;
} element;

hx_value *hx_scalar(hx_builder *b, hx_dtype dtype, double number) {
    element stored = {0};
    hx_store_real(dtype, &stored, 0, number);
    return hx_add_constant(b, NULL, (hx_type){dtype}, &stored, NULL);
}

hx_value *hx_int_scalar(hx_builder *b, hx_dtype dtype, int64_t number) {
    element stored = {0};
    hx_store_int(dtype, &stored, 0, number);
    return hx_add_constant(b, NULL, (hx_type){dtype}, &stored, NULL);
}

hx_value *hx_full(hx_builder *b, hx_dtype dtype, hx_shape shape, double number) {
    return hx_expand(b, hx_scalar(b, dtype, number), shape);
}

hx_value *hx_iota(hx_builder *b, hx_dtype dtype, int64_t count) {
    void *data;
    hx_value *value = hx_new_constant(b, (hx_type){dtype, HX_SHAPE(count)}, &data);
    for (int64_t i = 0; data && i < count; i++) hx_store_int(dtype, data, (size_t)i, i);
    return value;
}

hx_value *hx_unary(hx_builder *b, hx_op op, hx_value *x) { return hx_emit(b, op, &x, 1, NULL); }

hx_value *hx_binary(hx_builder *b, hx_op op, hx_value *x, hx_value *y) {
    return hx_emit(b, op, (hx_value *[]){x, y}, 2, NULL);
}

hx_value *hx_binary_number(hx_builder *b, hx_op op, hx_value *x, double number) {
    return hx_binary(b, op, x, hx_scalar(b, hx_real_dtype(&x->type), number));
}

hx_value *hx_cheap_power(hx_builder *b, hx_value *x, double exponent) {
    if (exponent == 1) return x;
    if (exponent == 2) return hx_mul(b, x, x);
    if (exponent == 3) return hx_mul(b, hx_mul(b, x, x), x);
    if (!hx_dtype_is_float(x->type.dtype)) return NULL;
    if (exponent == 0.5) return hx_unary(b, HX_OP_SQRT, x);
    if (exponent == -0.5) return hx_unary(b, HX_OP_RSQRT, x);
    if (exponent != -1 && exponent != -2) return NULL;
    return hx_div(b, hx_scalar(b, x->type.dtype, 1), exponent == -1 ? x : hx_mul(b, x, x));
}

hx_value *hx_where(hx_builder *b, hx_value *condition, hx_value *if_true, hx_value *if_false) {
    return hx_emit(b, HX_OP_WHERE, (hx_value *[]){condition, if_true, if_false}, 3, NULL);
}

hx_value *hx_clamp(hx_builder *b, hx_value *x, float lowest, float highest) {
    return hx_emit(b, HX_OP_CLAMP, &x, 1, &(hx_attr){.clamp = {lowest, highest}});
}

hx_value *hx_cast(hx_builder *b, hx_value *x, hx_dtype dtype) {
    if (x->type.dtype == dtype && !x->type.quant) return x;
    return hx_emit(b, HX_OP_CAST, &x, 1, &(hx_attr){.cast.dtype = (int)dtype});
}

hx_value *hx_dequantize(hx_builder *b, hx_value *x) {
    if (!x->type.quant) return x;
    if (!hx_is_constant(x)) return hx_cast(b, x, HX_F32);
    void *data;
    hx_value *reals = hx_new_constant(b, hx_real_type(&x->type), &data);
    if (data) hx_dequantize_data(&x->type, x->data, data);
    return reals;
}

hx_value *hx_encode(hx_builder *b, hx_value *x, const hx_quant *quant) {
    if (hx_quant_equal(x->type.quant, quant)) return x;
    hx_value *out[HX_MAX_RESULTS];
    hx_emit_node(b, &(hx_node_spec){HX_OP_CAST, &x, 1, &(hx_attr){.cast.dtype = HX_F32}, quant}, out);
    return out[0];
}

hx_value *hx_reshape(hx_builder *b, hx_value *x, hx_shape shape) {
    if (!allows_rank(b, shape.rank)) return &b->poison;
    if (hx_shape_equal(&x->type.shape, &shape)) return x;
    const hx_node *inner = moved_by(x, HX_OP_RESHAPE);
    return inner ? hx_reshape(b, inner->in[0], shape) : hx_emit(b, HX_OP_RESHAPE, &x, 1, &(hx_attr){.shape = shape});
}

hx_value *hx_squeeze(hx_builder *b, hx_value *x, int axis) {
    if (!settle_axis(b, &axis, hx_rank(x))) return &b->poison;
    hx_shape shape = x->type.shape;
    shape.rank--;
    for (int i = axis; i < shape.rank; i++) shape.dims[i] = shape.dims[i + 1];
    return hx_reshape(b, x, shape);
}

hx_value *hx_unsqueeze(hx_builder *b, hx_value *x, int axis) {
    if (!allows_rank(b, hx_rank(x) + 1) || !settle_axis(b, &axis, hx_rank(x) + 1)) return &b->poison;
    hx_shape shape = x->type.shape;
    for (int i = shape.rank++; i > axis; i--) shape.dims[i] = shape.dims[i - 1];
    shape.dims[axis] = 1;
    return hx_reshape(b, x, shape);
}

hx_value *hx_raise_rank(hx_builder *b, hx_value *x, int rank) {
    if (!allows_rank(b, rank)) return &b->poison;
    int added = rank - hx_rank(x);
    if (added <= 0) return x;
    hx_shape shape = {rank};
    for (int i = 0; i < rank; i++) shape.dims[i] = i < added ? 1 : hx_dim(x, i - added);
    return hx_reshape(b, x, shape);
}

hx_value *hx_permute(hx_builder *b, hx_value *x, const int *axes) {
    hx_attr attr = {.permute = {{0}}};
    hx_shape shape = {hx_rank(x)};
    int seen = 0, last_long_axis = -1;
    bool moves_data = false;
    for (int i = 0; i < shape.rank; i++) {
        int axis = axes[i];
        if (!settle_axis(b, &axis, shape.rank)) return &b->poison;
        if (seen >> axis & 1) return hx_builder_fail(b, HX_BAD_MODEL, "a permutation names axis %d twice", axis);
        seen |= 1 << axis;
        attr.permute.axes[i] = axis;
        shape.dims[i] = hx_dim(x, axis);
        if (shape.dims[i] == 1) continue;
        moves_data |= axis < last_long_axis;
        last_long_axis = axis;
    }
    const hx_node *inner = moved_by(x, HX_OP_PERMUTE);
    if (inner) {
        for (int i = 0; i < shape.rank; i++) attr.permute.axes[i] = inner->attr.permute.axes[attr.permute.axes[i]];
        return hx_permute(b, inner->in[0], attr.permute.axes);
    }
    return moves_data ? hx_emit(b, HX_OP_PERMUTE, &x, 1, &attr) : hx_reshape(b, x, shape);
}

hx_value *hx_transpose(hx_builder *b, hx_value *x, int axis_a, int axis_b) {
    if (!settle_axis(b, &axis_a, hx_rank(x)) || !settle_axis(b, &axis_b, hx_rank(x))) return &b->poison;
    int axes[HX_MAX_RANK] = {0, 1, 2, 3, 4, 5, 6, 7};
    axes[axis_a] = axis_b;
    axes[axis_b] = axis_a;
    return hx_permute(b, x, axes);
}

hx_value *hx_move_axis(hx_builder *b, hx_value *x, int from, int to) {
    if (!settle_axis(b, &from, hx_rank(x)) || !settle_axis(b, &to, hx_rank(x))) return &b->poison;
    int axes[HX_MAX_RANK];
    for (int i = 0; i < HX_MAX_RANK; i++) {
        int among_others = i - (i > to);
        axes[i] = i == to ? from : among_others + (among_others >= from);
    }
    return hx_permute(b, x, axes);
}

hx_value *hx_expand(hx_builder *b, hx_value *x, hx_shape shape) {
    if (!allows_rank(b, shape.rank)) return &b->poison;
    hx_value *raised = hx_raise_rank(b, x, shape.rank);
    if (hx_shape_equal(&raised->type.shape, &shape)) return raised;
    return hx_emit(b, HX_OP_EXPAND, &x, 1, &(hx_attr){.shape = shape});
}

hx_value *hx_slice(hx_builder *b, hx_value *x, int axis, int64_t start, int64_t length, int64_t step) {
    if (!settle_axis(b, &axis, hx_rank(x))) return &b->poison;
    if (start == 0 && length == hx_dim(x, axis) && (step == 1 || length <= 1)) return x;
    hx_attr attr = {.slice = {{0}}};
    for (int i = 0; i < hx_rank(x); i++) {
        attr.slice.start[i] = i == axis ? start : 0;
        attr.slice.step[i] = i == axis ? step : 1;
        attr.slice.length[i] = i == axis ? length : hx_dim(x, i);
    }
    return hx_emit(b, HX_OP_SLICE, &x, 1, &attr);
}

hx_value *hx_concat(hx_builder *b, hx_value *const *parts, int count, int axis) {
    if (!hx_builder_ok(b)) return &b->poison; /* the caller's loop may have stopped early and left parts unset */
    if (count < 1) return hx_builder_fail(b, HX_BAD_MODEL, "there is nothing to concatenate");
    hx_value **filled = (hx_value **)hx_builder_scratch(b, (size_t)count, sizeof *filled);
    if (!filled || !settle_axis(b, &axis, hx_rank(parts[0]))) return &b->poison;
    int kept = 0;
    for (int i = 0; i < count; i++)
        if (hx_rank(parts[i]) <= axis || hx_dim(parts[i], axis) > 0) filled[kept++] = parts[i];
    if (kept <= 1) return kept ? filled[0] : parts[0];
    return hx_emit(b, HX_OP_CONCAT, filled, kept, &(hx_attr){.axis = axis});
}

hx_value *hx_pad(hx_builder *b, hx_value *x, int axis, int64_t before, int64_t after, double value) {
    if (!settle_axis(b, &axis, hx_rank(x))) return &b->poison;
    if (before == 0 && after == 0) return x;
    hx_attr attr = {.pad = {.mode = HX_PAD_CONSTANT, .value = value}};
    attr.pad.before[axis] = before;
    attr.pad.after[axis] = after;
    return hx_emit(b, HX_OP_PAD, &x, 1, &attr);
}

hx_value *hx_gather(hx_builder *b, hx_value *x, hx_value *indices, int axis) {
    if (!settle_axis(b, &axis, hx_rank(x))) return &b->poison;
    return hx_emit(b, HX_OP_GATHER, (hx_value *[]){x, indices}, 2, &(hx_attr){.index = {axis}});
}

hx_value *hx_reduce(hx_builder *b, hx_op op, hx_value *x, int axes) {
    bool changes = axes < 0 || axes >> hx_rank(x) || x->type.quant;
    for (int i = 0; i < hx_rank(x); i++) changes |= (axes >> i & 1) && hx_dim(x, i) != 1;
    return changes ? hx_emit(b, op, &x, 1, &(hx_attr){.reduce = {axes}}) : x;
}

hx_value *hx_along(hx_builder *b, hx_op op, hx_value *x, int axis) {
    if (!settle_axis(b, &axis, hx_rank(x))) return &b->poison;
    if (hx_op_has(op, HX_REDUCES)) return hx_reduce(b, op, x, 1 << axis);
    if (op == HX_OP_ARGMAX) return hx_emit(b, op, &x, 1, &(hx_attr){.select = {axis}});
    return hx_emit(b, op, &x, 1, &(hx_attr){.axis = axis});
}

hx_value *hx_linear(hx_builder *b, hx_value *x, hx_value *weight, hx_value *bias) {
    return hx_emit(b, HX_OP_LINEAR, (hx_value *[]){x, weight, bias}, bias ? 3 : 2, NULL);
}

hx_value *hx_matmul(hx_builder *b, hx_value *x, hx_value *y, bool transpose_x, bool transpose_y) {
    return hx_emit(b, HX_OP_MATMUL, (hx_value *[]){x, y}, 2, &(hx_attr){.matmul = {transpose_x, transpose_y}});
}

hx_value *hx_fft(hx_builder *b, hx_value *x, enum hx_fft_kind kind, int64_t length) {
    return hx_emit(b, HX_OP_FFT, &x, 1, &(hx_attr){.fft = {kind, length}});
}
