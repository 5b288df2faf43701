#include "npu/partition/host_ops.h"

#include <string.h>

#include "ir/cache.h"
#include "ir/rewrite.h"
#include "npu/legalize/intervals.h"
#include "npu/legalize/steps.h"

/* State counts as a running total only if its update is at most this many nodes away from its old value. */
#define MOST_ACCUMULATING_NODES 8
/* An integer tensor with more elements than this is taken for data, and not for positions in a cache. */
#define MOST_POSITIONS 65536

/* Whether the CPU can compute the value before the NPU runs: it comes only from constants and small integer tensors. */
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
    bool *is_early; /* by value id */
    const hx_interval *intervals;
    hx_table tables; /* the tables of valid indices, by their length */
} separation;

static const char *name_behind(const hx_value *value) {
    while (!value->name && value->producer && value->producer->input_count) value = value->producer->in[0];
    return value->name && value->role != HX_INPUT ? value->name : "a table";
}

/* Returns the table 0 to length - 1, one for each length. A GATHER from it on the CPU fails if an index is bad. */
static hx_value *table_for(hx_builder *b, separation *s, const hx_value *indexed, int64_t length) {
    s->tables.arena = &b->scratch;
    hx_value *table = hx_table_get(&s->tables, (uint64_t)length);
    if (table) return table;
    const hx_value *positions = hx_iota(b, HX_I32, length);
    const char *name = hx_arena_printf(&b->ir->arena, "the positions of %s", name_behind(indexed));
    if (!hx_builder_ok(b)) return &b->poison;
    table = hx_add_constant(b, name, positions->type, positions->data, positions->blob);
    return name && hx_table_put(&s->tables, (uint64_t)length, table) ? table : hx_builder_fail_memory(b);
}

static int64_t indexed_length(const hx_node *node) { return hx_dim(node->in[0], node->attr.index.axis); }
static int64_t least_index(const hx_node *node) { return node->attr.index.wraps ? -indexed_length(node) : 0; }

/* Whether the node has indices that are not known to be in range. */
static bool needs_check(const separation *s, const hx_node *node) {
    bool takes_indices = node->op == HX_OP_GATHER || node->op == HX_OP_GATHER_ELEMENTS || node->op == HX_OP_SCATTER ||
                         node->op == HX_OP_SCATTER_ELEMENTS;
    if (!takes_indices || hx_is_constant(node->in[1]) || hx_count(node->in[1]) == 0) return false;
    int64_t length = indexed_length(node);
    hx_interval indices = s->intervals[node->in[1]->id];
    return length > 0 && length <= INT32_MAX &&
           (indices.lowest < (double)least_index(node) || indices.highest >= (double)length);
}

/* The node's indices if they are known before the NPU runs, else NULL. For a cast int64 input, returns the input. */
static const hx_value *early_indices(const separation *s, const hx_node *node) {
    const hx_value *indices = node->in[1];
    const hx_node *cast = hx_made_by(indices, HX_OP_CAST);
    if (cast && cast->in[0]->role == HX_INPUT && cast->in[0]->type.dtype == HX_I64) indices = cast->in[0];
    return indices->role == HX_INPUT || is_known_early(indices, s->is_early) ? indices : NULL;
}

static hx_value *check_first(hx_builder *b, separation *s, const hx_node *node, hx_value *indices) {
    hx_value *lookup[] = {table_for(b, s, node->in[0], indexed_length(node)), indices};
    hx_constrain(b, node, HX_HOST_CHECK, NULL);
    return hx_emit(b, HX_OP_GATHER, lookup, 2, &(hx_attr){.index.wraps = node->attr.index.wraps});
}

