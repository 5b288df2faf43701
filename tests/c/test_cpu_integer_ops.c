/* The quantized ops other than products on the CPU, against the reference. */
#include <math.h>

#include "support/quantized.h"

static hx_value *random_input(test_context *t, hx_dtype storage, hx_shape shape) {
    return test_encoded_input(t, test_random_encoding(t, storage, 2), shape);
}

static hx_value *emit(test_context *t, hx_op op, const hx_attr *attr, hx_value *x, hx_value *y) {
    return test_emit_encoded(t, op, test_random_encoding(t, x->type.dtype, 2), attr, x, y, NULL);
}

/* Runs `check` on a new graph for each seed. */
static void for_seeds(uint64_t count, void (*check)(test_context *t, uint64_t seed)) {
    for (uint64_t seed = 0; seed < count; seed++) {
        test_context t;
        test_begin(&t, seed);
        test_build(&t);
        check(&t, seed);
        test_end(&t);
    }
}

#define SEEDED_TEST(name, count)                             \
    static void name##_case(test_context *t, uint64_t seed); \
    static void name(void **state) {                         \
        (void)state;                                         \
        for_seeds(count, name##_case);                       \
    }                                                        \
    static void name##_case(test_context *t, uint64_t seed)

/* The last seeds of a test get sizes that threads share. */
static int64_t some_length(test_context *t, uint64_t seed, uint64_t large_from) {
    return seed < large_from ? test_random_int(t, 1, 140) : test_random_int(t, 80000, 90000);
}

SEEDED_TEST(casts_equal_the_reference, 44) {
    hx_dtype storage = seed & 1 ? HX_U8 : HX_U16;
    int64_t count = some_length(t, seed, 42);
    hx_value *x = test_input(t, HX_F32, HX_SHAPE(count));
    float *data = test_random_data(t, &x->type);
    const float specials[] = {NAN, INFINITY, -INFINITY, 3e38F, -3e38F, -0.0F, 0x1p-8F, 0x3p-8F, -0x5p-8F, 1e-44F};
    for (size_t i = 0; i < HX_COUNT(specials); i++) data[test_random_int(t, 0, count - 1)] = specials[i];
    hx_value *y = hx_encode(&t->builder, x,
                            seed & 2 ? test_encoding(t, storage, 0x1p-7F, 77) : test_random_encoding(t, storage, 0.8F));
    const char *kernels = "round";
    if (seed % 3) {
        y = hx_encode(&t->builder, y, test_random_encoding(t, seed & 1 ? HX_U16 : HX_U8, 0.7F));
        kernels = "quantize quantize dequantize";
    }
    test_check_quantized(t, hx_cast(&t->builder, y, HX_F32), (void *[]){data}, kernels);
}

SEEDED_TEST(images_are_quantized_channels_last, 12) {
    hx_shape shape =
        HX_SHAPE(2, 2 + (int64_t)seed % 3, test_random_int(t, 2, 9), seed < 10 ? test_random_int(t, 1, 40) : 3001);
    hx_value *y =
        hx_encode(&t->builder, test_input(t, HX_F32, shape), test_random_encoding(t, seed & 1 ? HX_U8 : HX_U16, 0.8F));
    test_check_quantized(t, hx_move_axis(&t->builder, y, 1, 3), NULL, "quantize_image");
}

SEEDED_TEST(a_chain_of_unary_ops_is_one_table, 22) {
    const hx_op ops[] = {HX_OP_SIGMOID,   HX_OP_TANH, HX_OP_GELU, HX_OP_SILU,
                         HX_OP_HARDSWISH, HX_OP_EXP,  HX_OP_LOG,  HX_OP_RSQRT};
    hx_value *y = random_input(t, HX_U8, HX_SHAPE(some_length(t, seed, 21)));
    y = emit(t, seed & 1 ? HX_OP_MUL : ops[seed / 2 % HX_COUNT(ops)], NULL, y, seed & 1 ? y : NULL);
    y = emit(t, HX_OP_SUB, NULL, test_encoded_constant(t, test_random_encoding(t, HX_U8, 1), HX_SCALAR_SHAPE, NULL), y);
    y = emit(t, HX_OP_CLAMP, &(hx_attr){.clamp = {-1, 1.5F}}, y, NULL);
    test_check_quantized(t, hx_encode(&t->builder, y, test_random_encoding(t, HX_U8, 1)), NULL, "int8_table");
}

static const hx_op arithmetic[] = {HX_OP_ADD, HX_OP_SUB, HX_OP_MUL};

SEEDED_TEST(a_pointwise_node_on_16_bits_is_one_step, 30) {
    int64_t columns = test_random_int(t, 32, 700), rows = seed < 28 ? test_random_int(t, 1, 5) : 200;
    const hx_shape shapes[] = {HX_SHAPE(2, rows, columns), HX_SHAPE(1, rows, columns), HX_SHAPE(columns), HX_SHAPE(1)};
    hx_value *in[] = {random_input(t, HX_U16, shapes[0]), random_input(t, HX_U16, shapes[seed % 4])};
    hx_value *y = test_emit_encoded(t, arithmetic[seed % 3], test_random_encoding(t, HX_U16, 2), NULL, in[seed / 4 % 2],
                                    in[1 - seed / 4 % 2], NULL);
    y = test_emit_encoded(t, HX_OP_SILU, test_random_encoding(t, HX_U16, 2), NULL, y, NULL, NULL);
    test_check_quantized(t, y, NULL, "int16_map int16_map");
}

SEEDED_TEST(sums_and_products_of_equal_shapes, 33) {
    hx_shape shape = HX_SHAPE(some_length(t, seed, 30) + 1);
    hx_value *x = random_input(t, HX_U8, shape), *y = random_input(t, HX_U8, shape);
    if (seed & 1) y = emit(t, HX_OP_TANH, NULL, y, NULL);
    test_check_quantized(t, emit(t, arithmetic[seed % 3], NULL, x, y), NULL, "int8_combine");
}

SEEDED_TEST(sums_and_products_that_broadcast, 26) {
    int64_t columns = test_random_int(t, 2, 140), rows = seed < 24 ? 3 : 401;
    const hx_shape others[] = {HX_SHAPE(columns), HX_SHAPE(2, 1, 1, columns), HX_SHAPE(3, 1, columns),
                               HX_SHAPE(2, 1, rows, columns)};
    hx_value *x = random_input(t, HX_U8, HX_SHAPE(2, 3, rows, columns)),
             *y = random_input(t, HX_U8, others[seed / 2 % 4]);
    test_check_quantized(t, emit(t, arithmetic[seed % 3], NULL, seed & 1 ? x : y, seed & 1 ? y : x), NULL,
                         "int8_broadcast");
}

static hx_value *windowed_input(test_context *t, uint64_t seed, hx_window *window) {
    static const int64_t channels[] = {1, 3, 8, 16, 24, 32, 63, 64, 65, 96, 144};
    hx_shape shape = HX_SHAPE(test_random_int(t, 1, 2), 0, 0, channels[seed % HX_COUNT(channels)]);
    for (int axis = 0; axis < 2; axis++) {
        bool is_usual = seed % 2;
        window->kernel[axis] = is_usual ? 3 + (int64_t)seed / 2 % 3 * 2 : test_random_int(t, 1, 5);
        window->stride[axis] = is_usual ? 1 + (seed % 8 == 1) : test_random_int(t, 1, 3);
        window->dilation[axis] = is_usual ? 1 : test_random_int(t, 1, 2);
        window->pad_before[axis] = test_random_int(t, 0, window->kernel[axis] / 2);
        window->pad_after[axis] = test_random_int(t, 0, window->kernel[axis] / 2);
        shape.dims[1 + axis] =
            (window->kernel[axis] - 1) * window->dilation[axis] + test_random_int(t, 1, seed % 5 ? 9 : 25);
    }
    return random_input(t, HX_U8, shape);
}

SEEDED_TEST(depthwise_convolutions, 66) {
    hx_attr attr = {0};
    hx_value *x = windowed_input(t, seed, &attr.window);
    hx_shape shape = HX_SHAPE(hx_dim(x, 3), attr.window.kernel[0], attr.window.kernel[1], 1);
    attr.window.kernel[0] = attr.window.kernel[1] = 0;
    attr.window.groups = hx_dim(x, 3);
    hx_value *weight = test_encoded_constant(t, test_weight_encoding(t, shape, 8, 0), shape, NULL);
    hx_value *bias = test_encoded_constant(t, test_encoding(t, HX_I32, 0x1p-31F, 0), HX_SHAPE(shape.dims[0]), NULL);
    hx_value *y = test_emit_encoded(t, HX_OP_CONV, test_random_encoding(t, HX_U8, 4), &attr, x, weight, bias);
    if (seed % 3 == 0)
        y = emit(t, HX_OP_ADD, NULL, emit(t, HX_OP_SILU, NULL, y, NULL), random_input(t, HX_U8, y->type.shape));
    test_check_quantized(t, y, NULL, "int8_depthwise");
}

SEEDED_TEST(pools, 44) {
    hx_attr attr = {0};
    hx_value *x = windowed_input(t, seed, &attr.window);
    attr.window.counts_padding = seed % 4 < 2;
    hx_value *y = attr.window.counts_padding
                      ? emit(t, HX_OP_AVG_POOL, &attr, x, NULL)
                      : test_emit_encoded(t, HX_OP_MAX_POOL, x->type.quant, &attr, x, NULL, NULL);
    test_check_quantized(t, y, NULL, "int8_pool");
}

SEEDED_TEST(sums_and_means_over_pixels, 21) {
    hx_shape shape =
        HX_SHAPE(2, seed < 20 ? test_random_int(t, 2, 9) : 900, 3, test_random_int(t, seed < 20 ? 2 : 130, 140));
    hx_attr attr = {.reduce.axes = seed & 2 ? 2 : 6};
    test_check_quantized(t, emit(t, seed & 1 ? HX_OP_SUM : HX_OP_MEAN, &attr, random_input(t, HX_U8, shape), NULL),
                         NULL, "int8_sum");
}

SEEDED_TEST(norms, 20) {
    hx_dtype storage = seed & 1 ? HX_U8 : HX_U16;
    hx_shape channels = HX_SHAPE(test_random_int(t, 2, 200));
    hx_value *x = random_input(t, storage, HX_SHAPE(seed < 16 ? 3 : 300, channels.dims[0]));
    hx_value *scale = test_encoded_constant(t, test_random_encoding(t, storage, 1), channels, NULL);
    hx_value *bias = seed & 2 ? test_encoded_constant(t, test_encoding(t, HX_I32, 0x1p-31F, 0), channels, NULL) : NULL;
    hx_value *y = test_emit_encoded(t, bias ? HX_OP_LAYER_NORM : HX_OP_RMS_NORM, test_random_encoding(t, storage, 2),
                                    &(hx_attr){.norm.epsilon = 1e-5F}, x, scale, bias);
    test_check_quantized(t, y, NULL, storage == HX_U8 ? "int8_norm" : "quantized_norm");
}

/* A variance that came from sums of floats would be lost here. */
SEEDED_TEST(norms_of_nearly_constant_rows, 2) {
    hx_shape channels = HX_SHAPE(seed ? 32768 : 100);
    hx_value *x = test_encoded_input(t, test_encoding(t, HX_U8, 0.125F, 0), HX_SHAPE(3, channels.dims[0]));
    uint8_t *data = test_random_data(t, &x->type);
    for (int64_t i = 0; i < hx_count(x); i++) data[i] = i < channels.dims[0] ? UINT8_MAX : UINT8_MAX - (data[i] < 16);
    hx_value *y =
        test_emit_encoded(t, HX_OP_LAYER_NORM, test_random_encoding(t, HX_U8, 2), &(hx_attr){.norm.epsilon = 1e-12F}, x,
                          test_random_constant(t, channels), test_random_constant(t, channels));
    test_check_quantized(t, y, (void *[]){data}, "int8_norm");
}

SEEDED_TEST(softmax, 28) {
    hx_dtype storage = seed & 1 ? HX_U8 : HX_U16;
    int top = storage == HX_U8 ? UINT8_MAX : UINT16_MAX;
    hx_shape shape = HX_SHAPE(seed < 24 ? 3 : 300, test_random_int(t, 2, 200));
    hx_value *x = test_encoded_input(t, test_random_encoding(t, storage, seed & 4 ? 2 : 300), shape);
    const hx_quant *out =
        seed & 2 ? test_encoding(t, storage, 8 / (float)top, top) : test_encoding(t, storage, 0.97F / (float)top, 0);
    hx_value *y =
        test_emit_encoded(t, seed & 2 ? HX_OP_LOG_SOFTMAX : HX_OP_SOFTMAX, out, &(hx_attr){.axis = 1}, x, NULL, NULL);
    test_check_quantized(t, y, NULL, seed % 4 == 1 ? "int8_softmax" : "quantized_softmax");
}

SEEDED_TEST(other_nodes_run_on_the_float_kernels, 2) {
    hx_dtype storage = seed ? HX_U8 : HX_U16;
    hx_value *x = random_input(t, storage, HX_SHAPE(2, 9, 9, 20));
    hx_attr pool = {.window = {{3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}}};
    hx_value *y = emit(t, HX_OP_MAX, NULL, emit(t, HX_OP_AVG_POOL, &pool, x, NULL), x);
    y = emit(t, HX_OP_DIV, NULL, y,
             test_encoded_constant(t, test_encoding(t, storage, seed ? 0.01F : 4e-5F, 0), HX_SHAPE(20), NULL));
    y = emit(t, HX_OP_MUL, NULL, y, emit(t, HX_OP_MEAN, &(hx_attr){.reduce.axes = 8}, y, NULL));
    y = emit(t, HX_OP_MATMUL, &(hx_attr){.matmul.transpose_a = 1}, y, x);
    test_check_quantized(t, y, NULL, NULL);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(casts_equal_the_reference),
        cmocka_unit_test(images_are_quantized_channels_last),
        cmocka_unit_test(a_chain_of_unary_ops_is_one_table),
        cmocka_unit_test(a_pointwise_node_on_16_bits_is_one_step),
        cmocka_unit_test(sums_and_products_of_equal_shapes),
        cmocka_unit_test(sums_and_products_that_broadcast),
        cmocka_unit_test(depthwise_convolutions),
        cmocka_unit_test(pools),
        cmocka_unit_test(sums_and_means_over_pixels),
        cmocka_unit_test(norms),
        cmocka_unit_test(norms_of_nearly_constant_rows),
        cmocka_unit_test(softmax),
        cmocka_unit_test(other_nodes_run_on_the_float_kernels),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
