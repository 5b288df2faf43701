/* The matrix product. One inlined function keeps a tile of sums in registers, and is instantiated for each tile size.
 * Rows are divided into tiles of nearly equal height, because a short leftover tile would run at half speed. */
#include "cpu/kernels/f32/internal.h"

#define KEEP_ROLLED _Pragma("GCC unroll 1")

typedef hx_floats tile_sums[HX_NARROW_TILE_ROWS][HX_PANEL_VECTORS];

/* A run of tiles of one height. */
typedef struct tile_run {
    int64_t first_row, count;
    uintptr_t upcoming;
    size_t upcoming_step; /* bytes by which the prefetch address advances in each iteration */
} tile_run;

/* Only a tile's last vector can be partial. */
HX_INLINE int64_t lanes_in(int vector, int vectors, int64_t columns) {
    return vector < vectors - 1 ? HX_LANES : columns - vector * HX_LANES;
}

HX_INLINE void start_sums(tile_sums sums, const hx_product *p, int rows, int vectors) {
    HX_UNROLL for (int v = 0; v < vectors; v++) {
        int64_t lanes = lanes_in(v, vectors, p->out.columns);
        hx_floats bias = p->bias ? hx_load_up_to(p->bias + v * HX_LANES, lanes) : hx_zeros();
        HX_UNROLL for (int r = 0; r < rows; r++) sums[r][v] = bias;
    }
}

/* A partial last vector goes through `edge` in a plain loop. Unrolling that for every tile would double the code. */
HX_INLINE void add_addend(tile_sums sums, const hx_product *p, int64_t row, int rows, int vectors) {
    const float *addend = p->addend.data + row * p->addend.stride, *last = addend + (vectors - 1) * HX_LANES;
    const int64_t stride = p->addend.stride, lanes = lanes_in(vectors - 1, vectors, p->out.columns);
    int64_t last_stride = stride;
    float edge[HX_NARROW_TILE_ROWS * HX_LANES];
    if (lanes < HX_LANES) {
        KEEP_ROLLED for (int r = 0; r < rows; r++)
            hx_store(edge + r * HX_LANES, hx_load_part(last + r * stride, (int)lanes));
        last = edge;
        last_stride = HX_LANES;
    }
    HX_UNROLL for (int r = 0; r < rows; r++) {
        HX_UNROLL for (int v = 0; v < vectors - 1; v++) sums[r][v] += hx_load(addend + r * stride + v * HX_LANES);
        sums[r][vectors - 1] += hx_load(last + r * last_stride);
    }
}

HX_INLINE void store_sums(tile_sums sums, const hx_product *p, int64_t row, int rows, int vectors) {
    if (p->bounds.apply) {
        HX_UNROLL for (int r = 0; r < rows; r++) {
            HX_UNROLL for (int v = 0; v < vectors; v++) sums[r][v] = hx_within(sums[r][v], p->bounds);
        }
    }
    float *to = p->out.data + row * p->out.stride, *last = to + (vectors - 1) * HX_LANES;
    const int64_t stride = p->out.stride, lanes = lanes_in(vectors - 1, vectors, p->out.columns);
    float edge[HX_NARROW_TILE_ROWS * HX_LANES];
    float *whole = lanes < HX_LANES ? edge : last;
    const int64_t whole_stride = lanes < HX_LANES ? HX_LANES : stride;
    HX_UNROLL for (int r = 0; r < rows; r++) {
        HX_UNROLL for (int v = 0; v < vectors - 1; v++) hx_store(to + r * stride + v * HX_LANES, sums[r][v]);
        hx_store(whole + r * whole_stride, sums[r][vectors - 1]);
    }
    if (lanes >= HX_LANES) return;
    KEEP_ROLLED for (int r = 0; r < rows; r++)
        hx_store_part(last + r * stride, hx_load(edge + r * HX_LANES), (int)lanes);
}

HX_INLINE void add_step(tile_sums sums, const float *left, int64_t stride, const float *panel, int rows, int vectors) {
    hx_floats weights[HX_PANEL_VECTORS];
    HX_UNROLL for (int v = 0; v < vectors; v++) weights[v] = hx_load(panel + v * HX_LANES);
    HX_UNROLL for (int r = 0; r < rows; r++) {
        hx_floats x = hx_splat(left[r * stride]);
        HX_UNROLL for (int v = 0; v < vectors; v++) sums[r][v] = hx_fma(x, weights[v], sums[r][v]);
    }
}

