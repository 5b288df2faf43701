#include "support/op_cases.h"

#include <math.h>
#include <string.h>

#define IMAGE HX_SHAPE(2, 5, 7, 6)
#define VOLUME HX_SHAPE(1, 4, 5, 7, 6)
#define RANK_6 HX_SHAPE(2, 3, 2, 4, 3, 5)

#define ATTR(...) (&(hx_attr){__VA_ARGS__})
/* Adds a node, and makes each of its results an output. */
#define CASE(op, attr, ...) add_case(b, HX_OP_##op, attr, (hx_value *[]){__VA_ARGS__, NULL})

static void add_case(hx_builder *b, hx_op op, const hx_attr *attr, hx_value *const *in) {
    hx_value *out[HX_MAX_RESULTS];
    int input_count = 0;
    while (in[input_count]) input_count++;
    int count = hx_emit_node(b, &(hx_node_spec){op, in, input_count, attr}, out);
    for (int i = 0; i < count; i++) hx_add_output(b, out[i]);
}

static hx_value *floats(test_context *t, hx_shape shape) { return test_input(t, HX_F32, shape); }

static hx_value *scaled(hx_builder *b, hx_value *x, double factor, double offset) {
    return hx_binary_number(b, HX_OP_ADD, hx_binary_number(b, HX_OP_MUL, x, factor), offset);
}

static void unary_cases(test_context *t, hx_builder *b) {
    static const hx_op ANYWHERE[] = {HX_OP_ABS,  HX_OP_EXP,       HX_OP_EXPM1, HX_OP_SIN,     HX_OP_COS,
                                     HX_OP_ATAN, HX_OP_ERF,       HX_OP_TANH,  HX_OP_SIGMOID, HX_OP_GELU,
                                     HX_OP_SILU, HX_OP_HARDSWISH, HX_OP_DETACH};
    static const hx_op POSITIVE[] = {HX_OP_SQRT, HX_OP_RSQRT, HX_OP_LOG, HX_OP_LOG1P};
    hx_value *x = scaled(b, floats(t, IMAGE), 3, 0.5);
    hx_value *positive = scaled(b, floats(t, IMAGE), 2, 2.5);
    for (size_t i = 0; i < HX_COUNT(ANYWHERE); i++) hx_add_output(b, hx_unary(b, ANYWHERE[i], x));
    for (size_t i = 0; i < HX_COUNT(POSITIVE); i++) hx_add_output(b, hx_unary(b, POSITIVE[i], positive));
    CASE(GELU, ATTR(.gelu.approximate = 1), x);
    CASE(CLAMP, ATTR(.clamp = {0, INFINITY}), x);
    CASE(CLAMP, ATTR(.clamp = {-1, 2}), x);
    CASE(CLAMP, ATTR(.clamp = {-INFINITY, 1}), x);
}

static void binary_cases(test_context *t, hx_builder *b) {
    static const hx_op OPS[] = {HX_OP_ADD, HX_OP_SUB, HX_OP_MUL, HX_OP_DIV, HX_OP_MIN, HX_OP_MAX, HX_OP_PRELU};
    static const double EXPONENTS[] = {2, 3, 0.5, -0.5, -1, 1.5};
    hx_value *x = floats(t, IMAGE);
    hx_value *rows = scaled(b, floats(t, HX_SHAPE(5, 1, 6)), 1, 2);
    hx_value *channels = scaled(b, test_random_constant(t, HX_SHAPE(6)), 1, 2);
    for (size_t i = 0; i < HX_COUNT(OPS); i++) {
        hx_add_output(b, hx_binary(b, OPS[i], x, i == 4 || i == 5 ? scaled(b, rows, 1, -2) : rows));
        hx_add_output(b, hx_binary(b, OPS[i], scaled(b, x, 2, 1), channels));
    }
    for (size_t i = 0; i < HX_COUNT(EXPONENTS); i++)
        hx_add_output(b, hx_binary_number(b, HX_OP_POW, rows, EXPONENTS[i]));
    CASE(POW, NULL, rows, x);
    CASE(POW, NULL, hx_f32(b, 2), x);
    CASE(ADD, NULL, floats(t, HX_SCALAR_SHAPE), hx_f32(b, 3));
    CASE(MUL, NULL, floats(t, HX_SHAPE(2, 1, 3, 1, 4, 1)), floats(t, HX_SHAPE(3, 1, 2, 1, 5)));
}

