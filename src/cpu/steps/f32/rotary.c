/* A rotary embedding, x * cos + concat(-x[half:], x[:half]) * sin along the last axis, as one step instead of four. */
#include "cpu/steps/f32/chain.h"

enum { X, COS, SIN, OPERANDS };

typedef struct rotary_nodes {
    const hx_node *negation, *concat, *product, *sum;
    const hx_value *in[OPERANDS];
} rotary_nodes;

typedef struct rotary_step {
    const hx_float_kernels *kernels;
    hx_shape shape;
    hx_cpu_view in[OPERANDS];
    hx_cpu_slot out;
} rotary_step;

/* A unit is one matrix of the last two axes. */
static void run_rotary(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const rotary_step *step = state;
    int64_t rows = step->shape.dims[step->shape.rank - 2], columns = step->shape.dims[step->shape.rank - 1];
    for (int64_t index = first * rows * columns; index < end * rows * columns; index += rows * columns) {
        hx_source_block in[OPERANDS];
        for (int i = 0; i < OPERANDS; i++) in[i] = hx_cpu_block_of(&step->in[i], worker, &step->shape, index);
        hx_block out = {(float *)hx_cpu_address(worker, step->out) + index, columns, rows, columns};
        step->kernels->rotate(&out, &in[X], &in[COS], &in[SIN]);
    }
}

/* The `op` node that makes `value`, if it can be fused into the value's user. Otherwise NULL. */
static const hx_node *fusable(const hx_cpu_planner *planner, const hx_value *value, hx_op op) {
    const hx_node *node = hx_made_by(value, op);
    return node && hx_cpu_only_user(planner, value) && !hx_cpu_is_planned(planner, node) && hx_cpu_is_float_node(node)
               ? node
               : NULL;
}

static bool is_half_of(const hx_value *half, const hx_value *x, int which) {
    const hx_node *slice = hx_made_by(half, HX_OP_SLICE);
    int last = hx_rank(x) - 1;
    if (!slice || slice->in[0] != x || 2 * hx_dim(half, last) != hx_dim(x, last) || 2 * hx_count(half) != hx_count(x))
        return false;
    for (int axis = 0; axis <= last; axis++) {
        if (slice->attr.slice.step[axis] != 1) return false;
    }
    return slice->attr.slice.start[last] == which * hx_dim(half, last);
}

/* Matches the pattern from its first node, the product with the cosines. */
static bool match(const hx_cpu_planner *planner, const hx_node *node, rotary_nodes *m) {
    const hx_value *x = node->in[0];
    m->sum = hx_cpu_only_user(planner, node->out[0]);
    if (!m->sum || m->sum->op != HX_OP_ADD || !hx_cpu_is_float_node(m->sum) || hx_rank(x) < 2) return false;
    m->product = fusable(planner, m->sum->in[m->sum->in[0] == node->out[0]], HX_OP_MUL);
    m->concat = m->product ? fusable(planner, m->product->in[0], HX_OP_CONCAT) : NULL;
    if (!m->concat || m->concat->input_count != 2 || m->concat->attr.axis != hx_rank(x) - 1) return false;
    m->negation = fusable(planner, m->concat->in[0], HX_OP_MUL);
    double factor;
    if (!m->negation || !hx_as_scalar(m->negation->in[1], &factor) || factor != -1) return false;
    m->in[X] = x, m->in[COS] = node->in[1], m->in[SIN] = m->product->in[1];
    return is_half_of(m->negation->in[0], x, 1) && is_half_of(m->concat->in[1], x, 0) &&
           hx_shape_equal(&m->sum->out[0]->type.shape, &x->type.shape) && hx_dim(m->in[COS], -1) == hx_dim(x, -1) &&
           hx_dim(m->in[SIN], -1) == hx_dim(x, -1);
}

static bool takes_rotary(const hx_node *node) { return node->op == HX_OP_MUL && hx_cpu_is_float_node(node); }

static bool suits_rotary(const hx_cpu_planner *planner, const hx_node *node) {
    return match(planner, node, &(rotary_nodes){0});
}

static void plan_rotary(hx_cpu_planner *planner, const hx_node *node) {
    rotary_nodes m = {0};
    if (!match(planner, node, &m)) return;
    const hx_node *absorbed[] = {m.negation, m.concat, m.product, m.sum};
    for (size_t i = 0; i < HX_COUNT(absorbed); i++) hx_cpu_absorb(planner, absorbed[i]);
    const hx_value *out = m.sum->out[0];
    rotary_step step = {hx_cpu_floats(planner), out->type.shape, .out = hx_cpu_write(planner, out)};
    for (int i = 0; i < OPERANDS; i++) {
        step.in[i] = hx_cpu_view_of_rows(planner, m.in[i]);
        hx_strides_broadcast(step.in[i].strides, &m.in[i]->type.shape, hx_rank(out));
        hx_cpu_read_view(planner, &step.in[i]);
    }
    HX_ADD_STEP(planner, "rotary", run_rotary, &step, .units = hx_shape_span(&step.shape, 0, hx_rank(out) - 2),
                .cycles = 4.0 * (double)hx_count(out) / step.kernels->lanes);
}

const hx_cpu_family hx_float_rotary = {takes_rotary, plan_rotary, suits_rotary};
