#include "verify/tap.h"

#include "ir/constant.h"
#include "ir/rewrite.h"

/* An output that the tapped graph gains, and the original value that it shows. */
typedef struct extra {
    const hx_value *shows;
    hx_value *value;
} extra;

typedef struct tapper {
    hx_tap *tap;
    const hx_graph *graph; /* the method's graph, or a partition's body */
    HX_LIST(extra) extras;
} tapper;

void hx_tap_init(hx_tap *tap, const hx_subject *subject) {
    const hx_host *host = subject->module->ir.arena.host;
    *tap = (hx_tap){*subject, .arena.host = host, .module.ir.arena.host = host};
    tap->module.op_packages = subject->module->op_packages;
    tap->wanted.arena = tap->buffers.arena = &tap->arena;
}

void hx_tap_want(hx_tap *tap, const hx_value *value) {
    if (!hx_is_constant(value)) tap->failed |= !hx_table_put(&tap->wanted, (uintptr_t)value, tap);
}

static bool is_wanted(const tapper *t, const hx_value *value) {
    return hx_table_get(&t->tap->wanted, (uintptr_t)value);
}

static void add_extra(hx_builder *b, tapper *t, const hx_value *shows, hx_value *value) {
    if (!HX_PUSH(&t->tap->arena, &t->extras, (extra){shows, value})) hx_builder_fail_memory(b);
}

/* Adds the wanted values as outputs of a body. Its own inputs and outputs are tapped in the outer graph instead. */
static void expose_inner_values(hx_builder *b, void *user) {
    tapper *t = user;
    bool *is_output = hx_builder_scratch(b, t->graph->value_count, sizeof *is_output);
    for (size_t i = 0; is_output && i < t->graph->output_count; i++) is_output[t->graph->outputs[i]->id] = true;
    for (size_t i = 0; is_output && i < t->graph->value_count; i++) {
        const hx_value *value = t->graph->values[i];
        if (!value->producer || is_output[i] || !is_wanted(t, value)) continue;
        hx_add_output(b, hx_mapped(b, value));
        add_extra(b, t, value, NULL);
    }
}

static hx_status prepare_context(const tapper *t, hx_opaque *opaque, hx_error *error) {
    hx_module *module = &t->tap->module;
    hx_npu_context context = t->tap->subject.module->contexts.items[opaque->context];
    hx_netlist net;
    hx_prepared prepared;
    hx_status status = hx_preparer_lower(t->tap->subject.preparer, opaque->body, &net, error);
    if (status == HX_OK)
        status =
            hx_preparer_prepare(t->tap->subject.preparer, &(hx_named_netlist){opaque->name, &net}, 1, &prepared, error);
    hx_net_free(&net);
    HX_TRY(status);
    context.qairt_version = hx_preparer_versions(t->tap->subject.preparer)->qairt;
    context.shares_weights = false;
    context.blob = prepared.binary;
    context.data = prepared.binary->data;
    context.size = prepared.binary->size;
    opaque->context = module->contexts.count;
    if (HX_PUSH(&module->ir.arena, &module->contexts, context)) return HX_OK;
    hx_blob_release(prepared.binary);
    return hx_fail_memory(error);
}

static hx_status tap_body(tapper *inner, hx_opaque *opaque, hx_error *error) {
    hx_graph *body;
    HX_TRY(hx_rewrite(inner->graph, &(hx_rewriter){.finish = expose_inner_values, .user = inner, .verbatim = true},
                      &body, error));
    if (!hx_ir_adopt(&inner->tap->module.ir, body)) return hx_fail_memory(error);
    opaque->body = body;
    return inner->tap->subject.preparer ? prepare_context(inner, opaque, error) : HX_OK;
}

