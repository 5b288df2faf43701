/* Quantized nodes that are rewritten at load so that they stay in integers. */
#include <string.h>

#include "base/sqnr.h"
#include "support/cpu_check.h"
#include "support/quantized.h"

/* Checks the graph that ends in `y`, and that its steps include `kernel` and no conversion to float32. */
static void check_integer_steps(test_context *t, hx_value *y, const char *kernel, double min_db) {
    test_kernel_names used = test_check_cpu(t, test_finish(t, y), NULL, min_db);
    if (!strstr(used.text, kernel) || strstr(used.text, "quantize") || strstr(used.text, "reference"))
        fail_msg("the steps are %s", used.text);
}

GRAPH_TEST(a_transposed_convolution_is_a_convolution_of_its_phases) {
    hx_builder_discard(b);
    const int64_t windows[][2] = {{2, 2}, {4, 2}, {3, 1}, {3, 3}, {5, 2}, {1, 1}, {3, 2}}; /* kernel and stride */
    for (int trial = 0; trial < 42; trial++) {
        test_build(t);
        int spatial = trial % 3 ? 2 : 3;
        hx_dtype storage = trial % 4 ? HX_U8 : HX_U16;
        hx_attr attr = {.window.groups = 1};
        hx_shape in = {spatial + 2, {test_random_int(t, 1, 2)}}, shape = {spatial + 2, {test_random_int(t, 1, 9)}};
        for (int i = 0; i < spatial; i++) {
            const int64_t *window = windows[i == 2 ? 0 : (trial + 3 * i) % 7];
            in.dims[1 + i] = test_random_int(t, 4, 6);
            shape.dims[1 + i] = window[0];
            attr.window.stride[i] = window[1];
            attr.window.dilation[i] = 1;
            attr.window.pad_before[i] = test_random_int(t, 0, 2);
            attr.window.pad_after[i] = test_random_int(t, 1 - window[1], 1);
        }
        in.dims[spatial + 1] = shape.dims[spatial + 1] = test_random_int(t, 1, 12);
        hx_value *x = test_encoded_input(t, test_random_encoding(t, storage, 1), in);
        hx_value *weight = test_encoded_constant(t, test_weight_encoding(t, shape, 8, 0), shape, NULL), *bias = NULL;
        if (trial % 5)
            bias = test_encoded_constant(t, test_encoding(t, HX_I32, 0x1p-31F, 0), HX_SHAPE(shape.dims[0]), NULL);
        const hx_quant *quant = test_random_encoding(t, storage, 3);
        check_integer_steps(t, test_emit_encoded(t, HX_OP_CONV_TRANSPOSE, quant, &attr, x, weight, bias), "_layer", 50);
    }
}

GRAPH_TEST(a_nearest_resize_only_moves_integers) {
    hx_builder_discard(b);
    for (int trial = 0; trial < 4; trial++) {
        test_build(t);
        const hx_quant *quant = test_random_encoding(t, trial % 2 ? HX_U8 : HX_U16, 1);
        hx_value *x = test_encoded_input(t, quant, trial < 2 ? HX_SHAPE(2, 5, 7, 3) : HX_SHAPE(1, 4, 9, 6, 16));
        hx_attr attr = {.resize = {.mode = HX_NEAREST, .size = {10, 4, trial < 2 ? 0 : 11}}};
        for (int i = 0; i < hx_rank(x) - 2; i++)
            attr.resize.scale[i] = (float)hx_dim(x, 1 + i) / (float)attr.resize.size[i];
        check_integer_steps(t, test_emit_encoded(t, HX_OP_RESIZE, quant, &attr, x, NULL, NULL), "gather", HX_EXACT_DB);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_transposed_convolution_is_a_convolution_of_its_phases),
                                       cmocka_unit_test(a_nearest_resize_only_moves_integers)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
