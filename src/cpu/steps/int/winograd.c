/* 8-bit 3x3 convolutions by Winograd's transforms, which give exactly the sums of the direct product. They read the
 * same packed weights, and transform them as they go. A unit is one block of tiles times one panel. */
#include "cpu/steps/int/product.h"

enum {
    SIDE = HX_INTEGER_PATCH,
    OUTPUTS = SIDE - 2,
    GROUP = HX_INTEGER_TILE_GROUP,
    BLOCK_BYTES = 256 << 10, /* a block's points stay in the second-level cache */
    FEWEST_BLOCK_TILES = 16,
    MOST_BLOCK_TILES = 32
};

typedef struct winograd_step {
    hx_panel_product product;
    hx_cpu_slot out;
    int64_t out_stride;
    hx_integer_epilogue epilogue;
    int64_t tiles_down, tiles_across, tiles, blocks, block_tiles;
    int64_t half_bytes, point_bytes;
} winograd_step;

/* Transforms the patches of the tiles from `first` on, and notes where their outputs go. */
static void transform_block(const winograd_step *step, const hx_cpu_worker *worker, int64_t first, int64_t count,
                            hx_integer_tile *places) {
    const hx_panel_product *p = &step->product;
    const hx_cpu_window_axis *height = &p->window.axes[1], *width = &p->window.axes[2];
    const uint8_t *in = hx_cpu_address(worker, p->in);
    hx_integer_patch patch = {
        .channels = p->window.channels, .half_bytes = step->half_bytes, .point_bytes = step->point_bytes};
    for (int64_t i = 0; i < count; i++) {
        int64_t row = (first + i) / step->tiles_across, image = row / step->tiles_down;
        int64_t top = row % step->tiles_down * OUTPUTS, left = (first + i) % step->tiles_across * OUTPUTS;
        places[i] = (hx_integer_tile){(image * height->out_length + top) * width->out_length + left,
                                      (int)HX_MIN(OUTPUTS, height->out_length - top),
                                      (int)HX_MIN(OUTPUTS, width->out_length - left)};
        const uint8_t **pixel = patch.pixels;
        for (int tap_y = 0; tap_y < SIDE; tap_y++) {
            for (int tap_x = 0; tap_x < SIDE; tap_x++) {
                int64_t y = hx_cpu_tap_position(height, top, tap_y), x = hx_cpu_tap_position(width, left, tap_x);
                *pixel++ =
                    (x | y) < 0 ? p->padding : in + ((image * height->length + y) * width->length + x) * p->in_stride;
            }
        }
        patch.points = (uint8_t *)worker->scratch + 2 * i * step->half_bytes;
        p->kernels->winograd_input(&patch);
    }
}

/* Runs the epilogue on each line of each run of tiles that lie side by side. */
static void finish_block(const winograd_step *step, const hx_cpu_worker *worker, const hx_integer_tiles *tiles,
                         int64_t column, int64_t columns) {
    const int64_t width = step->product.window.axes[2].out_length, all_columns = step->product.columns;
    for (const hx_integer_tile *tile = tiles->places, *end = tile + tiles->count; tile < end;) {
        int64_t pixels = HX_MIN(width - tile->pixel % width, (end - tile) * OUTPUTS);
        for (int64_t y = 0, pixel = tile->pixel; y < tile->height; y++, pixel += width) {
            uint8_t *out = (uint8_t *)hx_cpu_address(worker, step->out) + pixel * step->out_stride + column;
            hx_byte_rows line = {out, out, NULL, step->out_stride, step->out_stride, all_columns, pixels, columns};
            hx_epilogue_run(&step->epilogue, step->product.kernels, worker, line, pixel * all_columns + column);
        }
        tile += hx_ceil_div(pixels, OUTPUTS);
    }
}

static void run_block(const winograd_step *step, const hx_cpu_worker *worker, int64_t block, int64_t first_panel,
                      int64_t end_panel) {
    const hx_panel_product *p = &step->product;
    const int64_t width = p->kernels->panel_columns, groups = hx_ceil_div(step->tiles, GROUP);
    const int64_t first = groups * block / step->blocks * GROUP;
    hx_integer_tile places[MOST_BLOCK_TILES];
    const hx_integer_tiles tiles = {.places = places,
                                    .count = HX_MIN(groups * (block + 1) / step->blocks * GROUP, step->tiles) - first,
                                    .channels = p->window.channels,
                                    .half_bytes = step->half_bytes,
                                    .point_bytes = step->point_bytes,
                                    .line_bytes = p->window.axes[2].out_length * step->out_stride,
                                    .scratch = (uint8_t *)worker->scratch + SIDE * SIDE * step->point_bytes};
    transform_block(step, worker, first, tiles.count, places);

    hx_integer_product call = {
        .rows = worker->scratch, .zero_point = p->coding.zero_point, .out_stride = step->out_stride};
    for (int64_t panel = first_panel; panel < end_panel; panel++) {
        hx_select_panel(p, p->parts, worker, panel, 1, &call);
        call.out = (uint8_t *)hx_cpu_address(worker, step->out) + panel * width;
        p->kernels->winograd_multiply(&call, &tiles);
    }
    finish_block(step, worker, &tiles, first_panel * width,
                 HX_MIN(end_panel * width, p->columns) - first_panel * width);
}

