/* Convolutions, pools and thin products of unusual shapes against the reference, in every kernel set. */
#include <math.h>
#include <string.h>

#include "support/cpu_check.h"
#include "support/pick.h"

#define CLOSE_DB 110
#define WINOGRAD_DB 105
#define DOUBLE_DB 250
#define EXACT_DB 999

static hx_value *operand(test_context *t, hx_shape shape) {
    return pick(t, 0, 2) ? test_random_constant(t, shape) : test_input(t, HX_F32, shape);
}

/* One spatial axis of a layer. A dilation or stride of 0 means 1. */
typedef struct axis_case {
    int64_t length, kernel, stride, dilation;
} axis_case;

typedef struct layer_case {
    int64_t images, groups, inputs, outputs; /* the channels are those of one group */
    axis_case axes[HX_MAX_SPATIAL];          /* up to the first of length 0; a lone axis is the width */
} layer_case;

typedef struct layer_options {
    bool planar_input, planar_output, with_indices, has_specials;
} layer_options;

static hx_value *emit_layer(test_context *t, hx_op op, const layer_case *layer, layer_options options) {
    hx_builder *b = &t->builder;
    const bool is_pool = op == HX_OP_MAX_POOL || op == HX_OP_AVG_POOL;
    hx_attr attr = {.window = {.groups = is_pool ? 0 : layer->groups,
                               .counts_padding = op == HX_OP_AVG_POOL && coin(t),
                               .with_indices = options.with_indices}};
    hx_shape image = {1, {layer->images}}, filter = {1, {layer->groups * layer->outputs}};
    if (options.planar_input) image.dims[image.rank++] = layer->groups * layer->inputs;
    const axis_case line[HX_MAX_SPATIAL] = {{1, 1}, layer->axes[0]}, *axes = layer->axes[1].length ? layer->axes : line;
    for (int i = 0; i < HX_MAX_SPATIAL && axes[i].length; i++) {
        const axis_case *axis = &axes[i];
        const int64_t dilation = HX_MAX(axis->dilation, 1), reach = (axis->kernel - 1) * dilation;
        attr.window.kernel[i] = is_pool ? axis->kernel : 0;
        attr.window.stride[i] = HX_MAX(axis->stride, 1);
        attr.window.dilation[i] = dilation;
        attr.window.pad_before[i] = pick(t, reach / 3, reach / 2);
        attr.window.pad_after[i] =
            op == HX_OP_CONV_TRANSPOSE ? pick(t, -1, reach / 2) : reach - attr.window.pad_before[i];
        image.dims[image.rank++] = axis->length;
        filter.dims[filter.rank++] = axis->kernel;
    }
    if (!options.planar_input) image.dims[image.rank++] = layer->groups * layer->inputs;
    filter.dims[filter.rank++] = layer->inputs;
    hx_value *x = test_input(t, HX_F32, image),
             *in[3] = {options.planar_input ? hx_move_axis(b, x, 1, image.rank - 1) : x};
    if (!is_pool) in[1] = operand(t, filter), in[2] = operand(t, HX_SHAPE(filter.dims[0]));
    hx_value *out[HX_MAX_RESULTS];
    hx_emit_node(b, &(hx_node_spec){op, in, is_pool ? 1 : (int)pick(t, 2, 3), &attr}, out);
    if (options.with_indices) hx_add_output(b, out[1]);
    return out[0];
}

/* Returns whether the best kernel set used `kernel`. */
static bool check_layer(test_context *t, hx_op op, const layer_case *layer, layer_options options, double min_db,
                        const char *kernel) {
    hx_builder *b = test_build(t);
    hx_value *y = emit_layer(t, op, layer, options);
    if (!options.planar_output && coin(t)) y = hx_add(b, y, test_input(t, HX_F32, y->type.shape));
    if (coin(t)) y = hx_clamp(b, y, -2, INFINITY);
    if (!options.planar_output && coin(t)) y = hx_sub(b, test_input(t, HX_F32, y->type.shape), y);
    hx_graph *graph = test_finish(t, options.planar_output ? hx_move_axis(b, y, hx_rank(y) - 1, 1) : y);
    void **inputs = test_random_inputs(t, graph);
    const float specials[] = {INFINITY, -INFINITY, NAN, NAN};
    for (size_t i = 0; options.has_specials && i < HX_COUNT(specials); i++)
        ((float *)inputs[0])[pick(t, 0, hx_count(graph->inputs[0]) - 1)] = specials[i];
    for (int64_t i = 0; options.with_indices && i < hx_count(graph->inputs[0]); i++) /* so that there are ties */
        ((float *)inputs[0])[i] = roundf(((float *)inputs[0])[i] * 3);
    const test_kernel_names used = test_check_cpu(t, graph, inputs, min_db);
    assert_null(strstr(used.text, "reference"));
    return strstr(used.text, kernel) != NULL;
}

