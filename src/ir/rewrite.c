#include "ir/rewrite.h"

#include "ir/constant.h"

hx_value *hx_copy_constant(hx_builder *b, const hx_value *constant) {
    if (hx_is_narrow(constant)) {
        hx_value *copy = hx_add_narrow_constant(b, constant->name, constant->type.shape, constant->narrow_dtype,
                                                constant->narrow_data, constant->blob);
        copy->meets_bfloat16 = constant->meets_bfloat16;
        return copy;
    }
    if (!constant->data) return hx_add_absent_constant(b, constant->name, constant->type, constant->content_hash);
    return hx_add_constant(b, constant->name, constant->type, constant->data, constant->blob);
}

static void copy_origins(hx_builder *b, const hx_value *old, hx_value *value) {
    if (old->origins && hx_shape_equal(&old->type.shape, &value->type.shape))
        hx_inherit_origins(b, value, old->origins, NULL);
}

/* Rebuilds the graph's nodes. `mapped` must already hold the new inputs, constants and variables. */
static void map_nodes(hx_builder *b, const hx_graph *graph, const hx_rewriter *rewriter, hx_value **mapped) {
    size_t widest = 0;
    for (size_t n = 0; n < graph->node_count; n++)
        widest = HX_MAX(widest, (size_t)graph->nodes[n]->input_count + graph->nodes[n]->output_count);
    hx_value **in = (hx_value **)hx_builder_scratch(b, widest + HX_MAX_RESULTS, sizeof *in);

    for (size_t n = 0; in && n < graph->node_count && hx_builder_ok(b); n++) {
        const hx_node *node = graph->nodes[n];
        hx_value **out = in + node->input_count;
        for (int i = 0; i < node->input_count; i++) in[i] = mapped[node->in[i]->id];
        for (int i = 0; i < node->output_count; i++) out[i] = NULL;
        hx_build_for(b, node);
        bool rewritten = rewriter->node && rewriter->node(b, node, in, out, rewriter->user);
        if (!rewritten) {
            hx_build_for(b, node);
            hx_emit_like(b, node, in, out);
        }
        for (int i = 0; i < node->output_count && hx_builder_ok(b); i++) {
            mapped[node->out[i]->id] = out[i];
            if (!out[i] && node->out[i]->use_count) hx_builder_fail(b, HX_INTERNAL, "a pass dropped result %d", i);
            if (out[i] && !(rewritten && rewriter->own_origins)) copy_origins(b, node->out[i], out[i]);
        }
        if (!hx_builder_ok(b) && b->status != HX_NO_MEMORY) hx_error_at_node(b->error, node);
    }
}

static void map_leaves(hx_builder *b, const hx_graph *graph, const hx_rewriter *rewriter) {
    for (size_t i = 0; i < graph->input_count; i++)
        if (!rewriter->dropped_inputs || !rewriter->dropped_inputs[i])
            b->mapped[graph->inputs[i]->id] = hx_add_input(b, graph->inputs[i]->name, graph->inputs[i]->type);
    for (size_t i = 0; i < graph->variable_count; i++) {
        const hx_value *old = graph->variables[i].value;
        b->mapped[old->id] = hx_add_variable(b, old->role, old->name, old->type, old->data, old->blob);
    }
    for (size_t i = 0; i < graph->value_count && hx_builder_ok(b); i++) {
        const hx_value *old = graph->values[i];
        if (old->producer) continue;
        if (hx_is_constant(old)) b->mapped[i] = hx_copy_constant(b, old);
        hx_value *copy = b->mapped[i];
        if (copy) copy_origins(b, old, copy);
        if (rewriter->enter) b->mapped[i] = rewriter->enter(b, old, copy, rewriter->user);
        if (!copy) copy_origins(b, old, b->mapped[i]);
    }
}