static void stepwise_cases(test_context *t, hx_builder *b) {
    hx_value *x = floats(t, IMAGE);
    hx_value *y = floats(t, HX_SHAPE(7, 1));
    hx_value *wide = hx_binary_number(b, HX_OP_MUL, x, 8);
    hx_value *whole = hx_cast(b, test_input(t, HX_I32, IMAGE), HX_F32);
    CASE(FLOOR, NULL, wide);
    CASE(ROUND, NULL, wide);
    CASE(ROUND, NULL, scaled(b, whole, 1, -1.5));
    hx_add_output(b, scaled(b, hx_unary(b, HX_OP_ROUND, scaled(b, whole, 1, 1025)), 1, -1024));
    CASE(EXP, NULL, scaled(b, whole, -50, 1));
    CASE(REM, NULL, wide, hx_f32(b, -2));
    CASE(REM, NULL, scaled(b, whole, 3, 1), hx_f32(b, 7));
    CASE(DIV, NULL, scaled(b, x, 1e4, 0), scaled(b, y, 1e4, 4e4));
    hx_value *faint = hx_binary_number(b, HX_OP_MUL, test_random_constant(t, HX_SHAPE(64, 64)), 0.002);
    CASE(TANH, NULL, hx_linear(b, floats(t, HX_SHAPE(32, 64)), faint, NULL));
    CASE(ATAN2, NULL, x, y);
    CASE(EQ, NULL, whole, hx_f32(b, 2));
    CASE(LT, NULL, x, y);
    CASE(LE, NULL, whole, hx_f32(b, 1));
    CASE(WHERE, NULL, test_input(t, HX_BOOL, HX_SHAPE(5, 7, 1)), x, y);
    CASE(WHERE, NULL, test_input(t, HX_BOOL, IMAGE), hx_f32(b, 0.5), x);
    for (int axis = 1; axis < 4; axis++) {
        CASE(ARGMAX, ATTR(.select = {axis, axis == 2}), x);
        CASE(TOPK, ATTR(.select = {axis, axis == 2, 3}), x);
    }
    CASE(ARGMAX, ATTR(.select.axis = 3), floats(t, RANK_6));
    CASE(GRID_SAMPLE, ATTR(.sample = {HX_NEAREST, HX_PAD_EDGE, 1}), x,
         scaled(b, hx_cast(b, test_input(t, HX_I32, HX_SHAPE(2, 3, 4, 2)), HX_F32), 0.7, -1));
}

static void integer_cases(test_context *t, hx_builder *b) {
    static const hx_op OPS[] = {HX_OP_ADD, HX_OP_SUB, HX_OP_MUL, HX_OP_DIV, HX_OP_REM,
                                HX_OP_MIN, HX_OP_MAX, HX_OP_EQ,  HX_OP_LT,  HX_OP_LE};
    static const hx_op REDUCTIONS[] = {HX_OP_SUM, HX_OP_AMAX, HX_OP_AMIN, HX_OP_CUMSUM};
    hx_value *small = test_input(t, HX_I32, IMAGE);
    hx_value *x = scaled(b, test_input(t, HX_I64, IMAGE), 5, -7);
    hx_value *y = scaled(b, test_input(t, HX_I64, HX_SHAPE(7, 1)), 2, -3);
    for (size_t i = 0; i < HX_COUNT(OPS); i++) hx_add_output(b, hx_binary(b, OPS[i], x, y));
    for (size_t i = 0; i < HX_COUNT(REDUCTIONS); i++) hx_add_output(b, hx_along(b, REDUCTIONS[i], x, 2));
    CASE(ABS, NULL, x);
    hx_add_output(b, hx_slice(b, x, 1, 0, 2, 2));
    CASE(POW, NULL, small, hx_scalar(b, HX_I32, 3));
    CASE(PROD, ATTR(.reduce.axes = 2), small);
    CASE(MATMUL, ATTR(.matmul.transpose_b = 1), small, test_input(t, HX_I32, HX_SHAPE(3, 6)));
    CASE(PAD, ATTR(.pad = {{0, 1}, {0, 0, 2}, HX_PAD_CONSTANT, 9}), x);
    CASE(PAD, ATTR(.pad = {{0, 2}, {0, 0, 3}, HX_PAD_REFLECT}), x);
    CASE(PERMUTE, ATTR(.permute = {{3, 1, 0, 2}}), x);
    CASE(ARGMAX, ATTR(.select.axis = 1), x);
}