static layer_case random_layer(test_context *t, int axes) {
    layer_case layer = {pick(t, 1, 2), 1, 1, 1};
    for (int i = 0; i < axes; i++) {
        const int64_t longest = i < axes - 1 ? 24 / axes : axes == 1 ? 600 : 80 / axes;
        layer.axes[i] = (axis_case){pick(t, 1, longest), pick(t, 1, axes == 1 ? 12 : 6 - axes),
                                    coin(t) ? 1 : pick(t, 2, 3), pick(t, 0, 2) ? 1 : pick(t, 2, 4)};
    }
    return layer;
}

static layer_options random_options(test_context *t) {
    return (layer_options){coin(t), coin(t), .has_specials = coin(t)};
}

GRAPH_TEST(test_few_channels_in_a_group) {
    (void)b;
    int planar = 0, transposed = 0;
    for (int trial = 0; trial < 120; trial++) {
        layer_case layer = random_layer(t, 1 + trial % 3);
        layer.groups = coin(t) ? pick(t, 1, 3) : pick(t, 4, 20);
        layer.inputs = coin(t) ? 1 : pick(t, 1, 32 / layer.groups + 1);
        layer.outputs = coin(t) ? 1 : pick(t, 1, 20 / layer.groups + 1);
        const hx_op op = trial % 2 ? HX_OP_CONV : HX_OP_CONV_TRANSPOSE;
        *(op == HX_OP_CONV ? &planar : &transposed) +=
            check_layer(t, op, &layer, random_options(t), CLOSE_DB, "planar");
    }
    assert_true(planar >= 15 && transposed >= 30);
}

GRAPH_TEST(test_long_filters_and_many_blocks) {
    (void)b;
    const layer_case layers[] = {
        {1, 1, 1, 1, {{900, 700}}}, {1, 1, 30, 3, {{30, 3}, {70, 3}}}, {1, 2, 1, 1, {{70, 3}, {130, 5, 2}}}};
    for (size_t i = 0; i < HX_COUNT(layers); i++)
        assert_true(check_layer(t, HX_OP_CONV, &layers[i], (layer_options){true, i == 2}, CLOSE_DB, "planar"));
}

GRAPH_TEST(test_separable_pools_and_joined_phases) {
    (void)b;
    const layer_case pools[] = {{2, 1, 1, 1, {{40, 9}, {70, 5}}}, {1, 2, 1, 1, {{4, 2}, {9, 3, 1, 2}, {30, 2}}}};
    for (int i = 0; i < 4; i++) {
        const layer_options options = {true, true, .has_specials = true};
        assert_true(check_layer(t, HX_OP_MAX_POOL, &pools[i % 2], options, EXACT_DB, "planar"));
        check_layer(t, HX_OP_AVG_POOL, &pools[i % 2], options, CLOSE_DB, "planar");
    }
    for (int trial = 0; trial < 16; trial++) { /* the padding is a multiple of the stride in many of these */
        const int64_t stride = 2 + trial % 2;
        const layer_case layer = {1, pick(t, 1, 3), 5, 1, {{3, 2, 2}, {50, stride * pick(t, 1, 4), stride}}};
        assert_true(check_layer(t, HX_OP_CONV_TRANSPOSE, &layer, random_options(t), CLOSE_DB, "planar"));
    }
}

