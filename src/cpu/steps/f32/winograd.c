/* Convolutions by Winograd's transforms, along two axes (square tiles) or along one (line tiles).
 *
 * Any window is cut into pieces that fit a tile's filter, and the pieces' products are summed like further channels.
 * So a 3x3x3 window is three squares, and a 7-tap window is two lines. At stride s a piece takes every s-th tap, and
 * with dilation d a tile takes every d-th output.
 *
 * Transformed filters are up to four times as large, so they are never stored. The kernel transforms a few at a time,
 * for a whole block of tiles. That saves memory, load time and most of the bytes read. It also keeps the plain filters,
 * which are needed to recompute tiles that hold an infinity or NaN.
 *
 * A unit is one block of one group's tiles, or if blocks are few, one panel of output channels for a block. */
#include <string.h>

#include "cpu/steps/f32/winograd_tiling.h"

#define FEWEST_WHOLE_BLOCKS 16 /* with this many, threads share out whole blocks. Tuned on Zen 3 */

/* A tile's first output. */
typedef struct tile_place {
    int64_t image, at[HX_MAX_SPATIAL], pixel;
} tile_place;

typedef struct winograd_step {
    hx_cpu_gemm gemm; /* its epilogue has no links, which `epilogue` applies once a block is complete */
    hx_cpu_epilogue epilogue;
    hx_tiling tiling;
    const hx_window_piece *pieces;
    int64_t pixel_steps[HX_MAX_SPATIAL]; /* in the result */
    int64_t slices, slice_channels;      /* the channels are multiplied a slice at a time */
    int64_t panels, unit_panels;
    int64_t point_stride, sum_stride;
    int64_t zero_floats; /* scratch starts with these, and the offsets below follow */
    int64_t places_offset, points_offset, sums_offset, filters_offset, widened_offset, gemm_offset;
} winograd_step;

typedef struct tile_block {
    const winograd_step *step;
    const hx_cpu_worker *worker;
    int64_t group, tiles;
    tile_place *places;
} tile_block;

static tile_place place_of(const winograd_step *step, int64_t tile) {
    tile_place place = {0};
    for (int i = HX_MAX_SPATIAL - 1; i >= 0; i--) {
        const hx_tiled_axis *axis = &step->tiling.axes[i];
        int64_t number = tile % axis->tiles;
        tile /= axis->tiles;
        place.at[i] = number / axis->spacing * axis->spacing * axis->outputs + number % axis->spacing;
        place.pixel += place.at[i] * step->pixel_steps[i];
    }
    place.image = tile;
    place.pixel += tile * step->pixel_steps[0] * step->gemm.window.axes[0].out_length;
    return place;
}

/* Within a row of tiles, the next place follows without dividing. */
static void list_places(const tile_block *block, int64_t first_tile) {
    const hx_tiled_axis *axis = &block->step->tiling.axes[2];
    for (int64_t i = 0, number = first_tile % axis->tiles; i < block->tiles; i++, number++) {
        tile_place *place = &block->places[i];
        if (number == axis->tiles) number = 0;
        if (i < axis->spacing || number < axis->spacing) {
            *place = place_of(block->step, first_tile + i);
        } else {
            *place = place[-axis->spacing];
            place->at[2] += axis->spacing * axis->outputs;
            place->pixel += axis->spacing * axis->outputs;
        }
    }
}

/* How many of a tile's outputs along an axis lie inside the result. */
static int64_t outputs_inside(const winograd_step *step, const tile_place *place, int i) {
    const hx_tiled_axis *axis = &step->tiling.axes[i];
    int64_t left = step->gemm.window.axes[i].out_length - place->at[i];
    return left > (axis->outputs - 1) * axis->spacing ? axis->outputs : hx_ceil_div(left, axis->spacing);
}

