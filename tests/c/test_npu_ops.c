/* Every op, legalized, lowered, prepared and run on Qualcomm's emulator, against the reference interpreter. */
#include <inttypes.h>
#include <stdlib.h>

#include "compiler/settings.h"
#include "ir/text.h"
#include "npu/legalize/legalize.h"
#include "npu/prepare/preparer.h"
#include "quantize/quantize.h"
#include "support/op_cases.h"

/* Rounding to float16 once leaves about 70 dB, and HTP's approximations of smooth functions 55 dB or more. */
#define HALF_DB 45
/* Against the same quantized graph. One step of 8 bits, in half of the elements, leaves about 35 dB. */
#define BYTE_DB 28
#define WORD_DB 40
/* A chain may end in a sum that cancels. */
#define CHAIN_DB 30
#define RANDOM_GRAPHS 10
#define CHAINS_IN_A_GRAPH 8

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

static hx_graph *legalized(test_context *t, const hx_graph *graph, const hx_sample_set *samples) {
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

static hx_graph *quantized(test_context *t, hx_graph *graph, const hx_sample_set *samples, hx_compile_options options) {
    hx_module module = {.ir.arena.host = t->ir.arena.host};
    hx_method method = {.name = "forward", .graph = graph};
    module.methods.items = &method;
    module.methods.count = 1;
    hx_quantize_options wanted = {options.precision, .weight_block = hx_weight_block(&options),
                                  .range_method = HX_RANGE_MINMAX, .threads = 1};
    EXPECT_OK(t, hx_quantize(&module, &(hx_method_samples){*samples}, &wanted,
                             &(hx_warnings){.seen.arena = &t->ir.arena}, &(hx_quantize_findings){0}, &t->error));
    hx_arena_free(&module.ir.arena);
    return method.graph;
}

/* How a graph goes to the NPU. */
typedef struct route {
    hx_precision precision;
    int weight_block;
    int form; /* of every node; 0 is the node itself */
    double min_db;
} route;

/* A quantized graph is held to what the reference makes of that same graph. Destroys `cases`. */
static int run_cases(test_context *t, hx_preparer *emulator, const char *name, hx_graph *cases, route how) {
    void **inputs = half_inputs(t, cases);
    hx_sample_set samples = test_one_sample(t, cases, inputs);
    hx_graph *legal = legalized(t, cases, &samples);
    bool is_half = how.precision == HX_PRECISION_FP16;
    if (!is_half)
        legal = quantized(t, legal, &samples,
                          (hx_compile_options){.precision = how.precision, .weight_block = how.weight_block});
    void **expected = test_run_reference(t, is_half ? cases : legal, inputs);
    if (how.form) EXPECT_OK(t, hx_rewrite_in_place(&legal, &(hx_rewriter){take_form, .user = &how.form}, &t->error));
    int misses = count_misses(t, emulator, name, cases, legal, inputs, expected, how.min_db);
    hx_graph_destroy(legal);
    hx_graph_destroy(cases);
    return misses;
}

static void check_families(hx_preparer *emulator, route how) {
    int misses = 0;
    for (size_t i = 0; test_op_family_at(i); i++) {
        const test_op_family *family = test_op_family_at(i);
        if (!family->is_smooth && how.precision != HX_PRECISION_FP16) continue;
        test_context t;
        test_begin(&t, i);
        misses += run_cases(&t, emulator, family->name, test_build_family(&t, family), how);
        test_end(&t);
    }
    assert_int_equal(misses, 0);
}

static void test_ops_in_fp16(void **state) { check_families(*state, (route){HX_PRECISION_FP16, .min_db = HALF_DB}); }
static void test_ops_in_w8a8(void **state) { check_families(*state, (route){HX_PRECISION_W8A8, .min_db = BYTE_DB}); }
static void test_ops_in_w8a16(void **state) { check_families(*state, (route){HX_PRECISION_W8A16, .min_db = WORD_DB}); }

static void test_ops_in_w4a16(void **state) {
    check_families(*state, (route){HX_PRECISION_W4A16, .weight_block = -1, .min_db = WORD_DB});
    check_families(*state, (route){HX_PRECISION_W4A16, .weight_block = 32, .min_db = WORD_DB});
}

static void test_equivalent_forms(void **state) {
    for (int form = 1; form <= 2; form++)
        check_families(*state, (route){HX_PRECISION_FP16, .form = form, .min_db = HALF_DB});
    check_families(*state, (route){HX_PRECISION_W8A16, .form = 1, .min_db = WORD_DB});
}

/* HTP picks its kernels by shape, and some that validate are wrong. HEXCAST_NPU_SEEDS=N tries N graphs. */
static void test_random_chains_in_fp16(void **state) {
    const char *wanted = getenv("HEXCAST_NPU_SEEDS");
    uint64_t graphs = wanted ? strtoull(wanted, NULL, 10) : RANDOM_GRAPHS;
    int misses = 0;
    for (uint64_t seed = 0; seed < graphs; seed++) {
        test_context t;
        test_begin(&t, seed);
        hx_builder *b = test_build(&t);
        for (int chain = 0; chain < CHAINS_IN_A_GRAPH; chain++) test_add_random_chain(&t, b, 2, 2000);
        const char *name = hx_arena_printf(&t.ir.arena, "seed %" PRIu64, seed);
        misses += run_cases(&t, *state, name, test_finish(&t, NULL), (route){HX_PRECISION_FP16, .min_db = CHAIN_DB});
        test_end(&t);
    }
    assert_int_equal(misses, 0);
}

static hx_value *refused_case(test_context *t, hx_builder *b, hx_op op) {
    if (op == HX_OP_FFT) return hx_fft(b, test_input(t, HX_F32, HX_SHAPE(4)), HX_FFT_FROM_REAL, 4);
    hx_value *three = hx_int_scalar(b, HX_I64, 3);
    hx_attr two = {.selection.capacity = 2};
    if (op == HX_OP_NONZERO) return hx_emit(b, op, (hx_value *[]){test_input(t, HX_BOOL, HX_SHAPE(3))}, 1, &two);
    if (op == HX_OP_NMS) {
        hx_value *in[] = {test_input(t, HX_F32, HX_SHAPE(3, 4)), test_input(t, HX_F32, HX_SHAPE(3)), three};
        return hx_emit(b, op, in, 3, &two);
    }
    if (op == HX_OP_ROI_ALIGN) {
        hx_value *in[] = {test_input(t, HX_F32, HX_SHAPE(1, 4, 4, 2)), test_input(t, HX_F32, HX_SHAPE(3, 5)), three};
        return hx_emit(b, op, in, 3, &(hx_attr){.roi = {{2, 2}}});
    }
    if (op == HX_OP_CONV_WEIGHT_GRADIENT || op == HX_OP_MAX_POOL_GRADIENT) { /* autodiff expands these for the NPU */
        hx_value *x = test_input(t, HX_F32, HX_SHAPE(1, 4, 4, 2));
        hx_attr pixel = {.window = {{1, 1}, {1, 1}, {1, 1}, .groups = 1}};
        return hx_emit(b, op, (hx_value *[]){x, x, x}, hx_op_describe(op)->min_inputs, &pixel);
    }
    if (op == HX_OP_RANDOM)
        return hx_emit(b, op, (hx_value *[]){test_input(t, HX_I64, HX_SHAPE(2)), three}, 2,
                       &(hx_attr){.shape = HX_SHAPE(4)});
    if (op == HX_OP_CHECK)
        return hx_emit(b, op, (hx_value *[]){three, test_input(t, HX_BOOL, HX_SCALAR_SHAPE)}, 2, NULL);
    assert_in_range(op, HX_OP_BIT_AND, HX_OP_BIT_XOR);
    return hx_binary_number(b, op, test_input(t, HX_I32, HX_SHAPE(4)), 5);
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
        hx_graph *graph = test_finish(&t, refused_case(&t, test_build(&t), op));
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
        cmocka_unit_test(test_equivalent_forms),
        cmocka_unit_test(test_ops_in_w8a8),
        cmocka_unit_test(test_ops_in_w8a16),
        cmocka_unit_test(test_ops_in_w4a16),
        cmocka_unit_test(test_random_chains_in_fp16),
    };
    return cmocka_run_group_tests(tests, open_emulator, close_emulator);
}
