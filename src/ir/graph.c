#include "ir/graph.h"

#include <string.h>

void hx_graph_destroy(hx_graph *graph) {
    if (!graph) return;
    for (size_t i = 0; i < graph->value_count; i++) hx_blob_release(graph->values[i]->blob);
    hx_arena_free(&graph->arena);
}

void hx_graph_replace(hx_graph **slot, hx_graph *next) {
    hx_graph_destroy(*slot);
    *slot = next;
}

void hx_ir_free(hx_ir *ir) {
    for (size_t i = 0; i < ir->bodies.count; i++) hx_graph_destroy(ir->bodies.items[i]);
    hx_arena_free(&ir->arena);
    *ir = (hx_ir){.arena = ir->arena, .fold = ir->fold};
}

bool hx_ir_adopt(hx_ir *ir, hx_graph *body) {
    if (HX_PUSH(&ir->arena, &ir->bodies, body)) return true;
    hx_graph_destroy(body);
    return false;
}

void **hx_buffers_for(hx_arena *arena, hx_value *const *values, size_t count) {
    void **buffers = HX_NEW(arena, void *, count);
    for (size_t i = 0; buffers && i < count; i++) {
        buffers[i] = hx_arena_alloc(arena, 1, hx_bytes(values[i]));
        if (!buffers[i]) return NULL;
    }
    return buffers;
}

void **hx_variable_buffers(hx_arena *arena, const hx_graph *graph) {
    void **buffers = HX_NEW(arena, void *, graph->variable_count);
    for (size_t i = 0; buffers && i < graph->variable_count; i++) {
        buffers[i] = hx_arena_copy(arena, graph->variables[i].value->data, 1, hx_bytes(graph->variables[i].value));
        if (!buffers[i]) return NULL;
    }
    return buffers;
}

void hx_reset_variables(const hx_graph *graph, void *const *buffers) {
    for (size_t i = 0; i < graph->variable_count; i++)
        memcpy(buffers[i], graph->variables[i].value->data, hx_bytes(graph->variables[i].value));
}

const hx_source *hx_node_source(const hx_node *node) {
    static const hx_source unknown = {"", "", "", ""};
    return node->sources ? node->sources->source : &unknown;
}

void hx_error_at_node(hx_error *error, const hx_node *node) {
    const hx_source *source = hx_node_source(node);
    if (*source->location)
        hx_error_prefix(error, "%s (%s)", source->name, source->location);
    else
        hx_error_prefix(error, "%s", *source->name ? source->name : hx_op_name(node->op));
}

/* The number of weights in one output channel. */
static double filter_size(const hx_value *weight) {
    return (double)hx_shape_span(&weight->type.shape, 1, hx_rank(weight));
}

double hx_node_macs(const hx_node *node) {
    hx_value *const *in = node->in;
    double results = (double)hx_count(node->out[0]);
    switch (node->op) {
    case HX_OP_CONV:
    case HX_OP_LINEAR: return results * filter_size(in[1]);
    case HX_OP_CONV_TRANSPOSE:
        return (double)hx_shape_span(&in[0]->type.shape, 0, hx_rank(in[0]) - 1) * (double)hx_count(in[1]);
    case HX_OP_CONV_WEIGHT_GRADIENT: return results * (double)hx_shape_span(&in[1]->type.shape, 0, hx_rank(in[1]) - 1);
    case HX_OP_MATMUL: return results * (double)hx_dim(in[0], node->attr.matmul.transpose_a ? -2 : -1);
    case HX_OP_ATTENTION: return ((double)hx_count(in[0]) + results) * (double)hx_dim(in[1], 2);
    case HX_OP_OPAQUE: return node->opaque->body ? hx_graph_macs(node->opaque->body) : 0;
    default: return 0;
    }
}

bool hx_node_is_quantized(const hx_node *node) {
    for (int i = 0; i < node->input_count; i++)
        if (node->in[i]->type.quant) return true;
    for (int i = 0; i < node->output_count; i++)
        if (node->out[i]->type.quant) return true;
    return false;
}

bool hx_only_moves(const hx_node *node) {
    const hx_quant *quant = node->out[0]->type.quant;
    for (int i = 0; i < (node->op == HX_OP_CONCAT ? node->input_count : 1); i++)
        if (node->in[i]->narrow_data || !hx_quant_equal(node->in[i]->type.quant, quant)) return false;
    return !quant || quant->axis < 0;
}

double hx_graph_macs(const hx_graph *graph) {
    double macs = 0;
    for (size_t i = 0; i < graph->node_count; i++) macs += hx_node_macs(graph->nodes[i]);
    return macs;
}

bool hx_graph_is_quantized(const hx_graph *graph) {
    for (size_t i = 0; i < graph->node_count; i++) {
        const hx_graph *body = hx_partition_body(graph->nodes[i]);
        if (hx_node_is_quantized(graph->nodes[i]) || (body && hx_graph_is_quantized(body))) return true;
    }
    return false;
}

bool hx_has_partition(const hx_graph *graph) {
    for (size_t i = 0; i < graph->node_count; i++)
        if (graph->nodes[i]->opaque && graph->nodes[i]->opaque->kind == HX_OPAQUE_NPU) return true;
    return false;
}

bool hx_as_scalar(const hx_value *value, double *out_number) {
    if (!hx_is_constant(value) || !value->data || value->type.quant || hx_count(value) != 1) return false;
    *out_number = hx_load_real(value->type.dtype, value->data, 0);
    return true;
}

bool hx_node_has_float64(const hx_node *node) {
    for (int i = 0; i < node->input_count; i++)
        if (node->in[i]->type.dtype == HX_F64) return true;
    return node->out[0]->type.dtype == HX_F64;
}
