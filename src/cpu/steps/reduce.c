/* Sum, mean, prod, amax and amin, over any axes and in any dtype.
 *
 * The operand is an expression, whose axes are ordered as [outer][length][inner] with the reduced ones in the middle.
 * A long reduction is cut into pieces, and another step reduces their results. That keeps sums accurate, and lets
 * threads share them. The pieces depend on the shape alone, so the result does not depend on the threads. */
#include "cpu/steps/reduce.h"

#include <stdlib.h>

#define SHORTEST_ROW 8          /* for the row kernel */
#define SHORTEST_DIRECT_RUN 512 /* shorter runs are gathered into longer rows */
#define SMALL_SLAB 64           /* a [length][inner] this small costs less to transpose than to reduce alone */
#define WIDEST_STACKED 512
#define MOST_COLUMNS 1024
#define CACHED_ELEMENTS 8192
#define FEWEST_BLOCKS 8
#define BLOCKS_IN_PIECE 64

typedef struct reduce_step {
    hx_cpu_expression source;
    hx_op op; /* the binary op that combines two terms */
    int64_t outer, length, inner;
    int64_t piece, pieces;
    int64_t stack, columns; /* a block is this many rows of this many elements */
    size_t totals_bytes;    /* scratch memory holds the source's buffers, then the totals, then a block of the source */
    int64_t divisor;        /* of a mean's last step; otherwise 0 */
    hx_dtype result;
    hx_cpu_slot out; /* [outer][pieces][inner] */
} reduce_step;

static void store_totals(const reduce_step *step, const hx_cpu_worker *worker, void *totals, int64_t index,
                         int64_t count) {
    const hx_cpu_expression *source = &step->source;
    char *out = (char *)hx_cpu_address(worker, step->out) + index * (int64_t)hx_dtype_size(step->result);
    if (step->divisor) {
        double divisor;
        hx_store_int(source->dtype, &divisor, 0, step->divisor);
        hx_cpu_combine(source->kernels, HX_OP_DIV, source->dtype, out, totals, (hx_operand){&divisor, true}, count);
    } else {
        hx_cpu_convert(source->kernels, step->result, out, source->dtype, totals, count);
    }
}

/* For an `inner` of 1. A unit is one piece of a row, and a block holds `stack` units. */
static void reduce_rows(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const reduce_step *step = state;
    char *totals = (char *)worker->scratch + step->source.scratch_bytes, *buffer = totals + step->totals_bytes;
    hx_cpu_evaluator evaluator;
    hx_cpu_start_evaluator(&evaluator, &step->source, worker);
    for (int64_t unit = first; unit < end; unit += step->stack) {
        const int64_t start = unit % step->pieces * step->piece, rows = HX_MIN(step->stack, end - unit);
        const int64_t columns = HX_MIN(step->piece, step->length - start);
        const void *in =
            hx_cpu_evaluate(&evaluator, unit / step->pieces * step->length + start, rows * columns, buffer);
        step->source.kernels->reduce_typed_rows(
            &(struct hx_typed_rows){step->op, step->source.dtype, in, rows, columns, totals});
        store_totals(step, worker, totals, unit, rows);
    }
}

/* A unit is some columns of one piece. Its blocks are combined element by element, and then the block's rows. */
static void reduce_columns(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const reduce_step *step = state;
    const hx_cpu_expression *source = &step->source;
    const int64_t across = hx_ceil_div(step->inner, step->columns), size = (int64_t)hx_dtype_size(source->dtype);
    char *totals = (char *)worker->scratch + source->scratch_bytes, *buffer = totals + step->totals_bytes;
    hx_cpu_evaluator evaluator;
    hx_cpu_start_evaluator(&evaluator, source, worker);
    for (int64_t unit = first; unit < end; unit++) {
        const int64_t column = unit % across * step->columns, columns = HX_MIN(step->columns, step->inner - column);
        const int64_t part = unit / across, start = part % step->pieces * step->piece;
        const int64_t rows = HX_MIN(step->piece, step->length - start);
        const int64_t index = (part / step->pieces * step->length + start) * step->inner + column;
        int64_t stacked = HX_MIN(step->stack, rows);
        hx_cpu_evaluate_into(&evaluator, index, stacked * columns, totals);
        for (int64_t row = stacked; row < rows; row += stacked) {
            const int64_t count = HX_MIN(stacked, rows - row) * columns;
            const hx_operand next = {hx_cpu_evaluate(&evaluator, index + row * step->inner, count, buffer), false};
            hx_cpu_combine(source->kernels, step->op, source->dtype, totals, totals, next, count);
        }
        for (int64_t half; (half = stacked / 2) > 0; stacked -= half) {
            const hx_operand last_rows = {totals + (stacked - half) * columns * size, false};
            hx_cpu_combine(source->kernels, step->op, source->dtype, totals, totals, last_rows, half * columns);
        }
        store_totals(step, worker, totals, part * step->inner + column, columns);
    }
}