static int64_t slice_start(const winograd_step *step, int64_t slice) {
    int64_t channels = step->gemm.window.group_channels, lanes = step->gemm.panels.kernels->lanes;
    return HX_MIN(hx_ceil_div(channels, lanes) * slice / step->slices * lanes, channels);
}

/* Lists the pixels of the patch that a piece reads for a tile. Padding points to zeros. */
static void find_pixels(const tile_block *block, const tile_place *place, const hx_window_piece *piece,
                        const float **pixels) {
    const winograd_step *step = block->step;
    const hx_cpu_window *window = &step->gemm.window;
    const hx_tiling *t = &step->tiling;
    const int side = t->is_square ? HX_SQUARE_SIDE : HX_LINE_POINTS;
    int64_t offsets[HX_MAX_SPATIAL][HX_LINE_POINTS], stride = window->channels; /* an offset is -1 in the padding */
    for (int i = HX_MAX_SPATIAL - 1; i >= 0; i--) {
        const hx_cpu_window_axis *axis = &window->axes[i];
        int64_t at = place->at[i] * axis->stride + piece->first_tap[i] * axis->dilation - axis->pad_before;
        for (int k = 0; k < (t->axes[i].taps > 1 ? side : 1); k++, at += axis->stride * axis->dilation)
            offsets[i][k] = at >= 0 && at < axis->length ? at * stride : -1;
        stride *= axis->length;
    }
    const float *zeros = block->worker->scratch, *image = hx_cpu_view_floats(block->worker, &step->gemm.left) +
                                                          place->image * stride + block->group * window->group_channels;
    const int64_t plane = offsets[3 - t->outer - t->inner][0], *columns = offsets[t->inner];
    for (int y = 0; y < (t->is_square ? side : 1); y++) {
        const int64_t row = offsets[t->outer][y];
        for (int x = 0; x < side; x++)
            *pixels++ = (plane | row | columns[x]) < 0 ? zeros : image + plane + row + columns[x];
    }
}

/* Points are stored as [piece][slice][point][tile][channel]. */
static float *points_of(const tile_block *block, int64_t piece, int64_t slice) {
    const winograd_step *step = block->step;
    return (float *)block->worker->scratch + step->points_offset +
           (piece * step->slices + slice) * step->tiling.points * step->point_stride;
}

static void transform_inputs(const tile_block *block) {
    const winograd_step *step = block->step;
    hx_winograd_input input = {.is_square = step->tiling.is_square, .point_stride = step->point_stride};
    for (int64_t piece = 0; piece < step->tiling.pieces; piece++) {
        for (int64_t tile = 0; tile < hx_padded_tiles(block->tiles); tile++) {
            find_pixels(block, &block->places[HX_MIN(tile, block->tiles - 1)], &step->pieces[piece], input.pixels);
            input.first_channel = 0;
            for (int64_t slice = 0; slice < step->slices; slice++, input.first_channel += input.channels) {
                input.channels =
                    (slice + 1 < step->slices ? slice_start(step, slice + 1) : step->gemm.window.group_channels) -
                    input.first_channel;
                input.points = points_of(block, piece, slice) + tile * step->slice_channels;
                step->gemm.panels.kernels->winograd_input(&input);
            }
        }
    }
}

/* Finds the taps of one slice of one piece. Parts are counted through the slices, the pieces and then the panels. */
static void find_taps(const tile_block *block, int64_t part, const float **taps) {
    const winograd_step *step = block->step;
    const hx_cpu_gemm *gemm = &step->gemm;
    const hx_window_piece *piece = &step->pieces[part / step->slices % step->tiling.pieces];
    int64_t column = part / step->slices / step->tiling.pieces % step->panels * gemm->panels.width;
    int64_t pitch = hx_cpu_panel_pitch(&gemm->panels, column);
    const int64_t first = block->group * gemm->right.strides[0] + column * gemm->panels.depth +
                          slice_start(step, part % step->slices) * pitch;
    for (int i = 0; i < HX_MOST_TILE_TAPS; i++) {
        taps[i] = piece->taps[i] < 0 ? NULL
                                     : hx_cpu_matrix_at(&gemm->panels, hx_cpu_view_floats(block->worker, &gemm->right),
                                                        first + piece->taps[i] * gemm->window.group_channels * pitch);
    }
}

