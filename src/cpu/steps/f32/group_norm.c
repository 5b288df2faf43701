/* Group norm, which instance norm is a case of. It reads channels-last data, or PyTorch's layout of one plane for each
 * channel if the result goes back to that layout. */
#include <math.h>

#include "cpu/steps/cold.h"
#include "cpu/steps/f32/chain.h"

#define BLOCK_FLOATS 4096
#define PIECE_ROWS 128
#define PIECE_COLUMNS 128
#define WIDEST_FOLDED_ROW 64

typedef struct group_norm_step {
    int64_t pixels, channels, group_channels;
    float epsilon;
    hx_cpu_view in;
    hx_cpu_slot scale, bias;
    hx_cpu_epilogue epilogue;
    /* Channels-last only. An image is seen as [rows][width], where a row holds several pixels if channels are few. */
    int64_t rows, width, pieces;
    hx_cpu_slot moments; /* [image][piece][2][width]: each column's mean, and its squared deviations from that mean */
    hx_cpu_slot terms;   /* [image][3][width]: centers, factors and biases */
} group_norm_step;

/* A unit is one group of one image, which is contiguous. */
static void normalize_planes(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const group_norm_step *step = state;
    const hx_float_kernels *kernels = step->epilogue.kernels;
    const float *scale = hx_cpu_address(worker, step->scale), *bias = hx_cpu_address(worker, step->bias);
    const float *in = hx_cpu_view_floats(worker, &step->in);
    const int64_t count = step->group_channels * step->pixels;
    for (int64_t unit = first; unit < end; unit++) {
        float mean, variance;
        kernels->reduce_rows(&(hx_reduction){HX_OP_SUM, {in + unit * count}, 1, count, NULL, 1 / (float)count, &mean});
        kernels->reduce_rows(
            &(hx_reduction){HX_OP_SUM, {in + unit * count}, 1, count, &mean, 1 / (float)count, &variance});
        const float spread = sqrtf(variance + step->epsilon);
        int64_t plane = unit * step->group_channels, channel = plane % step->channels;
        for (; plane < (unit + 1) * step->group_channels; plane++, channel++) {
            const float factor = scale[channel] / spread;
            for (int64_t pixel = 0; pixel < step->pixels; pixel += BLOCK_FLOATS) {
                const hx_block out = hx_cpu_result_block(&step->epilogue, worker, plane, pixel, 1,
                                                         HX_MIN(BLOCK_FLOATS, step->pixels - pixel));
                kernels->standardize(&(hx_standard_scores){
                    out, {in + plane * step->pixels + pixel}, &mean, &factor, bias + channel, true});
                hx_cpu_finish_block(&step->epilogue, worker, &out, plane, pixel);
            }
        }
    }
}

/* A unit is some columns of one piece, which stays in cache for both passes. */
static void measure_pieces(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const group_norm_step *step = state;
    const int64_t width = step->width, across = hx_ceil_div(width, PIECE_COLUMNS);
    for (int64_t unit = first; unit < end; unit++) {
        const int64_t piece = unit / across, column = unit % across * PIECE_COLUMNS;
        const int64_t row = piece % step->pieces * PIECE_ROWS, rows = HX_MIN(PIECE_ROWS, step->rows - row);
        const float *in = hx_cpu_view_floats(worker, &step->in) + (piece / step->pieces * step->rows + row) * width;
        float *means = (float *)hx_cpu_address(worker, step->moments) + piece * 2 * width + column;
        hx_reduction sum = {HX_OP_SUM, {in + column, width}, rows, HX_MIN(PIECE_COLUMNS, width - column),
                            NULL,      1 / (float)rows,      means};
        step->epilogue.kernels->sum_columns(&sum);
        sum.centers = means, sum.scale = 1, sum.out = means + width;
        step->epilogue.kernels->sum_columns(&sum);
    }
}

