/* Quantized convolutions, linear layers and matrix products on the CPU, against the reference. */
#include <math.h>
#include <string.h>

#include "support/quantized.h"

typedef struct precision {
    hx_dtype activations;
    int bits;
    const char *kernel;
} precision;

static const precision w8a8 = {HX_U8, 8, "int8_layer"}, w4a8 = {HX_U8, 4, "int8_layer"},
                       w8a16 = {HX_U16, 8, "w8a16_layer"}, w4a16 = {HX_U16, 4, "w4a16_layer"};

static hx_value *random_input(test_context *t, hx_dtype storage, hx_shape shape) {
    return test_encoded_input(t, test_random_encoding(t, storage, 1), shape);
}

/* Narrow enough that some results saturate. */
static const hx_quant *result_encoding(test_context *t, hx_dtype storage, int64_t depth) {
    return test_random_encoding(t, storage, 0.6F * sqrtf((float)depth) + 0.5F);
}

static hx_value *layer(test_context *t, hx_value *x, hx_shape shape, const hx_attr *attr, int bits, int64_t block) {
    hx_value *weight = test_encoded_constant(t, test_weight_encoding(t, shape, bits, block), shape, NULL), *bias = NULL;
    if (test_random_int(t, 0, 3)) {
        bias = test_encoded_constant(t, test_encoding(t, HX_I32, 0x1p-31F, 0), HX_SHAPE(shape.dims[0]), NULL);
    }
    const hx_quant *quant = result_encoding(t, x->type.dtype, hx_shape_span(&shape, 1, shape.rank));
    return test_emit_encoded(t, attr ? HX_OP_CONV : HX_OP_LINEAR, quant, attr, x, weight, bias);
}

static void check_linear(precision p, int64_t rows, int64_t depth, int64_t columns, int64_t block) {
    test_context t;
    test_begin(&t, (uint64_t)(rows * 1000003 + depth * 1009 + columns));
    test_build(&t);
    hx_value *x = random_input(&t, p.activations, HX_SHAPE(rows, depth));
    test_check_quantized(&t, layer(&t, x, HX_SHAPE(columns, depth), NULL, p.bits, block), NULL, p.kernel);
    test_end(&t);
}

static void linear_layers_have_right_tails(void **state) {
    (void)state;
    const precision precisions[] = {w8a8, w4a8, w8a16, w4a16};
    for (size_t p = 0; p < HX_COUNT(precisions); p++) {
        for (int64_t i = 1; i <= 70; i += p ? 3 : 1) check_linear(precisions[p], 1 + i % 13, 1 + i * 11 % 73, i, 0);
    }
}

static void large_layers_span_blocks_and_threads(void **state) {
    (void)state;
    check_linear(w8a8, 203, 40, 150, 0);
    check_linear(w8a8, 67, 4099, 70, 0);
    check_linear(w8a16, 53, 200, 130, 0);
    check_linear(w4a16, 1, 512, 520, 32);
}

static void blocks_have_scales_of_their_own(void **state) {
    (void)state;
    for (int64_t block = 8; block <= 128; block *= 2) {
        check_linear(w4a16, 1 + block % 7, 3 * block, 67, block);
        check_linear(w4a16, 1, 5 * block, 35, block);
        check_linear(w8a16, 7, 2 * block, 9, block);
    }
}

/* Where a byte multiply that saturates at 16 bits, or a sum that overflows, would show. */
static void check_extremes(precision p, int64_t rows, int64_t depth, int weight_value, bool input_is_high) {
    test_context t;
    test_begin(&t, 1);
    test_build(&t);
    int top = p.activations == HX_U8 ? UINT8_MAX : UINT16_MAX;
    const hx_quant *in = test_encoding(&t, p.activations, 1 / (float)top, input_is_high ? 0 : top);
    hx_value *x = test_encoded_input(&t, in, HX_SHAPE(rows, depth));
    hx_shape shape = HX_SHAPE(3, depth);
    void *weights, *data = test_random_data(&t, &x->type);
    hx_value *weight = test_encoded_constant(&t, test_weight_encoding(&t, shape, p.bits, 0), shape, &weights);
    memset(weights, weight_value, hx_bytes(weight));
    memset(data, input_is_high ? 0xff : 0, hx_bytes(x));
    const hx_quant *out = test_encoding(&t, p.activations, (float)depth / 120, top / 2);
    test_check_quantized(&t, test_emit_encoded(&t, HX_OP_LINEAR, out, NULL, x, weight, NULL), &data, p.kernel);
    test_end(&t);
}

