/* Random chains of ops, over any rank and dtype. */
#include "support/op_cases.h"

static int pick(test_context *t, int64_t count) { return (int)test_random_int(t, 0, count - 1); }

static hx_shape random_broadcast_shape(test_context *t, const hx_value *x) {
    hx_shape shape = x->type.shape;
    for (int axis = 0; axis < shape.rank; axis++)
        if (pick(t, 2)) shape.dims[axis] = 1;
    return shape;
}

static hx_value *random_operand(test_context *t, const hx_value *x) {
    return test_input(t, x->type.dtype, random_broadcast_shape(t, x));
}

static hx_value *random_permute(test_context *t, hx_value *x) {
    int axes[HX_MAX_RANK] = {0};
    for (int i = 0; i < hx_rank(x); i++) {
        int j = pick(t, i + 1);
        axes[i] = axes[j];
        axes[j] = i;
    }
    return hx_permute(&t->builder, x, axes);
}

static hx_value *random_growth(test_context *t, hx_value *x, int axis) {
    hx_builder *b = &t->builder;
    hx_attr pad = {.pad.mode = pick(t, 3)};
    hx_shape shape = x->type.shape;
    switch (pick(t, 3)) {
    case 0: return hx_concat(b, (hx_value *[]){test_input(t, x->type.dtype, shape), x}, 2, axis);
    case 1:
        pad.pad.before[axis] = pick(t, shape.dims[axis]);
        pad.pad.after[axis] = pick(t, shape.dims[axis]);
        return hx_emit(b, HX_OP_PAD, &x, 1, &pad);
    default:
        if (shape.dims[axis] == 1) shape.dims[axis] = 3;
        return hx_expand(b, x, shape);
    }
}

/* Its indices come straight from an input, or count from either end. */
static hx_value *random_lookup(test_context *t, hx_value *x, int axis) {
    static const hx_op OPS[] = {HX_OP_GATHER, HX_OP_SCATTER, HX_OP_GATHER_ELEMENTS, HX_OP_SCATTER_ELEMENTS};
    hx_builder *b = &t->builder;
    int kind = pick(t, HX_COUNT(OPS));
    hx_shape shape = x->type.shape;
    shape.dims[axis] = 1 + pick(t, 3);
    hx_value *indices = test_input(t, pick(t, 2) ? HX_I32 : HX_I64, kind < 2 ? HX_SHAPE(shape.dims[axis]) : shape);
    if (hx_dim(x, axis) < 4 || pick(t, 2))
        indices = hx_binary_number(b, HX_OP_REM, hx_binary_number(b, HX_OP_SUB, indices, 2), (double)hx_dim(x, axis));
    hx_value *in[] = {x, indices, kind % 2 ? test_input(t, x->type.dtype, shape) : NULL};
    int combine = kind % 2 && x->type.dtype != HX_BOOL ? pick(t, 2) : HX_COMBINE_SET;
    return hx_emit(b, OPS[kind], in, 2 + kind % 2, &(hx_attr){.index = {axis, indices->producer != NULL, combine}});
}

static hx_value *random_arithmetic(test_context *t, hx_value *x, int axis) {
    static const hx_op BINARY[] = {HX_OP_MIN, HX_OP_MAX, HX_OP_ADD, HX_OP_SUB, HX_OP_MUL};
    static const hx_op ALONG[] = {HX_OP_AMAX, HX_OP_AMIN, HX_OP_SUM, HX_OP_CUMSUM, HX_OP_MEAN, HX_OP_SOFTMAX};
    bool is_bool = x->type.dtype == HX_BOOL;
    int along_count = x->type.dtype == HX_F32 ? 6 : 4;
    if (pick(t, 2)) return hx_along(&t->builder, ALONG[pick(t, is_bool ? 2 : along_count)], x, axis);
    hx_value *y = random_operand(t, x);
    /* Products of integer inputs would soon leave int32. */
    int binary_count = x->type.dtype == HX_F32 ? 5 : 4;
    return hx_binary(&t->builder, BINARY[pick(t, is_bool ? 2 : binary_count)], x, y);
}

