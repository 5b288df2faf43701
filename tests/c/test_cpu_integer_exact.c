/* The 8-bit products that take a short cut and must still be exact: small rows with outliers, and Winograd. */
#include <math.h>
#include <string.h>

#include "cpu/isa.h"
#include "cpu/kernels/int/kernels.h"
#include "support/quantized.h"

/* Values up to `spread` from the zero point, and any byte at all once in `rarity` values. */
static uint8_t *mostly_small(test_context *t, int64_t count, int zero_point, int spread, int rarity) {
    uint8_t *values = hx_arena_alloc(&t->ir.arena, (size_t)count, 1);
    assert_non_null(values);
    for (int64_t i = 0; i < count; i++) {
        int reach = test_random_int(t, 1, rarity) == 1 ? UINT8_MAX : spread;
        values[i] = (uint8_t)test_random_int(t, HX_MAX(zero_point - reach, 0), HX_MIN(zero_point + reach, UINT8_MAX));
    }
    return values;
}

/* Weights of the greatest magnitude are the first to saturate. */
static hx_value *weights(test_context *t, hx_shape shape, int extreme) {
    void *data;
    hx_value *weight = test_encoded_constant(t, test_weight_encoding(t, shape, 8, 0), shape, &data);
    if (extreme) memset(data, extreme, hx_bytes(weight));
    return weight;
}

static void outliers_are_added_exactly(void **state) {
    (void)state;
    const int zero_points[] = {0, 20, 60, 128, 255}, extremes[] = {0, 0, INT8_MIN, INT8_MAX};
    for (int trial = 0; trial < 40; trial++) {
        test_context t;
        test_begin(&t, (uint64_t)trial);
        test_build(&t);
        int zero_point = zero_points[trial % 5], extreme = extremes[trial % 4];
        int64_t rows = test_random_int(&t, 1, 30), depth = test_random_int(&t, 30, 200),
                columns = test_random_int(&t, 40, 90);
        hx_value *x = test_encoded_input(&t, test_encoding(&t, HX_U8, 0.01F, zero_point), HX_SHAPE(rows, depth));
        void *data = mostly_small(&t, rows * depth, zero_point, trial % 3 ? 48 : 64, trial % 7 ? 80 : 20);
        const hx_quant *out = test_encoding(&t, HX_U8, extreme ? (float)depth / 200 : 0.1F, 128);
        hx_value *weight = weights(&t, HX_SHAPE(columns, depth), extreme);
        test_check_quantized(&t, test_emit_encoded(&t, HX_OP_LINEAR, out, NULL, x, weight, NULL), &data, "int8_layer");
        test_end(&t);
    }
}

GRAPH_TEST(rows_are_split_only_if_outliers_are_rare) {
    hx_builder_discard(b);
    enum { ROWS = 24, DEPTH = 128 };
    _Alignas(HX_ALIGNMENT) uint8_t staged[2 * ROWS * DEPTH];
    for (size_t set = 0; hx_cpu_isa_at(set); set++) {
        const hx_integer_kernels *kernels = hx_cpu_isa_at(set)->integers;
        for (int trial = 0; kernels->stage_small_rows && trial < 4; trial++) {
            bool are_rare = trial < 2;
            hx_integer_product product = {.zero_point = trial % 2 * 128};
            hx_byte_rows rows = {staged, mostly_small(t, ROWS * DEPTH, product.zero_point, 48, are_rare ? 80 : 1),
                                 .x_stride = DEPTH, .rows = ROWS, .columns = DEPTH};
            assert_int_equal(kernels->stage_small_rows(&rows, 4, &product), are_rare);
            assert_int_equal(product.in_fours, trial == 0);
        }
    }
}

static hx_value *convolve(test_context *t, hx_value *x, hx_value *weight, const hx_quant *quant, int64_t before,
                          int64_t after) {
    hx_attr attr = {.window = {.stride = {1, 1}, .dilation = {1, 1}, {before, after}, {after, before}, 1}};
    return test_emit_encoded(t, HX_OP_CONV, quant, &attr, x, weight, NULL);
}

static void winograd_has_right_edges_and_tails(void **state) {
    (void)state;
    const int64_t cases[][5] = {/* images, height, width, channels, columns */
                                {1, 16, 15, 64, 64},
                                {2, 11, 24, 60, 63},
                                {1, 8, 16, 132, 57}};
    for (size_t i = 0; i < HX_COUNT(cases); i++) {
        const int64_t *c = cases[i];
        test_context t;
        test_begin(&t, i);
        test_build(&t);
        hx_value *x = test_encoded_input(&t, test_random_encoding(&t, HX_U8, 1), HX_SHAPE(c[0], c[1], c[2], c[3]));
        const hx_quant *quant = test_random_encoding(&t, HX_U8, 2 * sqrtf((float)c[3]));
        hx_value *y =
            convolve(&t, x, weights(&t, HX_SHAPE(c[4], 3, 3, c[3]), 0), quant, i == 2 ? 0 : 1, i == 2 ? 2 : 1);
        if (i < 2) {
            hx_value *other = test_encoded_input(&t, quant, y->type.shape);
            y = test_emit_encoded(&t, HX_OP_ADD, quant, NULL, y, other, NULL);
            y = test_emit_encoded(&t, HX_OP_HARDSWISH, quant, NULL, y, NULL, NULL);
        }
        test_check_quantized(&t, y, NULL, "int8_winograd");
        test_end(&t);
    }
}

/* The largest sums, far beyond 2^26 over all the channels, and the largest points of both transforms. */
static void winograd_is_exact_at_the_extremes(void **state) {
    (void)state;
    enum { SIDE = 8, CHANNELS = 256 };
    for (int trial = 0; trial < 3; trial++) {
        test_context t;
        test_begin(&t, 1);
        test_build(&t);
        hx_value *x = test_encoded_input(&t, test_encoding(&t, HX_U8, 1 / 255.0F, trial == 1 ? 0 : 255),
                                         HX_SHAPE(1, SIDE, 2 * SIDE, CHANNELS));
        uint8_t *data = test_random_data(&t, &x->type);
        for (int64_t i = 0; i < hx_count(x); i++) {
            int64_t pixel = i / CHANNELS;
            data[i] = trial == 1 || (trial == 2 && (pixel / 2 + pixel / (4 * SIDE)) % 2) ? UINT8_MAX : 0;
        }
        hx_value *weight = weights(&t, HX_SHAPE(64, 3, 3, CHANNELS), trial == 1 ? INT8_MAX : INT8_MIN);
        test_check_quantized(&t, convolve(&t, x, weight, test_encoding(&t, HX_U8, 14, 3), 1, 1), (void *[]){data},
                             "int8_winograd");
        test_end(&t);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(outliers_are_added_exactly), cmocka_unit_test(rows_are_split_only_if_outliers_are_rare),
        cmocka_unit_test(winograd_has_right_edges_and_tails), cmocka_unit_test(winograd_is_exact_at_the_extremes)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
