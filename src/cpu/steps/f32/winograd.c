/* 3x3 convolutions by Winograd's F(4x4, 3x3): 36 multiplies for each tile of 16 pixels, instead of 144.
 *
 * Transformed filters are four times as large, so they are never stored: the kernel transforms them in registers as it
 * multiplies. That saves memory, load time and three quarters of the bytes read. It also keeps the plain filters, which
 * are needed to recompute tiles that hold an infinity or NaN.
 *
 * A unit is one vector of output channels for one block of tiles. */
#include <string.h>

#include "cpu/steps/f32/gemm.h"

#define TILE HX_WINOGRAD_TILE
#define PATCH HX_WINOGRAD_PATCH
#define POINTS HX_WINOGRAD_POINTS
#define TAPS HX_WINOGRAD_TAPS
#define GROUP HX_WINOGRAD_GROUP

/* Tuned with `make bench` on Zen 5. */
#define BLOCK_FLOATS (160 * 1024) /* the most transformed input that a block may hold */
#define MOST_BLOCK_GROUPS 4

typedef struct winograd_step {
    hx_cpu_gemm gemm; /* with panels one vector wide, ordered by channel and then by tap */
    int64_t tiles, tiles_down, tiles_across, groups, blocks;
    int64_t group_floats;
    int64_t points_offset, sums_offset, patch_offset; /* in scratch, after a pixel of zeros */
} winograd_step;

typedef struct tile_place {
    int64_t image, y, x;
} tile_place;

static tile_place place_of(const winograd_step *step, int64_t tile) {
    int64_t row = tile / step->tiles_across;
    return (tile_place){row / step->tiles_down, row % step->tiles_down * TILE, tile % step->tiles_across * TILE};
}

/* Lists pointers to the side x side input pixels that the outputs from `place` on read. Padding points to zeros. */
static void find_pixels(const winograd_step *step, const hx_cpu_worker *worker, tile_place place, int side,
                        const float **pixels) {
    const hx_cpu_window *window = &step->gemm.window;
    const int64_t height = window->axes[1].length, width = window->axes[2].length, channels = window->channels;
    const int64_t top = place.y - window->axes[1].pad_before, left = place.x - window->axes[2].pad_before;
    const float *image = hx_cpu_view_floats(worker, &step->gemm.left), *zeros = worker->scratch;
    for (int64_t y = top; y < top + side; y++) {
        for (int64_t x = left; x < left + side; x++) {
            bool is_inside = place.image < window->images && y >= 0 && y < height && x >= 0 && x < width;
            *pixels++ = is_inside ? image + ((place.image * height + y) * width + x) * channels : zeros;
        }
    }
}

/* If the last group is short of tiles, the extra tiles lie past the last image and read as zeros. */
static void transform_inputs(const winograd_step *step, const hx_cpu_worker *worker, int64_t first_tile,
                             int64_t groups) {
    const hx_float_kernels *kernels = step->gemm.panels.kernels;
    float *points = (float *)worker->scratch + step->points_offset;
    hx_winograd_input input = {.channels = step->gemm.window.channels};
    for (int64_t tile = 0; tile < groups * GROUP; tile++) {
        find_pixels(step, worker, place_of(step, first_tile + tile), PATCH, input.pixels);
        input.points = points + tile / GROUP * step->group_floats + tile % GROUP * kernels->lanes;
        kernels->winograd_input(&input);
    }
}

static const float *filters_of(const winograd_step *step, const hx_cpu_worker *worker, int64_t column) {
    return hx_cpu_view_floats(worker, &step->gemm.right) + column * step->gemm.panels.depth;
}