/* For 16-bit weights, find_taps points at 16-bit numbers. This replaces those taps by float32 copies in scratch. */
static void widen_taps(const tile_block *block, hx_winograd_product *product) {
    const hx_cpu_panels *panels = &block->step->gemm.panels;
    const int64_t count = product->channels * product->pitch;
    float *to = (float *)block->worker->scratch + block->step->widened_offset;
    for (int i = 0; i < HX_MOST_TILE_TAPS; i++, to += count) {
        if (!product->taps[i]) continue;
        panels->kernels->widen(to, (const uint16_t *)product->taps[i], count, (hx_dtype)panels->dtype);
        product->taps[i] = to;
    }
}

static void multiply_panel(const tile_block *block, int64_t panel) {
    const winograd_step *step = block->step;
    const hx_tiling *t = &step->tiling;
    float *scratch = block->worker->scratch;
    hx_winograd_product product = {
        .is_square = t->is_square,
        .zeros = scratch,
        .tap_count = (int)(t->axes[t->outer].taps * t->axes[t->inner].taps),
        .pitch = hx_cpu_panel_pitch(&step->gemm.panels, panel * step->gemm.panels.width),
        .tiles = hx_padded_tiles(block->tiles),
        .point_stride = step->point_stride,
        .tile_stride = step->slice_channels,
        .sums = scratch + step->sums_offset,
        .sum_stride = step->sum_stride,
        .filter_points = scratch + step->filters_offset,
    };
    const int64_t parts = t->pieces * step->slices;
    find_taps(block, panel * parts, product.upcoming);
    for (int64_t part = 0; part < parts; part++) {
        int64_t slice = part % step->slices;
        memcpy(product.taps, product.upcoming, sizeof product.taps);
        find_taps(block, panel * parts + part + 1, product.upcoming);
        product.is_first = part == 0;
        product.channels = slice_start(step, slice + 1) - slice_start(step, slice);
        product.points = points_of(block, 0, part);
        if (step->gemm.panels.dtype != HX_F32) widen_taps(block, &product);
        step->gemm.panels.kernels->winograd_multiply(&product);
    }
}

/* Visits the pixels of `count` tiles that follow each other along the last axis, in runs that are as long as possible.
 * Each run is either computed by direct convolution, or given the epilogue's links. */
static void visit_pixels(const tile_block *block, const tile_place *first, int64_t count, int64_t column,
                         int64_t columns, bool convolves) {
    const winograd_step *step = block->step;
    const hx_tiled_axis *axes = step->tiling.axes, *x = &axes[2];
    const int64_t result_column = block->group * step->gemm.panels.columns + column;
    const int64_t rows = outputs_inside(step, first, 1), lines = outputs_inside(step, first, 0) * rows;
    for (const tile_place *place = first, *end = first + count; place < end;) {
        /* With a spacing of d, each d tiles interleave, and together leave no gaps. */
        int64_t taken = HX_MIN(x->spacing - place->at[2] % x->spacing, end - place), length = taken, runs = x->outputs;
        if (taken == x->spacing) taken = (end - place) / taken * taken, length = taken * runs, runs = 1;
        for (int64_t i = 0; i < lines * runs; i++) {
            int64_t line = i / runs, start = i % runs * x->spacing;
            int64_t pixels = HX_MIN(length, step->pixel_steps[1] - place->at[2] - start);
            int64_t pixel = place->pixel + line / rows * axes[0].spacing * step->pixel_steps[0] +
                            line % rows * axes[1].spacing * step->pixel_steps[1] + start;
            if (pixels <= 0) continue;
            hx_cpu_gemm_part part = {
                .batch = block->group,
                .row = pixel,
                .column = column,
                .out = hx_cpu_result_block(&step->epilogue, block->worker, pixel, result_column, pixels, columns),
                .scratch = (float *)block->worker->scratch + step->gemm_offset};
            if (convolves)
                hx_cpu_run_gemm_part(&step->gemm, block->worker, &part);
            else
                hx_cpu_finish_block(&step->epilogue, block->worker, &part.out, pixel, result_column);
        }
        place += taken;
    }
}

