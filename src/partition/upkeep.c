#include "partition/upkeep.h"

#include <string.h>

#include "ir/cache.h"
#include "ir/rewrite.h"

/* An index is checked by looking it up in a table of the valid ones, whose name starts so. */
#define TABLE_NAME "the positions of "
/* Beyond this many elements, integers are the model's data rather than its positions. */
#define MOST_POSITIONS 65536

/* Whether a few integer nodes make the value from inputs and state, so that it is known before the NPU runs. */
static bool is_known_early(const hx_value *value, const bool *is_early) {
    if (hx_dtype_is_float(hx_real_dtype(&value->type))) return false;
    return hx_is_constant(value) || (hx_count(value) <= MOST_POSITIONS && (!value->producer || is_early[value->id]));
}

static void find_early_values(const hx_graph *graph, bool *is_early) {
    for (size_t i = 0; i < graph->node_count; i++) {
        const hx_node *node = graph->nodes[i];
        bool early = !node->opaque;
        for (int k = 0; k < node->input_count; k++) early &= is_known_early(node->in[k], is_early);
        for (int k = 0; k < node->output_count; k++) is_early[node->out[k]->id] = early;
    }
}

typedef struct separation {
    const hx_graph *graph;
    bool *is_early;  /* by value id */
    hx_table tables; /* by length */
} separation;

static const char *name_behind(const hx_value *value) {
    while (!value->name && value->producer && value->producer->input_count) value = value->producer->in[0];
    return value->name && value->role != HX_INPUT ? value->name : "a table";
}

/* Axes of one length share a table, and so their checks. */
static hx_value *table_for(hx_builder *b, separation *s, const hx_value *indexed, int64_t length) {
    s->tables.arena = &b->scratch;
    hx_value *table = hx_table_get(&s->tables, (uint64_t)length);
    if (table) return table;
    const hx_value *positions = hx_iota(b, HX_I32, length);
    const char *name = hx_arena_printf(&b->ir->arena, TABLE_NAME "%s", name_behind(indexed));
    if (!hx_builder_ok(b)) return &b->poison;
    table = hx_add_constant(b, name, positions->type, positions->data, positions->blob);
    return name && hx_table_put(&s->tables, (uint64_t)length, table) ? table : hx_builder_fail_memory(b);
}

/* The indices to check before the node runs, or NULL. An int64 input is taken before the cast that would wrap it. */
static const hx_value *indices_to_check(const hx_node *node, const bool *is_early) {
    bool takes_indices = node->op == HX_OP_GATHER || node->op == HX_OP_GATHER_ELEMENTS || node->op == HX_OP_SCATTER ||
                         node->op == HX_OP_SCATTER_ELEMENTS;
    if (!takes_indices || hx_is_constant(node->in[1])) return NULL;
    int64_t length = hx_dim(node->in[0], node->attr.index.axis);
    if (length == 0 || length > INT32_MAX) return NULL;
    const hx_value *indices = node->in[1];
    const hx_node *cast = hx_made_by(indices, HX_OP_CAST);
    if (cast && cast->in[0]->role == HX_INPUT && cast->in[0]->type.dtype == HX_I64) indices = cast->in[0];
    return indices->role == HX_INPUT || is_known_early(indices, is_early) ? indices : NULL;
}

static bool check_indices(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out, void *user) {
    separation *s = user;
    const hx_value *indices = indices_to_check(node, s->is_early);
    if (!indices) return false;
    hx_value *lookup[] = {table_for(b, s, node->in[0], hx_dim(in[0], node->attr.index.axis)), hx_mapped(b, indices)};
    hx_value *checked = hx_emit(b, HX_OP_GATHER, lookup, 2, &(hx_attr){.index.wraps = node->attr.index.wraps});
    hx_emit_like(b, node, (hx_value *[]){in[0], checked, in[node->input_count - 1]}, out);
    return true;
}

/* Each cache gets a scatter of its own, on its own dtype. Nodes that read the old one keep it. */
static void write_rows(hx_builder *b, void *user) {
    const separation *s = user;
    for (size_t i = 0; i < s->graph->variable_count; i++) {
        const hx_node *old = hx_cache_write(&s->graph->variables[i]);
        if (!old) continue;
        const hx_node *write = hx_mapped(b, old->out[0])->producer;
        hx_value *cache = b->variables.items[i].value, *rows = write->in[2];
        b->sources = write->sources;
        if (rows->type.quant) rows = hx_cast(b, rows, HX_F32);
        rows = hx_cast(b, rows, cache->type.dtype);
        b->verbatim = true;
        hx_set_update(b, cache, hx_emit(b, write->op, (hx_value *[]){cache, write->in[1], rows}, 3, &write->attr));
        b->verbatim = false;
    }
}

hx_status hx_separate_upkeep(hx_graph **graph, hx_error *error) {
    const hx_host *host = hx_graph_host(*graph);
    separation s = {*graph, hx_alloc_zeroed(host, (*graph)->value_count, sizeof(bool))};
    if (!s.is_early) return hx_fail_memory(error);
    find_early_values(*graph, s.is_early);
    bool has_upkeep = hx_first_cache_write(*graph) != NULL;
    for (size_t i = 0; i < (*graph)->node_count; i++)
        has_upkeep |= indices_to_check((*graph)->nodes[i], s.is_early) != NULL;
    hx_rewriter rewriter = {check_indices, .finish = write_rows, .user = &s};
    hx_status status = has_upkeep ? hx_rewrite_in_place(graph, &rewriter, error) : HX_OK;
    hx_free(host, s.is_early);
    return status;
}

static bool is_check(const hx_node *node) {
    const char *name = node->op == HX_OP_GATHER ? node->in[0]->name : NULL;
    return name && strncmp(name, TABLE_NAME, strlen(TABLE_NAME)) == 0;
}

void hx_place_upkeep(hx_placement *placement) {
    static const hx_fate upkeep = {"the runtime checks indices and keeps caches", .is_upkeep = true};
    const hx_graph *graph = placement->graph;
    for (size_t i = graph->node_count; i-- > 0;) {
        const hx_node *node = graph->nodes[i];
        if (!is_check(node) && !placement->fates[i].is_upkeep) continue;
        placement->fates[i] = upkeep;
        for (int k = 0; k < node->input_count; k++)
            if (node->in[k]->producer) placement->fates[node->in[k]->producer->id] = upkeep;
    }
    for (size_t i = 0; i < graph->variable_count; i++) {
        const hx_node *write = hx_cache_write(&graph->variables[i]);
        if (write) placement->fates[write->id] = upkeep;
    }
}
