#include "passes/caches.h"

#include "data/state_types.h"
#include "ir/cache.h"
#include "passes/passes.h"

typedef struct retyping {
    const hx_graph *graph;
    const hx_retyper *retyper;
} retyping;

static hx_value *enter(hx_builder *b, const hx_value *old, hx_value *copy, void *user) {
    const retyping *r = user;
    const hx_type *type = old->role == HX_STATE ? r->retyper->types[old->result] : NULL;
    if (!type) return copy;
    hx_blob *contents = hx_blob_create_pageable(b->ir->arena.host, hx_type_bytes(type));
    if (!contents) return hx_builder_fail_memory(b);
    hx_convert_state(type, contents->data, &old->type, old->data);
    b->variables.count = (size_t)old->result;
    hx_value *variable = hx_add_variable(b, HX_STATE, old->name, *type, contents->data, contents);
    b->variables.count = r->graph->variable_count;
    hx_blob_page_out(contents, contents->data, contents->size);
    hx_blob_release(contents);
    return hx_cast(b, variable, old->type.dtype);
}

static bool rewrite_node(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out, void *user) {
    const hx_retyper *retyper = ((const retyping *)user)->retyper;
    return retyper->node(b, node, in, out, retyper->user);
}

static void set_updates(hx_builder *b, void *user) {
    const retyping *r = user;
    for (size_t i = 0; i < r->graph->variable_count && hx_builder_ok(b); i++) {
        const hx_variable *old = &r->graph->variables[i];
        if (!r->retyper->types[i] || !old->update) continue;
        hx_build_for(b, old->update->producer);
        hx_set_update(b, hx_new_variable(b, old->value), r->retyper->update(b, old, r->retyper->user));
    }
}

hx_status hx_retype_state(hx_graph **graph, const hx_retyper *retyper, hx_error *error) {
    /* hx_rewrite insists that an update keeps its type, so it gets a graph without the updates that change. */
    hx_graph rest = **graph, *retyped = NULL;
    hx_arena arena = {.host = hx_graph_host(*graph)};
    rest.variables = hx_arena_copy(&arena, rest.variables, rest.variable_count, sizeof *rest.variables);
    if (!rest.variables) return hx_fail_memory(error);
    for (size_t i = 0; i < rest.variable_count; i++)
        if (retyper->types[i]) rest.variables[i].update = NULL;
    hx_rewriter rewriter = {rewrite_node, enter, .finish = set_updates, .user = &(retyping){*graph, retyper}};
    hx_status status = hx_rewrite(&rest, &rewriter, &retyped, error);
    if (retyped) hx_graph_replace(graph, retyped);
    hx_arena_free(&arena);
    return status;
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

static bool skip_cast(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out, void *user) {
    (void)in;
    const hx_type *const *types = user;
    if (node->op != HX_OP_CAST || node->in[0]->role != HX_STATE || !types[node->in[0]->result]) return false;
    out[0] = hx_new_variable(b, node->in[0]);
    return true;
}

static hx_value *written_cache(hx_builder *b, const hx_variable *old, void *user) {
    (void)user;
    return hx_mapped(b, hx_cache_write(old)->out[0]);
}

static hx_status widen(hx_graph **slot, bool keeps_float16, hx_arena *arena, hx_error *error) {
    const hx_graph *graph = *slot;
    const hx_type **types = HX_NEW(arena, const hx_type *, graph->variable_count);
    hx_type *wide = HX_NEW(arena, hx_type, graph->variable_count);
    if (!types || !wide) return hx_fail_memory(error);
    bool widens = false;
    for (size_t i = 0; i < graph->variable_count; i++) {
        const hx_variable *variable = &graph->variables[i];
        hx_dtype dtype = variable->value->type.dtype;
        bool is_narrow = dtype == HX_BF16 || (dtype == HX_F16 && !keeps_float16);
        if (!is_narrow || !hx_cache_write(variable) || !is_only_cast_to_float32(graph, variable->value)) continue;
        wide[i] = (hx_type){HX_F32, variable->value->type.shape};
        types[i] = &wide[i];
        widens = true;
    }
    return widens ? hx_retype_state(slot, &(hx_retyper){types, skip_cast, written_cache, (void *)types}, error) : HX_OK;
}

hx_status hx_widen_caches(hx_graph **graph, bool keeps_float16, hx_error *error) {
    hx_arena arena = {.host = hx_graph_host(*graph)};
    hx_status status = widen(graph, keeps_float16, &arena, error);
    hx_arena_free(&arena);
    return status;
}