/* Computes a tile by direct convolution, so an infinity or NaN reaches only the pixels whose windows contain it. */
static void convolve_directly(const winograd_step *step, const hx_cpu_worker *worker, tile_place place, int64_t column,
                              const hx_winograd_output *tile) {
    const hx_cpu_panels *panels = &step->gemm.panels;
    float *patch = (float *)worker->scratch + step->patch_offset;
    for (int64_t i = 0; i < tile->height * tile->width; i++) {
        int64_t y = i / tile->width, x = i % tile->width, pixel = y * tile->image_width + x;
        const float *taps[TAPS];
        find_pixels(step, worker, (tile_place){place.image, place.y + y, place.x + x}, 3, taps);
        for (int64_t at = 0; at < panels->depth; at++) patch[at] = taps[at % TAPS][at / TAPS];
        panels->kernels->multiply(&(hx_product){
            .out = {tile->out + pixel * tile->out_stride, 0, 1, tile->channels},
            .depth = panels->depth,
            .left = {patch},
            .addend = {tile->addend ? tile->addend + pixel * tile->addend_stride : NULL},
            .panel = filters_of(step, worker, column),
            .bias = tile->bias,
            .bounds = tile->bounds,
        });
    }
}

static void finish_tile(const winograd_step *step, const hx_cpu_worker *worker, const float *sums, tile_place place,
                        int64_t column) {
    const hx_cpu_gemm *gemm = &step->gemm;
    int64_t height = gemm->window.axes[1].out_length, width = gemm->window.axes[2].out_length;
    int64_t pixel = (place.image * height + place.y) * width + place.x;
    hx_block line = hx_cpu_result_block(&gemm->epilogue, worker, pixel, column, HX_MIN(TILE, width - place.x),
                                        hx_cpu_panel_columns(&gemm->panels, column));
    hx_source_block addend = hx_cpu_addend_block(&gemm->epilogue, worker, pixel, column);
    hx_winograd_output tile = {
        .sums = sums,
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
    if (!gemm->panels.kernels->winograd_output(&tile)) convolve_directly(step, worker, place, column, &tile);
    for (int64_t y = 0; y < tile.height && gemm->epilogue.link_count > 0; y++) {
        line.data = tile.out + y * width * line.stride;
        hx_cpu_finish_block(&gemm->epilogue, worker, &line, pixel + y * width, column);
    }
}

static void run_winograd(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const winograd_step *step = state;
    const hx_cpu_panels *panels = &step->gemm.panels;
    float *scratch = memset(worker->scratch, 0, step->gemm.window.channels * sizeof(float));
    int64_t lanes = panels->width, across = hx_ceil_div(panels->columns, lanes);
    for (int64_t unit = first; unit < end; unit++) {
        int64_t block = unit / across, column = unit % across * lanes,
                first_group = block * step->groups / step->blocks;
        int64_t groups = (block + 1) * step->groups / step->blocks - first_group;
        int64_t first_tile = first_group * GROUP, tiles = HX_MIN(groups * GROUP, step->tiles - first_tile);
        if (unit == first || column == 0) transform_inputs(step, worker, first_tile, groups);
        const float *filters = filters_of(step, worker, column);
        int64_t share = panels->depth * lanes / groups; /* each group prefetches this much of the next filters */
        for (int64_t group = 0; group < groups; group++) {
            panels->kernels->winograd_multiply(&(hx_winograd_product){
                .points = scratch + step->points_offset + group * step->group_floats,
                .filters = filters,
                .channels = step->gemm.window.channels,
                .sums = scratch + step->sums_offset,
                .upcoming = filters_of(step, worker, (unit + 1) % across * lanes) + group * share,
                .upcoming_bytes = share * sizeof(float),
            });
            for (int64_t tile = group * GROUP; tile < HX_MIN(tiles, (group + 1) * GROUP); tile++) {
                finish_tile(step, worker, scratch + step->sums_offset + tile % GROUP * lanes,
                            place_of(step, first_tile + tile), column);
            }
        }
    }
}

static void pack_filters(const void *layout, const hx_value *source, void *packed) {
    const hx_cpu_panels *panels = layout;
    int64_t lanes = panels->width, channels = panels->depth / TAPS;
    for (int64_t column = 0; column < panels->columns; column += lanes) {
        const float *from = (const float *)source->data + column * panels->depth;
        float *to = (float *)packed + column * panels->depth;
        int64_t count = hx_cpu_panel_columns(panels, column);
        if (count < lanes) memset(to, 0, panels->depth * lanes * sizeof(float));
        for (int tap = 0; tap < TAPS; tap++) {
            panels->kernels->transpose(&(hx_block){to + tap * lanes, TAPS * lanes, channels, count},
                                       &(hx_source_block){from + tap * channels, panels->depth});
        }
    }
}

static int64_t count_tiles(const hx_cpu_window *window) {
    return window->images * hx_ceil_div(window->axes[1].out_length, TILE) *
           hx_ceil_div(window->axes[2].out_length, TILE);
}

static double winograd_cycles(const hx_cpu_gemm *gemm) {
    const hx_float_kernels *kernels = gemm->panels.kernels;
    /* Cycles per tile and vector, on Zen 5. A channel costs more with 16 registers: filters are transformed 3 times. */
    const double for_input = 150, for_output = 120, for_channel = kernels->panel_vectors > 2 ? 26 : 38;
    double inputs = (double)hx_ceil_div(gemm->window.channels, kernels->lanes),
           outputs = (double)hx_ceil_div(gemm->panels.columns, kernels->lanes);
    return (double)hx_round_up(count_tiles(&gemm->window), GROUP) *
           (inputs * for_input + outputs * (for_output + (double)gemm->window.channels * for_channel));
}

bool hx_cpu_suits_winograd(const hx_cpu_gemm *gemm) {
    if (gemm->left_kind != HX_LEFT_PATCHES || !gemm->is_packed || gemm->panels.matrices != 1) return false;
    if (hx_rank(gemm->node->out[0]) != 4 || gemm->panels.dtype != HX_F32) return false;
    for (int i = 1; i < HX_MAX_SPATIAL; i++) {
        const hx_cpu_window_axis *axis = &gemm->window.axes[i];
        if (axis->kernel != 3 || axis->stride != 1 || axis->dilation != 1) return false;
    }
    return winograd_cycles(gemm) < hx_cpu_gemm_cycles(gemm);
}

static bool suits_winograd(const hx_cpu_planner *planner, const hx_node *node) {
    hx_cpu_gemm gemm;
    return node->op == HX_OP_CONV && hx_cpu_describe_gemm(planner, node, &gemm) && hx_cpu_suits_winograd(&gemm);
}

static void plan_winograd(hx_cpu_planner *planner, const hx_node *node) {
    winograd_step step;
    hx_cpu_gemm *gemm = &step.gemm;
    hx_cpu_describe_gemm(planner, node, gemm);
    hx_cpu_panels *panels = &gemm->panels;
    int64_t lanes = panels->width = panels->kernels->lanes, channels = gemm->window.channels;
    gemm->right.base = NULL;
    hx_cpu_take_gemm(planner, gemm, true);
    size_t filter_bytes = hx_cpu_packed_floats(panels) * sizeof(float);
    gemm->right.slot =
        hx_cpu_pack(planner, &(hx_cpu_packing){node->in[1], filter_bytes, pack_filters, panels, sizeof *panels});

    step.tiles_down = hx_ceil_div(gemm->window.axes[1].out_length, TILE);
    step.tiles_across = hx_ceil_div(gemm->window.axes[2].out_length, TILE);
    step.tiles = count_tiles(&gemm->window);
    step.group_floats = (int64_t)hx_round_up(channels, lanes) * POINTS * GROUP;
    step.groups = hx_ceil_div(step.tiles, GROUP);
    int64_t block_groups = hx_even_block(step.groups, HX_MIN(BLOCK_FLOATS / step.group_floats, MOST_BLOCK_GROUPS));
    step.blocks = hx_ceil_div(step.groups, block_groups);
    step.points_offset = hx_aligned_floats(channels);
    step.sums_offset = step.points_offset + block_groups * step.group_floats;
    step.patch_offset = step.sums_offset + POINTS * GROUP * lanes;
    int64_t across = hx_ceil_div(panels->columns, lanes);
    HX_ADD_STEP(planner, "winograd", run_winograd, &step, .units = step.blocks * across, .grain = 2 * across,
                .cycles = winograd_cycles(gemm), .scratch_bytes = (step.patch_offset + panels->depth) * sizeof(float));
}

const hx_cpu_family hx_float_winograd = {hx_cpu_is_float_node, plan_winograd, suits_winograd};