static hx_value *random_window_op(test_context *t, hx_value *x) {
    static const hx_op OPS[] = {HX_OP_CONV, HX_OP_CONV_TRANSPOSE, HX_OP_MAX_POOL, HX_OP_AVG_POOL};
    int kind = pick(t, HX_COUNT(OPS));
    bool is_pool = kind >= 2;
    int64_t groups = pick(t, 2) ? 1 : hx_dim(x, -1);
    bool may_dilate = !is_pool && (hx_rank(x) == 4 || groups == 1); /* else it has no form for the NPU */
    hx_attr attr = {.window = {.groups = is_pool ? 0 : groups, .counts_padding = kind == 3 && pick(t, 2)}};
    hx_shape weight = {hx_rank(x), {groups * (1 + pick(t, groups == 1 ? 40 : 2))}};
    weight.dims[weight.rank - 1] = hx_dim(x, -1) / groups;
    for (int i = 0; i < hx_rank(x) - 2; i++) {
        int64_t kernel = 1 + pick(t, HX_MIN(hx_dim(x, i + 1), 5));
        weight.dims[i + 1] = kernel;
        attr.window.kernel[i] = is_pool ? kernel : 0;
        attr.window.stride[i] = 1 + pick(t, 3);
        attr.window.dilation[i] = may_dilate && 2 * kernel <= hx_dim(x, i + 1) && pick(t, 4) == 0 ? 2 : 1;
        attr.window.pad_before[i] = pick(t, kernel / 2 + 1);
        attr.window.pad_after[i] = pick(t, (kernel + 1) / 2);
    }
    hx_value *in[3] = {x, test_random_constant(t, weight)};
    in[2] = test_random_constant(t, HX_SHAPE(weight.dims[0]));
    return hx_emit(&t->builder, OPS[kind], in, is_pool ? 1 : 3, &attr);
}

static hx_value *random_resize(test_context *t, hx_value *x) {
    hx_attr attr = {.resize.mode = pick(t, 3)};
    if (pick(t, 2)) attr.resize.coordinates = attr.resize.mode == HX_NEAREST ? HX_ASYMMETRIC : HX_ALIGN_CORNERS;
    for (int i = 0; i < hx_rank(x) - 2; i++) {
        int64_t length = hx_dim(x, i + 1);
        attr.resize.size[i] = pick(t, 2) ? length * (1 + pick(t, 3)) : 1 + pick(t, 2 * length);
        attr.resize.scale[i] = (float)length / (float)attr.resize.size[i];
    }
    return hx_emit(&t->builder, HX_OP_RESIZE, &x, 1, &attr);
}

static hx_value *random_norm(test_context *t, hx_value *x) {
    hx_op op = HX_OP_LAYER_NORM + pick(t, hx_rank(x) > 2 ? 3 : 2);
    int64_t channels = hx_dim(x, -1);
    hx_attr attr = {.norm.epsilon = 0.01f};
    if (op == HX_OP_GROUP_NORM) attr.norm.groups = 1 + pick(t, channels);
    while (op == HX_OP_GROUP_NORM && channels % attr.norm.groups) attr.norm.groups--;
    hx_value *in[3] = {x, test_random_constant(t, HX_SHAPE(channels))};
    in[2] = test_random_constant(t, HX_SHAPE(channels));
    return hx_emit(&t->builder, op, in, op == HX_OP_RMS_NORM ? 2 : 3, &attr);
}

static hx_value *random_product(test_context *t, hx_value *x) {
    int64_t columns = 1 + pick(t, 40);
    if (hx_rank(x) < 2 || pick(t, 2))
        return hx_linear(&t->builder, x, test_random_constant(t, HX_SHAPE(columns, hx_dim(x, -1))), NULL);
    bool transpose_x = pick(t, 2);
    bool transpose_y = pick(t, 2);
    hx_shape shape = random_broadcast_shape(t, x);
    shape.dims[shape.rank - 1 - transpose_y] = columns;
    shape.dims[shape.rank - 2 + transpose_y] = hx_dim(x, -1 - transpose_x);
    return hx_matmul(&t->builder, x, test_input(t, HX_F32, shape), transpose_x, transpose_y);
}

