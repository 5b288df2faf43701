/* Each family of float32 steps against the reference, in every kernel set, at sizes that leave tails. */
#include <math.h>
#include <string.h>

#include "cpu/isa.h"
#include "cpu/kernels/f32/kernels.h"
#include "support/cpu_check.h"
#include "support/pick.h"

#define CLOSE_DB 110
#define WINOGRAD_DB 100
#define EXACT_DB 999

static int set_up(void **state) {
    static test_context context;
    test_begin(&context, 7);
    *state = &context;
    return 0;
}

static int tear_down(void **state) {
    test_end(*state);
    return 0;
}

static hx_value *input(test_context *t, hx_shape shape) { return test_input(t, HX_F32, shape); }
static hx_value *weight(test_context *t, hx_shape shape) {
    return pick(t, 0, 3) ? test_random_constant(t, shape) : input(t, shape);
}

static void expect_kernels(test_context *t, hx_value *result, double min_db, const char *kernels) {
    test_kernel_names used = test_check_cpu(t, test_finish(t, result), NULL, min_db);
    assert_string_equal(used.text, kernels);
}

static void expect_no_interpreter(test_context *t, hx_value *result, double min_db) {
    test_kernel_names used = test_check_cpu(t, test_finish(t, result), NULL, min_db);
    assert_null(strstr(used.text, "reference"));
}

/* Puts an infinity of each sign and a NaN into the first input. */
static test_kernel_names check_non_finite(test_context *t, hx_value *result, double min_db) {
    hx_graph *graph = test_finish(t, result);
    void **inputs = test_random_inputs(t, graph);
    const float specials[] = {INFINITY, -INFINITY, NAN};
    for (size_t i = 0; i < HX_COUNT(specials); i++)
        ((float *)inputs[0])[pick(t, 0, hx_count(graph->inputs[0]) - 1)] = specials[i];
    return test_check_cpu(t, graph, inputs, min_db);
}

static hx_value *random_epilogue(test_context *t, hx_value *x) {
    hx_builder *b = &t->builder;
    hx_shape per_row = x->type.shape;
    per_row.dims[per_row.rank - 1] = 1;
    for (int64_t count = pick(t, 0, 3); count > 0; count--) {
        switch (pick(t, 0, 4)) {
        case 0: x = hx_add(b, input(t, x->type.shape), x); break;
        case 1: x = hx_clamp(b, x, -2, 30); break;
        case 2: x = hx_sub(b, input(t, per_row), x); break;
        case 3: x = hx_binary(b, HX_OP_PRELU, x, test_random_constant(t, HX_SHAPE(hx_dim(x, -1)))); break;
        default: x = hx_mul(b, x, hx_f32(b, 0.75));
        }
    }
    return x;
}

static hx_attr square_window(int64_t kernel, int64_t stride) {
    int64_t pad = kernel / 2;
    return (hx_attr){
        .window = {.stride = {stride, stride}, .dilation = {1, 1}, .pad_before = {pad, pad}, .pad_after = {pad, pad}}};
}

static hx_value *conv(test_context *t, hx_value *x, int64_t channels, int64_t kernel, int64_t stride, int64_t groups) {
    hx_attr attr = square_window(kernel, stride);
    attr.window.groups = groups;
    hx_value *in[] = {x, test_random_constant(t, HX_SHAPE(channels, kernel, kernel, hx_dim(x, -1) / groups)),
                      test_random_constant(t, HX_SHAPE(channels))};
    return hx_emit(&t->builder, HX_OP_CONV, in, 3, &attr);
}

static hx_value *pool(test_context *t, hx_op op, hx_value *x, int64_t kernel, int64_t stride) {
    hx_attr attr = square_window(kernel, stride);
    attr.window.kernel[0] = attr.window.kernel[1] = kernel;
    return hx_emit(&t->builder, op, &x, 1, &attr);
}