/* A tile with an infinity or NaN is convolved directly, so that those reach only the pixels whose windows hold them. */
static void write_panel(const tile_block *block, int64_t column) {
    const winograd_step *step = block->step;
    const hx_cpu_gemm *gemm = &step->gemm;
    const hx_tiling *t = &step->tiling;
    const int64_t result_column = block->group * gemm->panels.columns + column;
    const hx_block out = hx_cpu_result_block(&gemm->epilogue, block->worker, 0, result_column, 0, 0);
    const hx_source_block addend = hx_cpu_addend_block(&gemm->epilogue, block->worker, 0, result_column);
    hx_winograd_output tile = {
        .is_square = t->is_square,
        .line_outputs = (int)t->axes[t->inner].outputs,
        .sums = (float *)block->worker->scratch + step->sums_offset,
        .sum_stride = step->sum_stride,
        .channels = hx_cpu_panel_columns(&gemm->panels, column),
        .row_step = step->pixel_steps[t->outer] * t->axes[t->outer].spacing,
        .column_step = step->pixel_steps[t->inner] * t->axes[t->inner].spacing,
        .out_stride = out.stride,
        .addend = addend,
        .bias = hx_cpu_bias_from(&gemm->bias, block->worker, result_column),
        .bounds = gemm->epilogue.bounds,
    };
    for (const tile_place *place = block->places; place < block->places + block->tiles; place++) {
        tile.rows = outputs_inside(step, place, t->outer);
        tile.columns = outputs_inside(step, place, t->inner);
        tile.out = out.data + place->pixel * out.stride;
        tile.upcoming = place + 2 < block->places + block->tiles ? place[2].pixel - place->pixel : 0;
        if (addend.data) tile.addend.data = addend.data + place->pixel * addend.stride;
        if (!gemm->panels.kernels->winograd_output(&tile)) visit_pixels(block, place, 1, column, tile.channels, true);
        tile.sums += gemm->panels.width;
    }
}

static void run_winograd(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const winograd_step *step = state;
    const hx_tiling *t = &step->tiling;
    const hx_cpu_panels *panels = &step->gemm.panels;
    float *scratch = memset(worker->scratch, 0, step->zero_floats * sizeof(float));
    tile_block block = {step, worker, .places = (tile_place *)(scratch + step->places_offset)};
    for (int64_t at = first * step->unit_panels, count; at < end * step->unit_panels; at += count) {
        int64_t number = at / step->panels % t->blocks, first_tile = number * t->tiles / t->blocks;
        int64_t panel = at % step->panels, column = panel * panels->width;
        count = HX_MIN(step->panels - panel, end * step->unit_panels - at);
        block.group = at / step->panels / t->blocks;
        block.tiles = (number + 1) * t->tiles / t->blocks - first_tile;
        list_places(&block, first_tile);
        transform_inputs(&block);
        for (int64_t i = panel; i < panel + count; i++) {
            multiply_panel(&block, i);
            write_panel(&block, i * panels->width);
        }
        for (int64_t i = 0, in_row; i < block.tiles && step->epilogue.link_count > 0; i += in_row) {
            in_row = HX_MIN(block.tiles - i, t->axes[2].tiles - (first_tile + i) % t->axes[2].tiles);
            visit_pixels(&block, &block.places[i], in_row, column,
                         HX_MIN(count * panels->width, panels->columns - column), false);
        }
    }
}