static hx_value *random_layer(test_context *t, hx_value *x) {
    static const hx_op ACTIVATIONS[] = {HX_OP_GELU, HX_OP_SILU, HX_OP_HARDSWISH, HX_OP_TANH, HX_OP_SIGMOID, HX_OP_ABS};
    switch (pick(t, hx_rank(x) == 4 || hx_rank(x) == 5 ? 7 : 3)) {
    case 0: return hx_unary(&t->builder, ACTIVATIONS[pick(t, HX_COUNT(ACTIVATIONS))], x);
    case 1: return random_norm(t, x);
    case 2: return random_product(t, x);
    case 3: return random_resize(t, x);
    default: return random_window_op(t, x);
    }
}

static hx_value *random_step(test_context *t, hx_value *x) {
    static const hx_dtype DTYPES[] = {HX_F32, HX_F32, HX_I64, HX_I32, HX_BOOL};
    hx_builder *b = &t->builder;
    int axis = pick(t, hx_rank(x));
    if (x->type.dtype == HX_F32 && pick(t, 3) == 0) return random_layer(t, x);
    switch (pick(t, 9)) {
    case 0: return random_permute(t, x);
    case 1: return random_growth(t, x, axis);
    case 2: return random_lookup(t, x, axis);
    case 3: return hx_slice(b, x, axis, hx_dim(x, axis) - 1, (hx_dim(x, axis) + 1) / 2, -1 - pick(t, 2));
    case 4: return hx_rank(x) < HX_MAX_RANK - 1 ? hx_unsqueeze(b, x, axis) : x;
    case 5: {
        hx_value *condition = hx_binary(b, HX_OP_LT, random_operand(t, x), hx_scalar(b, x->type.dtype, 1));
        return hx_where(b, condition, x, random_operand(t, x));
    }
    case 6: return x->type.dtype == HX_F32 ? x : hx_cast(b, x, DTYPES[pick(t, HX_COUNT(DTYPES))]);
    default: return random_arithmetic(t, x, axis);
    }
}

/* Mostly of rank 4, and with any axis the long one: HTP picks its kernels and tiles by the lengths. */
static hx_shape random_shape(test_context *t, int64_t elements) {
    hx_shape shape = {pick(t, 2) ? 4 : 1 + pick(t, HX_MAX_RANK - 1)};
    int first = pick(t, shape.rank);
    for (int i = 0; i < shape.rank; i++) {
        int64_t longest = (int64_t)1 << pick(t, shape.rank > 4 ? 3 : 8);
        longest = HX_MIN(longest, elements);
        int64_t length = longest - pick(t, (longest + 1) / 2) * pick(t, 2);
        shape.dims[(first + i) % shape.rank] = length;
        elements /= length;
    }
    return shape;
}

static hx_value *shrunk(hx_builder *b, hx_value *x, int64_t elements) {
    for (int axis = 0; hx_count(x) > elements; axis = (axis + 1) % hx_rank(x))
        x = hx_slice(b, x, axis, 0, (hx_dim(x, axis) + 1) / 2, 1);
    return x;
}

void test_add_random_chain(test_context *t, hx_builder *b, int steps, int64_t elements) {
    static const hx_dtype DTYPES[] = {HX_F32, HX_F32, HX_F32, HX_I64, HX_BOOL};
    hx_dtype dtype = DTYPES[pick(t, HX_COUNT(DTYPES))];
    hx_value *x = test_input(t, dtype, random_shape(t, elements));
    for (int step = 0; step < steps || !x->producer; step++) x = random_step(t, shrunk(b, x, 2 * elements));
    hx_add_output(b, x);
}