static bool has_row_kernel(const reduce_step *step, hx_dtype dtype) {
    return step->inner == 1 && step->length >= SHORTEST_ROW &&
           (dtype == HX_F64 ? step->op == HX_OP_ADD || step->op == HX_OP_MUL : step->op != HX_OP_MUL);
}

/* Orders the axes so that the source is read along memory, and sets `outer`, `length` and `inner`. */
static void order_axes(reduce_step *step, const hx_cpu_draft *draft, int axes, int *order) {
    const hx_shape *shape = &draft->shape;
    const int64_t *strides = hx_cpu_draft_strides(draft);
    int kept[HX_MAX_RANK], reduced[HX_MAX_RANK], kept_count = 0, reduced_count = 0;
    int64_t finest = INT64_MAX;
    step->outer = step->length = step->inner = 1;
    for (int axis = 0; axis < shape->rank; axis++) {
        if (!(axes >> axis & 1)) {
            kept[kept_count++] = axis;
            continue;
        }
        int place = reduced_count++;
        for (; place > 0 && llabs(strides[reduced[place - 1]]) < llabs(strides[axis]); place--)
            reduced[place] = reduced[place - 1];
        reduced[place] = axis;
        step->length *= shape->dims[axis];
        if (strides[axis]) finest = HX_MIN(finest, llabs(strides[axis]));
    }
    int leading = 0;
    while (leading < kept_count && (strides[kept[leading]] == 0 || llabs(strides[kept[leading]]) >= finest)) leading++;
    for (int i = 0; i < kept_count; i++) *(i < leading ? &step->outer : &step->inner) *= shape->dims[kept[i]];

    const int64_t small = step->inner >= SHORTEST_ROW ? WIDEST_STACKED : SMALL_SLAB;
    step->columns = MOST_COLUMNS;
    if (!has_row_kernel(step, draft->terms[draft->term_count - 1].dtype) && step->length * step->inner <= small) {
        step->inner *= step->outer;
        step->outer = 1;
        step->columns = HX_MIN(MOST_COLUMNS, CACHED_ELEMENTS / step->length);
        leading = 0;
    }
    for (int i = 0; i < kept_count; i++) order[i < leading ? i : i + reduced_count] = kept[i];
    for (int i = 0; i < reduced_count; i++) order[leading + i] = reduced[i];
}

/* Chooses the pieces and blocks for reduce_rows, and returns the units. */
static int64_t cut_rows(reduce_step *step) {
    const int64_t run = step->source.run, block = step->source.block;
    if (run >= SHORTEST_DIRECT_RUN && run < step->length && step->length % run == 0) {
        step->outer *= step->length / run;
        step->length = run;
    }
    step->piece = step->columns = HX_MIN(step->length, block);
    step->pieces = hx_ceil_div(step->length, step->piece);
    step->stack = run >= SHORTEST_DIRECT_RUN && run <= step->length ? 1 : block / step->piece;
    return step->outer * step->pieces;
}

/* The same for reduce_columns. */
static int64_t cut_columns(reduce_step *step) {
    const int64_t block = step->source.block;
    step->columns = hx_even_block(step->inner, HX_MIN(step->columns, block));
    const bool stacks = step->columns == step->inner && step->inner <= WIDEST_STACKED;
    step->stack =
        stacks ? HX_MIN(HX_MIN(MOST_COLUMNS, block) / step->inner, hx_ceil_div(step->length, FEWEST_BLOCKS)) : 1;
    step->piece = HX_MIN(step->length, step->stack * BLOCKS_IN_PIECE);
    step->pieces = hx_ceil_div(step->length, step->piece);
    return step->outer * step->pieces * hx_ceil_div(step->inner, step->columns);
}

