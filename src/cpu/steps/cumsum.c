/* Cumulative sums, products and extremes of an expression. The terms are combined in order. Sums and products of
 * float32 are kept in float64. */
#include <math.h>
#include <string.h>

#include "cpu/steps/reduce.h"

#define FEWEST_VECTOR_COLUMNS 16
#define MOST_COLUMNS 512
#define COLUMN_GROUP 4
#define LONGEST_SHORT_LANE 16

/* The operand is [outer][length][inner]. A unit is some columns of one outer index. If those are all the columns, one
 * block may hold many rows, and run on into the next outer index. */
typedef struct cumsum_step {
    hx_cpu_expression source;
    int64_t length, inner, columns, stack;
    hx_cpu_slot out;
    hx_op op;
    uint64_t identities;
} cumsum_step;

/* Rows of one lane or of several, which continue the totals of the rows before them. */
typedef struct scan {
    void *out;
    const void *in;
    int64_t rows, columns;
    void *totals; /* float64 for a sum or product of float32, and otherwise of the same dtype */
    hx_op op;
} scan;

/* Eight bytes of totals to start from. */
HX_PLANS static uint64_t identities(hx_op op) {
    const union {
        double one;
        float bounds[2];
        uint64_t bits;
    } product = {1}, least = {.bounds = {INFINITY, INFINITY}}, greatest = {.bounds = {-INFINITY, -INFINITY}};
    return op == HX_OP_ADD ? 0 : op == HX_OP_MUL ? product.bits : op == HX_OP_MIN ? least.bits : greatest.bits;
}

/* Lanes that lie end to end. They do not wait for each other, so the processor overlaps them. */
static void scan_short_lanes(float *out, const float *x, int64_t count, int64_t length) {
    for (int64_t start = 0; start < count; start += length) {
        double total = 0;
        for (int64_t i = start; i < start + length; i++) out[i] = (float)(total += x[i]);
    }
}

/* Sums or products. The loop of a fixed length is vectorized. */
static void scan_float_row(hx_op op, float *restrict out, const float *restrict x, int64_t count,
                           double *restrict totals) {
    int64_t at = 0;
    for (; op == HX_OP_ADD && at + COLUMN_GROUP <= count; at += COLUMN_GROUP) {
        for (int k = 0; k < COLUMN_GROUP; k++) out[at + k] = (float)(totals[at + k] += x[at + k]);
    }
    for (; at < count; at++) out[at] = (float)(totals[at] = op == HX_OP_ADD ? totals[at] + x[at] : totals[at] * x[at]);
}

/* `update` combines the element `x` into `total`. */
#define SCAN_LANE(type, total_type, update)                                   \
    {                                                                         \
        total_type total = ((total_type *)s.totals)[column];                  \
        for (int64_t at = column; at < s.rows * s.columns; at += s.columns) { \
            const type x = ((const type *)s.in)[at];                          \
            update;                                                           \
            ((type *)s.out)[at] = (type)total;                                \
        }                                                                     \
        ((total_type *)s.totals)[column] = total;                             \
    }                                                                         \
    break

static void scan_lanes(hx_dtype dtype, scan s) {
    for (int64_t column = 0; column < s.columns; column++) {
        switch (HX_PAIR(s.op, dtype)) {
        case HX_PAIR(HX_OP_ADD, HX_F32): SCAN_LANE(float, double, total += x);
        case HX_PAIR(HX_OP_ADD, HX_F64): SCAN_LANE(double, double, total += x);
        case HX_PAIR(HX_OP_ADD, HX_I32): SCAN_LANE(uint32_t, uint32_t, total += x);
        case HX_PAIR(HX_OP_MUL, HX_F32): SCAN_LANE(float, double, total *= x);
        case HX_PAIR(HX_OP_MIN, HX_F32): SCAN_LANE(float, float, total = x <= total || isnan(x) ? x : total);
        case HX_PAIR(HX_OP_MAX, HX_F32): SCAN_LANE(float, float, total = x >= total || isnan(x) ? x : total);
        default: SCAN_LANE(uint64_t, uint64_t, total += x);
        }
    }
}

static void scan_rows(const hx_cpu_expression *source, scan s, size_t row_bytes) {
    for (; s.rows > 0; s.rows--, s.in = (const char *)s.in + row_bytes, s.out = (char *)s.out + row_bytes) {
        if (source->dtype == HX_F32 && (s.op == HX_OP_ADD || s.op == HX_OP_MUL)) {
            scan_float_row(s.op, s.out, s.in, s.columns, s.totals);
            continue;
        }
        hx_cpu_combine(source->kernels, s.op, source->dtype, s.totals, s.totals, (hx_operand){s.in, false}, s.columns);
        memcpy(s.out, s.totals, row_bytes);
    }
}

