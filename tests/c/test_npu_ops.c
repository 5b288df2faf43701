/* Every op, legalized, lowered, prepared and run on Qualcomm's emulator, against the reference interpreter. */
#include "backends/qnn/legalize/legalize.h"
#include "backends/qnn/prepare/preparer.h"
#include "compiler/compilation.h"
#include "ir/text.h"
#include "support/op_cases.h"

/* Rounding to float16 once leaves about 70 dB, and HTP's approximations of smooth functions 55 dB or more. */
#define HALF_DB 45
/* Against the same quantized graph. One step of 8 bits, in half of the elements, leaves about 35 dB. */
#define BYTE_DB 28
#define WORD_DB 40

static int open_emulator(void **state) {
    hx_preparer_options options = {0};
    hx_error error;
    hx_status status = hx_soc_resolve(&(hx_soc){.name = "SM8650"}, &options.soc, &error);
    if (status == HX_OK) status = hx_preparer_open(&options, (hx_preparer **)state, &error);
    if (status != HX_OK) print_error("%s\n", error.message);
    return status != HX_OK;
}

static int close_emulator(void **state) {
    hx_preparer_close(*state);
    return 0;
}

/* Floats that float16 holds exactly, so that comparisons and roundings agree with the reference. */
static void **half_inputs(test_context *t, const hx_graph *graph) {
    void **inputs = test_random_inputs(t, graph);
    for (size_t i = 0; i < graph->input_count; i++) {
        float *reals = inputs[i];
        for (int64_t j = 0; graph->inputs[i]->type.dtype == HX_F32 && j < hx_count(graph->inputs[i]); j++)
            reals[j] = hx_f16_to_f32(hx_f32_to_f16(reals[j]));
    }
    return inputs;
}

static hx_graph *legalized(test_context *t, const hx_graph *graph, const hx_samples *samples) {
    hx_graph *legal = NULL;
    EXPECT_OK(t, hx_rewrite(graph, &(hx_rewriter){0}, &legal, &t->error));
    EXPECT_OK(t, hx_legalize(&legal, &(hx_legalize_options){samples, 1, true}, NULL, &t->error));
    return legal;
}

/* Prints each case of `cases` that the emulator gets wrong when it runs `legal`, and counts them. */
static int count_misses(test_context *t, hx_preparer *emulator, const char *family, const hx_graph *cases,
                        const hx_graph *legal, void **inputs, void **expected, double min_db) {
    void **actual = test_output_buffers(t, legal);
    if (hx_preparer_emulate(emulator, legal, (const void *const *)inputs, actual, &t->error) != HX_OK) {
        print_error("%s: %s\n", family, t->error.message);
        return 1;
    }
    int misses = 0;
    for (size_t i = 0; i < cases->output_count; i++) {
        const hx_value *output = cases->outputs[i];
        double db = test_sqnr_db(&output->type, expected[i], actual[i]);
        if (db >= (hx_dtype_is_float(output->type.dtype) ? min_db : 999)) continue;
        hx_buffer text = {0};
        hx_node_print(output->producer, &text);
        print_error("%s: %.1f dB from %s\n", family, db, hx_buffer_text(&text));
        hx_buffer_free(&text);
        misses++;
    }
    return misses;
}

static bool take_form(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out, void *form) {
    return hx_qnn_equivalent_form(b, node, in, out, *(int *)form);
}

/* Form 0 is the node itself. */
static void check_half(hx_preparer *emulator, int form) {
    int misses = 0;
    for (size_t i = 0; test_op_family_at(i); i++) {
        test_context t;
        test_begin(&t, i);
        hx_graph *cases = test_build_family(&t, test_op_family_at(i));
        void **inputs = half_inputs(&t, cases);
        hx_samples samples = test_one_sample(&t, cases, inputs);
        hx_graph *legal = legalized(&t, cases, &samples);
        if (form) EXPECT_OK(&t, hx_rewrite_in_place(&legal, &(hx_rewriter){take_form, .user = &form}, &t.error));
        misses += count_misses(&t, emulator, test_op_family_at(i)->name, cases, legal, inputs,
                               test_run_reference(&t, cases, inputs), HALF_DB);
        hx_graph_destroy(legal);
        hx_graph_destroy(cases);
        test_end(&t);
    }
    assert_int_equal(misses, 0);
}