static void extreme_values_do_not_saturate_sums(void **state) {
    (void)state;
    for (int i = 0; i < 4; i++) {
        check_extremes(w8a8, 2, 32768, i & 1 ? INT8_MIN : INT8_MAX, i & 2);
        check_extremes(w8a16, 2, 32768, i & 1 ? INT8_MIN : INT8_MAX, i & 2);
        for (int rows = 1; rows <= 2; rows++) check_extremes(w4a16, rows, 32768, i & 1 ? -8 : 7, i & 2);
    }
}

static void layers_beyond_the_kernels_run_in_float(void **state) {
    (void)state;
    check_linear((precision){HX_U8, 8, NULL}, 1, 32769, 2, 0);
    check_linear((precision){HX_U16, 4, NULL}, 3, 24, 5, 12);
    check_linear((precision){HX_U8, 4, NULL}, 3, 32, 5, 16);
}

static void results_far_out_of_range_saturate(void **state) {
    (void)state;
    for (int i = 0; i < 4; i++) {
        test_context t;
        test_begin(&t, 2);
        test_build(&t);
        hx_dtype storage = i & 1 ? HX_U8 : HX_U16;
        hx_shape shape = HX_SHAPE(20, 16);
        hx_value *x = random_input(&t, storage, HX_SHAPE(5, 16));
        hx_value *weight = test_encoded_constant(&t, test_weight_encoding(&t, shape, 8, 0), shape, NULL);
        const hx_quant *out = test_encoding(&t, storage, i & 2 ? 1e-12F : 1e-6F, 100);
        test_check_quantized(&t, test_emit_encoded(&t, HX_OP_LINEAR, out, NULL, x, weight, NULL), NULL, NULL);
        test_end(&t);
    }
}

static void convolutions_of_every_geometry(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 90; seed++) {
        test_context t;
        test_begin(&t, seed);
        test_build(&t);
        precision p = seed % 3 ? w8a8 : seed % 2 ? w8a16 : w4a16;
        int spatial = seed % 5 ? 2 : 3;
        int64_t groups = seed % 4 ? 1 : test_random_int(&t, 2, 3), channels = test_random_int(&t, 2, seed % 7 ? 9 : 40);
        hx_attr attr = {.window.groups = groups};
        hx_shape in = {spatial + 2, {test_random_int(&t, 1, 2)}},
                 weight = {spatial + 2, {groups * test_random_int(&t, 1, 20)}};
        for (int axis = 0; axis < spatial; axis++) {
            hx_window *window = &attr.window;
            weight.dims[1 + axis] = test_random_int(&t, 1, spatial == 2 ? 4 : 2);
            window->stride[axis] = test_random_int(&t, 1, 3);
            window->dilation[axis] = test_random_int(&t, 0, 2) ? 1 : 2;
            window->pad_before[axis] = test_random_int(&t, 0, 3);
            window->pad_after[axis] = test_random_int(&t, 0, 3);
            int64_t span = (weight.dims[1 + axis] - 1) * window->dilation[axis] + 1;
            in.dims[1 + axis] =
                HX_MAX(span - window->pad_before[axis] - window->pad_after[axis], 1) + test_random_int(&t, 0, 6);
        }
        in.dims[spatial + 1] = groups * channels;
        weight.dims[spatial + 1] = channels;
        hx_value *x = random_input(&t, p.activations, in);
        test_check_quantized(&t, layer(&t, x, weight, &attr, p.bits, 0), NULL, p.kernel);
        test_end(&t);
    }
}

static hx_attr same_window(int64_t pad, int64_t groups) {
    return (hx_attr){.window = {.stride = {1, 1}, .dilation = {1, 1}, {pad, pad}, {pad, pad}, groups}};
}

static hx_value *pointwise(test_context *t, hx_op op, hx_value *x, hx_value *y) {
    return test_emit_encoded(t, op, test_random_encoding(t, HX_U8, 4), NULL, x, y, NULL);
}

static void tables_and_a_residual_are_fused(void **state) {
    (void)state;
    for (int64_t groups = 1; groups <= 2; groups++) {
        test_context t;
        test_begin(&t, 3);
        test_build(&t);
        hx_attr attr = same_window(0, groups);
        hx_value *x = random_input(&t, HX_U8, HX_SHAPE(1, 11, 13, 136));
        hx_value *y = pointwise(&t, HX_OP_SILU, layer(&t, x, HX_SHAPE(136, 1, 1, 136 / groups), &attr, 8, 0), NULL);
        y = pointwise(&t, HX_OP_ABS, pointwise(&t, HX_OP_GELU, pointwise(&t, HX_OP_SUB, x, y), NULL), NULL);
        test_check_quantized(&t, y, NULL, "int8_layer");
        test_end(&t);
    }
}