static hx_value *map_result(hx_builder *b, const hx_value *old, const hx_rewriter *rewriter) {
    if (!hx_builder_ok(b)) return &b->poison;
    hx_build_for(b, old->producer);
    hx_value *value = hx_mapped(b, old);
    if (rewriter->leave) value = rewriter->leave(b, old, value, rewriter->user);
    if (hx_type_equal(&value->type, &old->type)) return value;
    return hx_builder_fail(b, HX_INTERNAL, "a pass changed a result from %s to %s", hx_type_text(&old->type).text,
                           hx_type_text(&value->type).text);
}

hx_status hx_rewrite(const hx_graph *graph, const hx_rewriter *rewriter, hx_graph **out_graph, hx_error *error) {
    hx_builder b;
    hx_builder_init(&b, graph->ir, error);
    b.verbatim = rewriter->verbatim;
    b.mapped = (hx_value **)hx_builder_scratch(&b, graph->value_count, sizeof *b.mapped);
    if (b.mapped) {
        map_leaves(&b, graph, rewriter);
        map_nodes(&b, graph, rewriter, b.mapped);
        for (size_t i = 0; i < graph->output_count; i++) hx_add_output(&b, map_result(&b, graph->outputs[i], rewriter));
        for (size_t i = 0; i < graph->variable_count && hx_builder_ok(&b); i++)
            if (graph->variables[i].update)
                hx_set_update(&b, b.variables.items[i].value, map_result(&b, graph->variables[i].update, rewriter));
        if (rewriter->finish && hx_builder_ok(&b)) rewriter->finish(&b, rewriter->user);
    }
    HX_TRY(hx_builder_finish(&b, out_graph));
    hx_status status = hx_graph_verify(*out_graph, error);
    if (status != HX_OK) hx_graph_replace(out_graph, NULL);
    return status;
}

hx_status hx_rewrite_in_place(hx_graph **graph, const hx_rewriter *rewriter, hx_error *error) {
    hx_graph *next;
    HX_TRY(hx_rewrite(*graph, rewriter, &next, error));
    hx_graph_replace(graph, next);
    return HX_OK;
}

void hx_inline(hx_builder *b, const hx_graph *body, hx_value *const *in, hx_value **out) {
    const hx_node outer = {.sources = b->sources, .constraint = b->constraint};
    hx_value **mapped = (hx_value **)hx_builder_scratch(b, body->value_count, sizeof *mapped);
    if (mapped) {
        for (size_t i = 0; i < body->input_count; i++) mapped[body->inputs[i]->id] = in[i];
        for (size_t i = 0; i < body->value_count; i++)
            if (hx_is_constant(body->values[i])) mapped[i] = hx_copy_constant(b, body->values[i]);
        map_nodes(b, body, &(hx_rewriter){0}, mapped);
    }
    for (size_t i = 0; i < body->output_count; i++)
        out[i] = mapped && hx_builder_ok(b) ? mapped[body->outputs[i]->id] : &b->poison;
    hx_build_for(b, &outer);
}

static hx_value *widen(hx_builder *b, const hx_value *old, hx_value *copy, void *user) {
    (void)old, (void)user;
    return hx_widen(b, copy);
}

hx_status hx_widen_constants(hx_graph **graph, hx_error *error) {
    for (size_t i = 0; i < (*graph)->value_count; i++)
        if (hx_is_narrow((*graph)->values[i])) return hx_rewrite_in_place(graph, &(hx_rewriter){.enter = widen}, error);
    return HX_OK;
}

static bool inline_body(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out, void *user) {
    (void)user;
    const hx_graph *body = hx_partition_body(node);
    if (body) hx_inline(b, body, in, out);
    return body != NULL;
}

hx_status hx_inline_bodies(const hx_graph *graph, hx_graph **out_graph, hx_error *error) {
    hx_rewriter rewriter = {.node = inline_body, .verbatim = true, .own_origins = true};
    return hx_rewrite(graph, &rewriter, out_graph, error);
}