/* Gives the window, and the shapes of an image that it fits and of its kernel. Channels are left to the caller. */
static hx_attr random_window(test_context *t, int axes, hx_shape *image, hx_shape *kernel) {
    hx_attr attr = {0};
    *image = *kernel = (hx_shape){axes + 2, {pick(t, 1, 2)}};
    for (int i = 0; i < axes; i++) {
        int64_t taps = kernel->dims[i + 1] = pick(t, 1, 6 - axes);
        attr.window.stride[i] = pick(t, 1, 3);
        attr.window.dilation[i] = pick(t, 0, 2) ? 1 : pick(t, 2, 3);
        attr.window.pad_before[i] = pick(t, 0, taps);
        attr.window.pad_after[i] = pick(t, 0, taps);
        image->dims[i + 1] = (taps - 1) * attr.window.dilation[i] + pick(t, 1, 16 / axes);
    }
    return attr;
}

static void test_every_tile_of_the_product(void **state) {
    test_context *t = *state;
    for (int64_t rows = 1; rows <= 9; rows++) {
        for (int64_t columns = 3; columns <= 80; columns += columns % 8 ? 5 : 11) {
            hx_builder *b = test_build(t);
            int64_t depth = pick(t, 1, 9);
            hx_value *x = input(t, HX_SHAPE(rows, depth));
            hx_value *y = hx_linear(b, x, test_random_constant(t, HX_SHAPE(columns, depth)),
                                    test_random_constant(t, HX_SHAPE(columns)));
            expect_kernels(t, hx_clamp(b, hx_add(b, y, input(t, y->type.shape)), -1, 1), CLOSE_DB, "gemm");
        }
    }
}

static void test_products_of_many_blocks(void **state) {
    test_context *t = *state;
    const int64_t sizes[][3] = {{300, 20, 130}, {7, 1100, 150}, {1, 1700, 70}, {270, 400, 170}, {31, 160, 440}};
    for (size_t i = 0; i < HX_COUNT(sizes); i++) {
        hx_builder *b = test_build(t);
        hx_value *x = input(t, HX_SHAPE(sizes[i][0], sizes[i][1]));
        hx_value *y = hx_linear(b, x, test_random_constant(t, HX_SHAPE(sizes[i][2], sizes[i][1])), NULL);
        expect_kernels(t, hx_unary(b, HX_OP_GELU, hx_add(b, y, input(t, y->type.shape))), CLOSE_DB, "gemm");
    }
}

/* Of this shape, but perhaps stored with two axes swapped. */
static hx_value *maybe_permuted(test_context *t, hx_shape shape, bool may_be_constant) {
    int a = (int)pick(t, 0, shape.rank - 1), b = (int)pick(t, 0, shape.rank - 1);
    hx_shape stored = shape;
    stored.dims[a] = shape.dims[b];
    stored.dims[b] = shape.dims[a];
    return hx_transpose(&t->builder, may_be_constant && coin(t) ? test_random_constant(t, stored) : input(t, stored), a,
                        b);
}

static void test_matmul(void **state) {
    test_context *t = *state;
    for (int trial = 0; trial < 80; trial++) {
        hx_builder *b = test_build(t);
        int64_t rows = pick(t, 1, 20), depth = trial % 10 ? pick(t, 1, 20) : 500, columns = pick(t, 1, 70);
        bool transpose_a = coin(t), transpose_b = coin(t);
        hx_shape left =
            HX_SHAPE(coin(t) ? 2 : 1, coin(t) ? 3 : 1, transpose_a ? depth : rows, transpose_a ? rows : depth);
        hx_shape right = HX_SHAPE(coin(t) ? 3 : 1, transpose_b ? columns : depth, transpose_b ? depth : columns);
        hx_value *x = maybe_permuted(t, left, false), *y = maybe_permuted(t, right, true);
        expect_no_interpreter(t, random_epilogue(t, hx_matmul(b, x, y, transpose_a, transpose_b)), CLOSE_DB);
    }
}