/* A product of floats is made in float64, as in the interpreter, so that it does not overflow on the way. */
static hx_dtype working_dtype(hx_op op, hx_dtype dtype) {
    if (dtype == HX_F32) return op == HX_OP_PROD ? HX_F64 : HX_F32;
    if (dtype == HX_BOOL || (dtype == HX_U8 && (op == HX_OP_AMAX || op == HX_OP_AMIN))) return HX_U8;
    return dtype > HX_BOOL && dtype < HX_I32 ? HX_I32 : dtype;
}

/* If the last axes are reduced, and are long and contiguous, returns only those: a first step then reads memory in
 * order, and leaves the other axes to the next. */
static int axes_to_reduce_first(const hx_cpu_draft *draft, int axes) {
    const hx_shape *shape = &draft->shape;
    int first = shape->rank;
    while (first > 0 && axes >> (first - 1) & 1) first--;
    const bool is_long = hx_shape_span(shape, first, shape->rank) > SMALL_SLAB;
    return is_long && hx_cpu_draft_strides(draft)[shape->rank - 1] == 1 ? axes >> first << first : axes;
}

HX_PLANS void hx_cpu_add_reduction(hx_cpu_draft *draft, const hx_node *node) {
    hx_cpu_planner *planner = draft->planner;
    const hx_value *result = node->out[0];
    const hx_dtype dtype = working_dtype(node->op, result->type.dtype);
    hx_cpu_term *last = &draft->terms[draft->term_count - 1];
    if (last->leaf && last->dtype == HX_BOOL) last->dtype = HX_U8; /* the largest byte is true if any byte is */
    hx_cpu_draft_cast(draft, dtype);
    for (int axes = node->attr.reduce.axes;;) {
        reduce_step step = {.op = hx_op_combining(node->op), .result = dtype};
        const int now = axes_to_reduce_first(draft, axes);
        int order[HX_MAX_RANK];
        hx_type parts = {dtype, draft->shape};
        order_axes(&step, draft, now, order);
        step.source = hx_cpu_finish_draft(draft, order);
        const bool by_rows = has_row_kernel(&step, dtype);
        const int64_t outer = step.outer, units = by_rows ? cut_rows(&step) : cut_columns(&step);
        const int64_t pieces = step.outer / outer * step.pieces;
        if (now != axes) {
            for (int axis = 0; axis < parts.shape.rank; axis++)
                parts.shape.dims[axis] = now >> axis & 1 ? 1 : parts.shape.dims[axis];
            parts.shape.dims[parts.shape.rank - 1] = pieces;
        } else {
            parts.shape = HX_SHAPE(outer, pieces, step.inner);
            axes = 1 << 1;
        }
        const bool is_last = hx_shape_count(&parts.shape) == hx_count(result);
        if (is_last) step.result = result->type.dtype;
        if (is_last && node->op == HX_OP_MEAN) step.divisor = hx_count(node->in[0]) / hx_count(result);
        step.out = is_last ? hx_cpu_write(planner, result) : hx_cpu_temporary(planner, hx_type_bytes(&parts));
        const size_t row_bytes = (size_t)step.stack * hx_dtype_size(dtype),
                     block_bytes = row_bytes * (size_t)step.columns;
        const bool is_in_place = draft->term_count == 1 && draft->leaves[0].layout == HX_LEAF_DENSE;
        step.totals_bytes = hx_round_up(by_rows ? row_bytes : block_bytes, HX_ALIGNMENT);
        HX_ADD_STEP(planner, "reduce", by_rows ? reduce_rows : reduce_columns, &step, .units = units,
                    .grain = by_rows ? 4 * step.stack : 1, .cycles = step.source.cycles,
                    .scratch_bytes = step.source.scratch_bytes + step.totals_bytes + (is_in_place ? 0 : block_bytes));
        if (is_last) return;
        hx_cpu_draft_temporary(draft, planner, step.out, &parts);
    }
}

static bool takes_reduction(const hx_node *node) {
    return hx_op_has(node->op, HX_REDUCES) && !hx_node_is_quantized(node);
}

HX_PLANS static void plan_reduction(hx_cpu_planner *planner, const hx_node *node) {
    hx_cpu_draft draft;
    hx_cpu_draft_value(&draft, planner, node->in[0]);
    hx_cpu_add_reduction(&draft, node);
}

const hx_cpu_family hx_reductions = {takes_reduction, plan_reduction};
