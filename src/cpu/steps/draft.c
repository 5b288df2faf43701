/* Plans an expression: turns nodes into terms that the kernels have loops for, and gives each term a buffer. */
#include <stdlib.h>
#include <string.h>

#include "cpu/steps/expression.h"

#define BLOCK_BYTES 8192 /* halved if there are several buffers, to fit the first-level cache */
#define SHORTEST_TRANSPOSED_AXIS 8

static int add_term(hx_cpu_draft *draft, hx_cpu_term term, const hx_value *value) {
    draft->terms[draft->term_count] = term;
    draft->values[draft->term_count] = value;
    return draft->term_count++;
}

static int add_leaf(hx_cpu_draft *draft, hx_cpu_view view, const hx_type *type, const hx_value *value) {
    hx_cpu_leaf *leaf = &draft->leaves[draft->leaf_count++];
    *leaf = (hx_cpu_leaf){.view = view, .size = (int64_t)hx_dtype_size(type->dtype)};
    hx_strides_broadcast(leaf->view.strides, &type->shape, draft->shape.rank);
    return add_term(draft, (hx_cpu_term){.leaf = leaf, .dtype = type->dtype}, value);
}

static int add_cast(hx_cpu_draft *draft, int term, hx_dtype dtype) {
    while (draft->terms[term].dtype != dtype) {
        const hx_dtype next = hx_next_cast(draft->terms[term].dtype, dtype);
        term = add_term(draft, (hx_cpu_term){NULL, HX_OP_CAST, next, NULL, 1, {(uint8_t)term}}, NULL);
    }
    return term;
}

/* True if the view swaps two long axes. A transposing step does that better than an expression's gathers. */
static bool transposes(const hx_cpu_view *view, hx_shape shape) {
    int64_t strides[HX_MAX_RANK];
    memcpy(strides, view->strides, sizeof strides);
    hx_strides_collapse(&shape, (int64_t *[]){strides}, 1);
    const int last = shape.rank - 1;
    if (shape.dims[last] < SHORTEST_TRANSPOSED_AXIS) return false;
    for (int axis = 0; axis < last; axis++) {
        if (strides[axis] == 1 && shape.dims[axis] >= SHORTEST_TRANSPOSED_AXIS && llabs(strides[last]) > 1) return true;
    }
    return false;
}

static int term_for(hx_cpu_draft *draft, const hx_value *value) {
    for (int i = 0; i < draft->term_count; i++) {
        if (draft->values[i] == value) return i;
    }
    const hx_cpu_view view = hx_cpu_view_of(draft->planner, value);
    return add_leaf(draft, transposes(&view, value->type.shape) ? hx_cpu_dense_view(value) : view, &value->type, value);
}

static void add_node(hx_cpu_draft *draft, const hx_node *node) {
    const hx_dtype result = node->out[0]->type.dtype;
    int last;
    if (node->op == HX_OP_CAST) {
        last = term_for(draft, node->in[0]);
    } else {
        const hx_dtype dtype = hx_map_dtype(node->op, node->in[node->input_count - 1]->type.dtype);
        hx_cpu_term term = {NULL, node->op, result == HX_BOOL ? HX_BOOL : dtype, &node->attr, node->input_count};
        for (int i = 0; i < node->input_count; i++) {
            const bool is_condition = node->op == HX_OP_WHERE && i == 0;
            term.in[i] = (uint8_t)add_cast(draft, term_for(draft, node->in[i]), is_condition ? HX_BOOL : dtype);
        }
        last = add_term(draft, term, NULL);
    }
    draft->values[add_cast(draft, last, result)] = node->out[0];
}

static void start(hx_cpu_draft *draft, hx_cpu_planner *planner, const hx_shape *shape) {
    draft->planner = planner;
    draft->shape = *shape;
    draft->term_count = draft->leaf_count = 0;
}

HX_PLANS void hx_cpu_draft_nodes(hx_cpu_draft *draft, hx_cpu_planner *planner, const hx_node *const *nodes, int count) {
    start(draft, planner, &nodes[count - 1]->out[0]->type.shape);
    for (int i = 0; i < count; i++) add_node(draft, nodes[i]);
}

HX_PLANS void hx_cpu_draft_value(hx_cpu_draft *draft, hx_cpu_planner *planner, const hx_value *value) {
    start(draft, planner, &value->type.shape);
    add_leaf(draft, hx_cpu_view_of(planner, value), &value->type, value);
}

HX_PLANS void hx_cpu_draft_temporary(hx_cpu_draft *draft, hx_cpu_planner *planner, hx_cpu_slot slot,
                                     const hx_type *type) {
    start(draft, planner, &type->shape);
    hx_cpu_view view = {.slot = slot};
    hx_broadcast_strides(&type->shape, &type->shape, view.strides);
    add_leaf(draft, view, type, NULL);
}

HX_PLANS void hx_cpu_draft_cast(hx_cpu_draft *draft, hx_dtype dtype) { add_cast(draft, draft->term_count - 1, dtype); }

HX_PLANS const int64_t *hx_cpu_draft_strides(const hx_cpu_draft *draft) {
    const int64_t *best = NULL;
    int64_t most = 0;
    for (const hx_cpu_leaf *leaf = draft->leaves; leaf < draft->leaves + draft->leaf_count; leaf++) {
        int64_t count = 1;
        for (int axis = 0; axis < draft->shape.rank; axis++)
            count *= leaf->view.strides[axis] ? draft->shape.dims[axis] : 1;
        if (count > most) best = leaf->view.strides, most = count;
    }
    return best;
}

