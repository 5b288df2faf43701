/* The gradient of a max pool. Windows may overlap, so a unit is a whole image, for a block of its channels. */
#include <string.h>

#include "cpu/steps/f32/window_gradients.h"

#define BLOCK_CHANNELS 64

static void run_pool_gradient(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const hx_window_gradient *step = state;
    const hx_cpu_window_axis *axes = step->window.axes;
    const float *x = hx_cpu_address(worker, step->x), *g = hx_cpu_address(worker, step->g),
                *maxima = hx_cpu_address(worker, step->maxima);
    float *out = hx_cpu_address(worker, step->out), *pending = worker->scratch;
    int64_t channels = step->outputs, across = hx_ceil_div(channels, BLOCK_CHANNELS), width = axes[2].out_length;
    int64_t pixels = axes[0].length * axes[1].length * axes[2].length, lines = step->lines / step->window.images;
    for (int64_t unit = first; unit < end; unit++) {
        int64_t image = unit / across, channel = unit % across * BLOCK_CHANNELS,
                count = HX_MIN(BLOCK_CHANNELS, channels - channel);
        float *sums = out + image * pixels * channels + channel;
        if (across == 1)
            memset(sums, 0, pixels * channels * sizeof *sums);
        else
            step->kernels->copy(&(hx_block){sums, channels, pixels, count}, &(hx_source_block){0});
        for (int64_t line = image * lines; line < (image + 1) * lines; line++) {
            int64_t start = line * width * channels + channel;
            step->kernels->copy(&(hx_block){pending, channels, width, count}, &(hx_source_block){g + start, channels});
            for (int64_t tap = 0; tap < step->taps; tap++) {
                hx_tap_run run = hx_tap_run_of(&step->window, line, tap);
                if (run.count <= 0) continue;
                int64_t at = run.pixel * channels + channel, skipped = run.first * channels;
                step->kernels->route_maxima(&(hx_block){out + at, axes[2].stride * channels, run.count, count}, x + at,
                                            &(hx_source_block){maxima + start + skipped, channels}, pending + skipped);
            }
        }
    }
}

static bool takes_pool_gradient(const hx_node *node) {
    return node->op == HX_OP_MAX_POOL_GRADIENT && hx_cpu_is_float_node(node);
}

static void plan_pool_gradient(hx_cpu_planner *planner, const hx_node *node) {
    hx_window_gradient step;
    hx_take_window_gradient(planner, node, &step);
    step.maxima = hx_cpu_read(planner, node->in[2]);
    step.out = hx_cpu_write(planner, node->out[0]);
    HX_ADD_STEP(planner, "pool_gradient", run_pool_gradient, &step,
                .units = step.window.images * hx_ceil_div(step.outputs, BLOCK_CHANNELS),
                .cycles = (double)hx_count(node->in[1]) * (double)step.taps / 2,
                .scratch_bytes = step.window.axes[2].out_length * step.outputs * sizeof(float));
}

const hx_cpu_family hx_pool_gradients = {takes_pool_gradient, plan_pool_gradient};
