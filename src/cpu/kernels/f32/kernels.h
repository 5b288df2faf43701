/* The float32 kernels of one instruction set. A kernel knows no graph, thread or allocator, cannot fail, and touches
 * nothing outside its operands. Strides are in elements, and sizes are above zero unless a comment allows zero. */
#ifndef HX_CPU_KERNELS_F32_KERNELS_H
#define HX_CPU_KERNELS_F32_KERNELS_H

#include "cpu/kernels/f32/fourier_tables.h"
#include "reference/reference.h"

/* For accuracy, a sum of over HX_MOST_FLOAT_TERMS terms is split into partial sums of this many terms. */
#define HX_RUN_TERMS 1024

/* A matrix to read. */
typedef struct hx_source_block {
    const float *data;
    int64_t stride;
    bool repeats; /* broadcasts the first element of each row along the row */
} hx_source_block;

/* A matrix to write. Its rows and columns also give the size of the operands. */
typedef struct hx_block {
    float *data;
    int64_t stride, rows, columns;
} hx_block;

struct hx_typed_map;
struct hx_typed_rows;

typedef struct hx_bounds {
    bool apply;
    float lowest, highest;
} hx_bounds;

/* out = clamp(bias + addend + left * panel), where `out` is at most one panel wide. The addend may be `out` itself. */
typedef struct hx_product {
    hx_block out;
    int64_t depth;
    hx_source_block left, addend; /* the addend's data may be NULL */
    const int32_t *left_offsets;  /* where each of the `depth` elements lies in a row of `left`; NULL if contiguous */
    const float *panel;           /* [depth][columns, rounded up to whole vectors] */
    const float *bias;            /* or NULL */
    hx_bounds bounds;
    bool adds_last;       /* add the addend after the products: it is a large partial sum, which would swamp them */
    const void *upcoming; /* memory to prefetch, a little at a time, during this product */
    size_t upcoming_bytes;
} hx_product;

/* A product of a few rows with a matrix that is not packed. */
typedef struct hx_thin_product {
    hx_block out;
    int64_t depth;
    hx_source_block left, right;
} hx_thin_product;

/* Softmax along each row of in * scale + mask. `in` may be `out`. */
typedef struct hx_softmax_rows {
    hx_block out;
    hx_source_block in, mask; /* the mask's data may be NULL */
    float scale;
    bool takes_log;
    /* Optional, for attention. Rows are not divided by their sums; 1 / sum is stored here, or 0 for a row of -inf. */
    float *factors;
} hx_softmax_rows;

/* One block of a softmax that runs down the columns, and whose rows arrive a block at a time. Each score becomes
 * exp(score - peak), where `peaks` holds each column's largest score so far, and `sums` the sum of those powers. When a
 * peak rises, its column of `sums` and of `mixed` is scaled down to match. Columns come in whole vectors. */
typedef struct hx_running_softmax {
    hx_block scores, mixed;
    float *peaks, *sums;
} hx_running_softmax;

/* Layer norm along each row, or RMS norm if there is no bias. `in` may be `out`. */
typedef struct hx_norm_rows {
    hx_block out;
    hx_source_block in;
    const float *scale, *bias;
    float epsilon;
} hx_norm_rows;

#define HX_SOFTMAX_COLUMNS 512

/* out = (in - center) * factor + bias. Those three are given for each column, or with `is_uniform` once for all. */
typedef struct hx_standard_scores {
    hx_block out;
    hx_source_block in;
    const float *centers, *factors, *biases;
    bool is_uniform;
} hx_standard_scores;

/* `op` is SUM, AMAX or AMIN. If `centers` is given, one for each result, SUM adds up (x - center)^2, for a variance. */
typedef struct hx_reduction {
    hx_op op;
    hx_source_block in;
    int64_t rows, columns;
    const float *centers;
    float scale; /* multiplies each result */
    float *out;
} hx_reduction;

/* Defined in window.h, planar.h, winograd.h and small.h, which also describe the kernels that take them. */
typedef struct hx_window_row hx_window_row;
typedef struct hx_planar_product hx_planar_product;
typedef struct hx_spaced_copy hx_spaced_copy;
typedef struct hx_winograd_input hx_winograd_input;
typedef struct hx_winograd_product hx_winograd_product;
typedef struct hx_winograd_output hx_winograd_output;
typedef struct hx_small_products hx_small_products;

/* The transforms of a filter's gradient by Winograd: a 6x6 patch of the input to points, a 4x4 tile of the result's
 * gradient to points, and the sums of their products to 3x3 taps. */
typedef enum hx_gradient_transform { HX_PATCH_TO_POINTS, HX_TILE_TO_POINTS, HX_POINTS_TO_TAPS } hx_gradient_transform;

