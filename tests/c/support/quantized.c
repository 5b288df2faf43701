#include "support/quantized.h"

#include <string.h>

#include "cpu/isa.h"
#include "cpu/kernels/int/kernels.h"
#include "runtime/evaluator.h"
#include "support/cpu_check.h"

static hx_quant *new_encoding(test_context *t, hx_quant quant, float **out_scales) {
    quant.scales = *out_scales = HX_NEW(&t->ir.arena, float, quant.scale_count);
    hx_quant *copy = hx_arena_copy(&t->ir.arena, &quant, 1, sizeof quant);
    assert_true(copy && quant.scales);
    return copy;
}

const hx_quant *test_encoding(test_context *t, hx_dtype storage, float scale, int32_t zero_point) {
    float *scales;
    hx_quant *quant =
        new_encoding(t, (hx_quant){storage, 8 * (int)hx_dtype_size(storage), -1, 0, zero_point, 1}, &scales);
    scales[0] = scale;
    return quant;
}

const hx_quant *test_random_encoding(test_context *t, hx_dtype storage, float reach) {
    int levels = storage == HX_U8 ? UINT8_MAX : UINT16_MAX;
    float scale = test_random_real(t, 1.5F, 2.5F) * reach / (float)levels;
    return test_encoding(t, storage, scale, (int32_t)test_random_int(t, levels / 3, 2 * levels / 3));
}

hx_value *test_encoded_input(test_context *t, const hx_quant *quant, hx_shape shape) {
    const char *name = hx_arena_printf(&t->ir.arena, "x%zu", t->builder.inputs.count);
    return hx_add_input(&t->builder, name, (hx_type){quant->storage, shape, quant});
}

hx_value *test_encoded_constant(test_context *t, const hx_quant *quant, hx_shape shape, void **out_data) {
    hx_type type = {quant->storage, shape, quant};
    void *data;
    hx_value *constant = hx_new_constant(&t->builder, type, &data);
    assert_non_null(data);
    memcpy(data, test_random_data(t, &type), hx_type_bytes(&type));
    if (out_data) *out_data = data;
    return constant;
}

const hx_quant *test_weight_encoding(test_context *t, hx_shape shape, int bits, int64_t block) {
    size_t count = (size_t)(block ? hx_shape_count(&shape) / block : shape.dims[0]);
    float *scales;
    hx_quant *quant = new_encoding(t, (hx_quant){HX_I8, bits, 0, block, 0, count}, &scales);
    for (size_t i = 0; i < count; i++) scales[i] = test_random_real(t, 0.5F, 1) / (float)(1 << (bits - 1));
    return quant;
}

hx_value *test_emit_encoded(test_context *t, hx_op op, const hx_quant *quant, const hx_attr *attr, hx_value *a,
                            hx_value *b, hx_value *c) {
    hx_value *out[HX_MAX_RESULTS];
    hx_emit_node(&t->builder, &(hx_node_spec){op, (hx_value *[]){a, b, c}, !b ? 1 : !c ? 2 : 3, attr, quant}, out);
    if (!hx_builder_ok(&t->builder)) fail_msg("%s", t->error.message);
    return out[0];
}

typedef struct cpu_trial {
    test_context *t;
    const hx_graph *graph;
    const char *isa;
    void *const *inputs;
    const void **seen; /* by value id */
    bool has_winograd;
} cpu_trial;

static hx_status keep_value(void *user, const hx_value *value, const void *data, hx_error *error) {
    cpu_trial *trial = user;
    assert_ptr_equal(value, trial->graph->values[value->id]);
    trial->seen[value->id] = hx_arena_copy(&trial->t->ir.arena, data, 1, hx_bytes(value));
    return trial->seen[value->id] ? HX_OK : hx_fail_memory(error);
}

/* Keeps every value, which stops all fusion. */
static void run_node_by_node(cpu_trial *trial, const bool *observed) {
    test_context *t = trial->t;
    hx_evaluator evaluator;
    EXPECT_OK(t, hx_evaluator_init(&evaluator, trial->graph, &(hx_cpu_options){trial->isa, observed}, 1, &t->error));
    for (size_t i = 0; i < trial->graph->input_count; i++) {
        memcpy(evaluator.inputs[i], trial->inputs[i], hx_bytes(trial->graph->inputs[i]));
    }
    EXPECT_OK(t, hx_evaluator_run(&evaluator, keep_value, trial, &t->error));
    hx_evaluator_free(&evaluator);
}