HX_INLINE void multiply_tiles(const hx_product *p, tile_run *run, int rows, int vectors) {
    uintptr_t upcoming = run->upcoming;
    const size_t upcoming_step = run->upcoming_step;
    for (int64_t row = run->first_row, end = row + run->count * rows; row < end; row += rows) {
        tile_sums sums;
        start_sums(sums, p, rows, vectors);
        if (p->addend.data && !p->adds_last) add_addend(sums, p, row, rows, vectors);
        const int64_t stride = p->left.stride;
        const float *left = p->left.data + row * stride, *panel = p->panel;
        const float *panel_end = panel + p->depth * vectors * HX_LANES;
        if (p->left_offsets) {
            for (const int32_t *offset = p->left_offsets; panel < panel_end; panel += vectors * HX_LANES) {
                const float *column = left + *offset++;
                HX_HOLD_NUMBER(column);
                add_step(sums, column, stride, panel, rows, vectors);
            }
        } else {
            for (; panel < panel_end; panel += vectors * HX_LANES, upcoming += upcoming_step) {
                hx_prefetch(upcoming);
                add_step(sums, left++, stride, panel, rows, vectors);
            }
        }
        if (p->adds_last) add_addend(sums, p, row, rows, vectors);
        store_sums(sums, p, row, rows, vectors);
    }
    run->upcoming = upcoming;
    run->first_row += run->count * rows;
}

typedef void tiles_fn(const hx_product *p, tile_run *run);

#define WIDE_TILES(X, vectors) X(1, vectors) X(2, vectors) X(3, vectors) X(4, vectors) X(5, vectors) X(6, vectors)
#define NARROW_TILES(X, vectors) WIDE_TILES(X, vectors) X(7, vectors) X(8, vectors)
/* A tile of up to MOST_NARROW_VECTORS vectors may be taller. With 4 lanes, few panels are that narrow. */
#if HX_PANEL_VECTORS == 4 && HX_LANES > 4
#define MOST_NARROW_VECTORS 3
#define ALL_TILES(X) NARROW_TILES(X, 1) NARROW_TILES(X, 2) NARROW_TILES(X, 3) WIDE_TILES(X, 4)
#elif HX_PANEL_VECTORS == 4
#define MOST_NARROW_VECTORS 1
#define ALL_TILES(X) NARROW_TILES(X, 1) WIDE_TILES(X, 2) WIDE_TILES(X, 3) WIDE_TILES(X, 4)
#else
#define MOST_NARROW_VECTORS 1
#define ALL_TILES(X) NARROW_TILES(X, 1) WIDE_TILES(X, 2)
#endif

#define DEFINE_TILES(rows, vectors)                                               \
    static void multiply_##rows##x##vectors(const hx_product *p, tile_run *run) { \
        multiply_tiles(p, run, rows, vectors);                                    \
    }
#define LIST_TILES(rows, vectors) [vectors - 1][rows - 1] = multiply_##rows##x##vectors,

ALL_TILES(DEFINE_TILES)

static tiles_fn *const tile_functions[HX_PANEL_VECTORS][HX_NARROW_TILE_ROWS] = {ALL_TILES(LIST_TILES)};

static void multiply_run(const hx_product *product) {
    int64_t vectors = hx_ceil_div(product->out.columns, HX_LANES), rows = product->out.rows;
    int64_t tiles =
        vectors > MOST_NARROW_VECTORS ? hx_ceil_div(rows, HX_TILE_ROWS) : hx_ceil_div(rows, HX_NARROW_TILE_ROWS);
    int64_t height = rows / tiles, taller = rows % tiles;
    tile_run run = {.upcoming = (uintptr_t)product->panel};
    if (product->upcoming_bytes) {
        run.upcoming = (uintptr_t)product->upcoming;
        run.upcoming_step = (size_t)HX_MIN(hx_ceil_div(product->upcoming_bytes, tiles * product->depth), HX_CACHE_LINE);
    }
    if (taller) {
        run.count = taller;
        tile_functions[vectors - 1][height](product, &run);
    }
    run.count = tiles - taller;
    tile_functions[vectors - 1][height - 1](product, &run);
}

void HX_ENTRY(multiply)(const hx_product *product) {
    if (product->depth <= HX_MOST_FLOAT_TERMS) {
        multiply_run(product);
        return;
    }
    hx_product run = *product;
    for (int64_t done = 0; done < product->depth; done += HX_RUN_TERMS) {
        run.depth = HX_MIN(HX_RUN_TERMS, product->depth - done);
        run.panel = product->panel + done * (int64_t)hx_round_up(run.out.columns, HX_LANES);
        if (product->left_offsets)
            run.left_offsets = product->left_offsets + done;
        else
            run.left.data = product->left.data + done;
        bool is_last = done + run.depth == product->depth;
        run.bounds.apply = product->bounds.apply && is_last;
        run.upcoming_bytes = is_last ? product->upcoming_bytes : 0;
        multiply_run(&run);
        run.bias = NULL;
        run.addend = (hx_source_block){run.out.data, run.out.stride};
        run.adds_last = true;
    }
}
