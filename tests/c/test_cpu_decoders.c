/* The steps of a quantized decoder on the CPU: layers that round their input, tied lookups and rotary embeddings. */
#include <math.h>
#include <string.h>

#include "cpu/isa.h"
#include "ir/constant.h"
#include "ir/rounding.h"
#include "support/cpu_check.h"
#include "support/quantized.h"

enum { BLOCK = 32 };

/* For inputs that 8 bits hold exactly. It is not higher because one kernel set rounds them to 16 bits instead. */
#define EXACT_DB 85
/* Rounding uniform numbers to 8 bits leaves 48 dB. */
#define ROUNDED_DB 42

/* With `block`, the scales are 1 to 16 times a unit for each channel, as the quantizer makes them. */
static hx_value *random_weight(test_context *t, int64_t columns, int64_t depth, int bits, int64_t block,
                               void **out_data) {
    hx_shape shape = HX_SHAPE(columns, depth);
    const hx_quant *quant = test_weight_encoding(t, shape, bits, block);
    float *scales = (float *)quant->scales;
    for (int64_t column = 0; block && column < columns; column++) {
        int64_t count = depth / block, widest = test_random_int(t, 0, count - 1);
        float unit = scales[column * count] / 16;
        for (int64_t i = 0; i < count; i++)
            scales[column * count + i] = unit * (float)(i == widest ? 16 : test_random_int(t, 1, 16));
    }
    return test_encoded_constant(t, quant, shape, out_data);
}

static hx_value *layer(test_context *t, hx_value *x, hx_value *weight) {
    hx_value *bias = test_random_int(t, 0, 2) ? test_random_constant(t, HX_SHAPE(hx_dim(weight, 0))) : NULL;
    return test_emit_encoded(t, HX_OP_LINEAR, NULL, &(hx_attr){.linear.rounds_input = true}, x, weight, bias);
}

/* Each block holds whole numbers up to 127, times a scale of its own. */
static float *exact_rows(test_context *t, const hx_value *x) {
    float *rows = test_random_data(t, &x->type), scale = 1;
    for (int64_t i = 0; i < hx_count(x); i++) {
        bool starts_block = i % hx_dim(x, -1) % BLOCK == 0;
        if (starts_block) scale = ldexpf(test_random_int(t, 0, 1) ? 1 : -1, (int)test_random_int(t, -9, -5));
        rows[i] = scale * (float)(starts_block ? 127 : test_random_int(t, -127, 127));
    }
    return rows;
}

static test_kernel_names check_layer(test_context *t, int64_t rows, int64_t depth, int64_t columns, int bits,
                                     int64_t block) {
    test_build(t);
    hx_value *x = test_input(t, HX_F32, HX_SHAPE(1, rows, depth));
    void *inputs[] = {exact_rows(t, x)};
    return test_check_cpu(t, test_finish(t, layer(t, x, random_weight(t, columns, depth, bits, block, NULL))), inputs,
                          EXACT_DB);
}

GRAPH_TEST(layers_have_right_tails) {
    hx_builder_discard(b);
    for (int64_t i = 1; i <= 36; i++) {
        int64_t rows = i % 3 ? 1 + i % 10 : 1, columns = 2 + i * 37 % 150;
        assert_string_equal(check_layer(t, rows, 1 + i * 11 % 100, columns, 8, 0).text, "round_blocks w8_layer");
        assert_string_equal(check_layer(t, rows, 1 + i * 13 % 100, columns, 4, 0).text, "round_blocks w4_layer");
        int64_t block = BLOCK << i % 2;
        assert_string_equal(check_layer(t, rows, block * (2 + i % 3), columns, 4, block).text, "round_blocks w4_layer");
    }
}

GRAPH_TEST(large_layers_span_groups_strips_and_threads) {
    hx_builder_discard(b);
    for (int bits = 4; bits <= 8; bits += 4) {
        check_layer(t, 131, 96, 90, bits, bits == 4 ? BLOCK : 0);
        check_layer(t, 1, 2112, 300, bits, bits == 4 ? BLOCK : 0);
    }
}