static void run_winograd(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const winograd_step *step = state;
    for (int64_t panels = hx_panel_count(&step->product), count; first < end; first += count) {
        count = HX_MIN(end - first, panels - first % panels);
        run_block(step, worker, first / panels, first % panels, first % panels + count);
    }
}

static bool fits_winograd(const hx_node *node, const hx_panel_product *p) {
    if (!p->kernels->winograd_multiply || node->op != HX_OP_CONV || hx_rank(node->in[0]) != 4) return false;
    for (const hx_cpu_window_axis *axis = &p->window.axes[1]; axis <= &p->window.axes[2]; axis++) {
        if (axis->kernel != 3 || axis->stride != 1 || axis->dilation != 1) return false;
    }
    return p->coding.size == 1 && p->part_count == 1 && p->window.channels % 4 == 0;
}

static void choose_blocks(winograd_step *step) {
    const hx_cpu_window *window = &step->product.window;
    step->tiles_down = hx_ceil_div(window->axes[1].out_length, OUTPUTS);
    step->tiles_across = hx_ceil_div(window->axes[2].out_length, OUTPUTS);
    step->tiles = window->images * step->tiles_down * step->tiles_across;
    step->half_bytes = (int64_t)hx_round_up((size_t)window->channels, 4 * (size_t)step->product.kernels->lanes);
    int64_t groups = hx_ceil_div(step->tiles, GROUP), fitting = BLOCK_BYTES / (SIDE * SIDE * 2 * step->half_bytes);
    step->blocks = hx_ceil_div(groups, HX_MIN(HX_MAX(fitting, FEWEST_BLOCK_TILES), MOST_BLOCK_TILES) / GROUP);
    step->block_tiles = hx_ceil_div(groups, step->blocks) * GROUP;
    /* An odd number of cache lines, so that a tile's points do not compete for one set of the cache. */
    step->point_bytes = step->block_tiles * 2 * step->half_bytes + HX_ALIGNMENT;
}

/* Both give cycles for one quad of channels and one vector of columns. They were measured on Zen 3 for sets that must
 * rearrange rows, and are counted from the instructions for sets with VNNI. */
static double direct_cycles(const hx_panel_product *p) {
    return (double)p->rows * 9 * (p->kernels->arrange ? 1 : 0.55);
}

static double winograd_cycles(const winograd_step *step) {
    const hx_panel_product *p = &step->product;
    const double channels = (double)p->window.channels,
                 idle = (double)(hx_panel_count(p) * p->kernels->panel_columns) / (double)p->columns;
    double for_tile =
        (2 * SIDE * SIDE * (p->kernels->arrange ? 0.75 : 0.5) + 500 / HX_MIN(channels, 4 * HX_INTEGER_SLICE_QUADS)) *
            idle +
        200 * (double)step->half_bytes / channels / (double)p->columns;
    return (double)hx_round_up((size_t)step->tiles, GROUP) * for_tile + 100 * (double)step->blocks * idle;
}

bool hx_add_integer_winograd(hx_cpu_planner *planner, const hx_node *node, const hx_panel_product *product) {
    if (!fits_winograd(node, product)) return false;
    winograd_step step = {*product};
    choose_blocks(&step);
    if (winograd_cycles(&step) > 0.85 * direct_cycles(product)) return false;

    const hx_value *out = hx_epilogue_extend(planner, &step.epilogue, node->out[0]);
    step.out = hx_cpu_write_rows(planner, out, &step.out_stride);
    const int64_t panels = hx_panel_count(product);
    HX_ADD_STEP(planner, "int8_winograd", run_winograd, &step, .units = step.blocks * panels, .grain = panels,
                .cycles = winograd_cycles(&step) * (double)(product->window.channels * product->columns) /
                          (4 * product->kernels->lanes),
                .scratch_bytes = (size_t)(SIDE * SIDE * step.point_bytes) +
                                 product->kernels->winograd_scratch_bytes(step.block_tiles));
    return true;
}
