#include "cpu/steps/f32/winograd_tiling.h"

#include <math.h>

/* Tuned on Zen 3. A block holds as many tiles as fit CACHED_FLOATS, within the other limits. */
#define CACHED_FLOATS (72 * 1024)
#define FEWEST_BLOCK_TILES 60
#define MOST_BLOCK_TILES 96
#define MOST_BLOCK_FLOATS (640 * 1024)

/* Square tiles if `outer_taps` is above 1. */
static hx_tiling tile_window(const hx_cpu_gemm *gemm, int outer, int64_t outer_taps, int inner, int64_t inner_taps) {
    const hx_cpu_window *window = &gemm->window;
    hx_tiling t = {.outer = outer, .inner = inner, .is_square = outer_taps > 1, .pieces = 1, .tiles = window->images};
    t.points = t.is_square ? HX_MOST_POINTS : HX_LINE_POINTS;
    int64_t products = 1; /* for a tile and a pair of channels; a piece that lacks its last tap skips a point */
    for (int i = 0; i < HX_MAX_SPATIAL; i++) {
        const hx_cpu_window_axis *axis = &window->axes[i];
        int64_t taps = i == inner ? inner_taps : i == outer ? outer_taps : 1;
        int64_t outputs = taps == 1 ? 1 : (t.is_square ? HX_SQUARE_SIDE : HX_LINE_POINTS) + 1 - taps;
        int64_t spacing = taps == 1 ? 1 : axis->dilation, span = outputs * spacing, reach = taps * axis->stride;
        t.axes[i] = (hx_tiled_axis){taps, outputs, spacing,
                                    axis->out_length / span * spacing + HX_MIN(axis->out_length % span, spacing)};
        t.tiles *= t.axes[i].tiles;
        const int64_t whole = axis->kernel / reach * axis->stride, rest = axis->kernel % reach;
        const int64_t pieces = whole + HX_MIN(rest, axis->stride),
                      short_pieces = pieces - whole - HX_MAX(rest - reach + axis->stride, 0);
        t.pieces *= pieces;
        products *= pieces * (taps + outputs - 1) - short_pieces;
    }
    const int64_t lanes = gemm->panels.kernels->lanes, depth = t.pieces * window->group_channels;
    int64_t most = HX_MIN(HX_MAX(CACHED_FLOATS / (t.points * depth), FEWEST_BLOCK_TILES), MOST_BLOCK_TILES);
    most = HX_MAX(HX_MIN(most, MOST_BLOCK_FLOATS / (t.points * depth)), 2 * HX_MOST_TILES);
    t.blocks = hx_ceil_div(t.tiles, most + most / 8);
    t.block_tiles = hx_ceil_div(t.tiles, t.blocks);

    /* Cycles for each point and vector, on Zen 3. */
    const double for_input = 4, for_pixel = 4, for_filter = 1.7, for_product = 0.55, for_output = 4.5;
    const double tiles = (double)hx_padded_tiles(t.block_tiles);
    const double inputs =
        (double)t.pieces * ((double)hx_ceil_div(window->group_channels, lanes) * for_input + for_pixel);
    const double outputs =
        (double)hx_round_up(gemm->panels.columns, hx_winograd_panel_width(gemm->panels.kernels)) / (double)lanes;
    const double multiplying = (double)(products * window->group_channels) * (for_filter + tiles * for_product);
    t.cycles = (double)(gemm->panels.matrices * t.blocks) *
               ((double)t.points * tiles * (inputs + outputs * for_output) + outputs * multiplying);
    if (depth > HX_MOST_FLOAT_TERMS) t.cycles = INFINITY;
    return t;
}

hx_tiling hx_best_tiling(const hx_cpu_gemm *gemm) {
    hx_tiling best = {.cycles = INFINITY};
    if (gemm->left_kind != HX_LEFT_PATCHES) return best;
    if (gemm->window.group_channels < gemm->panels.kernels->lanes) return best;
    const hx_cpu_window_axis *axes = gemm->window.axes;
    for (int inner = HX_MAX_SPATIAL - 1; inner >= 0; inner--) {
        const int64_t most_taps = HX_MIN(hx_ceil_div(axes[inner].kernel, axes[inner].stride), HX_MOST_LINE_TAPS);
        /* Tiles for two taps would lose too many bits. They take a tile for three, and skip its point at infinity. */
        for (int64_t taps = 3; most_taps > 1 && taps <= HX_MAX(most_taps, 3); taps++) {
            hx_tiling line = tile_window(gemm, inner == 0, 1, inner, taps);
            if (line.cycles < best.cycles) best = line;
        }
        for (int outer = 0; outer < inner && most_taps > 1; outer++) {
            hx_tiling square = tile_window(gemm, outer, HX_SQUARE_TAPS, inner, HX_SQUARE_TAPS);
            if (square.cycles < best.cycles) best = square;
        }
    }
    return best;
}

bool hx_cpu_suits_winograd(const hx_cpu_gemm *gemm) { return hx_best_tiling(gemm).cycles < hx_cpu_gemm_cycles(gemm); }

static bool starts_piece(const hx_cpu_window_axis *axis, int64_t piece_taps, int64_t tap) {
    return tap / axis->stride % piece_taps == 0;
}

const hx_window_piece *hx_list_pieces(hx_cpu_planner *planner, const hx_cpu_window_axis *axes, const hx_tiling *t) {
    hx_window_piece *pieces = hx_cpu_plan_memory(planner, t->pieces, sizeof *pieces), *piece = pieces;
    const int64_t steps[] = {axes[1].kernel * axes[2].kernel, axes[2].kernel, 1}, across = t->axes[t->inner].taps;
    for (int64_t tap = 0; pieces && piece < pieces + t->pieces; tap++) {
        bool starts = true;
        for (int i = 0; i < HX_MAX_SPATIAL; i++) {
            piece->first_tap[i] = tap / steps[i] % axes[i].kernel;
            starts &= starts_piece(&axes[i], t->axes[i].taps, piece->first_tap[i]);
        }
        for (int i = 0; i < HX_MOST_TILE_TAPS; i++) {
            int64_t y = i / across * axes[t->outer].stride, x = i % across * axes[t->inner].stride;
            bool is_inside = i / across < t->axes[t->outer].taps &&
                             piece->first_tap[t->outer] + y < axes[t->outer].kernel &&
                             piece->first_tap[t->inner] + x < axes[t->inner].kernel;
            piece->taps[i] = is_inside ? tap + y * steps[t->outer] + x * steps[t->inner] : -1;
        }
        piece += starts;
    }
    return pieces;
}