static bool tap_partition(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out, void *user) {
    if (!hx_partition_body(node)) return false;
    tapper *t = user, inner = {t->tap, node->opaque->body};
    hx_opaque *opaque = hx_arena_copy(&t->tap->arena, node->opaque, 1, sizeof *opaque);
    b->status = opaque ? tap_body(&inner, opaque, b->error) : hx_fail_memory(b->error);
    hx_value **results = (hx_value **)hx_builder_scratch(b, node->output_count + inner.extras.count, sizeof *results);
    if (!opaque || !results || !hx_builder_ok(b)) return true;
    int operands = (int)inner.graph->input_count;
    opaque->short_graph_count = 0; /* only the whole graph has the taps */
    hx_emit_node(b, &(hx_node_spec){HX_OP_OPAQUE, in, operands, .opaque = opaque}, results);

    for (int i = 0; i < operands; i++)
        if (is_wanted(t, inner.graph->inputs[i])) add_extra(b, t, inner.graph->inputs[i], in[i]);
    for (int i = 0; i < node->output_count; i++) {
        out[i] = results[i];
        if (is_wanted(t, inner.graph->outputs[i])) add_extra(b, t, inner.graph->outputs[i], results[i]);
    }
    for (size_t i = 0; i < inner.extras.count; i++)
        add_extra(b, t, inner.extras.items[i].shows, results[node->output_count + i]);
    return true;
}

static void expose_values(hx_builder *b, void *user) {
    tapper *t = user;
    for (size_t i = 0; i < t->graph->value_count; i++)
        if (is_wanted(t, t->graph->values[i])) add_extra(b, t, t->graph->values[i], hx_mapped(b, t->graph->values[i]));
    for (size_t i = 0; i < t->extras.count; i++) hx_add_output(b, t->extras.items[i].value);
}

static hx_status name_outputs(const tapper *t, hx_method *method, hx_error *error) {
    const hx_port *own = method->outputs;
    method->outputs = HX_NEW(&t->tap->arena, hx_port, method->graph->output_count);
    if (!method->outputs) return hx_fail_memory(error);
    for (size_t i = 0; i < method->graph->output_count; i++)
        method->outputs[i] = i < t->graph->output_count ? own[i] : (hx_port){"tap"};
    return HX_OK;
}

hx_status hx_tap_open(hx_tap *tap, const hx_sample_set *samples, hx_error *error) {
    const hx_method *original = hx_subject_method(&tap->subject);
    if (tap->failed || !HX_PUSH(&tap->module.ir.arena, &tap->module.methods, *original)) return hx_fail_memory(error);
    hx_method *method = tap->module.methods.items;
    method->graph = NULL;
    tapper t = {tap, original->graph};
    hx_rewriter rewriter = {.node = tap_partition, .finish = expose_values, .user = &t, .verbatim = true};
    HX_TRY(hx_rewrite(t.graph, &rewriter, &method->graph, error));
    HX_TRY(name_outputs(&t, method, error));

    hx_subject tapped = tap->subject;
    if (tapped.preparer && !tapped.remote) HX_TRY(hx_npu_load(&tap->module, tapped.qnn_dir, &tap->npu, error));
    tapped.module = &tap->module;
    tapped.method = 0;
    tapped.run_partition = hx_npu_run;
    tapped.user = tap->npu;
    if (!tap->npu) tapped.npu_calls = 0;
    HX_TRY(hx_execution_open(&tap->execution, &tapped, samples, error));
    for (size_t i = 0; i < t.extras.count; i++) {
        void *buffer = tap->execution.outputs[t.graph->output_count + i];
        if (!hx_table_put(&tap->buffers, (uintptr_t)t.extras.items[i].shows, buffer)) return hx_fail_memory(error);
    }
    return HX_OK;
}

void hx_tap_free(hx_tap *tap) {
    hx_execution_free(&tap->execution);
    hx_npu_unload(tap->npu);
    hx_module_free(&tap->module);
    hx_arena_free(&tap->arena);
}

hx_status hx_tap_run(hx_tap *tap, size_t index, void *const *inputs, bool starts_sequence, hx_error *error) {
    return hx_execution_run(&tap->execution, index, inputs, starts_sequence, error);
}

const void *hx_tap_data(const hx_tap *tap, const hx_value *value) {
    return hx_is_constant(value) ? hx_held_data(value) : hx_table_get(&tap->buffers, (uintptr_t)value);
}