GRAPH_TEST(test_patches_that_are_not_gathered) {
    (void)b;
    const layer_case layers[] = {{2, 1, 20, 48, {{900, 2, 2}}}, {2, 1, 3, 48, {{4, 3, 2}, {6, 3}, {50, 5, 2}}}};
    for (int i = 0; i < 4; i++)
        assert_true(check_layer(t, HX_OP_CONV, &layers[i % 2], (layer_options){i == 3, .has_specials = true}, CLOSE_DB,
                                "conv"));
}

GRAPH_TEST(test_depthwise_with_channels_last) {
    (void)b;
    int depthwise = 0;
    for (int trial = 0; trial < 30; trial++) {
        layer_case layer = random_layer(t, 1 + trial % 3);
        layer.groups = pick(t, 16, 35);
        depthwise +=
            check_layer(t, HX_OP_CONV, &layer, (layer_options){.has_specials = coin(t)}, CLOSE_DB, "depthwise");
    }
    assert_true(depthwise >= 20);
}

GRAPH_TEST(test_dense_transposed_convolutions) {
    (void)b;
    int dense = 0;
    for (int trial = 0; trial < 24; trial++) {
        layer_case layer = random_layer(t, 1 + trial % 3);
        for (int i = 0; i <= trial % 3; i++)
            layer.axes[i].length = trial % 8 ? hx_ceil_div(layer.axes[i].length, 3) : 1;
        layer.inputs = pick(t, 1, 20);
        layer.outputs = trial == 8 ? 300 : pick(t, 14, 40);
        dense += check_layer(t, HX_OP_CONV_TRANSPOSE, &layer, (layer_options){.has_specials = coin(t)}, CLOSE_DB,
                             "conv_transpose");
    }
    assert_true(dense >= 15);
}

GRAPH_TEST(test_pools_of_any_rank) {
    (void)b;
    int planar = 0;
    for (int trial = 0; trial < 72; trial++) {
        layer_case layer = random_layer(t, 1 + trial / 3 % 3);
        layer.groups = coin(t) ? pick(t, 1, 2) : pick(t, 3, 20);
        layer_options options = random_options(t);
        options.with_indices = trial % 3 == 2;
        planar += check_layer(t, trial % 3 ? HX_OP_MAX_POOL : HX_OP_AVG_POOL, &layer, options,
                              trial % 3 ? EXACT_DB : CLOSE_DB, "planar");
    }
    assert_in_range(planar, 5, 45);
}

GRAPH_TEST(test_winograd_in_pieces) {
    (void)b;
    const layer_case layers[] = {
        {1, 1, 33, 64, {{150, 3}}},
        {2, 1, 24, 60, {{90, 7, 1, 3}}},
        {1, 1, 16, 64, {{170, 11, 1, 5}}},
        {1, 1, 20, 64, {{700, 8, 2}}},
        {1, 1, 20, 64, {{15, 5}, {16, 5}}},
        {1, 1, 35, 56, {{15, 3, 1, 2}, {23, 3, 1, 3}}},
        {1, 1, 70, 64, {{20, 7}, {5, 1}}},
        {1, 1, 16, 64, {{3, 3}, {8, 3}, {11, 3}}},
        {1, 1, 32, 64, {{12, 3}, {3, 1}, {5, 1}}},
        {1, 2, 32, 32, {{16, 3}, {15, 3}}},
        {1, 1, 16, 64, {{23, 6, 2}, {24, 6, 2}}},
        {1, 1, 16, 32, {{150, 3}, {160, 3}}},
        {1, 1, 17, 64, {{24, 4, 2}, {32, 4, 2}}},
    };
    for (size_t i = 0; i < HX_COUNT(layers); i++) {
        if (!check_layer(t, HX_OP_CONV, &layers[i], (layer_options){.has_specials = true}, WINOGRAD_DB, "winograd"))
            fail_msg("layer %zu did not use Winograd", i);
    }
}

static hx_value *matrices(test_context *t, hx_dtype dtype, int64_t count, int64_t rows, int64_t columns,
                          bool is_transposed) {
    return test_input(t, dtype, HX_SHAPE(count, is_transposed ? columns : rows, is_transposed ? rows : columns));
}