static void convolutions_write_into_a_concatenation(void **state) {
    (void)state;
    test_context t;
    test_begin(&t, 4);
    test_build(&t);
    hx_attr attr = same_window(2, 1);
    attr.window.dilation[0] = attr.window.dilation[1] = 2; /* so that no kernel set uses Winograd */
    const hx_quant *shared = test_random_encoding(&t, HX_U8, 4);
    hx_value *x = random_input(&t, HX_U8, HX_SHAPE(1, 17, 19, 24)), *parts[2];
    for (int i = 0; i < 2; i++) {
        hx_value *y = layer(&t, x, HX_SHAPE(i ? 70 : 24, 3, 3, 24), &attr, 8, 0);
        parts[i] = test_emit_encoded(&t, i ? HX_OP_HARDSWISH : HX_OP_ADD, shared, NULL, y, i ? NULL : x, NULL);
    }
    test_check_quantized(&t, hx_concat(&t.builder, parts, 2, 3), NULL, "int8_layer int8_layer");
    test_end(&t);
}

static hx_value *matmul(test_context *t, hx_value *a, hx_value *b, bool transposed) {
    hx_attr attr = {.matmul.transpose_b = transposed};
    return test_emit_encoded(t, HX_OP_MATMUL, result_encoding(t, a->type.dtype, hx_dim(a, -1)), &attr, a, b, NULL);
}

static void matrix_products_broadcast_and_transpose(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 40; seed++) {
        test_context t;
        test_begin(&t, seed);
        test_build(&t);
        int64_t rows = test_random_int(&t, 1, 14), depth = test_random_int(&t, 1, 70),
                columns = test_random_int(&t, 1, 70);
        bool transposed = seed & 1;
        hx_value *a = random_input(&t, HX_U8, seed & 2 ? HX_SHAPE(2, 1, rows, depth) : HX_SHAPE(rows, depth));
        hx_shape shape = HX_SHAPE(seed & 4 ? 3 : 1, transposed ? columns : depth, transposed ? depth : columns);
        hx_value *b = test_encoded_input(
            &t, test_encoding(&t, HX_U8, 0.005F, (int32_t)(seed % 5 * 255 / 4) + (seed % 5 == 2)), shape);
        test_check_quantized(&t, matmul(&t, a, b, transposed), NULL, "int8_pack int8_matmul");
        test_end(&t);
    }
}

static void attention_reads_its_heads_in_place(void **state) {
    (void)state;
    test_context t;
    test_begin(&t, 5);
    hx_builder *b = test_build(&t);
    hx_value *packed = random_input(&t, HX_U8, HX_SHAPE(69, 3 * 4 * 40)), *heads[3];
    for (int i = 0; i < 3; i++) {
        heads[i] = hx_transpose(b, hx_reshape(b, hx_slice(b, packed, 1, i * 160, 160, 1), HX_SHAPE(69, 4, 40)), 0, 1);
    }
    hx_value *weights = test_emit_encoded(&t, HX_OP_SOFTMAX, test_encoding(&t, HX_U8, 1.0F / 256, 0),
                                          &(hx_attr){.axis = 2}, matmul(&t, heads[0], heads[1], true), NULL, NULL);
    test_check_quantized(&t, matmul(&t, weights, heads[2], false), NULL,
                         "int8_pack int8_matmul int8_softmax int8_pack int8_matmul");
    test_end(&t);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(linear_layers_have_right_tails),
        cmocka_unit_test(large_layers_span_blocks_and_threads),
        cmocka_unit_test(blocks_have_scales_of_their_own),
        cmocka_unit_test(extreme_values_do_not_saturate_sums),
        cmocka_unit_test(layers_beyond_the_kernels_run_in_float),
        cmocka_unit_test(results_far_out_of_range_saturate),
        cmocka_unit_test(convolutions_of_every_geometry),
        cmocka_unit_test(tables_and_a_residual_are_fused),
        cmocka_unit_test(convolutions_write_into_a_concatenation),
        cmocka_unit_test(matrix_products_broadcast_and_transpose),
        cmocka_unit_test(attention_reads_its_heads_in_place),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