static hx_graph *quantized(test_context *t, hx_graph *graph, const hx_samples *samples, hx_compile_options options) {
    hx_method method = {.name = "forward", .graph = graph};
    hx_method_work work = {.calibration = *samples};
    hx_compilation c = {.options = options, .work = &work, .report = json_object_new_object()};
    c.options.threads = 1;
    c.options.range_method = "minmax";
    c.module.methods.items = &method;
    c.module.methods.count = 1;
    EXPECT_OK(t, hx_stage_quantize(&c, &t->error));
    json_object_put(c.report);
    return method.graph;
}

static void check_quantized(hx_preparer *emulator, hx_compile_options options, double min_db) {
    int misses = 0;
    for (size_t i = 0; test_op_family_at(i); i++) {
        if (!test_op_family_at(i)->is_smooth) continue;
        test_context t;
        test_begin(&t, i);
        hx_graph *cases = test_build_family(&t, test_op_family_at(i));
        void **inputs = half_inputs(&t, cases);
        hx_samples samples = test_one_sample(&t, cases, inputs);
        hx_graph *legal = quantized(&t, legalized(&t, cases, &samples), &samples, options);
        misses += count_misses(&t, emulator, test_op_family_at(i)->name, cases, legal, inputs,
                               test_run_reference(&t, legal, inputs), min_db);
        hx_graph_destroy(legal);
        hx_graph_destroy(cases);
        test_end(&t);
    }
    assert_int_equal(misses, 0);
}

static void test_ops_in_fp16(void **state) { check_half(*state, 0); }
static void test_first_equivalent_forms(void **state) { check_half(*state, 1); }
static void test_second_equivalent_forms(void **state) { check_half(*state, 2); }

static void test_ops_in_w8a8(void **state) {
    check_quantized(*state, (hx_compile_options){.precision = HX_PRECISION_W8A8}, BYTE_DB);
}

static void test_ops_in_w8a16(void **state) {
    check_quantized(*state, (hx_compile_options){.precision = HX_PRECISION_W8A16}, WORD_DB);
}

static void test_ops_in_w4a16_by_channel(void **state) {
    check_quantized(*state, (hx_compile_options){.precision = HX_PRECISION_W4A16, .weight_block = -1}, WORD_DB);
}

static void test_ops_in_w4a16_by_block(void **state) {
    check_quantized(*state, (hx_compile_options){.precision = HX_PRECISION_W4A16, .weight_block = 32}, WORD_DB);
}

static void test_every_op_has_a_case_or_is_refused(void **state) {
    bool has_case[HX_OP_COUNT] = {[HX_OP_OPAQUE] = true};
    test_context t;
    test_begin(&t, 0);
    for (size_t i = 0; test_op_family_at(i); i++) {
        hx_graph *cases = test_build_family(&t, test_op_family_at(i));
        for (size_t j = 0; j < cases->output_count; j++) has_case[cases->outputs[j]->producer->op] = true;
        hx_graph_destroy(cases);
    }
    for (hx_op op = 0; op < HX_OP_COUNT; op++) {
        if (has_case[op]) continue;
        assert_in_range(op, HX_OP_BIT_AND, HX_OP_BIT_XOR);
        hx_builder *b = test_build(&t);
        hx_graph *graph = test_finish(&t, hx_binary_number(b, op, test_input(&t, HX_I32, HX_SHAPE(4)), 5));
        hx_netlist net;
        hx_net_init(&net, NULL, &t.error);
        assert_int_equal(hx_qnn_lower(graph, hx_preparer_traits(*state), &net), HX_UNSUPPORTED);
        hx_net_free(&net);
        hx_graph_destroy(graph);
    }
    test_end(&t);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_op_has_a_case_or_is_refused),
        cmocka_unit_test(test_ops_in_fp16),
        cmocka_unit_test(test_first_equivalent_forms),
        cmocka_unit_test(test_second_equivalent_forms),
        cmocka_unit_test(test_ops_in_w8a8),
        cmocka_unit_test(test_ops_in_w8a16),
        cmocka_unit_test(test_ops_in_w4a16_by_channel),
        cmocka_unit_test(test_ops_in_w4a16_by_block),
    };
    return cmocka_run_group_tests(tests, open_emulator, close_emulator);
}