static void bool_and_cast_cases(test_context *t, hx_builder *b) {
    static const hx_op OPS[] = {HX_OP_MIN, HX_OP_MAX, HX_OP_EQ, HX_OP_LT};
    hx_value *p = test_input(t, HX_BOOL, IMAGE);
    hx_value *q = test_input(t, HX_BOOL, HX_SHAPE(5, 1, 6));
    for (size_t i = 0; i < HX_COUNT(OPS); i++) hx_add_output(b, hx_binary(b, OPS[i], p, q));
    hx_add_output(b, hx_not(b, p));
    hx_add_output(b, hx_slice(b, p, 2, 1, 3, 2));
    hx_add_output(b, hx_transpose(b, p, 1, 3));
    hx_add_output(b, hx_expand(b, q, IMAGE));
    hx_add_output(b, hx_pad(b, p, 1, 1, 2, 1));
    CASE(GATHER, ATTR(.index.axis = 1), p, test_input(t, HX_I64, HX_SHAPE(3)));
    CASE(AMAX, ATTR(.reduce.axes = 1), p);
    CASE(WHERE, NULL, q, p, hx_not(b, p));

    static const hx_dtype DTYPES[] = {HX_F32, HX_F16, HX_BOOL, HX_U8, HX_I32, HX_I64};
    for (size_t from = 0; from < HX_COUNT(DTYPES); from++)
        for (size_t to = 0; to < HX_COUNT(DTYPES); to++)
            if (from != to) hx_add_output(b, hx_cast(b, test_input(t, DTYPES[from], HX_SHAPE(5, 7)), DTYPES[to]));
    hx_value *wide = scaled(b, test_input(t, HX_I32, IMAGE), 256, -256);
    hx_add_output(b, hx_cast(b, wide, HX_BOOL));
    hx_add_output(b, hx_cast(b, hx_binary_number(b, HX_OP_ADD, wide, -3), HX_U8));
    hx_add_output(b, hx_cast(b, hx_cast(b, hx_binary_number(b, HX_OP_MUL, floats(t, IMAGE), 8), HX_I32), HX_F32));
}

static void movement_cases(test_context *t, hx_builder *b) {
    hx_value *x = floats(t, IMAGE);
    CASE(RESHAPE, ATTR(.shape = HX_SHAPE(10, 42)), x);
    CASE(PERMUTE, ATTR(.permute = {{2, 0, 3, 1}}), x);
    CASE(EXPAND, ATTR(.shape = IMAGE), floats(t, HX_SHAPE(5, 1, 6)));
    CASE(SLICE, ATTR(.slice = {{1, 1, 0, 2}, {1, 2, 3, 1}, {1, 2, 3, 3}}), x);
    CASE(SLICE, ATTR(.slice = {{0, 4, 5, 0}, {1, -1, -2, 1}, {2, 5, 2, 6}}), x);
    CASE(SPACE_TO_DEPTH, ATTR(.blocks = {{2, 3}}), floats(t, HX_SHAPE(2, 10, 9, 3)));
    CASE(DEPTH_TO_SPACE, ATTR(.blocks = {{3, 2}}), floats(t, HX_SHAPE(2, 5, 7, 12)));
    CASE(CONCAT, ATTR(.axis = 2), x, floats(t, HX_SHAPE(2, 5, 3, 6)), test_random_constant(t, HX_SHAPE(2, 5, 1, 6)));
    for (int mode = HX_PAD_CONSTANT; mode <= HX_PAD_EDGE; mode++) {
        double value = mode == HX_PAD_CONSTANT ? -0.5 : 0;
        CASE(PAD, ATTR(.pad = {{0, 1, 3}, {0, 2, 0}, mode, value}), x);
        CASE(PAD, ATTR(.pad = {{1, 0, 0, 2}, {0, 0, 0, 1}, mode, value}), x);
    }
}