/* Checks indices that the NPU computes. The NPU clamps them into range, and the runtime fails if that changed any. */
static hx_value *check_afterwards(hx_builder *b, const hx_node *node, hx_value *indices) {
    indices = hx_cast(b, indices, HX_I32);
    hx_value *clamped = hx_binary_number(b, HX_OP_MAX, indices, (double)least_index(node));
    clamped = hx_binary_number(b, HX_OP_MIN, clamped, (double)indexed_length(node) - 1);
    hx_value *moves = hx_unary(b, HX_OP_ABS, hx_sub(b, indices, clamped));
    hx_value *farthest = hx_reduce(b, HX_OP_AMAX, moves, (1 << hx_rank(moves)) - 1);

    hx_constrain(b, node, HX_HOST_OP, NULL);
    const char *message = hx_arena_printf(&b->scratch, "an index into %s is out of range for an axis of length %lld",
                                          name_behind(node->in[0]), (long long)indexed_length(node));
    if (!message) return hx_builder_fail_memory(b);
    hx_value *text = hx_add_constant(b, NULL, (hx_type){HX_U8, HX_SHAPE((int64_t)strlen(message))}, message, NULL);
    hx_value *holds = hx_reshape(b, hx_binary_number(b, HX_OP_EQ, farthest, 0), HX_SCALAR_SHAPE);
    hx_emit(b, HX_OP_CHECK, (hx_value *[]){text, holds}, 2, &(hx_attr){.check = {HX_CHECK_ASSERTION}});
    return clamped;
}

static bool check_indices(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out, void *user) {
    separation *s = user;
    if (!needs_check(s, node)) return false;
    const hx_value *early = early_indices(s, node);
    if (!early && node->constraint.kind) return false; /* CPU kernels check their own indices */
    hx_value *indices = early ? check_first(b, s, node, hx_mapped(b, early)) : check_afterwards(b, node, in[1]);
    hx_build_for(b, node);
    hx_emit_like(b, node, (hx_value *[]){in[0], indices, in[node->input_count - 1]}, out);
    return true;
}

/* Counts the additions from the state to the value. -1 if a node on the way does not add, scale, clamp or reset. */
static int sums_since(const hx_value *state, const hx_value *value, int steps_left) {
    const hx_node *node = value->producer;
    if (value == state) return 0;
    if (!node || steps_left == 0 || value->type.dtype != state->type.dtype || hx_node_is_quantized(node)) return -1;
    bool adds = node->op == HX_OP_ADD || node->op == HX_OP_SUB;
    int most = -1;
    for (int i = 0; i < node->input_count; i++) {
        bool scales = (node->op == HX_OP_MUL || (node->op == HX_OP_DIV && i == 0)) && hx_is_constant(node->in[1 - i]);
        bool keeps = node->op == HX_OP_RESHAPE || node->op == HX_OP_PERMUTE || node->op == HX_OP_CLAMP ||
                     node->op == HX_OP_WHERE || node->op == HX_OP_DETACH;
        bool scatters = node->op == HX_OP_SCATTER || node->op == HX_OP_SCATTER_ELEMENTS;
        bool adds_rows = scatters && i == 0 && node->attr.index.combine == HX_COMBINE_ADD;
        int sums = adds || adds_rows || scales || keeps ? sums_since(state, node->in[i], steps_left - 1) : -1;
        if (sums >= 0) most = HX_MAX(most, sums + (adds || adds_rows));
    }
    return most;
}

/* An accumulator is float32 state that each run adds to. In float16, a total of 2048 would ignore a step of 1. */
static bool is_accumulator(const hx_variable *variable) {
    return variable->update && variable->value->type.dtype == HX_F32 &&
           sums_since(variable->value, variable->update, MOST_ACCUMULATING_NODES) > 0 &&
           !variable->update->producer->constraint.kind;
}

/* Copies the nodes between `state` and `value` as host ops, which run in float32. Other readers keep the originals. */
static hx_value *accumulate_in_float32(hx_builder *b, const hx_value *state, const hx_value *value, int steps_left) {
    if (value == state || sums_since(state, value, steps_left) < 0) return hx_mapped(b, value);
    const hx_node *node = value->producer;
    hx_value *operands[3] = {0};
    for (int i = 0; i < node->input_count; i++)
        operands[i] = accumulate_in_float32(b, state, node->in[i], steps_left - 1);
    hx_constrain(b, node, HX_HOST_OP, NULL);
    return hx_emit(b, node->op, operands, node->input_count, &node->attr);
}

static void update_accumulators(hx_builder *b, const separation *s) {
    b->verbatim = true;
    for (size_t i = 0; i < s->graph->variable_count; i++) {
        const hx_variable *old = &s->graph->variables[i];
        if (is_accumulator(old))
            hx_set_update(b, b->variables.items[i].value,
                          accumulate_in_float32(b, old->value, old->update, MOST_ACCUMULATING_NODES));
    }
    b->verbatim = false;
}

