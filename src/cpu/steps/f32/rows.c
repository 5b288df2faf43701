/* Softmax along any axis, and the norms along the last. */
#include "cpu/kernels/f32/indexing.h"
#include "cpu/steps/f32/chain.h"

#define BLOCK_FLOATS 4096
#define CACHED_FLOATS 32768
#define FEWEST_COLUMNS 32
/* A softmax is transposed if fewer floats than this lie side by side, and its axis is at most so long. */
#define FEWEST_ADJACENT 8
#define LONGEST_TRANSPOSED 127 /* the kernel folds longer ones, so their sums would depend on the block */

typedef struct rows_step {
    const hx_node *node;
    hx_cpu_slot in, scale, bias;
    hx_cpu_epilogue epilogue;
} rows_step;

static void run_rows(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const rows_step *step = state;
    const hx_float_kernels *kernels = step->epilogue.kernels;
    int64_t columns = step->epilogue.shape.dims[1], block_rows = hx_ceil_div(BLOCK_FLOATS, columns);
    for (int64_t row = first; row < end; row += block_rows) {
        hx_block out = hx_cpu_result_block(&step->epilogue, worker, row, 0, HX_MIN(block_rows, end - row), columns);
        hx_source_block in = {(const float *)hx_cpu_address(worker, step->in) + row * columns, columns};
        if (step->scale) {
            kernels->normalize(&(hx_norm_rows){out, in, hx_cpu_address(worker, step->scale),
                                               hx_cpu_address(worker, step->bias), step->node->attr.norm.epsilon});
        } else {
            kernels->softmax(
                &(hx_softmax_rows){.out = out, .in = in, .scale = 1, .takes_log = step->node->op == HX_OP_LOG_SOFTMAX});
        }
        hx_cpu_finish_block(&step->epilogue, worker, &out, row, 0);
    }
}

static bool is_softmax(const hx_node *node) { return node->op == HX_OP_SOFTMAX || node->op == HX_OP_LOG_SOFTMAX; }

static bool takes_rows(const hx_node *node) {
    if (!hx_cpu_normalizes_rows(node) || !hx_cpu_is_float_node(node)) return false;
    return !is_softmax(node) || hx_dim(node->in[0], -1) >= FEWEST_ADJACENT || hx_count(node->in[0]) < FEWEST_COLUMNS;
}

static void plan_rows(hx_cpu_planner *planner, const hx_node *node) {
    rows_step step = {.node = node};
    hx_cpu_find_epilogue(planner, node->out[0], HX_ENDS_PLAIN, &step.epilogue);
    hx_cpu_take_epilogue(planner, &step.epilogue, true);
    step.in = hx_cpu_read(planner, node->in[0]);
    step.scale = hx_cpu_read(planner, node->input_count > 1 ? node->in[1] : NULL);
    step.bias = hx_cpu_read(planner, node->input_count > 2 ? node->in[2] : NULL);
    hx_cpu_allow_in_place(planner, step.epilogue.out, step.in);
    HX_ADD_STEP(planner, step.scale ? "norm" : "softmax", run_rows, &step, .units = step.epilogue.shape.dims[0],
                .grain = hx_ceil_div(BLOCK_FLOATS, step.epilogue.shape.dims[1]),
                .cycles = (double)hx_count(node->out[0]) * 8 / step.epilogue.kernels->lanes);
}

const hx_cpu_family hx_float_rows = {takes_rows, plan_rows};

/* A softmax along the middle axis of [outer][length][inner]. */
typedef struct axis_step {
    const hx_float_kernels *kernels;
    int64_t length, inner;
    int64_t block; /* the columns, or the outer indices, that are taken at once */
    bool takes_log;
    hx_cpu_slot in, out;
} axis_step;

/* A unit is one outer index and a block of columns. */
static void run_inner_softmax(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const axis_step *step = state;
    const int64_t inner = step->inner, across = hx_ceil_div(inner, step->block);
    for (int64_t unit = first; unit < end; unit++) {
        const int64_t column = unit % across * step->block, offset = unit / across * step->length * inner + column;
        const hx_block out = {(float *)hx_cpu_address(worker, step->out) + offset, inner, step->length,
                              HX_MIN(step->block, inner - column)};
        const hx_source_block in = {(const float *)hx_cpu_address(worker, step->in) + offset, inner};
        step->kernels->softmax_columns(&out, &in, step->takes_log);
    }
}

/* A unit is one outer index. A block of them is transposed to [length][inner][outer], to fill the vectors. */
static void run_short_softmax(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const axis_step *step = state;
    const int64_t slab = step->length * step->inner, size = sizeof(float);
    for (int64_t outer = first; outer < end; outer += step->block) {
        const int64_t count = HX_MIN(step->block, end - outer), columns = count * step->inner;
        const char *in = (const char *)hx_cpu_address(worker, step->in) + outer * slab * size;
        char *out = (char *)hx_cpu_address(worker, step->out) + outer * slab * size;
        step->kernels->indexing->copy_matrix(
            &(hx_matrix_copy){worker->scratch, in, slab, count, size, {count, 1}, {1, slab}});
        step->kernels->softmax_columns(&(hx_block){worker->scratch, columns, step->length, columns},
                                       &(hx_source_block){worker->scratch, columns}, step->takes_log);
        step->kernels->indexing->copy_matrix(
            &(hx_matrix_copy){out, worker->scratch, count, slab, size, {slab, 1}, {1, count}});
    }
}

static bool takes_inner_softmax(const hx_node *node) { return is_softmax(node) && hx_cpu_is_float_node(node); }

static void plan_inner_softmax(hx_cpu_planner *planner, const hx_node *node) {
    const hx_shape *shape = &node->in[0]->type.shape;
    const int axis = node->attr.axis;
    axis_step step = {hx_cpu_floats(planner), shape->dims[axis], hx_shape_span(shape, axis + 1, shape->rank),
                      .takes_log = node->op == HX_OP_LOG_SOFTMAX};
    step.in = hx_cpu_read(planner, node->in[0]);
    step.out = hx_cpu_write(planner, node->out[0]);
    hx_cpu_allow_in_place(planner, step.out, step.in);
    const int64_t outer = hx_shape_span(shape, 0, axis);
    const double cycles = (double)hx_shape_count(shape) * 14 / step.kernels->lanes;
    if (step.inner < FEWEST_ADJACENT && step.length <= LONGEST_TRANSPOSED) {
        step.block = HX_MIN(outer, HX_MIN(HX_SOFTMAX_COLUMNS, BLOCK_FLOATS / step.length) / step.inner);
        HX_ADD_STEP(planner, "softmax", run_short_softmax, &step, .units = outer, .grain = step.block, .cycles = cycles,
                    .scratch_bytes = (size_t)(step.block * step.length * step.inner) * sizeof(float));
        return;
    }
    step.block = HX_MIN(HX_SOFTMAX_COLUMNS, HX_MAX(FEWEST_COLUMNS, CACHED_FLOATS / step.length & -FEWEST_COLUMNS));
    HX_ADD_STEP(planner, "softmax", run_inner_softmax, &step, .units = outer * hx_ceil_div(step.inner, step.block),
                .cycles = cycles);
}

const hx_cpu_family hx_float_inner_softmax = {takes_inner_softmax, plan_inner_softmax};