static void reorder(int64_t *entries, int rank, const int *order) {
    int64_t before[HX_MAX_RANK];
    memcpy(before, entries, sizeof before);
    for (int axis = 0; order && axis < rank; axis++) entries[axis] = before[order[axis]];
}

static void finish_leaf(hx_cpu_planner *planner, hx_cpu_leaf *leaf, const hx_shape *shape) {
    if (leaf->view.base)
        hx_cpu_read_view(planner, &leaf->view);
    else
        hx_cpu_touch_slot(planner, leaf->view.slot);
    leaf->shape = *shape;
    hx_strides_collapse(&leaf->shape, (int64_t *[]){leaf->view.strides}, 1);
    int first = 0;
    while (first < leaf->shape.rank && leaf->view.strides[first] == 0) first++;
    leaf->period = hx_shape_span(&leaf->shape, first, leaf->shape.rank);
    const bool is_dense = hx_strides_are_dense(&leaf->shape, leaf->view.strides);
    leaf->layout = is_dense ? HX_LEAF_DENSE : leaf->period == 1 ? HX_LEAF_SCALAR : HX_LEAF_STRIDED;
}

/* Gives a buffer to each term that needs one, and returns their total size. An op may take over the buffer of an op
 * that nothing later reads. A leaf keeps its own, since the next block may want the same elements. */
static size_t assign_buffers(hx_cpu_draft *draft, size_t buffer_bytes) {
    int last_use[HX_MAX_TERMS] = {0}, holders[HX_MAX_TERMS], count = 0;
    hx_cpu_term *terms = draft->terms;
    for (int i = 0; i < draft->term_count; i++) {
        for (int k = 0; k < terms[i].operand_count; k++) last_use[terms[i].in[k]] = i;
    }
    for (int i = 0; i < draft->term_count - 1; i++) {
        if (terms[i].leaf && terms[i].leaf->layout != HX_LEAF_STRIDED) continue;
        int buffer = terms[i].leaf ? count : 0;
        for (; buffer < count; buffer++) {
            const int holder = holders[buffer];
            const bool is_overwritable = last_use[holder] == i && terms[holder].dtype == terms[i].dtype;
            if (!terms[holder].leaf && (last_use[holder] < i || is_overwritable)) break;
        }
        count = HX_MAX(count, buffer + 1);
        holders[buffer] = i;
        terms[i].buffer = (size_t)buffer * buffer_bytes;
    }
    return (size_t)count * buffer_bytes;
}

/* Rough cycles for one vector. */
static double cost_of(const hx_cpu_term *term) {
    if (term->leaf) return term->leaf->layout == HX_LEAF_SCALAR ? 0 : 2;
    if (term->op == HX_OP_POW || term->op == HX_OP_REM || term->op == HX_OP_ATAN2) return 20;
    return term->op == HX_OP_DIV || (term->op >= HX_OP_SQRT && term->op <= HX_OP_SILU) ? 8 : 1.5;
}

/* The shortest row of any leaf, or the longest period that fits a block if that is longer. */
static int64_t find_run(const hx_cpu_draft *draft, int64_t block) {
    int64_t run = hx_shape_count(&draft->shape);
    for (const hx_cpu_leaf *leaf = draft->leaves; leaf < draft->leaves + draft->leaf_count; leaf++)
        run = HX_MIN(run, leaf->shape.dims[leaf->shape.rank - 1]);
    for (const hx_cpu_leaf *leaf = draft->leaves; leaf < draft->leaves + draft->leaf_count; leaf++) {
        if (leaf->period <= block) run = HX_MAX(run, leaf->period);
    }
    return run;
}

HX_PLANS hx_cpu_expression hx_cpu_finish_draft(hx_cpu_draft *draft, const int *order) {
    hx_cpu_planner *planner = draft->planner;
    reorder(draft->shape.dims, draft->shape.rank, order);
    for (int i = 0; i < draft->leaf_count; i++) {
        reorder(draft->leaves[i].view.strides, draft->shape.rank, order);
        finish_leaf(planner, &draft->leaves[i], &draft->shape);
    }
    hx_cpu_expression expression = {hx_cpu_floats(planner), NULL, draft->term_count,
                                    draft->terms[draft->term_count - 1].dtype};
    const int64_t count = hx_shape_count(&draft->shape);
    size_t widest = 1;
    for (int i = 0; i < draft->term_count; i++) {
        widest = HX_MAX(widest, hx_dtype_size(draft->terms[i].dtype));
        expression.cycles += cost_of(&draft->terms[i]) * (double)count / expression.kernels->lanes;
    }
    expression.cycles *= (double)widest / sizeof(float);
    const size_t buffers = assign_buffers(draft, 1);
    const size_t bytes = buffers == 0 ? 2 * BLOCK_BYTES : buffers == 1 ? BLOCK_BYTES : BLOCK_BYTES / 2;
    expression.block = HX_MIN(count, (int64_t)(bytes / widest));
    expression.scratch_bytes = assign_buffers(draft, hx_round_up((size_t)expression.block * widest, HX_ALIGNMENT));
    expression.run = find_run(draft, expression.block);

    hx_cpu_term *terms = hx_cpu_plan_memory(planner, (size_t)draft->term_count, sizeof *terms);
    hx_cpu_leaf *leaves = hx_cpu_plan_memory(planner, (size_t)draft->leaf_count, sizeof *leaves);
    for (int i = 0; terms && leaves && i < draft->term_count; i++) {
        terms[i] = draft->terms[i];
        if (terms[i].leaf) terms[i].leaf = memcpy(leaves++, terms[i].leaf, sizeof *leaves);
    }
    expression.terms = terms;
    return expression;
}