GRAPH_TEST(extreme_values_do_not_saturate_sums) {
    hx_builder_discard(b);
    for (int i = 0; i < 16; i++) {
        test_build(t);
        int bits = i & 1 ? 4 : 8, level = i & 2 ? -(1 << (bits - 1)) : (1 << (bits - 1)) - 1;
        hx_value *x = test_input(t, HX_F32, HX_SHAPE(i & 4 ? 1 : 5, 2 * BLOCK));
        void *levels, *rows = test_random_data(t, &x->type);
        hx_value *weight = random_weight(t, 9, 2 * BLOCK, bits, bits == 4 ? BLOCK : 0, &levels);
        memset(levels, level, hx_bytes(weight));
        for (int64_t k = 0; k < hx_count(x); k++) ((float *)rows)[k] = i & 8 ? -1e20F : 1e20F;
        test_check_cpu(t, test_finish(t, layer(t, x, weight)), &rows, EXACT_DB);
    }
}

GRAPH_TEST(short_blocks_are_decoded_while_running) {
    hx_builder_discard(b);
    assert_string_equal(check_layer(t, 3, 64, 9, 4, 16).text, "pack streamed_gemm");
}

/* As other tools make them: any scale for each block, of either sign. */
GRAPH_TEST(blocks_take_any_scales_and_rows_round_finely) {
    hx_builder_discard(b);
    for (int i = 0; i < 24; i++) {
        test_build(t);
        int bits = i & 1 ? 4 : 8, rounding = i & 2 ? HX_ROUNDS_EXACTLY : HX_ROUNDS_TO_16_BITS;
        hx_shape shape = HX_SHAPE(3 + i * 37 % 150, 4 * BLOCK);
        const hx_quant *quant = test_weight_encoding(t, shape, bits, i % 3 * BLOCK);
        for (size_t k = 0; quant->block && k < quant->scale_count; k += 3) ((float *)quant->scales)[k] *= -1;
        void *levels;
        hx_value *weight = test_encoded_constant(t, quant, shape, &levels);
        memset(levels, -(1 << (bits - 1)), BLOCK);
        hx_value *x = test_input(t, HX_F32, HX_SHAPE(i & 4 ? 1 : 2 + i, 4 * BLOCK));
        float *rows = test_random_data(t, &x->type);
        for (int64_t k = 0; rounding == HX_ROUNDS_EXACTLY && k < hx_count(x); k++)
            rows[k] = k < BLOCK ? INT8_MIN : (float)test_random_int(t, INT8_MIN, INT8_MAX);
        hx_value *y = test_emit_encoded(t, HX_OP_LINEAR, NULL, &(hx_attr){.linear = {rounding}}, x, weight, NULL);
        assert_string_equal(test_check_cpu(t, test_finish(t, y), (void *[]){rows}, 85).text,
                            bits == 4 ? "round_blocks w4_layer" : "round_blocks w8_layer");
    }
}

GRAPH_TEST(a_gated_block_rounds_its_input_once) {
    hx_value *x = test_input(t, HX_F32, HX_SHAPE(70, 64));
    hx_value *gate = hx_unary(b, HX_OP_SILU, layer(t, x, random_weight(t, 160, 64, 4, BLOCK, NULL)));
    hx_value *hidden = hx_mul(b, gate, layer(t, x, random_weight(t, 160, 64, 4, BLOCK, NULL)));
    hx_graph *graph = test_finish(t, hx_add(b, x, layer(t, hidden, random_weight(t, 64, 160, 8, 0, NULL))));
    assert_string_equal(test_check_cpu(t, graph, NULL, ROUNDED_DB - 6).text,
                        "round_blocks w4_layer w4_layer round_blocks w8_layer");
}

