#include "passes/quantized_ports.h"

#include "ir/rewrite.h"

static bool has_one_scale(const hx_value *value) { return value->type.quant && value->type.quant->axis < 0; }

/* The cast that is the input's only use, if the input is to be quantized; else NULL. */
static hx_node *input_cast(const hx_method *method, const hx_value *input, const hx_port_options *options) {
    const hx_graph *graph = method->graph;
    hx_port port = hx_input_port(method, input);
    for (size_t i = 0; input->use_count == 1 && i < graph->node_count; i++) {
        hx_node *node = graph->nodes[i];
        if (node->op != HX_OP_CAST || node->in[0] != input || !has_one_scale(node->out[0])) continue;
        return hx_port_wants(options, HX_PORT_QUANTIZED, &port, &input->type) ? node : NULL;
    }
    return NULL;
}

/* The cast that makes an output, if the output is to be quantized; else NULL. */
static hx_node *output_cast(const hx_method *method, size_t index, const hx_port_options *options) {
    const hx_value *output = method->graph->outputs[index];
    hx_node *node = hx_made_by(output, HX_OP_CAST);
    bool suits = node && has_one_scale(node->in[0]) && output->use_count == 1;
    return suits && hx_port_wants(options, HX_PORT_QUANTIZED, &method->outputs[index], &output->type) ? node : NULL;
}

void hx_hold_port_casts(const hx_method *method, const hx_port_options *options) {
    const hx_graph *graph = method->graph;
    for (size_t i = 0; i < graph->input_count + hx_method_result_count(method); i++) {
        hx_node *cast = i < graph->input_count ? input_cast(method, graph->inputs[i], options)
                                               : output_cast(method, i - graph->input_count, options);
        if (cast) cast->constraint = (hx_constraint){HX_HOST_OP, "it converts a quantized port"};
    }
}

typedef struct remover {
    const hx_method *method;
    const hx_port_options *options;
} remover;

static hx_value *enter_quantized(hx_builder *b, const hx_value *old, hx_value *copy, void *user) {
    const remover *r = user;
    const hx_node *cast = old->role == HX_INPUT ? input_cast(r->method, old, r->options) : NULL;
    if (cast && hx_builder_ok(b)) copy->type = cast->out[0]->type; /* retyping is safe: no node reads it yet */
    return copy;
}

static bool skip_input_cast(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out, void *user) {
    (void)b, (void)user;
    if (node->op != HX_OP_CAST || node->in[0]->type.quant || !in[0]->type.quant) return false;
    out[0] = in[0];
    return true;
}

static void leave_quantized(hx_builder *b, void *user) {
    const remover *r = user;
    for (size_t i = 0; hx_builder_ok(b) && i < hx_method_result_count(r->method); i++) {
        const hx_node *cast = output_cast(r->method, i, r->options);
        if (cast) b->outputs.items[i] = hx_mapped(b, cast->in[0]);
    }
}

hx_status hx_remove_port_casts(hx_method *method, const hx_port_options *options, hx_error *error) {
    if (!options->count) return HX_OK;
    hx_rewriter rewriter = {skip_input_cast, enter_quantized, .finish = leave_quantized,
                            .user = &(remover){method, options}, .verbatim = true};
    HX_TRY(hx_rewrite_in_place(&method->graph, &rewriter, error));
    for (size_t i = 0; method->guards && i < method->graph->input_count; i++)
        if (method->graph->inputs[i]->type.quant) method->guards[i] = (hx_guard){0};
    return HX_OK;
}

static hx_value *enter_float(hx_builder *b, const hx_value *old, hx_value *copy, void *user) {
    (void)user;
    if (old->role != HX_INPUT || !old->type.quant || !hx_builder_ok(b)) return copy;
    copy->type = hx_real_type(&old->type);
    return hx_encode(b, copy, old->type.quant);
}

static void leave_float(hx_builder *b, void *user) {
    (void)user;
    for (size_t i = 0; hx_builder_ok(b) && i < b->outputs.count; i++)
        if (b->outputs.items[i]->type.quant) b->outputs.items[i] = hx_cast(b, b->outputs.items[i], HX_F32);
}

hx_status hx_restore_port_casts(hx_graph **graph, hx_error *error) {
    bool has_any = false;
    for (size_t i = 0; i < (*graph)->input_count; i++) has_any |= (*graph)->inputs[i]->type.quant != NULL;
    for (size_t i = 0; i < (*graph)->output_count; i++) has_any |= (*graph)->outputs[i]->type.quant != NULL;
    if (!has_any) return HX_OK;
    return hx_rewrite_in_place(graph, &(hx_rewriter){.enter = enter_float, .finish = leave_float, .verbatim = true},
                               error);
}
