/* The index of the largest or smallest element along an axis, in any dtype. A lane is one run along that axis. The
 * first NaN wins; without a NaN, the first extreme wins. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cpu/steps/expression.h"

#define FEWEST_LANES_AT_ONCE 16
#define SHORTEST_LONE_LANE 96
#define MOST_LANES_AT_ONCE 1024
#define CACHED_ELEMENTS 8192

typedef struct argmax_step {
    hx_cpu_expression source;
    hx_op extreme; /* MIN or MAX */
    int64_t length, lanes;
    int64_t block;
    size_t buffer_bytes; /* of each buffer in `buffers` */
    hx_dtype result;
    hx_cpu_slot out;
} argmax_step;

typedef struct buffers {
    char *next, *best, *flags, *places;
} buffers;

static buffers buffers_of(const argmax_step *step, const hx_cpu_worker *worker) {
    char *start = (char *)worker->scratch + step->source.scratch_bytes;
    const size_t bytes = step->buffer_bytes;
    return (buffers){start, start + bytes, start + 2 * bytes, start + 3 * bytes};
}

/* Leaves a 0 in `flags` for each NaN. */
static bool has_nan(const argmax_step *step, const void *x, int64_t count, char *flags) {
    if (!hx_dtype_is_float(step->source.dtype)) return false;
    hx_cpu_combine(step->source.kernels, HX_OP_EQ, step->source.dtype, flags, x, (hx_operand){x, false}, count);
    return memchr(flags, 0, (size_t)count) != NULL;
}

/* Whether the element `next` replaces `best`, which is not NaN. */
static bool beats(const argmax_step *step, const void *next, const void *best) {
    const hx_dtype dtype = step->source.dtype;
    if (dtype == HX_I64) {
        const int64_t x = hx_load_int(dtype, next, 0), y = hx_load_int(dtype, best, 0);
        return step->extreme == HX_OP_MAX ? x > y : x < y;
    }
    const double x = hx_load_real(dtype, next, 0), y = hx_load_real(dtype, best, 0);
    return !(step->extreme == HX_OP_MAX ? x <= y : x >= y);
}

/* The source is [lanes][length], and a unit is a lane. Only the block that holds its extreme is searched. */
static void search_each_lane(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const argmax_step *step = state;
    const hx_cpu_expression *source = &step->source;
    const buffers b = buffers_of(step, worker);
    hx_cpu_evaluator evaluator;
    hx_cpu_start_evaluator(&evaluator, source, worker);
    for (int64_t lane = first; lane < end; lane++) {
        int64_t best_start = 0;
        bool is_nan = false;
        for (int64_t start = 0; start < step->length && !is_nan; start += step->block) {
            const int64_t count = HX_MIN(step->block, step->length - start);
            const void *x = hx_cpu_evaluate(&evaluator, lane * step->length + start, count, b.next);
            source->kernels->reduce_typed_rows(
                &(struct hx_typed_rows){step->extreme, source->dtype, x, 1, count, b.places});
            if (start > 0 && !beats(step, b.places, b.best)) continue;
            memcpy(b.best, b.places, sizeof(int64_t));
            best_start = start;
            is_nan = isnan(hx_load_real(source->dtype, b.best, 0));
        }
        const int64_t count = HX_MIN(step->block, step->length - best_start);
        const void *x = hx_cpu_evaluate(&evaluator, lane * step->length + best_start, count, b.next);
        hx_cpu_combine(source->kernels, HX_OP_EQ, source->dtype, b.flags, x, (hx_operand){is_nan ? x : b.best, !is_nan},
                       count);
        const char *found = memchr(b.flags, !is_nan, (size_t)count);
        hx_store_int(step->result, hx_cpu_address(worker, step->out), (size_t)lane, best_start + (found - b.flags));
    }
}

/* Sets the places to `position` wherever the flags equal `flag`. */
static void set_places(const argmax_step *step, const buffers *b, bool flag, int32_t position, int64_t count) {
    const hx_operand now = {&position, true}, before = {b->places, false};
    step->source.kernels->map_typed(
        &(struct hx_typed_map){HX_OP_WHERE,
                               HX_I32,
                               HX_I32,
                               NULL,
                               b->places,
                               count,
                               {{b->flags, false}, flag ? now : before, flag ? before : now}});
}

