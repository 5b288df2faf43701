/* GRID_SAMPLE and ROI_ALIGN, whose taps depend on the data. Both can write PyTorch's layout, by transposing each block
 * of results while it is in cache. */
#include <string.h>

#include "cpu/steps/indices.h"
#include "cpu/steps/swapped.h"

#define FEWEST_VECTOR_CHANNELS 4 /* with fewer, vectors run along the points instead */

/* A result of [images][points][channels], which is written in either layout. */
typedef struct sampled {
    const hx_index_kernels *kernels;
    hx_cpu_slot slot;
    int64_t points, channels;
    bool is_swapped;
} sampled;

static sampled write_sampled(hx_cpu_planner *planner, const hx_value *out) {
    const hx_shape shape = hx_image_shape(out);
    const hx_value *planes = hx_cpu_swapped_result(planner, out, &shape);
    return (sampled){hx_cpu_indexing(planner), hx_cpu_write(planner, planes ? planes : out), shape.dims[1],
                     shape.dims[2], planes != NULL};
}

/* The part of the result for `count` points, with a row for each point, or if swapped for each channel. */
static hx_block result_block(const sampled *out, const hx_cpu_worker *worker, int64_t image, int64_t point,
                             int64_t count) {
    float *start = (float *)hx_cpu_address(worker, out->slot) + image * out->points * out->channels;
    if (out->is_swapped) return (hx_block){start + point, out->points, out->channels, count};
    return (hx_block){start + point * out->channels, out->channels, count, out->channels};
}

static void transpose_into(const sampled *out, const hx_block *to, const float *from) {
    out->kernels->copy_matrix(&(hx_matrix_copy){
        (char *)to->data, (const char *)from, to->rows, to->columns, sizeof(float), {to->stride, 1}, {1, to->rows}});
}

/* A unit is up to HX_GRID_POINTS points of one image. */
typedef struct grid_step {
    const hx_node *node;
    hx_cpu_view in, grid;
    sampled out;
    int64_t pixels, taps;
    bool by_columns, is_swapped; /* the second is of `in` */
} grid_step;

static void run_grid_sample(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const grid_step *step = state;
    const hx_shape *shape = &step->node->in[0]->type.shape;
    const int64_t channels = step->out.channels, blocks = hx_ceil_div(step->out.points, HX_GRID_POINTS),
                  *strides = step->grid.strides;
    hx_grid_points points = {&step->node->attr,        shape->rank - 2,         shape->dims + 1,
                             .point_step = strides[1], .axis_step = strides[2], .positions = worker->scratch};
    points.weights = (float *)(points.positions + step->taps * HX_GRID_POINTS);
    const hx_tap_table table = {points.positions, points.weights, step->taps, {1, HX_GRID_POINTS}, {1, HX_GRID_POINTS}};
    const bool transposes = step->by_columns != step->out.is_swapped;
    for (int64_t unit = first; unit < end; unit++) {
        const int64_t image = unit / blocks, point = unit % blocks * HX_GRID_POINTS;
        points.grid = hx_cpu_view_floats(worker, &step->grid) + image * strides[0] + point * strides[1];
        points.count = HX_MIN(HX_GRID_POINTS, step->out.points - point);
        step->out.kernels->grid_taps(&points);
        const float *in = hx_cpu_view_floats(worker, &step->in) + image * step->pixels * channels;
        const hx_block result = result_block(&step->out, worker, image, point, points.count);
        const hx_block out = transposes ? (hx_block){points.weights + step->taps * HX_GRID_POINTS, result.rows,
                                                     result.columns, result.rows}
                                        : result;
        if (step->by_columns)
            step->out.kernels->blend_columns(&out, &(hx_source_block){in, step->is_swapped ? step->pixels : 1},
                                             step->is_swapped ? 1 : (int32_t)channels, &table);
        else
            step->out.kernels->blend_rows(&out, &(hx_source_block){in, channels}, &table);
        if (transposes) transpose_into(&step->out, &result, out.data);
    }
}