/* So a prompt gives the same numbers in a prefill as token by token, and a padded chunk's rows do not affect others. */
GRAPH_TEST(a_row_does_not_depend_on_the_others) {
    enum { ROWS = 6, DEPTH = 96, COLUMNS = 70 };
    hx_value *x = test_input(t, HX_F32, HX_SHAPE(ROWS, DEPTH));
    for (int bits = 4; bits <= 8; bits += 4) {
        hx_value *weight = random_weight(t, COLUMNS, DEPTH, bits, bits == 4 ? BLOCK : 0, NULL);
        hx_attr attr = {.linear.rounds_input = true};
        hx_add_output(b, test_emit_encoded(t, HX_OP_LINEAR, NULL, &attr, x, weight, NULL));
        hx_add_output(b, test_emit_encoded(t, HX_OP_LINEAR, NULL, &attr, hx_slice(b, x, 0, 0, 1, 1), weight, NULL));
    }
    hx_graph *graph = test_finish(t, NULL);
    void **inputs = test_random_inputs(t, graph);
    float (*rows)[DEPTH] = inputs[0];
    rows[1][40] = NAN, rows[2][95] = -INFINITY;
    memset(rows[3], 0, sizeof rows[3]);
    void **expected = test_run_reference(t, graph, inputs);
    for (size_t set = 0; hx_cpu_isa_at(set); set++) {
        hx_cpu_plan *plan;
        EXPECT_OK(t, hx_cpu_plan_create(graph, &(hx_cpu_options){.isa = hx_cpu_isa_at(set)->name}, &plan, &t->error));
        void **out = test_run_plan(t, graph, plan, 1, inputs, NULL, NULL);
        for (size_t i = 0; i < graph->output_count; i += 2) {
            const float *all = out[i];
            assert_memory_equal(all, out[i + 1], sizeof(float[COLUMNS]));
            assert_true(test_sqnr_db(&graph->outputs[i + 1]->type, expected[i + 1], out[i + 1]) > ROUNDED_DB);
            for (int k = 0; k < ROWS * COLUMNS; k++)
                assert_true(isnan(all[k]) == (k / COLUMNS == 1 || k / COLUMNS == 2));
            for (int k = 0; k < COLUMNS; k++) assert_true(all[3 * COLUMNS + k] == 0);
        }
        hx_cpu_plan_destroy(plan);
    }
    hx_graph_destroy(graph);
}

static hx_graph *tied_graph(test_context *t, int64_t depth, int bits, int64_t block) {
    hx_builder *b = test_build(t);
    hx_value *table = random_weight(t, 75, depth, bits, block, NULL);
    hx_value *rows = test_emit_encoded(t, HX_OP_GATHER, NULL, &(hx_attr){.index.axis = 0}, table,
                                       test_input(t, HX_I64, HX_SHAPE(1, 75)), NULL);
    hx_add_output(b, rows);
    return test_finish(t, layer(t, rows, table));
}

GRAPH_TEST(a_tied_table_is_read_from_the_heads_panels) {
    hx_builder_discard(b);
    int64_t tokens[75];
    for (int i = 0; i < 75; i++) tokens[i] = i * 7 % 75;
    for (int form = 0; form < 3; form++) {
        hx_graph *graph = tied_graph(t, form == 2 ? 128 : 45, form ? 4 : 8, form == 2 ? 64 : 0);
        void *inputs[] = {tokens}, **expected = test_run_reference(t, graph, inputs);
        for (size_t set = 0; hx_cpu_isa_at(set); set++) {
            hx_cpu_plan *plan;
            EXPECT_OK(t,
                      hx_cpu_plan_create(graph, &(hx_cpu_options){.isa = hx_cpu_isa_at(set)->name}, &plan, &t->error));
            test_kernel_names kernels = {""};
            assert_memory_equal(expected[0], test_run_plan(t, graph, plan, 2, inputs, NULL, &kernels)[0],
                                hx_bytes(graph->outputs[0]));
            assert_non_null(strstr(kernels.text, "lookup round_blocks"));
            hx_cpu_plan_destroy(plan);
        }
        hx_graph_destroy(graph);
    }
}

GRAPH_TEST(a_token_outside_a_tied_table_is_an_error) {
    hx_builder_discard(b);
    hx_graph *graph = tied_graph(t, 32, 8, 0);
    hx_cpu_plan *plan;
    EXPECT_OK(t, hx_cpu_plan_create(graph, NULL, &plan, &t->error));
    int64_t tokens[75] = {[74] = 75};
    hx_cpu_call call = {.arena = hx_alloc(NULL, hx_cpu_arena_bytes(plan, 1), 1),
                        .inputs = (const void *[]){tokens},
                        .outputs = test_output_buffers(t, graph)};
    assert_int_not_equal(hx_cpu_run(plan, &call, &t->error), HX_OK);
    assert_non_null(strstr(t->error.message, "75"));
    hx_free(NULL, call.arena);
    hx_cpu_plan_destroy(plan);
    hx_graph_destroy(graph);
}