/* Scans the rows from `first` up to `end`, counting over [outer][length]. */
static void scan_columns(const cumsum_step *step, hx_cpu_evaluator *evaluator, int64_t first, int64_t end,
                         int64_t column) {
    const hx_cpu_expression *source = &step->source;
    const int64_t columns = HX_MIN(step->columns, step->inner - column), size = (int64_t)hx_dtype_size(source->dtype);
    double *totals = (double *)((char *)evaluator->worker->scratch + source->scratch_bytes);
    for (int64_t row = first, position = 0, rows; row < end; row += rows) {
        rows = HX_MIN(step->stack, step->length >= step->stack ? step->length - position : end - row);
        const int64_t index = row * step->inner + column;
        const char *in = hx_cpu_evaluate(evaluator, index, rows * columns, totals + columns);
        char *out = (char *)hx_cpu_address(evaluator->worker, step->out) + index * size;
        if (step->op == HX_OP_ADD && source->dtype == HX_F32 && step->inner == 1 &&
            step->length <= HX_MIN(LONGEST_SHORT_LANE, step->stack)) {
            scan_short_lanes((float *)out, (const float *)in, rows, step->length);
            continue;
        }
        for (int64_t done = 0, taken; done < rows; done += taken) {
            taken = HX_MIN(rows - done, step->length - position);
            for (int64_t k = 0; position == 0 && k < columns; k++)
                memcpy(&totals[k], &step->identities, sizeof *totals);
            const scan s = {out + done * columns * size, in + done * columns * size, taken, columns, totals, step->op};
            if (columns >= FEWEST_VECTOR_COLUMNS)
                scan_rows(source, s, (size_t)(columns * size));
            else
                scan_lanes(source->dtype, s);
            position = position + taken == step->length ? 0 : position + taken;
        }
    }
}

static void run_cumsum(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const cumsum_step *step = state;
    const int64_t across = hx_ceil_div(step->inner, step->columns);
    hx_cpu_evaluator evaluator;
    hx_cpu_start_evaluator(&evaluator, &step->source, worker);
    for (int64_t unit = first, taken = across == 1 ? end - first : 1; unit < end; unit += taken) {
        const int64_t outer = unit / across;
        scan_columns(step, &evaluator, outer * step->length, (outer + taken) * step->length,
                     unit % across * step->columns);
    }
}

HX_PLANS void hx_cpu_add_scan(hx_cpu_draft *draft, hx_op op, int axis, const hx_value *result) {
    const hx_shape *shape = &result->type.shape;
    cumsum_step step = {hx_cpu_finish_draft(draft, NULL),
                        shape->dims[axis],
                        hx_shape_span(shape, axis + 1, shape->rank),
                        .out = hx_cpu_write(draft->planner, result),
                        op,
                        identities(op)};
    step.columns = hx_even_block(step.inner, HX_MIN(MOST_COLUMNS, step.source.block));
    step.stack = step.columns == step.inner ? step.source.block / step.inner : 1;
    /* A block of several lanes holds them whole, as scan_short_lanes needs. */
    if (step.stack > step.length) step.stack -= step.stack % step.length;
    HX_ADD_STEP(draft->planner, op == HX_OP_ADD ? "cumsum" : "scan", run_cumsum, &step,
                .units = hx_shape_span(shape, 0, axis) * hx_ceil_div(step.inner, step.columns),
                .grain = step.stack / step.length, .cycles = step.source.cycles + (double)hx_shape_count(shape),
                .scratch_bytes =
                    step.source.scratch_bytes + (size_t)((step.stack + 1) * step.columns) * sizeof(double));
}

static bool takes_cumsum(const hx_node *node) {
    const hx_dtype dtype = node->out[0]->type.dtype;
    return node->op == HX_OP_CUMSUM && !hx_node_is_quantized(node) && hx_dtype_size(dtype) >= sizeof(int32_t);
}

HX_PLANS static void plan_cumsum(hx_cpu_planner *planner, const hx_node *node) {
    hx_cpu_draft draft;
    hx_cpu_draft_value(&draft, planner, node->in[0]);
    hx_cpu_add_scan(&draft, HX_OP_ADD, node->attr.axis, node->out[0]);
}

const hx_cpu_family hx_cumsum = {takes_cumsum, plan_cumsum};
