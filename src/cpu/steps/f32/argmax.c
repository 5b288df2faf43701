/* The index of the largest or smallest float along an axis. */
#include "cpu/steps/f32/common.h"

enum { LANES_AT_A_TIME = 32 };

/* The operand is [outer][length][inner]. A unit is one outer index and a block of inner ones. */
typedef struct argmax_step {
    int64_t length, inner;
    float sign; /* -1 to find the smallest */
    bool is_narrow;
    hx_cpu_slot in, out;
} argmax_step;

/* Whether `next` replaces `best`. The first NaN wins; without a NaN, the first maximum wins. */
static inline int takes_over(float next, float best) { return !(next <= best) & (best == best); }

static int32_t search_lane(const argmax_step *step, const float *x) {
    float best = x[0] * step->sign;
    int32_t place = 0;
    for (int32_t i = 1; i < step->length; i++) {
        float next = x[i * step->inner] * step->sign;
        int wins = takes_over(next, best);
        place = wins ? i : place;
        best = wins ? next : best;
    }
    return place;
}

/* Searches LANES_AT_A_TIME lanes at once. The fixed count and lack of branches let the compiler vectorize it. */
static void search_block(const argmax_step *step, const float *x, int32_t *out) {
    float best[LANES_AT_A_TIME], sign = step->sign;
    int32_t places[LANES_AT_A_TIME] = {0};
    for (int lane = 0; lane < LANES_AT_A_TIME; lane++) best[lane] = x[lane] * sign;
    for (int32_t i = 1; i < step->length; i++) {
        const float *row = x + i * step->inner;
        for (int lane = 0; lane < LANES_AT_A_TIME; lane++) {
            float next = row[lane] * sign, so_far = best[lane];
            int32_t wins = -takes_over(next, so_far);
            places[lane] = (places[lane] & ~wins) | (i & wins);
            best[lane] = wins ? next : so_far;
        }
    }
    for (int lane = 0; lane < LANES_AT_A_TIME; lane++) out[lane] = places[lane];
}

static void run_argmax(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const argmax_step *step = state;
    const float *in = hx_cpu_address(worker, step->in);
    void *out = hx_cpu_address(worker, step->out);
    int64_t across = hx_ceil_div(step->inner, LANES_AT_A_TIME);
    int32_t places[LANES_AT_A_TIME];
    for (int64_t unit = first; unit < end; unit++) {
        int64_t outer = unit / across, column = unit % across * LANES_AT_A_TIME;
        int64_t count = HX_MIN(LANES_AT_A_TIME, step->inner - column), at = outer * step->inner + column;
        const float *x = in + outer * step->length * step->inner + column;
        if (count == LANES_AT_A_TIME) search_block(step, x, places);
        for (int64_t lane = 0; lane < count; lane++) {
            int32_t place = count == LANES_AT_A_TIME ? places[lane] : search_lane(step, x + lane);
            if (step->is_narrow)
                ((int32_t *)out)[at + lane] = place;
            else
                ((int64_t *)out)[at + lane] = place;
        }
    }
}

static bool takes_argmax(const hx_node *node) {
    return node->op == HX_OP_ARGMAX && node->in[0]->type.dtype == HX_F32 &&
           hx_dim(node->in[0], node->attr.select.axis) <= INT32_MAX;
}

static void plan_argmax(hx_cpu_planner *planner, const hx_node *node) {
    const hx_shape *shape = &node->in[0]->type.shape;
    int axis = node->attr.select.axis;
    argmax_step step = {shape->dims[axis], hx_shape_span(shape, axis + 1, shape->rank),
                        node->attr.select.smallest ? -1.0f : 1.0f, node->out[0]->type.dtype == HX_I32};
    step.in = hx_cpu_read(planner, node->in[0]);
    step.out = hx_cpu_write(planner, node->out[0]);
    HX_ADD_STEP(planner, "argmax", run_argmax, &step,
                .units = hx_shape_span(shape, 0, axis) * hx_ceil_div(step.inner, LANES_AT_A_TIME),
                .cycles = (double)hx_shape_count(shape) * 2);
}

const hx_cpu_family hx_float_argmax = {takes_argmax, plan_argmax};
