/* 3x3 convolutions by Winograd's F(4x4, 3x3): 36 products for each tile of 16 pixels, in place of 144.
 *
 * Transformed filters are four times the size of plain ones. So they are not kept: a slice at a time is transformed
 * just before its products, from the same packed weights that the direct way uses. That costs no memory and no load
 * time, reads a quarter of the bytes, and leaves the direct way open for tiles that hold an infinity or NaN.
 *
 * A unit is one panel of output channels for one block of tiles. */
#include <string.h>

#include "backends/cpu/steps/gemm.h"

#define TILE HX_WINOGRAD_TILE
#define PATCH HX_WINOGRAD_PATCH
#define POINTS HX_WINOGRAD_POINTS
#define TAPS 9

/* Tuned with `make bench` on Zen 5. */
#define BLOCK_TILES 32
#define SLICE_CHANNELS 32

typedef struct winograd_step {
    hx_cpu_gemm gemm;
    int64_t tiles, tiles_down, tiles_across, block_tiles, slice_channels;
    int64_t input_pitch;                                             /* between tiles */
    int64_t input_stride, filter_stride, output_stride;              /* between points */
    int64_t input_offset, filter_offset, output_offset, gemm_offset; /* in scratch, after a pixel of zeros */
} winograd_step;

typedef struct tile_place {
    int64_t image, y, x;
} tile_place;

static tile_place place_of(const winograd_step *step, int64_t tile) {
    int64_t row = tile / step->tiles_across;
    return (tile_place){row / step->tiles_down, row % step->tiles_down * TILE, tile % step->tiles_across * TILE};
}

static void transform_inputs(const winograd_step *step, const hx_cpu_worker *worker, int64_t first_tile,
                             int64_t tiles) {
    const hx_cpu_window *window = &step->gemm.window;
    const hx_cpu_sweep *height = &window->axes[1], *width = &window->axes[2];
    const float *in = hx_cpu_view_floats(worker, &step->gemm.left);
    float *zeros = worker->scratch;
    memset(zeros, 0, window->channels * sizeof(float));
    hx_winograd_input input = {.channels = window->channels, .point_stride = step->input_stride};
    for (int64_t tile = 0; tile < tiles; tile++) {
        tile_place place = place_of(step, first_tile + tile);
        for (int i = 0; i < POINTS; i++) {
            int64_t y = place.y + i / PATCH - height->pad_before, x = place.x + i % PATCH - width->pad_before;
            bool is_inside = y >= 0 && y < height->length && x >= 0 && x < width->length;
            input.pixels[i] =
                is_inside ? in + ((place.image * height->length + y) * width->length + x) * window->channels : zeros;
        }
        input.points = zeros + step->input_offset + tile * step->input_pitch;
        step->gemm.panels.kernels->winograd_input(&input);
    }
}

static void multiply_points(const winograd_step *step, const hx_cpu_worker *worker, int64_t tiles, int64_t column) {
    const hx_cpu_panels *panels = &step->gemm.panels;
    const int64_t channels = step->gemm.window.channels, pitch = hx_cpu_panel_pitch(panels, column);
    const float *panel = hx_cpu_view_floats(worker, &step->gemm.right) + column * panels->depth;
    float *scratch = worker->scratch;
    for (int64_t channel = 0; channel < channels; channel += step->slice_channels) {
        int64_t depth = HX_MIN(step->slice_channels, channels - channel);
        hx_winograd_filters filters = {panel + channel * pitch,       channels * pitch,   depth * pitch, 0,
                                       scratch + step->filter_offset, step->filter_stride};
        bool is_last = channel + depth == channels;
        const float *upcoming = is_last ? panel + panels->depth * pitch : filters.taps + filters.count;
        bool has_upcoming = !is_last || column + 2 * pitch <= panels->columns;
        for (int point = 0; point < POINTS; point++) {
            filters.row = point / PATCH;
            if (point % PATCH == 0) panels->kernels->winograd_filters(&filters);
            float *sums = scratch + step->output_offset + point * step->output_stride;
            hx_product product = {
                .out = {sums, pitch, tiles, pitch},
                .depth = depth,
                .left = {scratch + step->input_offset + point * step->input_stride + channel, step->input_pitch},
                .addend = {channel > 0 ? sums : NULL, pitch},
                .panel = filters.points + point % PATCH * step->filter_stride,
            };
            if (has_upcoming) { /* each point fetches its share of the next slice */
                int64_t share = HX_MIN(step->slice_channels, is_last ? channels : channels - channel - depth) * pitch /
                                (POINTS / TAPS);
                product.upcoming = upcoming + point % TAPS * filters.tap_stride + point / TAPS * share;
                product.upcoming_bytes = share * sizeof(float);
            }
            panels->kernels->multiply(&product);
        }
    }
}