GRAPH_TEST(bfloat16_weights_are_multiplied_as_they_are_stored) {
    hx_builder_discard(b);
    for (int trial = 0; trial < 18; trial++) {
        int64_t rows = trial % 3 ? 1 : 1 + trial, depth = trial % 4 ? test_random_int(t, 1, 90) : 400;
        hx_type type = {HX_BF16, HX_SHAPE(trial % 5 ? test_random_int(t, 1, 400) : 128, depth)};
        hx_blob *blob = hx_blob_create(NULL, hx_type_bytes(&type));
        assert_non_null(blob);
        memcpy(blob->data, test_random_data(t, &type), hx_type_bytes(&type));
        test_build(t);
        hx_value *weight = hx_add_narrow_constant(b, NULL, type.shape, HX_BF16, blob->data, blob);
        hx_blob_release(blob);
        hx_value *bias = trial % 2 ? test_random_constant(t, HX_SHAPE(type.shape.dims[0])) : NULL;
        hx_value *y = hx_linear(b, test_input(t, HX_F32, HX_SHAPE(rows, depth)), weight, bias);
        assert_true(hx_is_narrow(y->producer->in[1]));
        if (trial >= 6) y = hx_add(b, y, test_input(t, HX_F32, y->type.shape));
        if (trial >= 12) y = hx_unary(b, HX_OP_SILU, hx_clamp(b, y, -1, 2));
        assert_string_equal(test_check_cpu(t, test_finish(t, y), NULL, 110).text, "gemm");
    }
}

/* With a `factor` of -1 and `swaps`, this is a rotary embedding. */
static test_kernel_names check_rotary(test_context *t, int64_t half, bool heads_first, float factor, bool swaps) {
    hx_builder *b = test_build(t);
    hx_value *x = test_input(t, HX_F32, HX_SHAPE(2, 50, 3, 2 * half));
    hx_shape angles = heads_first ? HX_SHAPE(50, 2 * half) : HX_SHAPE(1, 50, 1, 2 * half);
    if (heads_first) x = hx_transpose(b, x, 1, 2);
    hx_value *straight = hx_mul(b, x, test_input(t, HX_F32, angles));
    hx_value *parts[] = {hx_mul(b, hx_slice(b, x, 3, swaps ? half : 0, half, 1), hx_f32(b, factor)),
                         hx_slice(b, x, 3, swaps ? 0 : half, half, 1)};
    hx_value *turned = hx_mul(b, hx_concat(b, parts, 2, 3), test_input(t, HX_F32, angles));
    return test_check_cpu(t, test_finish(t, hx_add(b, straight, turned)), NULL, 130);
}

GRAPH_TEST(a_rotary_embedding_is_one_step) {
    hx_builder_discard(b);
    for (int64_t half = 2; half < 50; half += 15)
        assert_string_equal(check_rotary(t, half, half % 2, -1, true).text, "rotary");
    assert_null(strstr(check_rotary(t, 8, false, -2, true).text, "rotary"));
    assert_null(strstr(check_rotary(t, 8, false, -1, false).text, "rotary"));
}

GRAPH_TEST(positions_are_compared_by_a_kernel) {
    hx_builder_discard(b);
    const hx_op ops[] = {HX_OP_LT, HX_OP_LE, HX_OP_EQ};
    for (size_t i = 0; i < 2 * HX_COUNT(ops); i++) {
        test_build(t);
        hx_value *keys = test_input(t, HX_I64, i % 2 ? HX_SHAPE(300) : HX_SCALAR_SHAPE);
        hx_value *queries = hx_transpose(b, test_input(t, HX_I64, HX_SHAPE(40, 2, 1)), 0, 1);
        hx_graph *graph = test_finish(t, hx_binary(b, ops[i / 2], keys, queries));
        assert_string_equal(test_check_cpu(t, graph, NULL, 999).text, "pointwise");
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(layers_have_right_tails),
        cmocka_unit_test(large_layers_span_groups_strips_and_threads),
        cmocka_unit_test(extreme_values_do_not_saturate_sums),
        cmocka_unit_test(short_blocks_are_decoded_while_running),
        cmocka_unit_test(blocks_take_any_scales_and_rows_round_finely),
        cmocka_unit_test(a_gated_block_rounds_its_input_once),
        cmocka_unit_test(a_row_does_not_depend_on_the_others),
        cmocka_unit_test(a_tied_table_is_read_from_the_heads_panels),
        cmocka_unit_test(a_token_outside_a_tied_table_is_an_error),
        cmocka_unit_test(bfloat16_weights_are_multiplied_as_they_are_stored),
        cmocka_unit_test(a_rotary_embedding_is_one_step),
        cmocka_unit_test(positions_are_compared_by_a_kernel),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
