/* A pointwise node in any unquantized dtype, fused with the pointwise nodes around it into one expression. */
#include <string.h>

#include "cpu/steps/reduce.h"

#define MOST_NODES_PASSED 64 /* while looking for the group's next node */
#define SHORTEST_RUN_READ_IN_PLACE 512
#define TAIL_FREE_ELEMENTS 64

/* Nodes with results of one size, in an order that they can run in. */
typedef struct group {
    hx_cpu_planner *planner;
    const hx_node *nodes[HX_MAX_FUSED_NODES];
    int count;
} group;

/* The result is cut into segments, and each segment into tiles. A unit is one tile. */
typedef struct pointwise_step {
    hx_cpu_expression expression;
    int64_t segment, tile, size;
    hx_cpu_slot out;
} pointwise_step;

static void run_pointwise(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const pointwise_step *step = state;
    char *out = hx_cpu_address(worker, step->out);
    hx_cpu_evaluator evaluator;
    hx_cpu_start_evaluator(&evaluator, &step->expression, worker);
    const int64_t across = first ? hx_ceil_div(step->segment, step->tile) : 1;
    int64_t within = first % across * step->tile, index = first / across * step->segment + within;
    for (int64_t unit = first; unit < end; unit++) {
        const int64_t count = HX_MIN(step->tile, step->segment - within);
        hx_cpu_evaluate(&evaluator, index, count, out + index * step->size);
        index += count;
        within = within + count == step->segment ? 0 : within + count;
    }
}

static void add_pointwise_step(hx_cpu_draft *draft, const hx_value *result) {
    hx_cpu_planner *planner = draft->planner;
    pointwise_step step = {hx_cpu_finish_draft(draft, NULL), .size = (int64_t)hx_dtype_size(result->type.dtype),
                           .out = hx_cpu_write(planner, result)};
    for (const hx_cpu_term *term = draft->terms; term < draft->terms + draft->term_count; term++) {
        if (term->leaf && term->leaf->layout == HX_LEAF_DENSE && term->dtype == result->type.dtype)
            hx_cpu_allow_in_place(planner, step.out, term->leaf->view.slot);
    }
    const int64_t count = hx_count(result), run = step.expression.run, block = step.expression.block;
    step.segment = run >= HX_MIN(SHORTEST_RUN_READ_IN_PLACE, block) ? run : count;
    step.tile = block;
    if (step.segment > run) {
        const int64_t runs = block / run;
        step.tile = run * (runs > TAIL_FREE_ELEMENTS ? runs & -TAIL_FREE_ELEMENTS : runs);
    }
    HX_ADD_STEP(planner, "pointwise", run_pointwise, &step,
                .units = count / step.segment * hx_ceil_div(step.segment, step.tile), .grain = 4,
                .cycles = step.expression.cycles, .scratch_bytes = step.expression.scratch_bytes);
}

/* Integer division. A step of its own checks the divisor first, so the division can fuse and work in place. */

typedef struct divisor_step {
    hx_cpu_expression is_nonzero;
    int64_t count;
} divisor_step;

static void check_divisor(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const divisor_step *step = state;
    const int64_t block = step->is_nonzero.block;
    char *flags = (char *)worker->scratch + step->is_nonzero.scratch_bytes;
    hx_cpu_evaluator evaluator;
    hx_cpu_start_evaluator(&evaluator, &step->is_nonzero, worker);
    for (int64_t index = first * block; index < end * block; index += block) {
        const int64_t count = HX_MIN(block, step->count - index);
        if (memchr(hx_cpu_evaluate(&evaluator, index, count, flags), 0, (size_t)count)) hx_cpu_fail(worker);
    }
}

static hx_status explain_division(const void *state, const hx_cpu_worker *worker, hx_error *error) {
    (void)state, (void)worker;
    return hx_fail(error, HX_BAD_INPUT, "an integer is divided by zero");
}

/* The node's divisor, if it is an integer that may be zero. */
HX_PLANS static const hx_value *doubtful_divisor(const hx_node *node) {
    if ((node->op != HX_OP_DIV && node->op != HX_OP_REM) || hx_dtype_is_float(node->in[1]->type.dtype)) return NULL;
    const hx_value *divisor = node->in[1];
    if (!hx_is_constant(divisor)) return divisor;
    for (int64_t i = 0, count = hx_count(divisor); i < count; i++) {
        if (hx_load_int(divisor->type.dtype, divisor->data, (size_t)i) == 0) return divisor;
    }
    return NULL;
}