/* Pools the moments of a group's pieces and columns. Deviations are taken from the first mean, to keep them small. */
static void pool_moments(const group_norm_step *step, const float *moments, float *out_mean, float *out_spread) {
    const double origin = moments[0], count = (double)(step->pixels * step->group_channels);
    double sum = 0, squares = 0;
    for (int64_t row = 0; row < step->rows; row += PIECE_ROWS, moments += 2 * step->width) {
        const double rows = (double)HX_MIN(PIECE_ROWS, step->rows - row);
        for (const float *pixel = moments; pixel < moments + step->width; pixel += step->channels) {
            for (int64_t i = 0; i < step->group_channels; i++) {
                const double deviation = pixel[i] - origin;
                sum += rows * deviation;
                squares += pixel[step->width + i] + rows * deviation * deviation;
            }
        }
    }
    *out_mean = (float)(origin + sum / count);
    *out_spread = (float)sqrt((squares - sum * sum / count) / count + step->epsilon);
}

/* A unit is one group of one image. */
static void measure_groups(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const group_norm_step *step = state;
    const float *scale = hx_cpu_address(worker, step->scale), *bias = hx_cpu_address(worker, step->bias);
    const int64_t width = step->width, groups = step->channels / step->group_channels;
    for (int64_t unit = first; unit < end; unit++) {
        const int64_t image = unit / groups, start = unit % groups * step->group_channels;
        const float *moments = (const float *)hx_cpu_address(worker, step->moments) + image * step->pieces * 2 * width;
        float mean, spread, *terms = (float *)hx_cpu_address(worker, step->terms) + image * 3 * width;
        pool_moments(step, moments + start, &mean, &spread);
        for (int64_t channel = start; channel < start + step->group_channels; channel++) {
            for (int64_t column = channel; column < width; column += step->channels) {
                terms[column] = mean;
                terms[width + column] = scale[channel] / spread;
                terms[2 * width + column] = bias[channel];
            }
        }
    }
}

/* A unit is one row. */
static void apply_groups(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const group_norm_step *step = state;
    const int64_t width = step->width, fold = width / step->channels;
    for (int64_t row = first, rows; row < end; row += rows) {
        rows = HX_MIN(HX_MIN(end - row, step->rows - row % step->rows), hx_ceil_div(BLOCK_FLOATS, width));
        const float *terms = (const float *)hx_cpu_address(worker, step->terms) + row / step->rows * 3 * width;
        const hx_block out = hx_cpu_result_block(&step->epilogue, worker, row * fold, 0, rows * fold, step->channels);
        step->epilogue.kernels->standardize(
            &(hx_standard_scores){{out.data, out.stride * fold, rows, width},
                                  {hx_cpu_view_floats(worker, &step->in) + row * width, width},
                                  terms,
                                  terms + width,
                                  terms + 2 * width});
        hx_cpu_finish_block(&step->epilogue, worker, &out, row * fold, 0);
    }
}

/* The permute that moves the result's channels back to axis 1, if the operand is stored that way too. */
static const hx_node *return_to_planes(const hx_cpu_planner *planner, const group_norm_step *step) {
    const hx_cpu_epilogue *epilogue = &step->epilogue;
    const hx_node *permute = hx_cpu_only_user(planner, epilogue->result);
    const hx_shape *shape = &epilogue->source->type.shape;
    if (!permute || permute->op != HX_OP_PERMUTE || !hx_cpu_is_float_node(permute) ||
        !hx_shape_equal(&epilogue->result->type.shape, shape))
        return NULL;
    int64_t strides[HX_MAX_RANK];
    for (int axis = 0; axis < shape->rank; axis++) {
        const int from = axis == 0 ? 0 : axis == 1 ? shape->rank - 1 : axis - 1;
        if (permute->attr.permute.axes[axis] != from) return NULL;
        strides[axis] = step->in.strides[from];
    }
    for (int i = 0; i < epilogue->link_count; i++) {
        if (epilogue->links[i].other.strides[0] != 0) return NULL;
    }
    return hx_strides_are_dense(&permute->out[0]->type.shape, strides) ? permute : NULL;
}