static void finish_tile(const winograd_step *step, const hx_cpu_worker *worker, const float *points, tile_place place,
                        int64_t column) {
    const hx_cpu_gemm *gemm = &step->gemm;
    int64_t height = gemm->window.axes[1].out_length, width = gemm->window.axes[2].out_length;
    int64_t pixel = (place.image * height + place.y) * width + place.x;
    hx_block line = hx_cpu_result_block(&gemm->epilogue, worker, pixel, column, HX_MIN(TILE, width - place.x),
                                        hx_cpu_panel_columns(&gemm->panels, column));
    hx_source_block addend = hx_cpu_addend_block(&gemm->epilogue, worker, pixel, column);
    hx_winograd_output output = {
        .points = points,
        .point_stride = step->output_stride,
        .channels = line.columns,
        .height = HX_MIN(TILE, height - place.y),
        .width = line.rows,
        .out = line.data,
        .addend = addend.data,
        .bias = hx_cpu_bias_from(&gemm->bias, worker, column),
        .out_stride = line.stride,
        .addend_stride = addend.stride,
        .image_width = width,
        .bounds = gemm->epilogue.bounds,
    };
    bool is_finite = gemm->panels.kernels->winograd_output(&output);
    if (is_finite && gemm->epilogue.link_count == 0) return;
    for (int64_t y = 0; y < output.height; y++, pixel += width) {
        line.data = output.out + y * width * line.stride;
        hx_cpu_gemm_part direct = {
            .row = pixel, .column = column, .out = line, .scratch = (float *)worker->scratch + step->gemm_offset};
        if (is_finite)
            hx_cpu_finish_block(&gemm->epilogue, worker, &line, pixel, column);
        else
            hx_cpu_run_gemm_part(gemm, worker, &direct);
    }
}

static void run_winograd(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const winograd_step *step = state;
    const hx_cpu_panels *panels = &step->gemm.panels;
    int64_t across = hx_ceil_div(panels->columns, panels->width);
    for (int64_t unit = first; unit < end; unit++) {
        int64_t first_tile = unit / across * step->block_tiles, column = unit % across * panels->width;
        int64_t tiles = HX_MIN(step->block_tiles, step->tiles - first_tile);
        if (unit == first || column == 0) transform_inputs(step, worker, first_tile, tiles);
        multiply_points(step, worker, tiles, column);
        for (int64_t tile = 0; tile < tiles; tile++) {
            const float *points =
                (float *)worker->scratch + step->output_offset + tile * hx_cpu_panel_pitch(panels, column);
            finish_tile(step, worker, points, place_of(step, first_tile + tile), column);
        }
    }
}

static int64_t count_tiles(const hx_cpu_window *window) {
    return window->images * hx_ceil_div(window->axes[1].out_length, TILE) *
           hx_ceil_div(window->axes[2].out_length, TILE);
}

/* In cycles for each vector, as measured on Zen 5. */
static double winograd_cycles(const hx_cpu_gemm *gemm) {
    const double for_filter = 100, for_input = 150, for_output = 120, for_products = POINTS * 0.56;
    int lanes = gemm->panels.kernels->lanes;
    double tiles = (double)count_tiles(&gemm->window),
           blocks = (double)hx_ceil_div(count_tiles(&gemm->window), BLOCK_TILES);
    double inputs = (double)hx_ceil_div(gemm->window.channels, lanes),
           outputs = (double)hx_ceil_div(gemm->panels.columns, lanes);
    return (double)gemm->window.channels * outputs * (tiles * for_products + blocks * for_filter) +
           tiles * (inputs * for_input + outputs * for_output);
}

bool hx_cpu_suits_winograd(const hx_cpu_gemm *gemm) {
    if (gemm->left_form != HX_LEFT_PATCHES || !gemm->is_packed || gemm->panels.matrices != 1) return false;
    if (hx_rank(gemm->node->out[0]) != 4) return false;
    for (int axis = 1; axis < HX_MAX_SPATIAL; axis++) {
        const hx_cpu_sweep *sweep = &gemm->window.axes[axis];
        if (sweep->kernel != 3 || sweep->stride != 1 || sweep->dilation != 1) return false;
    }
    return winograd_cycles(gemm) < hx_cpu_gemm_cycles(gemm);
}

/* An odd number of cache lines, so that things this far apart do not fight over one set of the cache. */
static int64_t staggered(int64_t floats) { return hx_aligned_floats(floats) | hx_aligned_floats(1); }

bool hx_cpu_plan_winograd(hx_cpu_planner *planner, const hx_node *node) {
    winograd_step step;
    hx_cpu_gemm *gemm = &step.gemm;
    if (!hx_cpu_describe_gemm(planner, node, gemm) || !hx_cpu_suits_winograd(gemm)) return false;
    gemm->block_rows = TILE;
    hx_cpu_take_gemm(planner, gemm, true);

    int64_t channels = gemm->window.channels, across = hx_ceil_div(gemm->panels.columns, gemm->panels.width);
    step.tiles_down = hx_ceil_div(gemm->window.axes[1].out_length, TILE);
    step.tiles_across = hx_ceil_div(gemm->window.axes[2].out_length, TILE);
    step.tiles = count_tiles(&gemm->window);
    step.block_tiles = hx_even_block(step.tiles, BLOCK_TILES);
    step.slice_channels = hx_even_block(channels, SLICE_CHANNELS);
    step.input_pitch = staggered(channels);
    step.input_stride = staggered(step.block_tiles * step.input_pitch);
    step.filter_stride = staggered(step.slice_channels * gemm->panels.width);
    step.output_stride = staggered(step.block_tiles * gemm->panels.width);
    step.input_offset = hx_aligned_floats(channels);
    step.filter_offset = step.input_offset + POINTS * step.input_stride;
    step.output_offset = step.filter_offset + PATCH * step.filter_stride;
    step.gemm_offset = step.output_offset + POINTS * step.output_stride;
    hx_cpu_add_step(planner, &(hx_cpu_step){
                                 .kernel = "winograd",
                                 .run = run_winograd,
                                 .state = &step,
                                 .state_size = sizeof step,
                                 .units = hx_ceil_div(step.tiles, step.block_tiles) * across,
                                 .grain = across,
                                 .cycles = winograd_cycles(gemm),
                                 .scratch_bytes = step.gemm_offset * sizeof(float) + hx_cpu_gemm_scratch_bytes(gemm),
                             });
    return true;
}
