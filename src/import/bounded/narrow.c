/* If a selection's count is only ever used as min(count, n), as in nms(...)[:100], the selection can stop after n
 * entries. That saves most of the work of an NMS, and allows a smaller capacity. */
#include "import/bounded/selection.h"
#include "ir/rewrite.h"

/* How many selected positions are needed by `user`, a node that reads the selection's positions or its count. */
static int64_t demand_of(const hx_node *user, int operand) {
    double cap;
    if (user->in[operand]->result == 1)
        return user->op == HX_OP_MIN && hx_as_scalar(user->in[1 - operand], &cap) && cap < (double)HX_MAX_ELEMENTS
                   ? (int64_t)HX_MAX(cap, 1)
                   : INT64_MAX;
    bool is_prefix = user->op == HX_OP_SLICE && user->attr.slice.start[0] == 0 && user->attr.slice.step[0] == 1;
    return is_prefix ? user->attr.slice.length[0] : INT64_MAX;
}

static bool is_selected(const hx_value *value) { return value->producer && hx_op_has(value->producer->op, HX_SELECTS); }

static bool narrow_node(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out, void *user) {
    const int64_t *demands = user;
    hx_attr attr = node->attr;
    if (!hx_op_has(node->op, HX_SELECTS) || demands[node->out[1]->id] > attr.selection.capacity) return false;
    attr.selection.stops = true;
    attr.selection.capacity =
        HX_MIN(attr.selection.capacity, HX_MAX(HX_MAX(demands[node->out[0]->id], demands[node->out[1]->id]), 1));
    hx_emit_node(b, &(hx_node_spec){node->op, in, node->input_count, &attr}, out);
    return true;
}

hx_status hx_narrow_selections(hx_graph **graph, hx_error *error) {
    const hx_graph *old = *graph;
    int64_t *demands = hx_alloc_zeroed(hx_graph_host(old), old->value_count, sizeof *demands);
    if (!demands) return hx_fail_memory(error);
    bool selects = false;
    for (size_t n = 0; n < old->node_count; n++) {
        const hx_node *node = old->nodes[n];
        selects |= hx_op_has(node->op, HX_SELECTS);
        for (int i = 0; i < node->input_count; i++)
            if (is_selected(node->in[i]))
                demands[node->in[i]->id] = HX_MAX(demands[node->in[i]->id], demand_of(node, i));
    }
    for (size_t i = 0; i < old->output_count; i++) demands[old->outputs[i]->id] = INT64_MAX;
    for (size_t i = 0; i < old->variable_count; i++)
        if (old->variables[i].update) demands[old->variables[i].update->id] = INT64_MAX;
    const hx_host *host = hx_graph_host(old);
    hx_status status =
        selects ? hx_rewrite_in_place(graph, &(hx_rewriter){.node = narrow_node, .user = demands}, error) : HX_OK;
    hx_free(host, demands);
    return status;
}
