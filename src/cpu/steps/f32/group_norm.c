/* Group norm on channels-last data, in two steps. The first step computes each channel's mean and scale factor, and its
 * unit is a few whole groups of one image. The second step applies them, and its unit is one pixel. */
#include <math.h>

#include "cpu/steps/f32/chain.h"

#define BLOCK_FLOATS 4096
#define BLOCK_CHANNELS 32

typedef struct group_norm_step {
    int64_t pixels, channels, group_channels, block_channels;
    float epsilon;
    hx_cpu_slot in, scale, bias;
    hx_cpu_slot statistics; /* for each image, the centers and then the factors */
    hx_cpu_epilogue epilogue;
} group_norm_step;

/* Replaces each channel's statistic by the mean of that statistic over the channel's group. */
static void average_groups(float *figures, int64_t count, int64_t group_channels) {
    for (float *group = figures; group < figures + count; group += group_channels) {
        double sum = 0;
        for (int64_t i = 0; i < group_channels; i++) sum += group[i];
        for (int64_t i = 0; i < group_channels; i++) group[i] = (float)(sum / (double)group_channels);
    }
}

static void measure_groups(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const group_norm_step *step = state;
    const float *in = hx_cpu_address(worker, step->in), *scale = hx_cpu_address(worker, step->scale);
    int64_t channels = step->channels, across = hx_ceil_div(channels, step->block_channels);
    for (int64_t unit = first; unit < end; unit++) {
        int64_t image = unit / across, channel = unit % across * step->block_channels;
        int64_t count = HX_MIN(step->block_channels, channels - channel);
        float *centers = (float *)hx_cpu_address(worker, step->statistics) + image * 2 * channels + channel;
        float *factors = centers + channels;
        hx_reduction mean = {HX_OP_SUM,    {in + image * step->pixels * channels + channel, channels},
                             step->pixels, count,
                             NULL,         1 / (float)step->pixels,
                             centers};
        step->epilogue.kernels->reduce_columns(&mean);
        average_groups(centers, count, step->group_channels);
        mean.centers = centers;
        mean.out = factors;
        step->epilogue.kernels->reduce_columns(&mean);
        average_groups(factors, count, step->group_channels);
        for (int64_t i = 0; i < count; i++) factors[i] = scale[channel + i] / sqrtf(factors[i] + step->epsilon);
    }
}

static void apply_groups(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const group_norm_step *step = state;
    const hx_float_kernels *kernels = step->epilogue.kernels;
    int64_t channels = step->channels;
    for (int64_t row = first, rows; row < end; row += rows) {
        rows = HX_MIN(HX_MIN(end - row, step->pixels - row % step->pixels), hx_ceil_div(BLOCK_FLOATS, channels));
        const float *centers =
            (const float *)hx_cpu_address(worker, step->statistics) + row / step->pixels * 2 * channels;
        hx_block out = hx_cpu_result_block(&step->epilogue, worker, row, 0, rows, channels);
        hx_source_block in = {(const float *)hx_cpu_address(worker, step->in) + row * channels, channels};
        hx_source_block so_far = {out.data, out.stride};
        kernels->map_binary(HX_OP_SUB, &out, &in, &(hx_source_block){centers});
        kernels->map_binary(HX_OP_MUL, &out, &so_far, &(hx_source_block){centers + channels});
        kernels->map_binary(HX_OP_ADD, &out, &so_far, &(hx_source_block){hx_cpu_address(worker, step->bias)});
        hx_cpu_finish_block(&step->epilogue, worker, &out, row, 0);
    }
}

static bool takes_group_norm(const hx_node *node) { return node->op == HX_OP_GROUP_NORM && hx_cpu_is_float_node(node); }

static void plan_group_norm(hx_cpu_planner *planner, const hx_node *node) {
    const hx_value *in = node->in[0];
    int64_t images = hx_dim(in, 0), channels = hx_dim(in, -1), group_channels = channels / node->attr.norm.groups;
    group_norm_step state = {
        .pixels = hx_count(in) / images / channels,
        .channels = channels,
        .group_channels = group_channels,
        .block_channels = (int64_t)hx_round_up(BLOCK_CHANNELS, group_channels),
        .epsilon = node->attr.norm.epsilon,
        .statistics = hx_cpu_temporary(planner, 2 * images * channels * sizeof(float)),
    };
    hx_cpu_find_epilogue(planner, node->out[0], HX_ENDS_PLAIN, &state.epilogue);
    hx_cpu_step step = {
        .kernel = "group_norm",
        .run = measure_groups,
        .state = &state,
        .state_size = sizeof state,
        .units = images * hx_ceil_div(channels, state.block_channels),
        .cycles = (double)hx_count(in) * 4 / state.epilogue.kernels->lanes,
    };
    state.in = hx_cpu_read(planner, in);
    state.scale = hx_cpu_read(planner, node->in[1]);
    hx_cpu_add_step(planner, &step);

    hx_cpu_take_epilogue(planner, &state.epilogue, true);
    hx_cpu_read(planner, in);
    state.bias = hx_cpu_read(planner, node->in[2]);
    hx_cpu_allow_in_place(planner, state.epilogue.out, state.in);
    step.run = apply_groups;
    step.units = images * state.pixels;
    hx_cpu_add_step(planner, &step);
}

const hx_cpu_family hx_float_group_norm = {takes_group_norm, plan_group_norm};