static void high_rank_cases(test_context *t, hx_builder *b) {
    hx_value *x = floats(t, RANK_6);
    CASE(PERMUTE, ATTR(.permute = {{5, 4, 3, 2, 1, 0}}), x);
    CASE(PERMUTE, ATTR(.permute = {{0, 1, 3, 2, 4, 5}}), x);
    CASE(SLICE, ATTR(.slice = {{0, 1, 0, 3, 0, 1}, {1, 1, 1, -1, 1, 2}, {2, 2, 2, 3, 3, 2}}), x);
    CASE(EXPAND, ATTR(.shape = RANK_6), floats(t, HX_SHAPE(3, 1, 4, 1, 5)));
    CASE(CONCAT, ATTR(.axis = 1), x, floats(t, RANK_6));
    CASE(PAD, ATTR(.pad = {{0, 0, 1, 0, 2}, {0, 1}, HX_PAD_REFLECT}), x);
    CASE(GATHER, ATTR(.index.axis = 3), x, test_input(t, HX_I32, HX_SHAPE(2, 3)));
    CASE(SUM, ATTR(.reduce.axes = 0x15), x);
    CASE(SOFTMAX, ATTR(.axis = 3), x);
    CASE(MATMUL, NULL, x, floats(t, HX_SHAPE(3, 1, 4, 5, 2)));
    CASE(LINEAR, NULL, x, test_random_constant(t, HX_SHAPE(7, 5)));
    CASE(RMS_NORM, ATTR(.norm.epsilon = 1e-5f), x, test_random_constant(t, HX_SHAPE(5)));
}

static void index_cases(test_context *t, hx_builder *b) {
    hx_value *x = floats(t, IMAGE);
    hx_value *list = test_input(t, HX_I64, HX_SHAPE(3));
    CASE(GATHER, NULL, test_random_constant(t, HX_SHAPE(9, 6)), test_input(t, HX_I64, HX_SHAPE(2, 5)));
    CASE(GATHER, ATTR(.index.axis = 2), x, test_input(t, HX_I32, HX_SCALAR_SHAPE));
    CASE(GATHER, ATTR(.index = {3, 1}), x, scaled(b, list, 2, -4));
    for (int axis = 1; axis < 4; axis++) {
        hx_shape shape = IMAGE;
        shape.dims[axis] = 3;
        hx_value *updates = floats(t, shape);
        hx_value *positions = test_input(t, HX_I64, shape);
        CASE(GATHER_ELEMENTS, ATTR(.index.axis = axis), x, positions);
        for (int combine = HX_COMBINE_SET; combine <= HX_COMBINE_MUL; combine++) {
            CASE(SCATTER, ATTR(.index = {axis, 0, combine}), x, list, updates);
            CASE(SCATTER_ELEMENTS, ATTR(.index = {axis, 0, combine}), x, positions, updates);
        }
    }
    CASE(SCATTER, NULL, floats(t, HX_SHAPE(5, 7)), list, floats(t, HX_SHAPE(3, 7)));
}

static void reduction_cases(test_context *t, hx_builder *b) {
    static const hx_op OPS[] = {HX_OP_SUM, HX_OP_MEAN, HX_OP_AMAX, HX_OP_AMIN};
    static const int AXES[] = {0x8, 0x6, 0x1, 0xf};
    hx_value *x = scaled(b, floats(t, IMAGE), 1, 0.25);
    for (size_t i = 0; i < HX_COUNT(OPS); i++)
        for (size_t j = 0; j < HX_COUNT(AXES); j++) hx_add_output(b, hx_reduce(b, OPS[i], x, AXES[j]));
    CASE(PROD, ATTR(.reduce.axes = 0x5), scaled(b, x, 0.25, 1));
    for (int axis = 1; axis < 4; axis += 2) {
        CASE(CUMSUM, ATTR(.axis = axis), x);
        CASE(SOFTMAX, ATTR(.axis = axis), scaled(b, x, 3, 0));
        CASE(LOG_SOFTMAX, ATTR(.axis = axis), scaled(b, x, 3, 0));
    }
}

