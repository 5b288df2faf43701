/* The gradient of 3x3 filters by Winograd's F(3x3, 4x4). Each 4x4 tile of g, and the 6x6 patch of x under it, become 36
 * points. Each point's products are summed over the tiles, and only those sums are transformed back. */
#include <string.h>

#include "cpu/steps/f32/panels.h"
#include "cpu/steps/f32/window_gradients.h"

enum {
    TILE = 4,
    PATCH = 6,
    POINTS = PATCH * PATCH,
    SIDE = HX_WINOGRAD_PART_SIDE,
    BLOCK_TILES = 64,
    CACHE_LINE_FLOATS = 16
};

/* The points of g as [tile][output], of x as panels, and their products as [output][input]. Each point's part is an odd
 * number of cache lines from the next, so that the 36 do not compete for one set of the cache. */
typedef struct workspace {
    float zeros[SIDE];
    int32_t tile_offsets[BLOCK_TILES];
    float g[POINTS][BLOCK_TILES * SIDE + CACHE_LINE_FLOATS], x[POINTS][BLOCK_TILES * SIDE + CACHE_LINE_FLOATS];
    float sums[POINTS][SIDE * SIDE + CACHE_LINE_FLOATS];
} workspace;

size_t hx_winograd_gradient_scratch_bytes(void) { return sizeof(workspace); }

bool hx_gradient_suits_winograd(const hx_window_gradient *gradient) {
    const hx_cpu_window *window = &gradient->window;
    int64_t tiles = window->images, anchors = window->images, lanes = gradient->kernels->lanes;
    for (const hx_cpu_window_axis *axis = window->axes + 1; axis < window->axes + HX_MAX_SPATIAL; axis++) {
        if (axis->kernel != 3 || axis->stride != 1 || axis->dilation != 1) return false;
        tiles *= hx_ceil_div(axis->out_length, TILE);
        anchors *= axis->out_length;
    }
    const hx_cpu_window_axis *depth = window->axes;
    if (depth->length != 1 || depth->out_length != 1 || depth->kernel != 1 || depth->pad_before) return false;
    /* In multiplies for each pair of channels, with the transforms included. */
    const int64_t for_tile = 60, for_filter = 200;
    return window->channels % lanes == 0 && gradient->outputs % lanes == 0 &&
           tiles * for_tile + for_filter < anchors * 9;
}

/* The part of a matrix of pixels that may be read: lines from `first` up to `end`. */
typedef struct pixel_range {
    const float *data;
    int64_t first, end, width, channels;
} pixel_range;

static void find_square(const pixel_range *range, int64_t top, int64_t left, int side, const float *zeros,
                        const float **pixels) {
    for (int64_t y = top; y < top + side; y++)
        for (int64_t x = left; x < left + side; x++)
            *pixels++ = y >= range->first && y < range->end && x >= 0 && x < range->width
                            ? range->data + (y * range->width + x) * range->channels
                            : zeros;
}

/* Transforms the tile whose first anchor is at `x` in `line`. It ends before `end_line`, within one image. */
static void transform_tile(const hx_filter_part *part, const hx_cpu_panels *panels, int64_t line, int64_t end_line,
                           int64_t x, int64_t tile) {
    const hx_window_gradient *gradient = part->gradient;
    const hx_cpu_window_axis *height = &gradient->window.axes[1], *width = &gradient->window.axes[2];
    workspace *space = (workspace *)part->scratch;
    const int64_t stride = HX_COUNT(space->g[0]), top = line / height->out_length * height->length;
    const float *pixels[POINTS];
    find_square(&(pixel_range){part->g, line, end_line, width->out_length, gradient->outputs}, line, x, TILE,
                space->zeros, pixels);
    space->tile_offsets[tile] = (int32_t)(tile * part->out.rows);
    gradient->kernels->transform_gradient(
        HX_TILE_TO_POINTS, &(hx_block){space->g[0] + space->tile_offsets[tile], stride, POINTS, part->out.rows}, pixels,
        0);
    find_square(
        &(pixel_range){part->x + part->column, top, top + height->length, width->length, gradient->window.channels},
        top + line % height->out_length - height->pad_before, x - width->pad_before, PATCH, space->zeros, pixels);
    for (int64_t column = 0; column < panels->columns; column += panels->width) {
        int64_t count = hx_cpu_panel_columns(panels, column);
        gradient->kernels->transform_gradient(
            HX_PATCH_TO_POINTS, &(hx_block){space->x[0] + column * BLOCK_TILES + tile * count, stride, POINTS, count},
            pixels, column);
    }
}

static void add_products(const hx_filter_part *part, const hx_cpu_panels *panels, int64_t tiles, bool has_sums) {
    workspace *space = (workspace *)part->scratch;
    for (int point = 0; point < POINTS; point++) {
        for (int64_t column = 0; column < panels->columns; column += panels->width) {
            float *sums = space->sums[point] + column;
            panels->kernels->multiply(&(hx_product){
                .out = {sums, panels->columns, part->out.rows, hx_cpu_panel_columns(panels, column)},
                .depth = tiles,
                .left = {space->g[point], 1},
                .left_offsets = space->tile_offsets,
                .addend = {has_sums ? sums : NULL, panels->columns},
                .panel = space->x[point] + column * BLOCK_TILES,
                .adds_last = has_sums,
            });
        }
    }
}

bool hx_sum_by_winograd(const hx_filter_part *part) {
    const hx_float_kernels *kernels = part->gradient->kernels;
    const hx_cpu_window *window = &part->gradient->window;
    const int64_t height = window->axes[1].out_length, width = window->axes[2].out_length;
    workspace *space = (workspace *)part->scratch;
    memset(space->zeros, 0, sizeof space->zeros);
    hx_cpu_panels panels = {
        .kernels = kernels, .columns = part->out.columns, .width = hx_cpu_panel_width(kernels, part->out.columns)};
    int64_t tiles = 0;
    for (int64_t line = part->first_line, end; line < part->end_line; line = end) {
        end = HX_MIN(line + HX_MIN(TILE, height - line % height), part->end_line);
        for (int64_t x = 0; x < width; x += TILE, tiles++) {
            transform_tile(part, &panels, line, end, x, tiles % BLOCK_TILES);
            if ((tiles + 1) % BLOCK_TILES == 0 || (end == part->end_line && x + TILE >= width))
                add_products(part, &panels, tiles % BLOCK_TILES + 1, tiles >= BLOCK_TILES);
        }
    }
    const float *points[POINTS];
    for (int point = 0; point < POINTS; point++) points[point] = space->sums[point];
    for (int64_t row = 0; row < part->out.rows; row++) {
        hx_block taps = {part->out.data + row * part->out.stride, window->channels, 9, panels.columns};
        if (!kernels->transform_gradient(HX_POINTS_TO_TAPS, &taps, points, row * panels.columns)) return false;
    }
    return true;
}