static void test_convolutions(void **state) {
    test_context *t = *state;
    for (int trial = 0; trial < 120; trial++) {
        hx_builder *b = test_build(t);
        int axes = trial % 4 ? 2 : 3;
        bool is_depthwise = trial % 3 == 0;
        hx_shape image, kernel;
        hx_attr attr = random_window(t, axes, &image, &kernel);
        int64_t groups = attr.window.groups = is_depthwise ? pick(t, 1, 36) : pick(t, 1, 2);
        kernel.dims[0] = groups * (is_depthwise ? 1 : pick(t, 1, 20));
        kernel.dims[axes + 1] = is_depthwise ? 1 : pick(t, 1, trial % 5 ? 9 : 70);
        image.dims[axes + 1] = groups * kernel.dims[axes + 1];
        hx_value *in[] = {input(t, image), weight(t, kernel), weight(t, HX_SHAPE(kernel.dims[0]))};
        expect_no_interpreter(t, random_epilogue(t, hx_emit(b, HX_OP_CONV, in, coin(t) ? 3 : 2, &attr)), WINOGRAD_DB);
    }
}

static void test_images_are_read_as_they_come(void **state) {
    test_context *t = *state;
    for (int trial = 0; trial < 30; trial++) {
        hx_builder *b = test_build(t);
        hx_shape image, kernel;
        hx_attr attr = random_window(t, 2, &image, &kernel);
        attr.window.groups = 1;
        int64_t channels = kernel.dims[3] = pick(t, 2, 4), width = pick(t, 90, 200);
        kernel.dims[0] = pick(t, 1, 70);
        hx_value *x = trial % 2
                          ? hx_move_axis(b, input(t, HX_SHAPE(image.dims[0], channels, image.dims[1], width)), 1, 3)
                          : input(t, HX_SHAPE(image.dims[0], image.dims[1], width, channels));
        hx_value *in[] = {x, weight(t, kernel)};
        test_kernel_names used = check_non_finite(t, hx_emit(b, HX_OP_CONV, in, 2, &attr), CLOSE_DB);
        assert_null(strchr(used.text, ' '));
    }
}

static void test_widely_dilated_convolution(void **state) {
    test_context *t = *state;
    hx_builder *b = test_build(t);
    hx_attr attr = {
        .window = {.stride = {1, 1}, .dilation = {9, 4}, .pad_before = {9, 4}, .pad_after = {9, 4}, .groups = 1}};
    hx_value *in[] = {input(t, HX_SHAPE(1, 6, 5, 300)), test_random_constant(t, HX_SHAPE(20, 3, 3, 300))};
    expect_kernels(t, hx_clamp(b, hx_emit(b, HX_OP_CONV, in, 2, &attr), 0, 6), CLOSE_DB, "conv");
}

static void test_transposed_convolutions(void **state) {
    test_context *t = *state;
    for (int trial = 0; trial < 30; trial++) {
        hx_builder *b = test_build(t);
        hx_shape image, kernel;
        hx_attr attr = random_window(t, 2, &image, &kernel);
        attr.window.groups = 1;
        for (int i = 0; i < 2; i++) {
            attr.window.pad_before[i] /= 2;
            attr.window.pad_after[i] = attr.window.pad_after[i] / 2 - pick(t, 0, 2);
        }
        kernel.dims[0] = pick(t, 1, 70);
        kernel.dims[3] = image.dims[3] = pick(t, 1, 9);
        hx_value *in[] = {input(t, image), test_random_constant(t, kernel), weight(t, HX_SHAPE(kernel.dims[0]))};
        hx_value *y = hx_emit(b, HX_OP_CONV_TRANSPOSE, in, coin(t) ? 3 : 2, &attr);
        expect_kernels(t, random_epilogue(t, y), CLOSE_DB, "conv_transpose");
    }
}