static void plan_planes(hx_cpu_planner *planner, const hx_node *node, const hx_node *permute, group_norm_step *step) {
    hx_cpu_epilogue *epilogue = &step->epilogue;
    const int64_t images = hx_dim(node->in[0], 0);
    hx_cpu_take_epilogue(planner, epilogue, false);
    hx_cpu_absorb(planner, permute);
    epilogue->shape = HX_SHAPE(images, step->channels, step->pixels); /* axis 1 is still the channels */
    epilogue->out_stride = step->pixels;
    epilogue->out = hx_cpu_write(planner, permute->out[0]);
    for (int i = 0; i < epilogue->link_count; i++) epilogue->links[i].other.strides[2] = 0;
    hx_cpu_read_view(planner, &step->in);
    step->scale = hx_cpu_read(planner, node->in[1]);
    step->bias = hx_cpu_read(planner, node->in[2]);
    hx_cpu_allow_in_place(planner, epilogue->out, step->in.slot);
    HX_ADD_STEP(planner, "group_norm", normalize_planes, step, .units = images * node->attr.norm.groups,
                .cycles = (double)hx_count(node->in[0]) * 6 / epilogue->kernels->lanes);
}

static void plan_channels_last(hx_cpu_planner *planner, const hx_node *node, group_norm_step *step) {
    const hx_value *in = node->in[0];
    const int64_t images = hx_dim(in, 0);
    const double cycles = (double)hx_count(in) * 4 / step->epilogue.kernels->lanes;
    const hx_node *user = hx_cpu_only_user(planner, step->epilogue.result);
    const bool may_fold = !user || user->op != HX_OP_CONCAT; /* which may space the result's rows apart */
    step->rows = step->pixels, step->width = step->channels;
    while (may_fold && step->rows % 2 == 0 && 2 * step->width <= WIDEST_FOLDED_ROW) step->rows /= 2, step->width *= 2;
    step->pieces = hx_ceil_div(step->rows, PIECE_ROWS);
    step->moments = hx_cpu_temporary(planner, (size_t)(images * step->pieces * 2 * step->width) * sizeof(float));
    step->terms = hx_cpu_temporary(planner, (size_t)(images * 3 * step->width) * sizeof(float));

    step->in = hx_cpu_dense_view(in);
    hx_cpu_read_view(planner, &step->in);
    HX_ADD_STEP(planner, "group_norm", measure_pieces, step,
                .units = images * step->pieces * hx_ceil_div(step->width, PIECE_COLUMNS), .cycles = cycles);
    step->scale = hx_cpu_read(planner, node->in[1]);
    step->bias = hx_cpu_read(planner, node->in[2]);
    HX_ADD_STEP(planner, "group_norm", measure_groups, step, .units = images * node->attr.norm.groups,
                .cycles = 4.0 * (double)(images * step->pieces * step->width));
    hx_cpu_take_epilogue(planner, &step->epilogue, true);
    hx_cpu_allow_in_place(planner, step->epilogue.out, hx_cpu_read(planner, in));
    HX_ADD_STEP(planner, "group_norm", apply_groups, step, .units = images * step->rows,
                .grain = hx_ceil_div(BLOCK_FLOATS, step->width), .cycles = cycles);
}

static bool takes_group_norm(const hx_node *node) { return node->op == HX_OP_GROUP_NORM && hx_cpu_is_float_node(node); }

HX_PLANS static void plan_group_norm(hx_cpu_planner *planner, const hx_node *node) {
    const hx_value *in = node->in[0];
    const int64_t channels = hx_dim(in, -1);
    group_norm_step step = {hx_count(in) / hx_dim(in, 0) / channels, channels, channels / node->attr.norm.groups,
                            node->attr.norm.epsilon, hx_cpu_view_of(planner, in)};
    hx_cpu_find_epilogue(planner, node->out[0], HX_ENDS_PLAIN, &step.epilogue);
    const hx_node *permute = return_to_planes(planner, &step);
    if (permute)
        plan_planes(planner, node, permute, &step);
    else
        plan_channels_last(planner, node, &step);
}

const hx_cpu_family hx_float_group_norm = {takes_group_norm, plan_group_norm};
