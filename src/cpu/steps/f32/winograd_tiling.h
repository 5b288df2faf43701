/* Chooses how to cut a convolution into Winograd's tiles, and estimates the cost. winograd.c explains the terms. */
#ifndef HX_CPU_STEPS_F32_WINOGRAD_TILING_H
#define HX_CPU_STEPS_F32_WINOGRAD_TILING_H

#include "cpu/kernels/f32/winograd.h"
#include "cpu/steps/f32/gemm.h"

/* How tiles cover one axis. An axis that is not transformed has 1 for all of taps, outputs and spacing. */
typedef struct hx_tiled_axis {
    int64_t taps, outputs; /* of one piece and one tile */
    int64_t spacing;       /* between a tile's outputs */
    int64_t tiles;
} hx_tiled_axis;

typedef struct hx_tiling {
    hx_tiled_axis axes[HX_MAX_SPATIAL];
    int outer, inner; /* the axes along a tile's columns and rows; for a line, `outer` is not transformed */
    bool is_square;
    int64_t points, pieces, tiles, blocks, block_tiles;
    double cycles;
} hx_tiling;

typedef struct hx_window_piece {
    int64_t first_tap[HX_MAX_SPATIAL];
    int64_t taps[HX_MOST_TILE_TAPS]; /* positions in the whole window, or -1 beyond it */
} hx_window_piece;

/* The cheapest tiling. Its cycles are infinite if Winograd cannot compute the product. */
hx_tiling hx_best_tiling(const hx_cpu_gemm *gemm);
bool hx_cpu_suits_winograd(const hx_cpu_gemm *gemm);
/* The tiling's pieces, in the plan's memory. NULL when out of memory. */
const hx_window_piece *hx_list_pieces(hx_cpu_planner *planner, const hx_cpu_window_axis *axes, const hx_tiling *t);

/* The kernel cannot take every number of tiles. The extra ones repeat the last. */
static inline int64_t hx_padded_tiles(int64_t tiles) { return tiles == 7 ? 8 : HX_MAX(tiles, HX_FEWEST_TILES); }

static inline int64_t hx_winograd_panel_width(const hx_float_kernels *kernels) {
    return HX_WINOGRAD_VECTORS(kernels->lanes, kernels->panel_vectors) * kernels->lanes;
}

#endif