static void norm_cases(test_context *t, hx_builder *b) {
    hx_value *x = floats(t, IMAGE);
    hx_value *scale = test_random_constant(t, HX_SHAPE(6));
    hx_value *bias = test_random_constant(t, HX_SHAPE(6));
    CASE(LAYER_NORM, ATTR(.norm.epsilon = 0.1f), x, scale, bias);
    CASE(LAYER_NORM, ATTR(.norm.epsilon = 1e-5f), floats(t, HX_SHAPE(5, 6)), floats(t, HX_SHAPE(6)),
         floats(t, HX_SHAPE(6)));
    hx_value *sum = hx_add(b, floats(t, HX_SHAPE(2, 16, 64)), floats(t, HX_SHAPE(1, 16, 64)));
    sum = hx_add(b, sum, floats(t, HX_SHAPE(2, 16, 64)));
    CASE(LAYER_NORM, ATTR(.norm.epsilon = 1e-5f), sum, test_random_constant(t, HX_SHAPE(64)),
         test_random_constant(t, HX_SHAPE(64)));
    CASE(RMS_NORM, ATTR(.norm.epsilon = 0.1f), x, scale);
    CASE(RMS_NORM, ATTR(.norm.epsilon = 1e-5f), floats(t, HX_SHAPE(1, 9, 5, 6)), scale);
    CASE(GROUP_NORM, ATTR(.norm = {0.1f, 2}), x, scale, bias);
    CASE(GROUP_NORM, ATTR(.norm = {1e-5f, 6}), floats(t, HX_SHAPE(2, 9, 6)), scale, bias);
    CASE(GROUP_NORM, ATTR(.norm = {1e-5f, 3}), floats(t, VOLUME), scale, bias);
}

static void conv_cases(test_context *t, hx_builder *b) {
    static const hx_window WINDOWS[] = {
        {.stride = {1, 1}, .dilation = {1, 1}, .groups = 1},
        {.stride = {2, 1}, .dilation = {1, 1}, .pad_before = {1, 0}, .pad_after = {0, 2}, .groups = 1},
        {.stride = {1, 1}, .dilation = {1, 2}, .pad_before = {0, 2}, .pad_after = {1, 1}, .groups = 1},
        {.stride = {1, 2}, .dilation = {1, 1}, .pad_before = {1, 1}, .groups = 2},
        {.stride = {2, 2}, .dilation = {1, 1}, .pad_after = {1, 1}, .groups = 6},
    };
    hx_value *x = floats(t, IMAGE);
    hx_value *bias = test_random_constant(t, HX_SHAPE(12));
    for (size_t i = 0; i < HX_COUNT(WINDOWS); i++) {
        hx_value *weight = test_random_constant(t, HX_SHAPE(12, 2, 3, 6 / WINDOWS[i].groups));
        CASE(CONV, ATTR(.window = WINDOWS[i]), x, weight, bias);
        CASE(CONV_TRANSPOSE, ATTR(.window = WINDOWS[i]), x, weight, bias);
    }
    CASE(CONV, ATTR(.window = WINDOWS[4]), x, test_random_constant(t, HX_SHAPE(6, 3, 2, 1)));
    CASE(CONV, ATTR(.window = WINDOWS[1]), x, floats(t, HX_SHAPE(4, 2, 3, 6)), floats(t, HX_SHAPE(4)));
    hx_window wide = {.stride = {1, 1}, .dilation = {5, 6}, .pad_before = {5, 6}, .pad_after = {5, 6}, .groups = 1};
    CASE(CONV, ATTR(.window = wide), x, test_random_constant(t, HX_SHAPE(4, 3, 3, 6)));
    hx_window row = {.stride = {1, 1}, .dilation = {1, 1}, .pad_before = {0, 3}, .pad_after = {0, 3}, .groups = 1};
    CASE(CONV, ATTR(.window = row), floats(t, HX_SHAPE(1, 1, 16, 32)), test_random_constant(t, HX_SHAPE(32, 1, 7, 32)));
    hx_window blind = {.stride = {3, 2}, .dilation = {1, 1}, .pad_before = {4, 3}, .pad_after = {2, 5}, .groups = 1};
    CASE(CONV, ATTR(.window = blind), x, test_random_constant(t, HX_SHAPE(12, 2, 3, 6)), bias);
    hx_window sparse = {.stride = {2, 2}, .dilation = {1, 2}, .pad_before = {0, 1}, .groups = 6};
    CASE(CONV, ATTR(.window = sparse), x, test_random_constant(t, HX_SHAPE(6, 1, 3, 1)));
    CASE(CONV, ATTR(.window = WINDOWS[0]), floats(t, HX_SHAPE(1, 33, 1, 1)),
         test_random_constant(t, HX_SHAPE(12, 1, 1, 1)), bias);
    hx_window longer = {.stride = {2, 3}, .dilation = {1, 1}, .pad_before = {1, 0}, .pad_after = {0, -2}, .groups = 1};
    CASE(CONV_TRANSPOSE, ATTR(.window = longer), x, test_random_constant(t, HX_SHAPE(4, 3, 2, 6)));

    hx_window deep = {.stride = {1, 2, 2}, .dilation = {1, 1, 1}, .pad_before = {1, 0, 1}, .groups = 1};
    hx_value *volume = floats(t, VOLUME);
    CASE(CONV, ATTR(.window = deep), volume, test_random_constant(t, HX_SHAPE(12, 2, 3, 2, 6)), bias);
    CASE(CONV_TRANSPOSE, ATTR(.window = deep), volume, test_random_constant(t, HX_SHAPE(12, 2, 3, 2, 6)), bias);
    deep.groups = 3;
    CASE(CONV, ATTR(.window = deep), volume, test_random_constant(t, HX_SHAPE(12, 2, 3, 2, 2)), bias);
}