/* `sizes` holds the count, the rows, the depth and the columns. The two low bits of `transposes` are the operands'. */
static test_kernel_names check_matmul(test_context *t, hx_dtype dtype, const int64_t *sizes, int transposes) {
    hx_builder *b = test_build(t);
    hx_value *left = matrices(t, dtype, sizes[0], sizes[1], sizes[2], transposes & 1);
    hx_value *right = matrices(t, dtype, sizes[0], sizes[2], sizes[3], transposes & 2);
    hx_graph *graph = test_finish(t, hx_matmul(b, left, right, transposes & 1, transposes & 2));
    void **inputs = test_random_inputs(t, graph);
    if (dtype == HX_I32 || dtype == HX_I64) memset(inputs[0], 0x9d, 8); /* so that sums wrap */
    return test_check_cpu(t, graph, inputs, dtype == HX_F32 ? CLOSE_DB : dtype == HX_F64 ? DOUBLE_DB : EXACT_DB);
}

GRAPH_TEST(test_thin_products) {
    (void)b;
    const int64_t sizes[][4] = {{1, 1, 70, 600}, {2, 3, 33, 270}, {1, 530, 45, 1}, {3, 40, 100, 1}};
    for (int i = 0; i < 4 * (int)HX_COUNT(sizes); i++) {
        if (i / 4 == 1 && i & 1) continue; /* a few rows that are not contiguous */
        assert_string_equal(check_matmul(t, HX_F32, sizes[i / 4], i % 4).text, "thin_gemm");
    }
    for (int64_t i = 0; i < 20; i++) {
        const int64_t columns = i % 4 + 1, depth = i < 16 ? i / 4 + 1 : 50;
        b = test_build(t);
        hx_value *x = test_input(t, HX_F32, HX_SHAPE(300, depth));
        hx_value *y = hx_linear(b, x, operand(t, HX_SHAPE(columns, depth)), operand(t, HX_SHAPE(columns)));
        test_check_cpu(t, test_finish(t, hx_add(b, y, test_input(t, HX_F32, y->type.shape))), NULL, CLOSE_DB);
    }
}

GRAPH_TEST(test_tiny_and_integer_products) {
    (void)b;
    const int64_t tiny[][4] = {{50, 3, 3, 3}, {9, 4, 4, 1}, {20, 1, 2, 19}, {2, 1, 20001, 1}};
    for (int i = 0; i < 3 * (int)HX_COUNT(tiny); i++)
        assert_string_equal(check_matmul(t, HX_F32, tiny[i / 3], i % 3).text, "small_gemm");
    for (int trial = 0; trial < 24; trial++) {
        const hx_dtype dtypes[] = {HX_I32, HX_I64, HX_F64};
        const int64_t sizes[] = {trial < 12 ? 1 : 9, pick(t, 1, 9), pick(t, 2, 40), pick(t, 1, 70)};
        assert_string_equal(check_matmul(t, dtypes[trial % 3], sizes, trial % 4).text, "small_gemm");
    }
}

GRAPH_TEST(test_a_lone_row_takes_a_shared_weight_in_both_directions) {
    hx_value *weight = test_random_constant(t, HX_SHAPE(421, 421)), *x = test_input(t, HX_F32, HX_SHAPE(1, 421));
    for (int step = 0; step < 3; step++)
        x = hx_add(b, hx_linear(b, x, weight, NULL), test_input(t, HX_F32, x->type.shape));
    assert_string_equal(test_check_cpu(t, test_finish(t, x), NULL, CLOSE_DB).text, "gemm gemm gemm");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_few_channels_in_a_group),
        cmocka_unit_test(test_long_filters_and_many_blocks),
        cmocka_unit_test(test_separable_pools_and_joined_phases),
        cmocka_unit_test(test_patches_that_are_not_gathered),
        cmocka_unit_test(test_depthwise_with_channels_last),
        cmocka_unit_test(test_dense_transposed_convolutions),
        cmocka_unit_test(test_pools_of_any_rank),
        cmocka_unit_test(test_winograd_in_pieces),
        cmocka_unit_test(test_thin_products),
        cmocka_unit_test(test_a_lone_row_takes_a_shared_weight_in_both_directions),
        cmocka_unit_test(test_tiny_and_integer_products),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
