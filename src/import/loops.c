/* Rules for PyTorch's loops: scan, map, while_loop, associative_scan and vmap. Their arguments are positional. Export
 * has already moved the axis that a scan runs along to the front, and flipped it for `reverse`. */
#include <string.h>

#include "import/core/lengths.h"
#include "import/stages.h"
#include "import/unroll.h"

/* Consumes the node's arguments, which must be `graphs` subgraphs and then `lists` lists. NULL on failure. */
static const hx_argument *read_loop(hx_call *call, int graphs, int lists) {
    hx_argument_list all = hx_consume_all(call);
    bool fits = all.count == graphs + lists;
    for (int i = 0; fits && i < all.count; i++)
        fits = all.items[i].kind == (i < graphs ? HX_ARGUMENT_GRAPH : HX_ARGUMENT_LIST);
    if (!fits) hx_refuse(call, "it needs %d subgraphs and then %d lists of operands", graphs, lists);
    return hx_ok(call) ? all.items : NULL;
}

/* The tensor, without elements, that the file declares as the result of a loop of no steps. */
static hx_operand empty_result(hx_call *call, const hx_argument *result) {
    hx_importer *importer = call->state->importer;
    if (result->kind != HX_ARGUMENT_VALUE) return (hx_operand){0};
    const hx_declared *name = result->value;
    hx_shape shape = {name->rank};
    for (int axis = 0; axis < shape.rank; axis++)
        if (!hx_size_value(&importer->symbols, name->sizes[axis], &shape.dims[axis]))
            hx_refuse(call, HX_DATA_DEPENDENT_SHAPE);
    hx_value *value = hx_full(call->b, hx_computed_dtype(name->dtype), shape, 0);
    return (hx_operand){HX_OPERAND_TENSOR, hx_tensor_like(call->b, importer->poison, value, name->dtype)};
}

static void yield_rows(hx_call *call, const hx_rows *rows, int count) {
    for (int i = 0; rows && hx_ok(call) && i < count; i++) {
        if (rows[i].values.count)
            hx_yield_tensor(call, hx_stack_rows(call, &rows[i], 0));
        else
            hx_yield_operand(call, empty_result(call, &call->state->node->outputs.items[call->state->yielded]));
    }
}

/* The arguments are (body, initial carries, scanned, captured). The variant is 0 for `map`, which has no carries. */
static void scan(hx_call *call) {
    const hx_argument *all = read_loop(call, 1, 2 + call->variant);
    if (!all) return;
    const hx_argument *scanned = &all[1 + call->variant];
    hx_carries carries = hx_start_carries(call, call->variant ? hx_resolve_all(call, all[1].list) : (hx_operands){0});
    int row_count = HX_MAX(hx_result_count(call) - carries.results.count, 0);
    const hx_rows *rows = hx_scan_rows(call, &all[0], &carries, hx_resolve_all(call, scanned[0].list),
                                       hx_resolve_all(call, scanned[1].list), row_count);
    hx_yield_carries(call, &carries);
    yield_rows(call, rows, row_count);
}

static hx_value *test_condition(hx_loop *loop, const hx_argument *condition, hx_operands inputs) {
    hx_operands results = hx_run_subgraph(loop->call, condition, inputs, 1, loop->is_running);
    hx_value *truth = results.count ? hx_operand_value(loop->call->b, results.items[0]) : NULL;
    return truth ? truth : hx_refuse(loop->call, "its condition gives no truth value");
}

static bool has_counter(hx_builder *b, hx_operands carries) {
    for (int i = 0; i < carries.count; i++) {
        const hx_value *value = hx_operand_value(b, carries.items[i]);
        if (value && hx_is_constant(value)) return true;
    }
    return false;
}

/* The arguments are (condition, body, initial carries, captured). */
static void while_loop(hx_call *call) {
    const hx_argument *all = read_loop(call, 2, 2);
    if (!all) return;
    hx_carries carries = hx_start_carries(call, hx_resolve_all(call, all[2].list));
    hx_operands captured = hx_resolve_all(call, all[3].list),
                inputs = hx_join_operands(call, carries.current, captured);
    hx_loop loop = hx_loop_begin(call, HX_UNCOUNTED);
    while (hx_loop_next(&loop, test_condition(&loop, &all[0], inputs))) {
        if (!has_counter(call->b, carries.current))
            hx_refuse(call,
                      "a loop is unrolled, and only its data says when this one ends. Bound it with a counter, as "
                      "in (i < 20) & condition, or export one step and call it from your own loop");
        hx_carry_on(&loop, &carries, hx_run_subgraph(call, &all[1], inputs, carries.results.count, loop.is_running));
        inputs = hx_join_operands(call, carries.current, captured);
    }
    hx_yield_carries(call, &carries);
}

