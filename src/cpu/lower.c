/* Rewrites each quantized node that has no integer step: into an equivalent form that has, or else into dequantize, a
 * float32 node, and quantize. It also replaces each custom op that has a body by that body. */
#include "cpu/lower.h"

#include "cpu/integer_forms.h"
#include "cpu/steps/families.h"
#include "ir/cache.h"
#include "ir/constant.h"
#include "ir/rewrite.h"

typedef struct lowering_pass {
    const bool *observed;
    hx_value **copies, **reals; /* by old value id: the new value, and its dequantized version once needed */
} lowering_pass;

static bool runs_as_it_is(const hx_node *node) {
    if (hx_custom_op_of(node)) return !node->opaque->body;
    if (node->op == HX_OP_OPAQUE || !hx_node_is_quantized(node) || hx_cpu_choose_family(NULL, node)) return true;
    if (hx_is_coded_lookup(node)) return true;
    const hx_type *in = &node->in[0]->type, *out = &node->out[0]->type;
    if (node->op == HX_OP_CAST) return in->dtype == HX_F32 || out->dtype == HX_F32;
    return (hx_op_has(node->op, HX_MOVES) && hx_only_moves(node)) || hx_writes_stored_rows(node);
}

static hx_value *as_float(hx_builder *b, lowering_pass *pass, const hx_value *old) {
    hx_value *copy = pass->copies[old->id], **real = &pass->reals[old->id];
    const bool stays_visible = old->type.quant && pass->observed && pass->observed[old->id];
    if (!*real) *real = stays_visible ? hx_cast(b, copy, HX_F32) : hx_dequantize(b, copy);
    return *real;
}

/* Inlines a body. A body may return an operand, or one value twice, so a reshape makes each result a distinct value. */
static void emit_body(hx_builder *b, const hx_node *node, hx_value *const *reals, hx_value **out) {
    hx_inline(b, node->opaque->body, reals, out);
    for (int i = 0; i < node->output_count; i++)
        out[i] = hx_emit(b, HX_OP_RESHAPE, &out[i], 1, &(hx_attr){.shape = node->out[i]->type.shape});
}

static void emit_in_float(hx_builder *b, lowering_pass *pass, const hx_node *node, hx_value **out) {
    hx_value **reals = (hx_value **)hx_builder_scratch(b, (size_t)node->input_count, sizeof *reals);
    if (!reals) return;
    for (int i = 0; i < node->input_count; i++) reals[i] = as_float(b, pass, node->in[i]);
    if (node->opaque)
        emit_body(b, node, reals, out);
    else
        hx_emit_node(b, &(hx_node_spec){node->op, reals, node->input_count, &node->attr}, out);
    for (int i = 0; i < node->output_count; i++)
        if (node->out[i]->type.quant) out[i] = hx_encode(b, out[i], node->out[i]->type.quant);
}

static bool lower_node(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out, void *user) {
    lowering_pass *pass = user;
    if (runs_as_it_is(node))
        hx_emit_like(b, node, in, out);
    else if (node->opaque || !(out[0] = hx_emit_integer_form(b, node, in[0])))
        emit_in_float(b, pass, node, out);
    for (int i = 0; i < node->output_count; i++) pass->copies[node->out[i]->id] = out[i];
    return true;
}

static hx_value *note_copy(hx_builder *b, const hx_value *old, hx_value *copy, void *user) {
    (void)b;
    return ((lowering_pass *)user)->copies[old->id] = copy;
}

static hx_status map_observed(const hx_graph *graph, const lowering_pass *pass, hx_cpu_lowering *lowering,
                              hx_error *error) {
    lowering->observed = HX_NEW(&lowering->ir.arena, bool, lowering->graph->value_count);
    lowering->originals = HX_NEW(&lowering->ir.arena, const hx_value *, lowering->graph->value_count);
    if (!lowering->observed || !lowering->originals) return hx_fail_memory(error);
    for (size_t i = 0; i < graph->value_count; i++) {
        /* Skip values that the new graph dropped, because only unused results of a body needed them. */
        if (!pass->observed[i] || !hx_graph_owns(lowering->graph, pass->copies[i])) continue;
        lowering->observed[pass->copies[i]->id] = true;
        lowering->originals[pass->copies[i]->id] = graph->values[i];
    }
    return HX_OK;
}

hx_status hx_cpu_lower(const hx_graph *graph, const bool *observed, hx_cpu_lowering *lowering, hx_error *error) {
    *lowering = (hx_cpu_lowering){.ir.arena.host = hx_graph_host(graph)};
    size_t ready = 0;
    while (ready < graph->node_count && runs_as_it_is(graph->nodes[ready])) ready++;
    if (ready == graph->node_count) return HX_OK;

    hx_value **values = HX_NEW(&lowering->ir.arena, hx_value *, 2 * graph->value_count);
    if (!values) return hx_fail_memory(error);
    lowering_pass pass = {observed, values, values + graph->value_count};
    hx_graph original = *graph;
    original.ir = &lowering->ir;
    hx_rewriter rewriter = {lower_node, note_copy, .user = &pass, .verbatim = true, .own_origins = true};
    HX_TRY(hx_rewrite(&original, &rewriter, &lowering->graph, error));
    return observed ? map_observed(graph, &pass, lowering, error) : HX_OK;
}

void hx_cpu_lowering_free(hx_cpu_lowering *lowering) {
    hx_graph_destroy(lowering->graph);
    hx_ir_free(&lowering->ir);
}