/* The source is [length][lanes], and a unit is a block of lanes. */
static void search_many_lanes(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const argmax_step *step = state;
    const hx_cpu_expression *source = &step->source;
    const buffers b = buffers_of(step, worker);
    const bool is_max = step->extreme == HX_OP_MAX;
    hx_cpu_evaluator evaluator;
    hx_cpu_start_evaluator(&evaluator, source, worker);
    for (int64_t lane = first * step->block; lane < end * step->block; lane += step->block) {
        const int64_t count = HX_MIN(step->block, step->lanes - lane);
        hx_cpu_evaluate_into(&evaluator, lane, count, b.best);
        memset(b.places, 0, (size_t)count * sizeof(int32_t));
        for (int32_t i = 1; i < step->length; i++) {
            const void *x = hx_cpu_evaluate(&evaluator, i * step->lanes + lane, count, b.next);
            hx_cpu_combine(source->kernels, HX_OP_LT, source->dtype, b.flags, is_max ? b.best : x,
                           (hx_operand){is_max ? x : b.best, false}, count);
            set_places(step, &b, true, i, count);
            hx_cpu_combine(source->kernels, step->extreme, source->dtype, b.best, b.best, (hx_operand){x, false},
                           count);
        }
        for (int64_t i = has_nan(step, b.best, count, b.flags) ? step->length : 0; i-- > 0;) {
            const void *x = hx_cpu_evaluate(&evaluator, i * step->lanes + lane, count, b.next);
            if (has_nan(step, x, count, b.flags)) set_places(step, &b, false, (int32_t)i, count);
        }
        char *out = (char *)hx_cpu_address(worker, step->out) + lane * (int64_t)hx_dtype_size(step->result);
        hx_cpu_convert(source->kernels, step->result, out, HX_I32, b.places, count);
    }
}

static bool takes_argmax(const hx_node *node) { return node->op == HX_OP_ARGMAX && !hx_node_is_quantized(node); }

HX_PLANS static void plan_argmax(hx_cpu_planner *planner, const hx_node *node) {
    const hx_value *in = node->in[0], *out = node->out[0];
    const hx_dtype dtype = in->type.dtype;
    const int axis = node->attr.select.axis;
    argmax_step step = {.extreme = node->attr.select.smallest ? HX_OP_MIN : HX_OP_MAX,
                        .length = hx_dim(in, axis),
                        .lanes = hx_count(out),
                        .result = out->type.dtype,
                        .out = hx_cpu_write(planner, out)};
    hx_cpu_draft draft;
    hx_cpu_draft_value(&draft, planner, in);
    hx_cpu_draft_cast(&draft, dtype == HX_BOOL || dtype == HX_U8  ? HX_U8
                              : dtype > HX_BOOL && dtype < HX_I32 ? HX_I32
                                                                  : dtype);
    const bool lanes_are_compact = llabs(hx_cpu_draft_strides(&draft)[axis]) < FEWEST_LANES_AT_ONCE;
    const bool one_by_one = step.lanes < FEWEST_LANES_AT_ONCE || step.length > INT32_MAX ||
                            (lanes_are_compact && step.length >= SHORTEST_LONE_LANE);
    int order[HX_MAX_RANK];
    for (int i = 0; i < hx_rank(in); i++) {
        const int place = i == axis ? (one_by_one ? hx_rank(in) - 1 : 0) : i - (i > axis) + !one_by_one;
        order[place] = i;
    }
    step.source = hx_cpu_finish_draft(&draft, order);
    const int64_t most_lanes = lanes_are_compact ? CACHED_ELEMENTS / step.length & -32 : MOST_LANES_AT_ONCE;
    step.block = HX_MIN(step.source.block,
                        one_by_one ? step.length : HX_MIN(step.lanes, HX_MIN(most_lanes, MOST_LANES_AT_ONCE)));
    step.buffer_bytes =
        hx_round_up((size_t)step.block * HX_MAX(hx_dtype_size(step.source.dtype), sizeof(int32_t)), HX_ALIGNMENT);
    HX_ADD_STEP(planner, "argmax", one_by_one ? search_each_lane : search_many_lanes, &step,
                .units = one_by_one ? step.lanes : hx_ceil_div(step.lanes, step.block),
                .cycles = 3 * step.source.cycles, .scratch_bytes = step.source.scratch_bytes + 4 * step.buffer_bytes);
}

const hx_cpu_family hx_argmax = {takes_argmax, plan_argmax};