static bool is_op(const hx_exported_node *node, const char *name) {
    static const char prefix[] = "torch._functorch.predispatch.";
    const char *op = node->source->op;
    return strncmp(op, prefix, sizeof prefix - 1) == 0 && strcmp(op + sizeof prefix - 1, name) == 0;
}

static bool has_rank(const hx_argument *argument, int rank) {
    return argument->kind == HX_ARGUMENT_VALUE && argument->value->is_tensor && !argument->value->is_complex &&
           argument->value->rank == rank;
}

/* Whether the nodes work on each element alone and give tensors of this rank. They can then be lowered just once, for
 * operands that have all the steps along a further, first axis. */
static bool is_pointwise(const hx_importer *importer, const hx_exported_graph *graph, int rank) {
    static const char names[] = "add sub rsub mul div neg abs exp log log1p sqrt pow square sigmoid tanh relu clamp* "
                                "maximum minimum max.other min.other logaddexp where.self eq ne lt le gt ge "
                                "logical_and logical_or logical_xor __and__ __or__ __xor__ clone";
    for (const hx_exported_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        if (is_op(node, "_remove_batch_dim")) continue;
        hx_derivation derivation;
        const hx_rule *rule = hx_find_rule(importer, node, &derivation);
        bool maps =
            is_op(node, "_add_batch_dim") || (rule && derivation == HX_AS_WRITTEN && hx_matches_one(names, rule->name));
        if (!maps || node->outputs.count != 1 || !has_rank(node->outputs.items, rank) ||
            hx_has_unknown_size(importer, node))
            return false;
    }
    return true;
}

static hx_operands slice_all(hx_call *call, hx_operands all, int64_t start, int64_t length) {
    hx_operands parts = hx_join_operands(call, all, (hx_operands){0});
    for (int i = 0; i < parts.count; i++)
        parts.items[i].tensor = hx_view_slice(call->b, all.items[i].tensor, 0, start, length, 1);
    return parts;
}

/* Combines each row with the row 1, 2, 4 and so on before it, so the body is lowered only log2(length) times. */
static void scan_by_doubling(hx_call *call, const hx_argument *body, hx_operands rows, hx_operands captured) {
    hx_builder *b = call->b;
    hx_importer *importer = call->state->importer;
    bool doubted = importer->doubts_shapes;
    importer->doubts_shapes = true;
    int64_t length = hx_common_length(call, rows);
    for (int64_t gap = 1; gap < length && hx_ok(call); gap *= 2) {
        hx_operands pairs =
            hx_join_operands(call, slice_all(call, rows, 0, length - gap), slice_all(call, rows, gap, length - gap));
        hx_operands later = hx_run_subgraph(call, body, hx_join_operands(call, pairs, captured), rows.count, NULL);
        for (int i = 0; hx_ok(call) && i < rows.count; i++) {
            hx_tensor *old = rows.items[i].tensor;
            hx_value *parts[] = {hx_slice(b, hx_tensor_read(b, old), 0, 0, gap, 1),
                                 hx_operand_value(b, later.items[i])};
            if (!parts[1]) parts[1] = hx_refuse(call, "its body cannot be compiled");
            rows.items[i].tensor = hx_tensor_like(b, old, hx_concat(b, parts, 2, 0), old->dtype);
        }
    }
    importer->doubts_shapes = doubted;
    for (int i = 0; i < rows.count; i++) hx_yield_copy(call, rows.items[i]);
}

static void scan_in_order(hx_call *call, const hx_argument *body, hx_operands scanned, hx_operands captured) {
    hx_rows *rows = hx_call_alloc(call, (size_t)scanned.count, sizeof *rows);
    hx_operands totals = {0};
    for (hx_loop loop = hx_loop_begin(call, hx_common_length(call, scanned)); hx_loop_next(&loop, NULL);) {
        hx_operands next = hx_new_operands(call, scanned.count);
        for (int i = 0; i < next.count; i++) next.items[i] = hx_row_of(call->b, scanned.items[i].tensor, 0, loop.step);
        hx_operands inputs = hx_join_operands(call, hx_join_operands(call, totals, next), captured);
        totals = loop.step ? hx_run_subgraph(call, body, inputs, scanned.count, NULL) : next;
        for (int i = 0; hx_ok(call) && i < scanned.count; i++) hx_add_row(call, &rows[i], totals.items[i]);
    }
    yield_rows(call, rows, HX_MIN(scanned.count, hx_result_count(call)));
}