static void matrix_cases(test_context *t, hx_builder *b) {
    hx_value *x = floats(t, IMAGE);
    hx_value *weight = test_random_constant(t, HX_SHAPE(9, 6));
    CASE(LINEAR, NULL, x, weight, test_random_constant(t, HX_SHAPE(9)));
    CASE(LINEAR, NULL, floats(t, HX_SHAPE(6)), weight);
    CASE(LINEAR, NULL, x, floats(t, HX_SHAPE(9, 6)), floats(t, HX_SHAPE(9)));
    CASE(LINEAR, NULL, floats(t, HX_SHAPE(1, 5, 128)), test_random_constant(t, HX_SHAPE(40, 128)),
         test_random_constant(t, HX_SHAPE(40)));
    CASE(CONV, ATTR(.window = {.stride = {1, 1}, .dilation = {1, 1}, .groups = 1}), floats(t, HX_SHAPE(1, 3, 5, 128)),
         test_random_constant(t, HX_SHAPE(40, 1, 1, 128)));
    CASE(MATMUL, NULL, x, floats(t, HX_SHAPE(5, 6, 3)));
    CASE(MATMUL, ATTR(.matmul = {1, 0}), x, floats(t, HX_SHAPE(2, 1, 7, 3)));
    CASE(MATMUL, ATTR(.matmul = {0, 1}), x, floats(t, HX_SHAPE(2, 5, 3, 6)));
    CASE(MATMUL, NULL, x, test_random_constant(t, HX_SHAPE(1, 1, 6, 11)));
    CASE(MATMUL, NULL, test_random_constant(t, HX_SHAPE(3, 7)), x);

    hx_value *query = floats(t, HX_SHAPE(2, 4, 5, 8));
    hx_value *key = floats(t, HX_SHAPE(2, 2, 7, 8));
    hx_value *value = floats(t, HX_SHAPE(2, 2, 7, 6));
    /* The last query sees no key at all. */
    hx_value *open = hx_pad(b, test_input(t, HX_BOOL, HX_SHAPE(2, 1, 4, 7)), 2, 0, 1, 0);
    CASE(ATTENTION, ATTR(.attention.scale = 0.7f), query, key, value);
    CASE(ATTENTION, ATTR(.attention = {1, 1}), query, key, value);
    CASE(ATTENTION, ATTR(.attention = {1, 1}), query, key, value,
         hx_where(b, open, hx_f32(b, 0), hx_f32(b, -INFINITY)));
}

static void pool_cases(test_context *t, hx_builder *b) {
    static const hx_window WINDOWS[] = {
        {.kernel = {2, 3}, .stride = {1, 2}, .dilation = {1, 1}},
        {.kernel = {3, 3}, .stride = {2, 2}, .dilation = {1, 1}, .pad_before = {1, 1}, .pad_after = {1, 2}},
        {.kernel = {5, 7}, .stride = {1, 1}, .dilation = {1, 1}},
        {.kernel = {2, 3, 2}, .stride = {2, 1, 3}, .dilation = {1, 1, 1}, .pad_before = {0, 1, 1}},
    };
    hx_value *image = scaled(b, floats(t, IMAGE), 1, -1);
    for (size_t i = 0; i < HX_COUNT(WINDOWS); i++) {
        hx_attr attr = {.window = WINDOWS[i]};
        hx_value *x = WINDOWS[i].kernel[2] ? floats(t, VOLUME) : image;
        CASE(MAX_POOL, &attr, x);
        CASE(AVG_POOL, &attr, x);
        attr.window.counts_padding = 1;
        CASE(AVG_POOL, &attr, x);
    }
    CASE(MAX_POOL, ATTR(.window = {.kernel = {2, 3}, .stride = {1, 1}, .dilation = {3, 2}, .pad_before = {1}}), image);
}