static void check_fused(const cpu_trial *trial, const char *kernels) {
    test_context *t = trial->t;
    const hx_value *output = trial->graph->outputs[0];
    hx_cpu_plan *plan;
    EXPECT_OK(t, hx_cpu_plan_create(trial->graph, &(hx_cpu_options){trial->isa}, &plan, &t->error));
    test_kernel_names used = {""};
    void **outputs = test_run_plan(t, trial->graph, plan, 3, trial->inputs, NULL, &used);
    hx_cpu_plan_destroy(plan);
    bool is_same = memcmp(trial->seen[output->id], outputs[0], hx_bytes(output)) == 0;
    if (kernels && strcmp(kernels, "int8_winograd") == 0 && !trial->has_winograd) kernels = "int8_layer";
    if (is_same && (kernels ? strcmp(used.text, kernels) == 0 : !strstr(used.text, "reference"))) return;
    fail_msg("%s: %s is made by %s, and fusion and threads leave it %s", trial->isa, hx_type_text(&output->type).text,
             used.text, is_same ? "the same" : "different");
}

/* Float32 rounding decides a few near ties the other way, and 16 bits have many more of those. */
static void expect_close(const cpu_trial *trial, const hx_node *node, const void *expected) {
    const hx_type *type = &node->out[0]->type;
    const void *actual = trial->seen[node->out[0]->id];
    int64_t count = hx_count(node->out[0]), differing = 0;
    for (int64_t i = 0; i < count; i++) {
        double wanted = hx_load_real(type->dtype, expected, (size_t)i),
               got = hx_load_real(type->dtype, actual, (size_t)i);
        if (wanted == got) continue;
        bool is_near_tie = type->quant && node->op != HX_OP_CAST && (wanted == got + 1 || wanted == got - 1);
        if (is_near_tie && ++differing <= 2 + count / (type->dtype == HX_U8 ? 200 : 20)) continue;
        fail_msg("%s: %s of %s to %s gives %g for %g at element %lld, after %lld differences", trial->isa,
                 hx_op_name(node->op), hx_type_text(&node->in[0]->type).text, hx_type_text(type).text, got, wanted,
                 (long long)i, (long long)differing);
    }
}

static void check_node(const cpu_trial *trial, const hx_node *node) {
    test_context *t = trial->t;
    const void **in = HX_NEW(&t->ir.arena, const void *, (size_t)node->input_count);
    void *expected = hx_arena_alloc(&t->ir.arena, 1, hx_bytes(node->out[0]));
    void *scratch = hx_alloc(NULL, 1, hx_reference_scratch_bytes(node));
    assert_true(in && expected && scratch);
    for (int i = 0; i < node->input_count; i++) {
        in[i] = hx_is_constant(node->in[i]) ? node->in[i]->data : trial->seen[node->in[i]->id];
    }
    EXPECT_OK(t, hx_reference_node(node, in, &expected, scratch, &t->error));
    hx_free(NULL, scratch);
    expect_close(trial, node, expected);
}

void test_check_quantized(test_context *t, hx_value *output, void *const *inputs, const char *kernels) {
    hx_graph *graph = test_finish(t, output);
    cpu_trial trial = {t, graph, .inputs = inputs ? inputs : test_random_inputs(t, graph),
                       .seen = HX_NEW(&t->ir.arena, const void *, graph->value_count)};
    bool *observed = HX_NEW(&t->ir.arena, bool, graph->value_count);
    assert_true(trial.seen && observed);
    for (size_t i = 0; i < graph->value_count; i++) observed[i] = !hx_is_constant(graph->values[i]);

    for (size_t isa = 0; hx_cpu_isa_at(isa); isa++) {
        trial.isa = hx_cpu_isa_at(isa)->name;
        trial.has_winograd = hx_cpu_isa_at(isa)->integers->winograd_multiply != NULL;
        run_node_by_node(&trial, observed);
        for (size_t i = 0; i < graph->node_count; i++) check_node(&trial, graph->nodes[i]);
        check_fused(&trial, kernels);
    }
    hx_graph_destroy(graph);
}