static void plan_grid_sample(hx_cpu_planner *planner, const hx_node *node) {
    const hx_value *x = node->in[0], *grid = node->in[1];
    const hx_shape from = hx_image_shape(x), listed = hx_image_shape(grid);
    grid_step step = {node, .grid = hx_cpu_view_of(planner, grid), .out = write_sampled(planner, node->out[0]),
                      .pixels = from.dims[1], .taps = 1};
    for (int axis = 2; axis < hx_rank(x); axis++)
        step.taps *= node->attr.sample.mode == HX_CUBIC ? 4 : node->attr.sample.mode == HX_LINEAR ? 2 : 1;
    if (!hx_strides_reshape(step.grid.strides, &grid->type.shape, &listed) || step.grid.strides[1] > INT16_MAX ||
        step.grid.strides[1] < 0)
        step.grid = (hx_cpu_view){grid, .strides = {listed.dims[1] * listed.dims[2], listed.dims[2], 1}};
    hx_cpu_read_view(planner, &step.grid);
    /* A swapped image is not worth transposing if the taps read only a small part of it. */
    bool is_narrow = from.dims[2] < FEWEST_VECTOR_CHANNELS, is_sparse = 3 * step.taps * listed.dims[1] < step.pixels;
    step.is_swapped = (is_narrow || is_sparse) && hx_cpu_is_swapped(planner, x, &from);
    step.by_columns = is_narrow || step.is_swapped;
    step.in = hx_cpu_read_layout(planner, x, &from, step.is_swapped);
    if (from.dims[2] == 1) step.out.is_swapped = true; /* the two layouts are the same */
    HX_ADD_STEP(planner, "grid_sample", run_grid_sample, &step,
                .units = from.dims[0] * hx_ceil_div(listed.dims[1], HX_GRID_POINTS),
                .cycles = (double)(from.dims[0] * listed.dims[1] * step.taps) * (4 + (double)from.dims[2] / 4),
                .scratch_bytes = (size_t)(2 * step.taps + from.dims[2]) * HX_GRID_POINTS * sizeof(float));
}

/* A unit is one box. */
typedef struct roi_step {
    const hx_node *node;
    hx_cpu_slot in, boxes, count;
    sampled out;
    int64_t most_taps;
} roi_step;

static int64_t box_count(const roi_step *step, const hx_cpu_worker *worker) {
    return *(const int64_t *)hx_cpu_address(worker, step->count);
}

/* Checks the count of boxes, and those of them from `first` up to `end`. */
static hx_status check_boxes(const roi_step *step, const hx_cpu_worker *worker, int64_t first, int64_t end,
                             hx_error *error) {
    HX_TRY(hx_check_box_count(step->node, box_count(step, worker), error));
    for (int64_t i = first; i < HX_MIN(end, box_count(step, worker)); i++)
        HX_TRY(hx_check_box_image(step->node, hx_cpu_address(worker, step->boxes), i, error));
    return HX_OK;
}

static hx_status explain_boxes(const void *state, const hx_cpu_worker *worker, hx_error *error) {
    return check_boxes(state, worker, 0, INT64_MAX, error);
}

static int64_t list_taps(const hx_box_side *rows, const hx_box_side *columns, int32_t *positions, float *weights) {
    int64_t count = 0;
    for (int64_t y = rows->first; y < rows->end; y++) {
        for (int64_t x = columns->first; x < columns->end && rows->weights[y] != 0; x++) {
            positions[count] = (int32_t)(y * columns->pixels + x);
            weights[count] = rows->weights[y] * columns->weights[x];
            count += weights[count] != 0;
        }
    }
    return count;
}