/* The arguments are (body, scanned, captured). The body takes the earlier rows, the later rows, and the captured. */
static void associative_scan(hx_call *call) {
    const hx_argument *all = read_loop(call, 1, 2);
    if (!all) return;
    const hx_exported_graph *body = all[0].graph;
    hx_operands scanned = hx_resolve_all(call, all[1].list);
    int rank = hx_common_length(call, scanned) ? scanned.items[0].tensor->shape.rank - 1 : -1;
    bool doubles = body->inputs.count >= scanned.count && is_pointwise(call->state->importer, body, rank);
    for (int i = 0; doubles && i < scanned.count; i++) doubles = has_rank(&body->inputs.items[i], rank);
    (doubles ? scan_by_doubling : scan_in_order)(call, &all[0], scanned, hx_resolve_all(call, all[2].list));
}

/* torch.vmap has no subgraph. Its nodes follow _vmap_increment_nesting, and are declared as for one item of the batch.
 * _add_batch_dim(x, axis, level) takes an item out of x, and _remove_batch_dim(x, level, size, axis) stacks the items.
 * associative_scan is exported in this form too, unless its tensors are on a GPU. */
typedef struct batch_region {
    hx_exported_graph graph; /* the nodes up to _vmap_decrement_nesting */
    int64_t size;
    hx_rows *rows; /* by node */
} batch_region;

static int nesting_change(const hx_exported_node *node) {
    return is_op(node, "_vmap_increment_nesting") - is_op(node, "_vmap_decrement_nesting");
}

static hx_exported_graph find_region(hx_call *call) {
    const hx_exported_graph *graph = call->state->importer->graph;
    size_t first = call->state->position + 1;
    for (size_t i = first, depth = 1; i < graph->node_count; i++)
        if ((depth += (size_t)nesting_change(&graph->nodes[i])) == 0)
            return (hx_exported_graph){.nodes = graph->nodes + first, .node_count = i - first};
    hx_refuse(call, "its region has no end");
    return (hx_exported_graph){0};
}

/* Reads the tensor of _add_batch_dim or _remove_batch_dim, and the batch axis at position `at`. NULL on failure. */
static hx_tensor *read_boundary(hx_call *call, const hx_exported_node *node, int at, int64_t *out_axis) {
    bool is_sound = node->inputs.count > at && node->inputs.items[at].kind == HX_ARGUMENT_INT &&
                    node->outputs.count == 1 && node->outputs.items[0].kind == HX_ARGUMENT_VALUE;
    hx_operand x = is_sound ? hx_resolve(call->state->importer, &node->inputs.items[0]) : (hx_operand){0};
    if (x.kind != HX_OPERAND_TENSOR || hx_bounded_axes(x.tensor)) hx_refuse(call, "it needs tensors of fixed shapes");
    if (!hx_ok(call)) return NULL;
    *out_axis = node->inputs.items[at].integer;
    *out_axis -= *out_axis < 0 && node->outputs.items[0].value->is_complex;
    return x.tensor;
}

/* `item` is its index, or -1 for all the items at once along a first axis. */
static void enter_batch(hx_call *call, const hx_exported_node *node, int64_t item) {
    int64_t given;
    hx_tensor *x = read_boundary(call, node, 1, &given);
    if (!x) return;
    int axis = hx_wrap_axis(call, given, x->shape.rank);
    HX_REFUSE_IF(call, x->shape.rank == 0 || item >= x->shape.dims[axis], "a tensor lacks its batch axis");
    hx_operand taken = item < 0 ? (hx_operand){HX_OPERAND_TENSOR, hx_view_move_axis(call->b, x, axis, 0)}
                                : hx_row_of(call->b, x, axis, item);
    hx_bind(call->state->importer, node->outputs.items[0].value, taken);
}

static void leave_batch(hx_call *call, const batch_region *region, const hx_exported_node *node, int64_t item) {
    int64_t axis;
    hx_tensor *x = read_boundary(call, node, 3, &axis);
    if (!x) return;
    const hx_declared *result = node->outputs.items[0].value;
    if (item >= 0 || x->shape.rank < result->rank) {
        hx_rows *rows = &region->rows[node - region->graph.nodes];
        /* A result that does not depend on the batch is the same for all items. */
        for (int64_t i = 0; i < (item < 0 ? region->size : 1) && hx_ok(call); i++)
            hx_add_row(call, rows, (hx_operand){HX_OPERAND_TENSOR, x});
        if ((int64_t)rows->values.count < region->size) return;
        x = hx_stack_rows(call, rows, axis);
    } else {
        x = hx_view_move_axis(call->b, x, 0, hx_wrap_axis(call, axis, x->shape.rank));
    }
    hx_bind(call->state->importer, result, (hx_operand){HX_OPERAND_TENSOR, x});
}