static bool suits_winograd(const hx_cpu_planner *planner, const hx_node *node) {
    hx_cpu_gemm gemm;
    return node->op == HX_OP_CONV && hx_cpu_describe_gemm(planner, node, &gemm) && hx_cpu_suits_winograd(&gemm);
}

/* Strides get one more cache line, so that a tile's points fall in different sets of the cache. */
static size_t lay_out_scratch(winograd_step *step) {
    const hx_tiling *t = &step->tiling;
    const int64_t lanes = step->gemm.panels.kernels->lanes, width = step->gemm.panels.width;
    const int64_t channels = step->gemm.window.group_channels, tiles = HX_MAX(hx_padded_tiles(t->block_tiles), 4);
    const int64_t side = t->is_square ? HX_SQUARE_SIDE : HX_LINE_POINTS, vectors = hx_ceil_div(channels, lanes);
    const int64_t line = hx_aligned_floats(1);
    step->slices = hx_ceil_div(vectors, HX_MAX(HX_FILTER_POINT_FLOATS / side / width / lanes, 1));
    step->slice_channels = hx_ceil_div(vectors, step->slices) * lanes;
    step->point_stride = hx_aligned_floats(tiles * step->slice_channels) | line;
    step->sum_stride = hx_aligned_floats(tiles * width) | line;
    step->zero_floats = step->places_offset = hx_aligned_floats(HX_MAX(channels, step->slice_channels * width));
    step->points_offset =
        step->places_offset + hx_aligned_floats(tiles * (int64_t)(sizeof(tile_place) / sizeof(float)));
    step->sums_offset = step->points_offset + t->pieces * step->slices * t->points * step->point_stride;
    step->filters_offset = step->sums_offset + t->points * step->sum_stride;
    step->gemm_offset = step->widened_offset = step->filters_offset + HX_FILTER_POINT_FLOATS;
    if (step->gemm.panels.dtype != HX_F32)
        step->gemm_offset += hx_aligned_floats(HX_MOST_TILE_TAPS * step->slice_channels * width);
    return step->gemm_offset * sizeof(float) + hx_cpu_gemm_scratch_bytes(&step->gemm);
}

static void plan_winograd(hx_cpu_planner *planner, const hx_node *node) {
    winograd_step step;
    hx_cpu_gemm *gemm = &step.gemm;
    hx_cpu_describe_gemm(planner, node, gemm);
    const hx_tiling *t = &step.tiling;
    step.tiling = hx_best_tiling(gemm);
    gemm->panels.width = hx_winograd_panel_width(gemm->panels.kernels);
    gemm->is_packed = true;
    gemm->block_rows = HX_LINE_POINTS;
    hx_cpu_take_gemm(planner, gemm, true);
    step.epilogue = gemm->epilogue;
    gemm->epilogue.link_count = 0;

    const hx_cpu_window_axis *axes = gemm->window.axes;
    step.pieces = hx_list_pieces(planner, axes, t);
    step.pixel_steps[2] = 1;
    for (int i = 2; i > 0; i--) step.pixel_steps[i - 1] = step.pixel_steps[i] * axes[i].out_length;
    const int64_t blocks = gemm->panels.matrices * t->blocks;
    step.panels = hx_ceil_div(gemm->panels.columns, gemm->panels.width);
    step.unit_panels = blocks >= FEWEST_WHOLE_BLOCKS ? step.panels : 1;
    const size_t scratch_bytes = lay_out_scratch(&step);
    /* Each call transforms its blocks' inputs again, so a thread takes its share of a few blocks in one call. */
    HX_ADD_STEP(planner, "winograd", run_winograd, &step, .units = blocks * step.panels / step.unit_panels,
                .grain = blocks >= FEWEST_WHOLE_BLOCKS ? 1 : blocks * step.panels, .cycles = t->cycles,
                .scratch_bytes = scratch_bytes);
}

const hx_cpu_family hx_float_winograd = {hx_cpu_is_float_node, plan_winograd, suits_winograd};