static void test_resize(void **state) {
    test_context *t = *state;
    for (int trial = 0; trial < 27; trial++) {
        hx_builder *b = test_build(t);
        hx_value *x = input(t, HX_SHAPE(2, pick(t, 2, 9), pick(t, 2, 9), pick(t, 16, 40)));
        hx_attr attr = {.resize = {trial % 3, trial / 3 % 3, {pick(t, 1, 30), pick(t, 10, 30)}}};
        for (int i = 0; i < 2; i++) attr.resize.scale[i] = (float)hx_dim(x, i + 1) / (float)attr.resize.size[i];
        expect_kernels(t, random_epilogue(t, hx_emit(b, HX_OP_RESIZE, &x, 1, &attr)), CLOSE_DB, "resize");
    }
}

static void test_tiled_windows(void **state) {
    test_context *t = *state;
    for (int trial = 0; trial < 36; trial++) {
        test_build(t);
        int64_t channels = pick(t, 16, 40), kernel = 3 + trial % 3 * 2, stride = 1 + trial % 2;
        hx_value *x = input(t, HX_SHAPE(pick(t, 1, 2), pick(t, 1, 9), pick(t, 1, 30), channels));
        hx_value *y = trial < 24 ? conv(t, x, channels, kernel, stride, channels)
                                 : pool(t, stride == 2 ? HX_OP_MAX_POOL : HX_OP_AVG_POOL, x, 3, stride);
        assert_null(strstr(check_non_finite(t, random_epilogue(t, y), CLOSE_DB).text, "reference"));
    }
}

static void test_pools(void **state) {
    test_context *t = *state;
    for (int trial = 0; trial < 40; trial++) {
        hx_builder *b = test_build(t);
        hx_shape image, kernel;
        hx_attr attr = random_window(t, 2, &image, &kernel);
        memcpy(attr.window.kernel, kernel.dims + 1, 2 * sizeof(int64_t));
        attr.window.counts_padding = trial % 4 == 0;
        image.dims[3] = pick(t, 1, 40);
        hx_value *x = input(t, image);
        expect_kernels(t, random_epilogue(t, hx_emit(b, trial % 2 ? HX_OP_MAX_POOL : HX_OP_AVG_POOL, &x, 1, &attr)),
                       CLOSE_DB, "pool");
    }
}

static void test_winograd(void **state) {
    test_context *t = *state;
    const int64_t sizes[][5] = {{1, 14, 14, 64, 64}, {2, 19, 15, 35, 83}, {1, 7, 8, 150, 70}, {1, 26, 41, 32, 48}};
    for (size_t i = 0; i < 2 * HX_COUNT(sizes); i++) {
        hx_builder *b = test_build(t);
        const int64_t *size = sizes[i / 2];
        hx_value *y = conv(t, input(t, HX_SHAPE(size[0], size[1], size[2], size[3])), size[4], 3, 1, 1);
        y = hx_binary(b, HX_OP_PRELU, hx_clamp(b, hx_add(b, y, input(t, y->type.shape)), -9, INFINITY), hx_f32(b, 0.5));
        if (i % 2)
            assert_string_equal(check_non_finite(t, y, WINOGRAD_DB).text, "winograd");
        else
            expect_kernels(t, y, WINOGRAD_DB, "winograd");
    }
}

static void test_bands(void **state) {
    test_context *t = *state;
    for (int trial = 0; trial < 4; trial++) {
        hx_builder *b = test_build(t);
        int64_t stride = 1 + trial % 2, wide = 100 + trial;
        hx_value *x = input(t, HX_SHAPE(2, 51, trial < 2 ? 53 : 29, 5));
        hx_value *y = hx_unary(b, HX_OP_HARDSWISH, conv(t, x, wide, 1, 1, 1));
        y = conv(t, hx_clamp(b, conv(t, y, wide, trial < 2 ? 3 : 5, stride, wide), 0, 6), 5, 1, 1, 1);
        expect_kernels(t, stride == 1 ? hx_add(b, x, y) : y, CLOSE_DB, "band");
    }
    hx_builder *b = test_build(t);
    hx_value *stem = hx_clamp(b, conv(t, input(t, HX_SHAPE(1, 130, 126, 3)), 64, 5, 2, 1), 0, INFINITY);
    expect_kernels(t, pool(t, HX_OP_MAX_POOL, stem, 3, 2), CLOSE_DB, "band");
}

