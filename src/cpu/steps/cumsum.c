/* Cumulative sums. As in the interpreter, floats are added in float64, and integers in int64. */
#include <string.h>

#include "cpu/steps/expression.h"

#define FEWEST_VECTOR_COLUMNS 32
#define MOST_COLUMNS 512

/* The operand is [outer][length][inner]. A unit is some columns of one outer index. If those are all the columns, one
 * block may hold many rows, and run on into the next outer index. */
typedef struct cumsum_step {
    hx_cpu_expression source;
    int64_t length, inner, columns, stack;
    hx_dtype result;
    hx_cpu_slot out;
} cumsum_step;

/* Four terms are summed apart from the total, so that the total waits for only one addition in four. */
static void scan_reals(double *x, int64_t count, int64_t stride) {
    double total = x[-stride];
    for (; count >= 4; count -= 4, x += 4 * stride) {
        const double one = x[0], two = one + x[stride], three = two + x[2 * stride], four = three + x[3 * stride];
        x[0] = total + one;
        x[stride] = total + two;
        x[2 * stride] = total + three;
        x[3 * stride] = total += four;
    }
    for (; count > 0; count--, x += stride) *x = total += *x;
}

static void scan_integers(uint64_t *x, int64_t count, int64_t stride) {
    for (uint64_t total = x[-stride]; count > 0; count--, x += stride) *x = total += *x;
}

/* Adds to each row the row before it, in order. */
static void scan_rows(const hx_cpu_expression *source, uint64_t *x, int64_t rows, int64_t columns) {
    if (columns >= FEWEST_VECTOR_COLUMNS) {
        for (; rows > 0; rows--, x += columns)
            hx_cpu_combine(source->kernels, HX_OP_ADD, source->dtype, x, x, (hx_operand){x - columns, false}, columns);
        return;
    }
    for (int64_t column = 0; column < columns; column++) {
        if (source->dtype == HX_F64)
            scan_reals((double *)x + column, rows, columns);
        else
            scan_integers(x + column, rows, columns);
    }
}

/* Sums the rows from `first` up to `end`, counting over [outer][length]. The last row's totals are carried in front of
 * the next block. */
static void scan_columns(const cumsum_step *step, hx_cpu_evaluator *evaluator, int64_t first, int64_t end,
                         int64_t column) {
    const hx_cpu_expression *source = &step->source;
    const int64_t columns = HX_MIN(step->columns, step->inner - column), size = (int64_t)hx_dtype_size(step->result);
    uint64_t *carried = (uint64_t *)((char *)evaluator->worker->scratch + source->scratch_bytes),
             *block = carried + columns;
    char *out = hx_cpu_address(evaluator->worker, step->out);
    for (int64_t row = first, position = 0, rows; row < end; row += rows) {
        rows = HX_MIN(step->stack, end - row);
        if (step->length >= step->stack) rows = HX_MIN(rows, step->length - position);
        const int64_t index = row * step->inner + column;
        hx_cpu_evaluate_into(evaluator, index, rows * columns, block);
        for (int64_t done = 0, taken; done < rows; done += taken) {
            taken = HX_MIN(rows - done, step->length - position);
            const int64_t skipped = position == 0;
            scan_rows(source, block + (done + skipped) * columns, taken - skipped, columns);
            position = position + taken == step->length ? 0 : position + taken;
        }
        hx_cpu_convert(source->kernels, step->result, out + index * size, source->dtype, block, rows * columns);
        memcpy(carried, block + (rows - 1) * columns, (size_t)columns * sizeof *block);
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

static bool takes_cumsum(const hx_node *node) {
    const hx_dtype dtype = node->out[0]->type.dtype;
    return node->op == HX_OP_CUMSUM && !hx_node_is_quantized(node) && hx_dtype_size(dtype) >= sizeof(int32_t);
}

static void plan_cumsum(hx_cpu_planner *planner, const hx_node *node) {
    const hx_type *type = &node->out[0]->type;
    const int axis = node->attr.axis;
    hx_cpu_draft draft;
    hx_cpu_draft_value(&draft, planner, node->in[0]);
    hx_cpu_draft_cast(&draft, hx_dtype_is_float(type->dtype) ? HX_F64 : HX_I64);
    cumsum_step step = {hx_cpu_finish_draft(&draft, NULL), type->shape.dims[axis],
                        hx_shape_span(&type->shape, axis + 1, type->shape.rank), .result = type->dtype,
                        .out = hx_cpu_write(planner, node->out[0])};
    step.columns = hx_even_block(step.inner, MOST_COLUMNS);
    step.stack = step.columns == step.inner ? step.source.block / step.inner : 1;
    /* A block of several lanes holds them whole, so that the order of additions does not depend on the threads. */
    if (step.stack > step.length) step.stack -= step.stack % step.length;
    HX_ADD_STEP(planner, "cumsum", run_cumsum, &step,
                .units = hx_shape_span(&type->shape, 0, axis) * hx_ceil_div(step.inner, step.columns),
                .grain = step.stack / step.length, .cycles = 2.0 * (double)hx_shape_count(&type->shape),
                .scratch_bytes =
                    step.source.scratch_bytes + (size_t)((step.stack + 1) * step.columns) * sizeof(uint64_t));
}

const hx_cpu_family hx_cumsum = {takes_cumsum, plan_cumsum};
