#include "cpu/steps/f32/window_gradients.h"

#include "ir/sliding.h"

void hx_take_window_gradient(hx_cpu_planner *planner, const hx_node *node, hx_window_gradient *gradient) {
    hx_node pool = hx_as_pool(node);
    const hx_value *g = node->in[1];
    gradient->kernels = hx_cpu_floats(planner);
    gradient->window = hx_cpu_window_of(&pool);
    gradient->lines = hx_shape_span(&g->type.shape, 0, hx_rank(g) - 2);
    gradient->taps = hx_sliding_of(&pool).taps;
    gradient->outputs = hx_dim(g, -1);
    gradient->x = hx_cpu_read(planner, node->in[0]);
    gradient->g = hx_cpu_read(planner, g);
}

hx_tap_run hx_tap_run_of(const hx_cpu_window *window, int64_t line, int64_t tap) {
    const hx_cpu_window_axis *depth = &window->axes[0], *height = &window->axes[1], *width = &window->axes[2];
    int64_t plane = line / height->out_length, tap_row = tap / width->kernel;
    int64_t z = hx_cpu_tap_position(depth, plane % depth->out_length, tap_row / height->kernel);
    int64_t y = hx_cpu_tap_position(height, line % height->out_length, tap_row % height->kernel);
    int64_t x = tap % width->kernel * width->dilation - width->pad_before;
    if (z < 0 || y < 0 || x >= width->length) return (hx_tap_run){0};
    int64_t first = x < 0 ? hx_ceil_div(-x, width->stride) : 0;
    int64_t end = HX_MIN(hx_ceil_div(width->length - x, width->stride), width->out_length);
    int64_t input_line = (plane / depth->out_length * depth->length + z) * height->length + y;
    return (hx_tap_run){first, end - first, input_line * width->length + x + first * width->stride};
}