static void align_box(const roi_step *step, const hx_cpu_worker *worker, const float *box, float *out) {
    const hx_node *node = step->node;
    const int64_t height = hx_dim(node->in[0], 1), width = hx_dim(node->in[0], 2), channels = step->out.channels;
    const hx_source_block image = {
        (const float *)hx_cpu_address(worker, step->in) + (int64_t)box[0] * height * width * channels, channels};
    float *weights = (float *)worker->scratch + step->out.points * channels;
    int32_t *positions = (int32_t *)(weights + step->most_taps);
    hx_box_side rows = hx_box_side_of(node, box, 0, weights + 2 * step->most_taps),
                columns = hx_box_side_of(node, box, 1, rows.weights + height);
    hx_tap_table table = {positions, weights, 0, {0, 1}, {0, 1}};
    for (int64_t y = 0; y < node->attr.roi.size[0]; y++) {
        hx_weigh_bin(node, &rows, y);
        for (int64_t x = 0; x < node->attr.roi.size[1]; x++, out += channels) {
            hx_weigh_bin(node, &columns, x);
            table.taps = list_taps(&rows, &columns, positions, weights);
            step->out.kernels->blend_rows(&(hx_block){out, 0, 1, channels}, &image, &table);
        }
    }
}

static void run_roi_align(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const roi_step *step = state;
    if (check_boxes(step, worker, first, end, NULL) != HX_OK) {
        hx_cpu_fail(worker);
        return;
    }
    for (int64_t i = first; i < end; i++) {
        const hx_block result = result_block(&step->out, worker, i, 0, step->out.points);
        if (i >= box_count(step, worker)) {
            memset(result.data, 0, (size_t)(result.rows * result.columns) * sizeof(float));
            continue;
        }
        align_box(step, worker, (const float *)hx_cpu_address(worker, step->boxes) + 5 * i,
                  step->out.is_swapped ? worker->scratch : result.data);
        if (step->out.is_swapped) transpose_into(&step->out, &result, worker->scratch);
    }
}

static void plan_roi_align(hx_cpu_planner *planner, const hx_node *node) {
    const int64_t height = hx_dim(node->in[0], 1), width = hx_dim(node->in[0], 2);
    const int64_t reach = node->attr.roi.samples ? 2 * node->attr.roi.samples : INT64_MAX;
    roi_step step = {node,
                     hx_cpu_read(planner, node->in[0]),
                     hx_cpu_read(planner, node->in[1]),
                     hx_cpu_read(planner, node->in[2]),
                     write_sampled(planner, node->out[0]),
                     HX_MIN(reach, height) * HX_MIN(reach, width) + 1};
    int64_t floats = step.out.points * step.out.channels + 2 * step.most_taps + height + width;
    HX_ADD_STEP(planner, "roi_align", run_roi_align, &step, .units = hx_dim(node->in[1], 0),
                .cycles = 4 * (double)hx_count(node->out[0]), .scratch_bytes = (size_t)floats * sizeof(float),
                .explain = explain_boxes);
}

/* The kernels count an image's elements in int32, and its rows and columns in float32. */
static bool takes_sampling(const hx_node *node) {
    if ((node->op != HX_OP_GRID_SAMPLE && node->op != HX_OP_ROI_ALIGN) || hx_node_is_quantized(node)) return false;
    const hx_value *x = node->in[0];
    for (int axis = 1; axis < hx_rank(x) - 1; axis++) {
        if (hx_dim(x, axis) > 1 << 23) return false;
    }
    return x->type.dtype == HX_F32 && hx_count(x) / hx_dim(x, 0) <= INT32_MAX;
}

/* Steps run at the position of the last node absorbed, and an error names that node. So the permute that the step
 * writes through is absorbed only after the step is added. */
static void plan_sampling(hx_cpu_planner *planner, const hx_node *node) {
    const hx_shape shape = hx_image_shape(node->out[0]);
    const hx_value *planes = hx_cpu_swapped_result(planner, node->out[0], &shape);
    (node->op == HX_OP_ROI_ALIGN ? plan_roi_align : plan_grid_sample)(planner, node);
    if (planes) hx_cpu_absorb_up_to(planner, node->out[0], planes);
}

const hx_cpu_family hx_float_sampling = {takes_sampling, plan_sampling};
