/* The kernels that move, pick, blend and order elements. They follow the rules in kernels.h, and an output never
 * overlaps an input. */
#ifndef HX_CPU_KERNELS_F32_INDEXING_H
#define HX_CPU_KERNELS_F32_INDEXING_H

#include "cpu/kernels/f32/kernels.h"

/* A copy of a matrix whose elements have `size` bytes. Each side has a step between rows, then one between columns. */
typedef struct hx_matrix_copy {
    char *to;
    const char *from;
    int64_t rows, columns, size;
    int64_t to_steps[2], from_steps[2];
} hx_matrix_copy;

/* `count` runs of `bytes` each. Run i goes from place sources[i] to place targets[i]; a NULL list means place i. */
typedef struct hx_runs {
    char *to;
    const char *from;
    int64_t to_stride, from_stride; /* bytes between places */
    const int32_t *targets, *sources;
    int64_t count, bytes;
    const float *scales; /* for `combine` only, and optional: a factor for each run */
} hx_runs;

/* Result i is a sum over `taps` terms, each a weight times the input at a position. A negative position adds nothing.
 * Each table has a step between results, then one between taps. */
typedef struct hx_tap_table {
    const int32_t *positions;
    const float *weights;
    int64_t taps;
    int64_t position_steps[2], weight_steps[2];
} hx_tap_table;

/* `grid_taps` takes at most this many points, and its tables have this step between taps. */
#define HX_GRID_POINTS 64

typedef struct hx_grid_points {
    const hx_attr *attr;
    int axes;
    const int64_t *lengths; /* of the image's axes: each below 2^24, with fewer than 2^31 pixels in all */
    const float *grid;
    int64_t count, point_step, axis_step;
    int32_t *positions;
    float *weights;
} hx_grid_points;

/* Arrays of sort keys, and of boxes, have room for a multiple of this many entries, so kernels take whole vectors. */
#define HX_KEY_BLOCK 16

/* Boxes as five arrays, `stride` apart: left, top, right, bottom and area. */
typedef struct hx_box_planes {
    float *data;
    int64_t stride, count;
} hx_box_planes;

typedef struct hx_index_kernels {
    void (*copy_matrix)(const hx_matrix_copy *copy);
    void (*move_runs)(const hx_runs *runs);
    /* Like move_runs for runs of at least a vector of floats, but with an hx_combine other than SET. */
    void (*combine_runs)(const hx_runs *runs, int combine);
    /* Converts int64 or int32 indices, and adds `length` to negative ones. False unless lowest <= each < length. */
    bool (*narrow_indices)(int32_t *to, const void *from, bool is_wide, int64_t count, int32_t lowest, int32_t length);

    /* Each row of `out` is a result, and positions are rows of `in`. */
    void (*blend_rows)(const hx_block *out, const hx_source_block *in, const hx_tap_table *table);
    /* Each column of `out` is a result, and positions are columns of `in`, which are `step` apart. The table has a step
     * of 1 between results, and up to HX_KEY_BLOCK entries past its end may be read. */
    void (*blend_columns)(const hx_block *out, const hx_source_block *in, int32_t step, const hx_tap_table *table);
    void (*grid_taps)(const hx_grid_points *points);
    bool (*is_finite)(const float *data, int64_t count);

    /* Makes keys that order as TOPK orders the floats, ascending, and XORs them with `flip`. `to` may be `from`. */
    void (*float_keys)(int32_t *to, const float *from, int64_t count, int32_t flip);
    /* least[g] is the least of keys g, g + groups, g + 2 * groups... Both counts are multiples of HX_KEY_BLOCK. */
    void (*least_keys)(int32_t *least, int64_t groups, const int32_t *keys, int64_t count);
    /* Lists the positions of the keys below `bound`, and of at least the first `ties` that equal it. Returns their
     * number. `count` is a multiple of HX_KEY_BLOCK, and up to that many entries past the result are written. */
    int64_t (*keys_up_to)(int32_t *positions, const int32_t *keys, int64_t count, int32_t bound, int64_t ties);
    /* A stable sort in quadratic time: order[r] is the position of the key of rank r. */
    void (*rank_keys)(int32_t *order, const int32_t *keys, int64_t count);
    /* Whether the IoU of `box`, which has five floats, with any of `kept` is above the threshold. */
    bool (*overlaps_any)(const hx_box_planes *kept, const float *box, float threshold);
} hx_index_kernels;

#endif