static void pool_index_cases(test_context *t, hx_builder *b) {
    hx_window window = {
        .kernel = {3, 2}, .stride = {2, 1}, .dilation = {1, 2}, .pad_before = {1, 1}, .with_indices = 1};
    CASE(MAX_POOL, ATTR(.window = window), hx_cast(b, test_input(t, HX_I32, IMAGE), HX_F32));
}

static void resampling_cases(test_context *t, hx_builder *b) {
    hx_value *x = floats(t, IMAGE);
    for (int mode = HX_NEAREST; mode <= HX_CUBIC; mode++) {
        int other = mode == HX_NEAREST ? HX_ASYMMETRIC : HX_ALIGN_CORNERS;
        CASE(RESIZE, ATTR(.resize = {mode, HX_HALF_PIXEL, {10, 21}, {0.5f, 7.0f / 21}}), x);
        CASE(RESIZE, ATTR(.resize = {mode, other, {10, 21}, {0.5f, 7.0f / 21}}), x);
        CASE(RESIZE, ATTR(.resize = {mode, HX_HALF_PIXEL, {3, 9}, {5.0f / 3, 7.0f / 9}}), x);
        CASE(RESIZE, ATTR(.resize = {mode, HX_HALF_PIXEL, {7, 10}, {1 / 1.5f, 1 / 1.5f}}), x);
    }
    hx_value *volume = floats(t, VOLUME);
    CASE(RESIZE, ATTR(.resize = {HX_LINEAR, HX_HALF_PIXEL, {8, 5, 3}, {0.5f, 1, 7.0f / 3}}), volume);
    hx_value *grid = scaled(b, floats(t, HX_SHAPE(2, 3, 4, 2)), 1.25, 0);
    for (int padding = HX_PAD_CONSTANT; padding <= HX_PAD_EDGE; padding++)
        for (int aligned = 0; aligned < 2; aligned++)
            CASE(GRID_SAMPLE, ATTR(.sample = {HX_LINEAR, padding, aligned}), x, grid);
}

const test_op_family *test_op_family_at(size_t index) {
    static const test_op_family FAMILIES[] = {
        {"unary", unary_cases, true},
        {"binary", binary_cases, true},
        {"stepwise", stepwise_cases, false},
        {"integers", integer_cases, false},
        {"bools and casts", bool_and_cast_cases, false},
        {"movement", movement_cases, true},
        {"high ranks", high_rank_cases, true},
        {"indices", index_cases, true},
        {"reductions", reduction_cases, true},
        {"norms", norm_cases, true},
        {"convolutions", conv_cases, true},
        {"matrices", matrix_cases, true},
        {"pools", pool_cases, true},
        {"pool indices", pool_index_cases, false},
        {"resampling", resampling_cases, true},
    };
    return index < HX_COUNT(FAMILIES) ? &FAMILIES[index] : NULL;
}

hx_graph *test_build_family(test_context *t, const test_op_family *family) {
    family->add_cases(t, test_build(t));
    return test_finish(t, NULL);
}

typedef struct one_call {
    size_t count, *bytes;
    void *const *inputs;
} one_call;

static hx_status read_call(void *user, size_t index, void *const *inputs, hx_sample_info *out_info, hx_error *error) {
    const one_call *call = user;
    (void)index, (void)error;
    for (size_t i = 0; i < call->count; i++) memcpy(inputs[i], call->inputs[i], call->bytes[i]);
    *out_info = (hx_sample_info){.starts_sequence = true};
    return HX_OK;
}

hx_sample_set test_one_sample(test_context *t, const hx_graph *graph, void *const *inputs) {
    one_call *call = HX_NEW(&t->ir.arena, one_call, 1);
    assert_non_null(call);
    *call = (one_call){graph->input_count, HX_NEW(&t->ir.arena, size_t, graph->input_count), inputs};
    assert_non_null(call->bytes);
    for (size_t i = 0; i < graph->input_count; i++) call->bytes[i] = hx_bytes(graph->inputs[i]);
    return hx_sample_set_of((hx_samples){sizeof(hx_samples), call, 1, read_call});
}
