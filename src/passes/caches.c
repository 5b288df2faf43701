#include "ir/cache.h"
#include "ir/rewrite.h"
#include "passes/passes.h"

typedef struct widening {
    const hx_graph *graph;
    hx_variable *others; /* a copy of the graph's variables, in which each widened one has no update */
} widening;

static bool is_widened(const widening *w, const hx_value *old) {
    return old->role == HX_STATE && w->graph->variables[old->result].update && !w->others[old->result].update;
}

/* Whether every use of the value is a cast to float32. */
static bool is_only_cast_to_float32(const hx_graph *graph, const hx_value *value) {
    size_t casts = 0;
    for (size_t i = 0; i < graph->node_count; i++) {
        const hx_node *node = graph->nodes[i];
        casts += node->op == HX_OP_CAST && node->in[0] == value && node->out[0]->type.dtype == HX_F32;
    }
    return casts == value->use_count;
}

static hx_value *enter(hx_builder *b, const hx_value *old, hx_value *copy, void *user) {
    if (!is_widened(user, old)) return copy;
    const hx_value *contents =
        hx_widen(b, hx_cast(b, hx_add_constant(b, NULL, old->type, old->data, old->blob), HX_F32));
    if (!hx_builder_ok(b)) return copy;
    b->variables.count = (size_t)old->result;
    hx_value *wide = hx_add_variable(b, HX_STATE, old->name, contents->type, contents->data, contents->blob);
    b->variables.count = ((const widening *)user)->graph->variable_count;
    return wide;
}

static bool skip_cast(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out, void *user) {
    (void)b;
    out[0] = node->op == HX_OP_CAST && is_widened(user, node->in[0]) ? in[0] : NULL;
    return out[0] != NULL;
}

static void set_updates(hx_builder *b, void *user) {
    const widening *w = user;
    for (size_t i = 0; i < w->graph->variable_count; i++) {
        const hx_variable *old = &w->graph->variables[i];
        if (is_widened(w, old->value))
            hx_set_update(b, hx_mapped(b, old->value), hx_mapped(b, hx_cache_write(old)->out[0]));
    }
}

hx_status hx_widen_caches(hx_graph **graph, bool keeps_float16, hx_error *error) {
    hx_graph rest = **graph;
    hx_arena arena = {.host = hx_graph_host(*graph)};
    rest.variables = HX_NEW(&arena, hx_variable, rest.variable_count);
    if (!rest.variables) return hx_fail_memory(error);
    bool widens = false;
    for (size_t i = 0; i < rest.variable_count; i++) {
        hx_variable *variable = &rest.variables[i];
        *variable = (*graph)->variables[i];
        hx_dtype dtype = variable->value->type.dtype;
        bool is_narrow = dtype == HX_BF16 || (dtype == HX_F16 && !keeps_float16);
        if (!is_narrow || !hx_cache_write(variable) || !is_only_cast_to_float32(*graph, variable->value)) continue;
        variable->update = NULL;
        widens = true;
    }
    hx_rewriter rewriter = {skip_cast, enter, .finish = set_updates, .user = &(widening){*graph, rest.variables}};
    hx_graph *widened = NULL;
    hx_status status = widens ? hx_rewrite(&rest, &rewriter, &widened, error) : HX_OK;
    if (widened) hx_graph_replace(graph, widened);
    hx_arena_free(&arena);
    return status;
}
