/* 8-bit pointwise nodes that were not fused into an earlier step, including sums and products that broadcast. */
#include "cpu/steps/int/epilogue.h"
#include "cpu/strides.h"

enum {
    UNIT = 256,  /* elements in one unit of work */
    PIECE = 2048 /* elements processed at a time, so that they stay in cache through the epilogue */
};

typedef struct map_step {
    const hx_integer_kernels *kernels;
    hx_cpu_slot in, out;
    int64_t count;
    hx_integer_epilogue epilogue;
} map_step;

static void run_map(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const map_step *step = state;
    int64_t last = HX_MIN(end * UNIT, step->count);
    for (int64_t at = first * UNIT; at < last; at += PIECE) {
        hx_byte_rows rows = {.out = (uint8_t *)hx_cpu_address(worker, step->out) + at,
                             .x = (const uint8_t *)hx_cpu_address(worker, step->in) + at,
                             .rows = 1,
                             .columns = HX_MIN(last - at, PIECE)};
        hx_epilogue_run(&step->epilogue, step->kernels, worker, rows, at);
    }
}

static bool takes_map(const hx_node *node) {
    hx_bilinear formula;
    const hx_value *y;
    return hx_table_operand(node) || (hx_as_bilinear(node, node->in[0], &formula, &y) &&
                                      hx_count(y) == hx_count(node->out[0]) && hx_count(node->in[0]) == hx_count(y));
}

static void plan_map(hx_cpu_planner *planner, const hx_node *node) {
    const hx_value *x = hx_table_operand(node) ? hx_table_operand(node) : node->in[0];
    map_step step = {hx_integer_kernels_of(planner), .in = hx_cpu_read(planner, x), .count = hx_count(x)};
    hx_epilogue_append(planner, &step.epilogue, x, node);
    step.out = hx_cpu_write(planner, hx_epilogue_extend(planner, &step.epilogue, node->out[0]));
    /* In place is unsafe with both a table and a second operand: that operand may be x, which the table overwrites. */
    if (!step.epilogue.before || !step.epilogue.other) hx_cpu_allow_in_place(planner, step.out, step.in);
    HX_ADD_STEP(planner, step.epilogue.other ? "int8_combine" : "int8_table", run_map, &step,
                .units = hx_ceil_div(step.count, UNIT), .cycles = (double)step.count / 6);
}

const hx_cpu_family hx_integer_maps = {takes_map, plan_map};

/* The result is seen as [outer axes][repeats][columns], and y is broadcast along `repeats`. A unit is one row. */
typedef struct broadcast_step {
    const hx_integer_kernels *kernels;
    hx_cpu_slot x, y, out;
    hx_bilinear formula;
    hx_shape outer;
    int64_t y_strides[HX_MAX_RANK], repeats, columns;
} broadcast_step;

/* Short rows would waste vector lanes. So several rows are treated as one long row, against repeated copies of y. */
static void combine_repeats(const broadcast_step *step, hx_byte_rows rows, uint8_t *copies) {
    int64_t count = rows.rows, joined = HX_MIN(PIECE / step->columns, count / 8);
    if (joined > 1 && step->columns % HX_WIDEST_VECTOR) {
        step->kernels->copy(
            &(hx_byte_rows){copies, rows.y, .out_stride = step->columns, .rows = joined, .columns = step->columns});
        int64_t length = joined * step->columns, done = count / joined * length;
        step->kernels->combine(&(hx_byte_rows){rows.out, rows.x, copies, length, length, 0, count / joined, length},
                               &step->formula);
        rows.out += done;
        rows.x += done;
        rows.rows %= joined;
    }
    step->kernels->combine(&rows, &step->formula);
}

static void run_broadcast(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const broadcast_step *step = state;
    while (first < end) {
        int64_t y_offset = hx_strides_offset(&step->outer, step->outer.rank, step->y_strides, first / step->repeats);
        hx_byte_rows rows = {.out = (uint8_t *)hx_cpu_address(worker, step->out) + first * step->columns,
                             .x = (const uint8_t *)hx_cpu_address(worker, step->x) + first * step->columns,
                             .y = (const uint8_t *)hx_cpu_address(worker, step->y) + y_offset,
                             .out_stride = step->columns,
                             .x_stride = step->columns,
                             .rows = HX_MIN(end - first, step->repeats - first % step->repeats),
                             .columns = step->columns};
        combine_repeats(step, rows, worker->scratch);
        first += rows.rows;
    }
}

static bool describe_broadcast(const hx_node *node, broadcast_step *step, const hx_value **x, const hx_value **y) {
    if (node->input_count != 2) return false;
    const hx_shape *shape = &node->out[0]->type.shape;
    *x = node->in[hx_count(node->in[0]) == hx_shape_count(shape) ? 0 : 1];
    if (hx_count(*x) != hx_shape_count(shape) || !hx_as_bilinear(node, *x, &step->formula, y)) return false;

    hx_broadcast_strides(&(*y)->type.shape, shape, step->y_strides);
    int axis = shape->rank;
    step->columns = step->repeats = 1;
    while (axis > 0 && (shape->dims[axis - 1] == 1 || step->y_strides[axis - 1])) step->columns *= shape->dims[--axis];
    while (axis > 0 && (shape->dims[axis - 1] == 1 || !step->y_strides[axis - 1])) step->repeats *= shape->dims[--axis];
    step->outer = *shape;
    step->outer.rank = axis;
    return step->columns > 1;
}

static bool takes_broadcast(const hx_node *node) {
    broadcast_step step;
    const hx_value *x, *y;
    return describe_broadcast(node, &step, &x, &y);
}

static void plan_broadcast(hx_cpu_planner *planner, const hx_node *node) {
    broadcast_step step = {hx_integer_kernels_of(planner)};
    const hx_value *x, *y;
    if (!describe_broadcast(node, &step, &x, &y)) return;
    step.x = hx_cpu_read(planner, x);
    step.y = hx_cpu_read(planner, y);
    step.out = hx_cpu_write(planner, node->out[0]);
    hx_cpu_allow_in_place(planner, step.out, step.x);
    HX_ADD_STEP(planner, "int8_broadcast", run_broadcast, &step, .units = hx_count(x) / step.columns,
                .cycles = (double)hx_count(x) / 5, .scratch_bytes = PIECE);
}

const hx_cpu_family hx_integer_broadcasts = {takes_broadcast, plan_broadcast};
