/* Pointwise steps of their own: tails that follow nothing, sums and products that broadcast, and casts. */
#include "backends/cpu/quantized/tail.h"
#include "backends/cpu/strides.h"

enum {
    UNIT = 256,  /* elements */
    PIECE = 2048 /* elements that go through all of a step's stages together */
};

typedef struct map_step {
    const hx_integer_kernels *kernels;
    hx_cpu_slot in, out;
    int64_t count;
    hx_tail tail;
} map_step;

static void run_map(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const map_step *step = state;
    int64_t last = HX_MIN(end * UNIT, step->count);
    for (int64_t at = first * UNIT; at < last; at += PIECE) {
        hx_byte_rows rows = {.out = (uint8_t *)hx_cpu_address(worker, step->out) + at,
                             .x = (const uint8_t *)hx_cpu_address(worker, step->in) + at,
                             .rows = 1,
                             .columns = HX_MIN(last - at, PIECE)};
        hx_tail_run(&step->tail, step->kernels, worker, rows, at);
    }
}

static bool takes_map(const hx_node *node) {
    hx_bilinear form;
    const hx_value *y;
    return hx_table_operand(node) || (hx_as_bilinear(node, node->in[0], &form, &y) &&
                                      hx_count(y) == hx_count(node->out[0]) && hx_count(node->in[0]) == hx_count(y));
}

static void plan_map(hx_cpu_planner *planner, const hx_node *node) {
    const hx_value *x = hx_table_operand(node) ? hx_table_operand(node) : node->in[0];
    map_step step = {hx_integer_kernels_of(planner), .in = hx_cpu_read(planner, x), .count = hx_count(x)};
    hx_tail_append(planner, &step.tail, x, node);
    step.out = hx_cpu_write(planner, hx_tail_extend(planner, &step.tail, node->out[0]));
    /* The other operand, which may be x again, is read after the first table has been written out. */
    if (!step.tail.before || !step.tail.other) hx_cpu_allow_in_place(planner, step.out, step.in);
    hx_cpu_add_step(planner,
                    &(hx_cpu_step){step.tail.other ? "int8_combine" : "int8_table", run_map, &step, sizeof step,
                                   .units = hx_ceil_div(step.count, UNIT), .cycles = (double)step.count / 6});
}

const hx_integer_family hx_integer_maps = {takes_map, plan_map};

/* The result is [outer axes][repeats][columns], and y's columns are the same for all repeats. A unit is a row. */
typedef struct broadcast_step {
    const hx_integer_kernels *kernels;
    hx_cpu_slot x, y, out;
    hx_bilinear form;
    hx_shape outer;
    int64_t y_strides[HX_MAX_RANK], repeats, columns;
} broadcast_step;

static void run_broadcast(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const broadcast_step *step = state;
    while (first < end) {
        hx_byte_rows rows = {
            .out = (uint8_t *)hx_cpu_address(worker, step->out) + first * step->columns,
            .x = (const uint8_t *)hx_cpu_address(worker, step->x) + first * step->columns,
            .y = (const uint8_t *)hx_cpu_address(worker, step->y) +
                 hx_strides_offset(&step->outer, step->outer.rank, step->y_strides, first / step->repeats),
            .out_stride = step->columns,
            .x_stride = step->columns,
            .rows = HX_MIN(end - first, step->repeats - first % step->repeats),
            .columns = step->columns};
        step->kernels->combine(&rows, &step->form);
        first += rows.rows;
    }
}

static bool describe_broadcast(const hx_node *node, broadcast_step *step, const hx_value **x, const hx_value **y) {
    if (node->input_count != 2) return false;
    const hx_shape *shape = &node->out[0]->type.shape;
    *x = node->in[hx_count(node->in[0]) == hx_shape_count(shape) ? 0 : 1];
    if (hx_count(*x) != hx_shape_count(shape) || !hx_as_bilinear(node, *x, &step->form, y)) return false;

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
    hx_cpu_add_step(planner, &(hx_cpu_step){"int8_broadcast", run_broadcast, &step, sizeof step,
                                            .units = hx_count(x) / step.columns, .cycles = (double)hx_count(x) / 5});
}

const hx_integer_family hx_integer_broadcasts = {takes_broadcast, plan_broadcast};

/* A coding of size 0 is float32. Floats that are only rounded, between two nodes that run in float32, never leave the
 * cache as integers. */
typedef struct cast_step {
    const hx_integer_kernels *kernels;
    hx_cpu_slot in, out;
    hx_coding from, to;
    bool and_back;
    int64_t count;
} cast_step;

static void run_cast(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const cast_step *step = state;
    const hx_integer_kernels *kernels = step->kernels;
    void *in = hx_cpu_address(worker, step->in), *out = hx_cpu_address(worker, step->out);
    int64_t last = HX_MIN(end * UNIT, step->count);
    for (int64_t at = first * UNIT; at < last; at += PIECE) {
        int64_t count = HX_MIN(last - at, PIECE);
        float *reals = !step->from.size ? (float *)in + at : step->to.size ? worker->scratch : (float *)out + at;
        if (step->from.size) kernels->dequantize(reals, (char *)in + at * step->from.size, count, &step->from);
        void *stored = step->and_back ? worker->scratch : (char *)out + at * step->to.size;
        if (step->to.size) kernels->quantize(stored, reals, count, &step->to);
        if (step->and_back) kernels->dequantize((float *)out + at, stored, count, &step->to);
    }
}

static bool takes_cast(const hx_node *node) {
    if (node->op != HX_OP_CAST) return false;
    const hx_value *in = node->in[0], *out = node->out[0];
    int from = hx_coding_of(in).size, to = hx_coding_of(out).size;
    return (from || to) && (from || in->type.dtype == HX_F32) && (to || out->type.dtype == HX_F32);
}

static void plan_cast(hx_cpu_planner *planner, const hx_node *node) {
    const hx_value *in = node->in[0], *out = node->out[0];
    cast_step step = {hx_integer_kernels_of(planner), .from = hx_coding_of(in), .to = hx_coding_of(out),
                      .count = hx_count(out)};
    const hx_node *user = step.from.size ? NULL : hx_cpu_only_user(planner, out);
    if (user && user->op == HX_OP_CAST && user->out[0]->type.dtype == HX_F32) {
        hx_cpu_absorb(planner, user);
        out = user->out[0];
        step.and_back = true;
    }
    step.in = hx_cpu_read(planner, in);
    step.out = hx_cpu_write(planner, out);
    if (hx_bytes(in) == hx_bytes(out)) hx_cpu_allow_in_place(planner, step.out, step.in);
    const char *name = step.and_back ? "round" : step.to.size ? "quantize" : "dequantize";
    hx_cpu_add_step(planner, &(hx_cpu_step){name, run_cast, &step, sizeof step, .units = hx_ceil_div(step.count, UNIT),
                                            .cycles = (double)step.count / 3, .scratch_bytes = sizeof(float[PIECE])});
}

const hx_integer_family hx_integer_casts = {takes_cast, plan_cast};