static void test_gate_is_applied_by_the_next_layer(void **state) {
    test_context *t = *state;
    for (int64_t images = 1; images <= 2; images++) {
        hx_builder *b = test_build(t);
        hx_value *gated = hx_mul(b, input(t, HX_SHAPE(images, 1, 1, 403)), input(t, HX_SHAPE(images, 9, 7, 403)));
        expect_kernels(t, conv(t, gated, 21, 1, 1, 1), CLOSE_DB, images == 1 ? "gemm" : "pointwise gemm");
    }
}

static void test_attention(void **state) {
    test_context *t = *state;
    for (int trial = 0; trial < 40; trial++) {
        hx_builder *b = test_build(t);
        int64_t batch = pick(t, 1, 2), groups = pick(t, 1, 2), heads = groups * pick(t, 1, 2);
        int64_t queries = pick(t, 1, 60), keys = pick(t, 1, 80), size = pick(t, 1, 20);
        hx_value *in[] = {
            maybe_permuted(t, HX_SHAPE(batch, heads, queries, size), false),
            maybe_permuted(t, HX_SHAPE(batch, groups, keys, size), false),
            maybe_permuted(t, HX_SHAPE(batch, groups, keys, pick(t, 1, 70)), false),
            input(t, HX_SHAPE(coin(t) ? heads : 1, coin(t) ? queries : 1, keys)),
        };
        if (trial % 4 == 0) in[3] = hx_unary(b, HX_OP_LOG, hx_clamp(b, in[3], 0, 1)); /* half of it is -inf */
        hx_attr attr = {.attention = {.scale = 0.6F, .causal = coin(t)}};
        hx_value *y = hx_emit(b, HX_OP_ATTENTION, in, trial % 2 ? 3 : 4, &attr);
        expect_no_interpreter(t, coin(t) ? hx_transpose(b, y, 1, 2) : y, CLOSE_DB);
    }
}

static void test_causal_attention_never_reads_ahead(void **state) {
    test_context *t = *state;
    hx_builder *b = test_build(t);
    hx_shape shape = HX_SHAPE(1, 2, 40, 8);
    hx_value *values = input(t, shape), *in[] = {input(t, shape), input(t, shape), values};
    check_non_finite(t, hx_emit(b, HX_OP_ATTENTION, in, 3, &(hx_attr){.attention = {1, true}}), CLOSE_DB);
}

static void test_rows(void **state) {
    test_context *t = *state;
    const hx_op ops[] = {HX_OP_SOFTMAX, HX_OP_LOG_SOFTMAX, HX_OP_LAYER_NORM, HX_OP_RMS_NORM, HX_OP_GROUP_NORM};
    for (int trial = 0; trial < 60; trial++) {
        hx_builder *b = test_build(t);
        hx_op op = ops[trial % HX_COUNT(ops)];
        int64_t groups = pick(t, 1, 7), channels = groups * (trial < 5 ? 700 : pick(t, 3, 12));
        hx_value *x = input(t, HX_SHAPE(2, trial < 50 ? pick(t, 2, 9) : 300, channels));
        hx_value *in[] = {x, weight(t, HX_SHAPE(channels)), weight(t, HX_SHAPE(channels))};
        hx_attr attr = {.norm = {1e-5F, op == HX_OP_GROUP_NORM ? groups : 0}};
        bool is_softmax = op == HX_OP_SOFTMAX || op == HX_OP_LOG_SOFTMAX;
        hx_value *y = is_softmax ? hx_along(b, op, x, -1) : hx_emit(b, op, in, op == HX_OP_RMS_NORM ? 2 : 3, &attr);
        if (trial % 2)
            check_non_finite(t, y, CLOSE_DB);
        else
            expect_no_interpreter(t, random_epilogue(t, y), CLOSE_DB);
    }
}