/* Walks the region for one item, as in enter_batch. The boundaries of nested regions are left to their own rule. */
static void walk_region(hx_call *call, const batch_region *region, int64_t item) {
    hx_exported_node *first = region->graph.nodes, *end = first + region->graph.node_count;
    int depth = 0;
    hx_symbols outer;
    hx_symbols_enter(&call->state->importer->symbols, &outer);
    for (hx_exported_node *node = first; node <= end && hx_ok(call); node++) {
        bool enters = node < end && is_op(node, "_add_batch_dim");
        bool leaves = node < end && is_op(node, "_remove_batch_dim");
        if (node < end && (depth += nesting_change(node), depth > 0 || !(enters || leaves))) continue;
        hx_walk(call->state->importer, &(hx_exported_graph){.nodes = first, .node_count = (size_t)(node - first)});
        hx_set_source(call->b, call->state->node->source);
        if (enters) enter_batch(call, node, item);
        if (leaves) leave_batch(call, region, node, item);
        first = node + (node < end);
    }
    hx_symbols_leave(&call->state->importer->symbols, &outer);
}

static void bind_empty_results(hx_call *call, const batch_region *region) {
    int depth = 0;
    for (size_t i = 0; i < region->graph.node_count; i++) {
        const hx_exported_node *node = &region->graph.nodes[i];
        depth += nesting_change(node);
        if (depth == 0 && is_op(node, "_remove_batch_dim") && node->outputs.count == 1 &&
            node->outputs.items[0].kind == HX_ARGUMENT_VALUE)
            hx_bind(call->state->importer, node->outputs.items[0].value, empty_result(call, node->outputs.items));
    }
}

static bool maps_all_at_once(const hx_importer *importer, const hx_exported_graph *region) {
    const hx_argument_list *first = region->node_count ? &region->nodes[0].outputs : NULL;
    return first && first->count == 1 && first->items[0].kind == HX_ARGUMENT_VALUE &&
           is_pointwise(importer, region, first->items[0].value->rank);
}

/* In the method that trains, dropout draws by adding an input. */
static int64_t count_draws(const hx_importer *importer) {
    return importer->draw_count + (int64_t)importer->builder.inputs.count;
}

/* The arguments are (size, randomness). */
static void vmap(hx_call *call) {
    hx_importer *importer = call->state->importer;
    hx_argument_list all = hx_consume_all(call);
    batch_region region = {find_region(call)};
    if (!hx_ok(call)) return;
    hx_operand size = all.count == 2 ? hx_resolve(importer, &all.items[0]) : (hx_operand){0};
    if (size.kind != HX_OPERAND_NUMBER || size.number.value || size.number.integer < 0 ||
        all.items[1].kind != HX_ARGUMENT_TEXT)
        hx_refuse(call, "it needs a batch of a fixed size");
    region.size = size.number.integer;
    region.rows = hx_call_alloc(call, region.graph.node_count, sizeof *region.rows);
    int64_t first_draw = count_draws(importer);
    if (hx_ok(call) && region.size == 0) {
        bind_empty_results(call, &region);
    } else if (hx_ok(call) && maps_all_at_once(importer, &region.graph)) {
        bool doubted = importer->doubts_shapes;
        importer->doubts_shapes = true;
        walk_region(call, &region, -1);
        importer->doubts_shapes = doubted;
    } else {
        for (hx_loop loop = hx_loop_begin(call, region.size); hx_loop_next(&loop, NULL);)
            walk_region(call, &region, loop.step);
    }
    if (hx_ok(call) && count_draws(importer) > first_draw && strcmp(all.items[1].text, "different") != 0)
        hx_refuse(call, "it draws random numbers, which needs randomness=\"different\"");
    importer->nodes_to_skip = region.graph.node_count + 1;
}

static void nothing(hx_call *call) { (void)call; }

const hx_rule hx_loop_rules[] = {
    {"higher_order::scan", scan, 1},
    {"higher_order::map_impl", scan, 0},
    {"higher_order::while_loop", while_loop},
    {"higher_order::associative_scan", associative_scan},
    {"torch::_functorch.predispatch._vmap_increment_nesting", vmap},
    {"torch::_functorch.predispatch.lazy_load_decompositions", nothing},
    {0},
};