static void add_divisor_step(hx_cpu_draft *draft, hx_cpu_planner *planner, const hx_value *divisor) {
    hx_cpu_draft_value(draft, planner, divisor);
    hx_cpu_draft_cast(draft, HX_BOOL);
    const divisor_step step = {hx_cpu_finish_draft(draft, NULL), hx_count(divisor)};
    HX_ADD_STEP(planner, "check", check_divisor, &step, .units = hx_ceil_div(step.count, step.is_nonzero.block),
                .cycles = step.is_nonzero.cycles, .explain = explain_division,
                .scratch_bytes = step.is_nonzero.scratch_bytes + (size_t)step.is_nonzero.block);
}

/* Fusing */

static bool takes_pointwise(const hx_node *node) {
    if (!hx_op_has(node->op, HX_POINTWISE) || node->op == HX_OP_DETACH || hx_node_is_quantized(node)) return false;
    return node->op != HX_OP_CAST || node->in[0]->type.dtype != node->out[0]->type.dtype;
}

static bool computes(const group *g, const hx_value *value) {
    for (int i = 0; i < g->count; i++) {
        if (g->nodes[i]->out[0] == value) return true;
    }
    return false;
}

HX_PLANS static bool may_join(const group *g, const hx_node *node) {
    if (hx_cpu_is_planned(g->planner, node) || !takes_pointwise(node)) return false;
    if (hx_count(node->out[0]) != hx_count(g->nodes[0]->out[0])) return false;
    const hx_value *divisor = doubtful_divisor(node);
    return !divisor || divisor == doubtful_divisor(g->nodes[0]);
}

/* Adds the node, after the nodes that serve only it, such as c * d in a * b + c * d. `room` must be at least 1. */
HX_PLANS static void join(group *g, const hx_node *node, int room) {
    const int end = g->count + room - 1;
    for (int i = 0; i < node->input_count && g->count < end; i++) {
        const hx_value *operand = node->in[i];
        if (operand->producer && hx_cpu_only_user(g->planner, operand) && !computes(g, operand) &&
            may_join(g, operand->producer))
            join(g, operand->producer, end - g->count);
    }
    g->nodes[g->count++] = node;
}

/* True if nothing outside the group needs any of its results but the last. */
static bool is_closed(const group *g) {
    for (int i = 0; i < g->count - 1; i++) {
        const hx_value *value = g->nodes[i]->out[0];
        size_t uses = 0;
        for (int later = i + 1; later < g->count; later++) {
            for (int k = 0; k < g->nodes[later]->input_count; k++) uses += g->nodes[later]->in[k] == value;
        }
        if (uses != value->use_count || hx_cpu_is_observed(g->planner, value)) return false;
    }
    return true;
}

/* Takes in the users of the group's results, in graph order, until one cannot join. Keeps the largest closed group. */
static void grow(group *g) {
    int closed_count = 1;
    const hx_node *node = g->nodes[0];
    for (int passed = 0; passed < MOST_NODES_PASSED && g->count < HX_MAX_FUSED_NODES; passed++) {
        node = hx_cpu_node_after(g->planner, node);
        if (!node) break;
        bool is_user = false;
        for (int i = 0; i < node->input_count && !is_user; i++) is_user = computes(g, node->in[i]);
        if (!is_user) continue;
        if (!may_join(g, node)) break;
        join(g, node, HX_MAX_FUSED_NODES - g->count);
        if (is_closed(g)) closed_count = g->count;
        passed = 0;
    }
    g->count = closed_count;
}

HX_PLANS static void plan_pointwise(hx_cpu_planner *planner, const hx_node *node) {
    hx_cpu_draft draft;
    if (hx_cpu_plan_doubling_scan(&draft, planner, node)) return;
    const hx_value *divisor = doubtful_divisor(node);
    if (divisor) add_divisor_step(&draft, planner, divisor);

    group g = {planner, {node}, 1};
    grow(&g);
    for (int i = 1; i < g.count; i++) hx_cpu_absorb(planner, g.nodes[i]);
    hx_cpu_draft_nodes(&draft, planner, g.nodes, g.count);
    const hx_value *result = g.nodes[g.count - 1]->out[0];
    const hx_node *user = hx_cpu_only_user(planner, result);
    if (user && (hx_reductions.takes(user) || hx_cumsum.takes(user))) {
        hx_cpu_absorb(planner, user);
        if (user->op == HX_OP_CUMSUM)
            hx_cpu_add_scan(&draft, HX_OP_ADD, user->attr.axis, user->out[0]);
        else
            hx_cpu_add_reduction(&draft, user);
    } else {
        add_pointwise_step(&draft, result);
    }
}

const hx_cpu_family hx_pointwise = {takes_pointwise, plan_pointwise};