static void test_softmax_along_an_inner_axis(void **state) {
    test_context *t = *state;
    for (int axis = 0; axis < 2; axis++) {
        hx_builder *b = test_build(t);
        hx_value *y = hx_along(b, HX_OP_SOFTMAX, input(t, HX_SHAPE(3, 140, 83)), axis);
        assert_string_equal(check_non_finite(t, y, CLOSE_DB).text, "softmax");
    }
}

static void test_reductions(void **state) {
    test_context *t = *state;
    const hx_op ops[] = {HX_OP_SUM, HX_OP_MEAN, HX_OP_AMAX, HX_OP_AMIN};
    const int axes[] = {1, 2, 3, 4, 6};
    for (int trial = 0; trial < 40; trial++) {
        hx_builder *b = test_build(t);
        hx_value *x = input(t, HX_SHAPE(pick(t, 2, 5), pick(t, 2, 150), pick(t, 2, 150)));
        hx_value *y = hx_reduce(b, ops[trial % HX_COUNT(ops)], x, axes[trial % HX_COUNT(axes)]);
        if (trial < 20)
            expect_no_interpreter(t, y, CLOSE_DB);
        else
            check_non_finite(t, y, CLOSE_DB);
    }
}

/* Every magnitude, both signs, and the special values. */
static void fill_with_all_kinds(test_context *t, float *numbers, int64_t count) {
    const float specials[] = {0,    -0.0F,  1,     -1,     0.5F,     2.5F,      88.7F,
                              -103, 1e-40F, 3e37F, -3e37F, INFINITY, -INFINITY, NAN};
    for (int64_t i = 0; i < count; i++) {
        int exponent = (int)(i % 2 ? pick(t, -3, 4) : pick(t, -30, 30));
        numbers[i] =
            i % 7 ? ldexpf(test_random_real(t, -1, 1), exponent) : specials[pick(t, 0, HX_COUNT(specials) - 1)];
    }
}

/* Element by element, since an SQNR would see only the largest. */
static void check_map(test_context *t, hx_op op, const hx_attr *attr) {
    const int64_t count = 4001;
    hx_builder *b = test_build(t);
    int operands = hx_op_describe(op)->min_inputs;
    hx_value *in[] = {input(t, HX_SHAPE(count)), input(t, HX_SHAPE(count))};
    hx_graph *graph = test_finish(t, hx_emit(b, op, in, operands, attr));
    void **inputs = test_random_inputs(t, graph);
    for (int i = 0; i < operands; i++) fill_with_all_kinds(t, inputs[i], count);
    const float *expected = test_run_reference(t, graph, inputs)[0];
    bool crosses_zero = op == HX_OP_SIN || op == HX_OP_COS || op == HX_OP_GELU || op == HX_OP_HARDSWISH;
    bool is_gated = op == HX_OP_SIGMOID || op == HX_OP_SILU;
    double relative = 1e-6, absolute = crosses_zero ? 5e-7 : is_gated ? 1e-9 : 1e-44;
    for (size_t set = 0; hx_cpu_isa_at(set); set++) {
        hx_cpu_plan *plan;
        EXPECT_OK(t, hx_cpu_plan_create(graph, &(hx_cpu_options){.isa = hx_cpu_isa_at(set)->name}, &plan, &t->error));
        const float *actual = test_run_plan(t, graph, plan, 1, inputs, NULL, NULL)[0];
        hx_cpu_plan_destroy(plan);
        for (int64_t i = 0; i < count; i++) {
            if (actual[i] == expected[i] || (isnan(actual[i]) && isnan(expected[i]))) continue;
            if (isfinite(expected[i]) && fabsf(actual[i] - expected[i]) <= relative * fabsf(expected[i]) + absolute)
                continue;
            fail_msg("with %s, %s of %.9g is %.9g, not %.9g", hx_cpu_isa_at(set)->name, hx_op_name(op),
                     ((float *)inputs[0])[i], actual[i], expected[i]);
        }
    }
    hx_graph_destroy(graph);
}