typedef struct hx_float_kernels {
    int lanes;
    int panel_vectors;                       /* the width, in vectors, of the widest panel that `multiply` takes */
    int tile_rows;                           /* the rows that `multiply` computes at once for such a panel */
    const struct hx_index_kernels *indexing; /* see indexing.h */
    void (*multiply)(const hx_product *product);
    void (*widen)(float *to, const uint16_t *from, int64_t count, hx_dtype dtype); /* takes only whole vectors */
    /* Multiplies one contiguous row by any number of panels of the greatest width, at a depth of at most
     * HX_MOST_FLOAT_TERMS. The panels are float32, float16 or bfloat16. */
    void (*multiply_lone_row)(const hx_product *product, const uint16_t *panels, hx_dtype dtype);
    void (*multiply_by_rows)(const hx_thin_product *product);    /* out = left * right transposed */
    void (*multiply_by_columns)(const hx_thin_product *product); /* out = left * right */
    /* The length of the row after dropping the trailing elements that are at most `bound`. */
    int64_t (*trim_below)(const float *row, int64_t count, float bound);

    /* Pointwise ops; hx_has_map says which. `out` may be the same memory as an operand, unless that operand repeats. */
    void (*map_unary)(hx_op op, const hx_attr *attr, const hx_block *out, const hx_source_block *x);
    void (*map_binary)(hx_op op, const hx_block *out, const hx_source_block *x, const hx_source_block *y);

    /* out = x * cos + turned * sin, where `turned` is each row's second half, negated, and then its first half. */
    void (*rotate)(const hx_block *out, const hx_source_block *x, const hx_source_block *cos,
                   const hx_source_block *sin);

    /* For any dtype: see typed.h. */
    void (*map_typed)(const struct hx_typed_map *map);
    void (*reduce_typed_rows)(const struct hx_typed_rows *rows);

    /* Both move any four-byte elements, not only floats. If in->data is NULL, `copy` writes zeros. */
    void (*copy)(const hx_block *out, const hx_source_block *in);
    void (*transpose)(const hx_block *out, const hx_source_block *in);

    void (*window_row)(const hx_window_row *row);
    void (*softmax)(const hx_softmax_rows *rows);
    void (*softmax_down)(const hx_running_softmax *block);
    /* Softmax down each of up to HX_SOFTMAX_COLUMNS columns. `in` may be `out`. */
    void (*softmax_columns)(const hx_block *out, const hx_source_block *in, bool takes_log);
    void (*normalize)(const hx_norm_rows *rows);
    void (*standardize)(const hx_standard_scores *scores);
    void (*reduce_rows)(const hx_reduction *reduction); /* one result for each row */
    void (*sum_columns)(const hx_reduction *sum);       /* one SUM for each column, whose terms are added one by one */
    void (*fourier)(const hx_fourier_rows *rows);

    void (*multiply_small)(const hx_small_products *products);
    void (*multiply_planes)(const hx_planar_product *product);
    void (*copy_spaced)(const hx_spaced_copy *copy);
    void (*winograd_input)(const hx_winograd_input *input);
    void (*winograd_multiply)(const hx_winograd_product *product);
    /* Returns false, and writes nothing, if a point is infinite or NaN, which the transforms spread over the tile. */
    bool (*winograd_output)(const hx_winograd_output *output);

    /* Adds the sum of x * y down each column to sums->data, which is one row. */
    void (*sum_products)(const hx_block *sums, const hx_source_block *x, const hx_source_block *y);
    /* Where x equals `maxima`, moves `pending` into `out`, by adding. x has out's stride, and maxima has its own. */
    void (*route_maxima)(const hx_block *out, const float *x, const hx_source_block *maxima, float *pending);
    /* Reads from[i] + offset for each element of the square, and writes a row of `out` for each of the result's.
     * Columns come in whole vectors. False if a tap is infinite or NaN. */
    bool (*transform_gradient)(hx_gradient_transform kind, const hx_block *out, const float *const *from,
                               int64_t offset);
    /* out = levels * scale, where the scale changes after `first_run` elements, and then after each `run`. */
    void (*scale_levels)(float *out, const int8_t *levels, int64_t count, const float *scales, int64_t first_run,
                         int64_t run);
} hx_float_kernels;

extern const hx_float_kernels hx_float_kernels_portable, hx_float_kernels_avx2, hx_float_kernels_avx512,
    hx_float_kernels_neon;

/* X(op, its formula in x and y). */
#define HX_UNARY_MAPS(X)                                             \
    X(ABS, hx_abs(x))                                                \
    X(FLOOR, hx_floor(x))                                            \
    X(ROUND, hx_round(x))                                            \
    X(SQRT, hx_sqrt(x))                                              \
    X(RSQRT, 1 / hx_sqrt(x))                                         \
    X(EXP, hx_exp(x))                                                \
    X(EXPM1, hx_expm1(x))                                            \
    X(LOG, hx_ln(x))                                                 \
    X(LOG1P, hx_log1p(x))                                            \
    X(SIN, hx_sin_or_cos(x, false))                                  \
    X(COS, hx_sin_or_cos(x, true))                                   \
    X(ATAN, hx_atan2(x, hx_splat(1)))                                \
    X(ERF, hx_erf(x))                                                \
    X(TANH, hx_tanh(x))                                              \
    X(SIGMOID, hx_gated(hx_splat(1), x))                             \
    X(SILU, hx_gated(x, x))                                          \
    X(HARDSWISH, hx_hardswish(x))                                    \
    X(GELU, attr.gelu.approximate ? hx_gelu_by_tanh(x) : hx_gelu(x)) \
    X(CLAMP, hx_limit(x, hx_splat(attr.clamp.lowest), hx_splat(attr.clamp.highest)))

#define HX_BINARY_MAPS(X)      \
    X(ADD, x + y)              \
    X(SUB, x - y)              \
    X(MUL, x *y)               \
    X(DIV, x / y)              \
    X(REM, hx_remainder(x, y)) \
    X(POW, hx_pow(x, y))       \
    X(ATAN2, hx_atan2(x, y))   \
    X(MIN, hx_minimum(x, y))   \
    X(MAX, hx_maximum(x, y))   \
    X(PRELU, hx_select(hx_less(hx_zeros(), x), x, x *y))

#define HX_MAP_AS_CASE(name, formula) case HX_OP_##name:

static inline bool hx_has_map(hx_op op) {
    switch (op) {
        HX_UNARY_MAPS(HX_MAP_AS_CASE)
        HX_BINARY_MAPS(HX_MAP_AS_CASE)
        return true;
    default: return false;
    }
}

#endif