/* Adds a host op for each cache, which writes the new rows in the cache's own dtype. */
static void write_rows(hx_builder *b, const separation *s) {
    for (size_t i = 0; i < s->graph->variable_count; i++) {
        const hx_node *old = hx_cache_write(&s->graph->variables[i]);
        if (!old) continue;
        const hx_node *write = hx_mapped(b, old->out[0])->producer;
        hx_value *cache = b->variables.items[i].value, *rows = write->in[2];
        hx_build_for(b, write);
        if (!cache->type.quant)
            rows = hx_cast(b, rows->type.quant ? hx_cast(b, rows, HX_F32) : rows, cache->type.dtype);
        hx_value *in[] = {cache, write->in[1], rows}, *out[HX_MAX_RESULTS] = {&b->poison};
        b->verbatim = true;
        hx_emit_node(b, &(hx_node_spec){write->op, in, 3, &write->attr, cache->type.quant}, out);
        hx_set_update(b, cache, out[0]);
        b->verbatim = false;
    }
}

static void finish(hx_builder *b, void *user) {
    const separation *s = user;
    write_rows(b, s);
    update_accumulators(b, s);
}

static hx_status separate(hx_graph **slot, hx_arena *arena, hx_error *error) {
    const hx_graph *graph = *slot;
    separation s = {graph, HX_NEW(arena, bool, graph->value_count), hx_prove_intervals(arena, graph)};
    if (!s.is_early || !s.intervals) return hx_fail_memory(error);
    find_early_values(graph, s.is_early);
    bool has_host_ops = hx_first_cache_write(graph) != NULL;
    for (size_t i = 0; i < graph->variable_count; i++) has_host_ops |= is_accumulator(&graph->variables[i]);
    for (size_t i = 0; i < graph->node_count; i++) has_host_ops |= needs_check(&s, graph->nodes[i]);
    hx_rewriter rewriter = {check_indices, .finish = finish, .user = &s};
    return has_host_ops ? hx_rewrite_in_place(slot, &rewriter, error) : HX_OK;
}

hx_status hx_add_host_ops(hx_graph **graph, hx_error *error) {
    hx_arena arena = {.host = hx_graph_host(*graph)};
    hx_status status = separate(graph, &arena, error);
    hx_arena_free(&arena);
    return status;
}

/* Whether the value is an input or state, reshaped, permuted or cast. */
static bool shows_leaf(const hx_value *value) {
    while (hx_made_by(value, HX_OP_RESHAPE) || hx_made_by(value, HX_OP_PERMUTE) || hx_made_by(value, HX_OP_CAST))
        value = value->producer->in[0];
    return !value->producer;
}

/* Whether the NPU can take floats of this dtype at its ports. */
static bool suits_port(hx_dtype dtype, bool has_fp16) { return dtype != HX_BF16 && (dtype != HX_F16 || has_fp16); }

/* Whether the node converts an input, an output or state between float32 and a 16-bit float that the NPU lacks. */
static bool converts_port(const hx_graph *graph, const hx_node *node, bool has_fp16) {
    if (node->op != HX_OP_CAST) return false;
    if (!suits_port(node->in[0]->type.dtype, has_fp16)) return !node->in[0]->producer;
    return !suits_port(node->out[0]->type.dtype, has_fp16) && hx_leaves_graph(graph, node->out[0]);
}

void hx_place_host_ops(hx_placement *placement, bool has_fp16) {
    static const hx_node_placement host_op = {HX_CPU_HOST_OP};
    const hx_graph *graph = placement->graph;
    for (size_t i = graph->node_count; i-- > 0;) {
        const hx_node *node = graph->nodes[i];
        bool is_early = node->constraint.kind == HX_HOST_CHECK || placement->nodes[i].cpu_cause == HX_CPU_HOST_OP;
        if (!is_early && node->constraint.kind != HX_HOST_OP) continue;
        placement->nodes[i] = host_op;
        for (int k = 0; k < node->input_count; k++)
            if (node->in[k]->producer && (is_early || shows_leaf(node->in[k])))
                placement->nodes[node->in[k]->producer->id] = host_op;
    }
    for (size_t i = 0; i < graph->node_count; i++)
        if (converts_port(graph, graph->nodes[i], has_fp16)) placement->nodes[i] = host_op;
    for (size_t i = 0; i < graph->variable_count; i++) {
        const hx_node *write = hx_cache_write(&graph->variables[i]);
        if (write) placement->nodes[write->id] = host_op;
    }
}