static void test_maps(void **state) {
    test_context *t = *state;
    for (hx_op op = 0; op < HX_OP_COUNT; op++) {
        if (hx_has_map(op)) check_map(t, op, op == HX_OP_CLAMP ? &(hx_attr){.clamp = {-1, 2}} : NULL);
    }
    check_map(t, HX_OP_GELU, &(hx_attr){.gelu = {true}});
}

static void test_broadcasting_chains(void **state) {
    test_context *t = *state;
    const hx_op ops[] = {HX_OP_ADD, HX_OP_SUB, HX_OP_MUL, HX_OP_MAX, HX_OP_PRELU};
    for (int trial = 0; trial < 60; trial++) {
        hx_builder *b = test_build(t);
        hx_shape whole = HX_SHAPE(pick(t, 1, 3), pick(t, 1, 4), pick(t, 1, 30), trial % 10 ? pick(t, 1, 40) : 2100);
        hx_value *x = NULL;
        for (int64_t count = pick(t, 2, 11); count > 0; count--) {
            hx_shape shape = whole;
            for (int axis = 0; axis < shape.rank; axis++) shape.dims[axis] = pick(t, 0, 2) ? shape.dims[axis] : 1;
            hx_value *other = maybe_permuted(t, shape, x != NULL);
            hx_op op = ops[pick(t, 0, HX_COUNT(ops) - 1)];
            x = !x ? other : coin(t) ? hx_binary(b, op, x, other) : hx_binary(b, op, other, x);
        }
        expect_no_interpreter(t, x, EXACT_DB);
    }
}

static void test_compare_and_choose(void **state) {
    test_context *t = *state;
    const hx_op ops[] = {HX_OP_LT, HX_OP_LE, HX_OP_EQ};
    for (int trial = 0; trial < 24; trial++) {
        hx_builder *b = test_build(t);
        hx_shape whole = HX_SHAPE(pick(t, 2, 40), pick(t, 2, 90)), per_row = HX_SHAPE(whole.dims[0], 1);
        hx_value *x = input(t, trial % 4 ? whole : per_row), *y = input(t, per_row);
        hx_value *holds =
            hx_binary(b, ops[trial % HX_COUNT(ops)], hx_unary(b, HX_OP_ROUND, x), hx_unary(b, HX_OP_FLOOR, y));
        hx_add_output(b, holds);
        hx_value *chosen = hx_where(b, holds, input(t, whole), coin(t) ? x : hx_f32(b, -INFINITY));
        assert_null(strstr(check_non_finite(t, hx_unary(b, HX_OP_ABS, chosen), EXACT_DB).text, "reference"));
    }
}

static hx_value *random_move(test_context *t, hx_value *x) {
    hx_builder *b = &t->builder;
    int axis = (int)pick(t, 0, hx_rank(x) - 1);
    int64_t length = hx_dim(x, axis), step = pick(t, 1, 2), kept = pick(t, 1, hx_ceil_div(length, step));
    hx_shape shape = x->type.shape;
    switch (pick(t, 0, 6)) {
    case 0: return coin(t) ? hx_slice(b, x, axis, 0, kept, step) : hx_slice(b, x, axis, length - 1, kept, -step);
    case 1: return hx_pad(b, x, axis, pick(t, 0, 2), pick(t, 0, 2), 1);
    case 2: return hx_concat(b, (hx_value *[]){x, hx_slice(b, x, axis, length - kept, kept, 1)}, 2, axis);
    case 3:
        shape.dims[axis] = 1;
        shape.dims[(axis + 1) % shape.rank] *= length;
        return hx_reshape(b, x, shape);
    case 4: shape.dims[axis] = length == 1 ? 3 : length; return hx_expand(b, x, shape);
    default: return hx_move_axis(b, x, axis, (int)pick(t, 0, hx_rank(x) - 1));
    }
}

static void test_movement(void **state) {
    test_context *t = *state;
    const hx_dtype dtypes[] = {HX_F32, HX_U8, HX_I32, HX_I16, HX_I64};
    for (int trial = 0; trial < 200; trial++) {
        test_build(t);
        hx_value *x = test_input(t, dtypes[trial % HX_COUNT(dtypes)],
                                 HX_SHAPE(pick(t, 1, 3), pick(t, 1, 70), pick(t, 1, 4), pick(t, 1, 70)));
        for (int64_t count = pick(t, 1, 5); count > 0; count--) x = random_move(t, x);
        expect_no_interpreter(t, x, EXACT_DB);
    }
}

/* The parts are in turn whole tensors, columns of a matrix, reversed, and one number repeated. */
static void test_stacks_along_the_last_axis(void **state) {
    test_context *t = *state;
    for (int trial = 0; trial < 28; trial++) {
        hx_builder *b = test_build(t);
        const hx_dtype dtype = trial % 2 ? HX_I32 : HX_F32;
        const int64_t length = trial < 14 ? pick(t, 2, 20) : pick(t, 500, 1600);
        hx_value *parts[8];
        for (int i = 0; i < 2 + trial % 7; i++) {
            const int form = (trial + i) % 4;
            parts[i] = test_input(t, dtype, HX_SHAPE(form == 3 ? 1 : length, form == 1 ? pick(t, 2, 3) : 1));
            if (form == 1) parts[i] = hx_slice(b, parts[i], 1, 1, 1, 1);
            if (form == 2) parts[i] = hx_slice(b, parts[i], 0, length - 1, length, -1);
            if (form == 3) parts[i] = hx_expand(b, parts[i], HX_SHAPE(length, 1));
        }
        expect_kernels(t, hx_concat(b, parts, 2 + trial % 7, 1), EXACT_DB, "transpose");
    }
}

static void test_pads_that_repeat_the_data(void **state) {
    test_context *t = *state;
    for (int trial = 0; trial < 60; trial++) {
        hx_builder *b = test_build(t);
        hx_value *x =
            test_input(t, trial % 3 ? HX_F32 : HX_U8, HX_SHAPE(pick(t, 1, 3), pick(t, 1, 20), pick(t, 1, 40)));
        if (coin(t)) x = hx_transpose(b, x, 1, 2);
        hx_attr attr = {.pad.mode = coin(t) ? HX_PAD_REFLECT : HX_PAD_EDGE};
        for (int axis = 0; axis < hx_rank(x); axis++) {
            int64_t most = attr.pad.mode == HX_PAD_EDGE ? 5 : hx_dim(x, axis) - 1;
            attr.pad.before[axis] = coin(t) ? pick(t, 0, most) : 0;
            attr.pad.after[axis] = coin(t) ? pick(t, 0, most) : 0;
        }
        expect_no_interpreter(t, hx_emit(b, HX_OP_PAD, &x, 1, &attr), EXACT_DB);
    }
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(test_every_tile_of_the_product),
        TEST(test_products_of_many_blocks),
        TEST(test_matmul),
        TEST(test_convolutions),
        TEST(test_images_are_read_as_they_come),
        TEST(test_widely_dilated_convolution),
        TEST(test_transposed_convolutions),
        TEST(test_resize),
        TEST(test_softmax_along_an_inner_axis),
        TEST(test_compare_and_choose),
        TEST(test_tiled_windows),
        TEST(test_pools),
        TEST(test_winograd),
        TEST(test_bands),
        TEST(test_gate_is_applied_by_the_next_layer),
        TEST(test_attention),
        TEST(test_causal_attention_never_reads_ahead),
        TEST(test_rows),
        TEST(test_reductions),
        TEST(test_maps),
        TEST(test_broadcasting_chains),
        TEST(test_movement),
        TEST(test_stacks_along_the_last_axis),
        TEST(test_pads_that_repeat_the_data),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
