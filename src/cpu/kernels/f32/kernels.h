/* The float32 kernels of one instruction set. A kernel knows no graph, thread or allocator, cannot fail, and touches
 * nothing outside its operands. Strides are in elements, and no size is zero unless that is said. */
#ifndef HX_CPU_KERNELS_F32_KERNELS_H
#define HX_CPU_KERNELS_F32_KERNELS_H

#include "cpu/kernels/f32/fourier.h"
#include "reference/reference.h"

/* A sum of more than HX_MOST_FLOAT_TERMS is made in runs of this many, which are then added up. */
#define HX_RUN_TERMS 1024

/* A matrix to read. */
typedef struct hx_source_block {
    const float *data;
    int64_t stride;
    bool repeats; /* for maps: each row is one element, repeated */
} hx_source_block;

/* A matrix to write, and the size of the work. */
typedef struct hx_block {
    float *data;
    int64_t stride, rows, columns;
} hx_block;

/* Booleans, one to a byte. */
typedef struct hx_flag_block {
    uint8_t *data;
    int64_t stride;
    bool repeats;
} hx_flag_block;

typedef struct hx_bounds {
    bool apply;
    float lowest, highest;
} hx_bounds;

/* out = bounds(bias + addend + left * panel), for at most one panel's columns. The addend may be `out` itself. */
typedef struct hx_product {
    hx_block out;
    int64_t depth;
    hx_source_block left, addend; /* the addend's data may be NULL */
    const int32_t *left_offsets;  /* of each step of depth within a row of `left`; NULL if they are contiguous */
    const float *panel;           /* [depth][columns, rounded up to whole vectors] */
    const float *bias;            /* or NULL */
    hx_bounds bounds;
    bool adds_last;       /* the addend is a long sum so far, whose size would round each term that was added to it */
    const void *upcoming; /* memory to draw into the cache meanwhile, at an even pace */
    size_t upcoming_bytes;
} hx_product;

/* A product of a few rows with a matrix that is not packed. */
typedef struct hx_thin_product {
    hx_block out;
    int64_t depth;
    hx_source_block left, right;
} hx_thin_product;

typedef enum hx_window_op { HX_WINDOW_CONVOLVE, HX_WINDOW_MAX, HX_WINDOW_SUM } hx_window_op;

/* One row of a depthwise convolution or a pool. A block's rows are pixels, and its columns channels. */
typedef struct hx_window_row {
    hx_window_op op;
    hx_block out;
    const float *const *lines;                    /* the input rows under the window, without those in the padding */
    int64_t line_count;                           /* may be 0 */
    int64_t offset, width, pixel_stride;          /* of the pixels in each line */
    int64_t kernel, stride, dilation, pad_before; /* along the row */
    const float *weights;                         /* [line][kernel][channels] */
    const float *bias;                            /* or NULL */
    hx_bounds bounds;
} hx_window_row;

/* Softmax along each row of in * scale + mask. `in` may be `out`. */
typedef struct hx_softmax_rows {
    hx_block out;
    hx_source_block in, mask; /* the mask's data may be NULL */
    float scale;
    bool takes_log;
    /* For attention, or NULL. Each row is left undivided, and this gets its factor. One that is all -inf gives zeros.
     */
    float *factors;
} hx_softmax_rows;

/* Layer norm along each row, or RMS norm if there is no bias. `in` may be `out`. */
typedef struct hx_norm_rows {
    hx_block out;
    hx_source_block in;
    const float *scale, *bias;
    float epsilon;
} hx_norm_rows;

/* SUM, AMAX or AMIN. With `centers`, a column's SUM is of its squared distances from its center. */
typedef struct hx_reduction {
    hx_op op;
    hx_source_block in;
    int64_t rows, columns;
    const float *centers;
    float scale; /* of each result */
    float *out;
} hx_reduction;

/* Winograd's F(4x4, 3x3) turns a 6x6 patch, or a 3x3 filter, into 36 points. Tiles are multiplied in groups. A group's
 * points lie as [36][tile][lane], for each vector of channels in turn. */
#define HX_WINOGRAD_TILE 4
#define HX_WINOGRAD_PATCH 6
#define HX_WINOGRAD_POINTS 36
#define HX_WINOGRAD_TAPS 9
#define HX_WINOGRAD_GROUP 4

typedef struct hx_winograd_input {
    const float *pixels[HX_WINOGRAD_POINTS]; /* the patch, row by row */
    int64_t channels;
    float *points; /* this tile's first, in its group */
} hx_winograd_input;

/* Sums a group's points times the filters' over all input channels, for one vector of output channels. */
typedef struct hx_winograd_product {
    const float *points;
    const float *filters; /* [channel][tap][lane], not transformed */
    int64_t channels;
    float *sums;
    const void *upcoming; /* as in hx_product */
    size_t upcoming_bytes;
} hx_winograd_product;

/* out = bounds(bias + addend + the tile), for its first `height` by `width` pixels and at most a vector of channels. */
typedef struct hx_winograd_output {
    const float *sums; /* this tile's first, in its group */
    int64_t channels, height, width;
    float *out;
    const float *addend, *bias;        /* either may be NULL */
    int64_t out_stride, addend_stride; /* between pixels */
    int64_t image_width;
    hx_bounds bounds;
} hx_winograd_output;

typedef struct hx_float_kernels {
    int lanes;
    int panel_vectors; /* a product's widest panel */
    int tile_rows;     /* and how many rows it then takes at once */
    void (*multiply)(const hx_product *product);
    void (*multiply_by_rows)(const hx_thin_product *product);    /* out = left * right transposed */
    void (*multiply_by_columns)(const hx_thin_product *product); /* out = left * right */
    /* How much of a row remains without the numbers at its end that are at most `bound`. */
    int64_t (*trim_below)(const float *row, int64_t count, float bound);

    /* In both, `out` may be an operand that does not repeat. hx_has_map says which ops they take. */
    void (*map_unary)(hx_op op, const hx_attr *attr, const hx_block *out, const hx_source_block *x);
    void (*map_binary)(hx_op op, const hx_block *out, const hx_source_block *x, const hx_source_block *y);

    /* LT, LE or EQ, into as many flags as `size` has elements. */
    void (*compare)(hx_op op, const hx_block *size, const hx_flag_block *out, const hx_source_block *x,
                    const hx_source_block *y);
    void (*choose)(const hx_block *out, const hx_flag_block *flags, const hx_source_block *if_set,
                   const hx_source_block *if_clear);
    /* Row i of `out` is the sum of the rows of `in` that taps[i] weighs. */
    void (*blend)(const hx_block *out, const hx_source_block *in, const hx_taps *taps);

    /* These two move any four-byte elements. To `copy`, NULL data means zeros. */
    void (*copy)(const hx_block *out, const hx_source_block *in);
    void (*transpose)(const hx_block *out, const hx_source_block *in);

    void (*window_row)(const hx_window_row *row);
    void (*softmax)(const hx_softmax_rows *rows);
    void (*normalize)(const hx_norm_rows *rows);
    void (*reduce_rows)(const hx_reduction *reduction);    /* one result for each row */
    void (*reduce_columns)(const hx_reduction *reduction); /* one for each column */
    void (*fourier)(const hx_fourier_rows *rows);

    void (*winograd_input)(const hx_winograd_input *input);
    void (*winograd_multiply)(const hx_winograd_product *product);
    /* False, with nothing written, if any point is infinite or NaN: the transforms have then smeared it. */
    bool (*winograd_output)(const hx_winograd_output *output);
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
    X(ERF, hx_erf(x))                                                \
    X(TANH, hx_tanh(x))                                              \
    X(SIGMOID, hx_gated(hx_splat(1), x))                             \
    X(SILU, hx_gated(x, x))                                          \
    X(HARDSWISH, hx_hardswish(x))                                    \
    X(GELU, attr.gelu.approximate ? hx_gelu_by_tanh(x) : hx_gelu(x)) \
    X(CLAMP, hx_limit(x, hx_splat(attr.clamp.lowest), hx_splat(attr.clamp.highest)))

#define HX_BINARY_MAPS(X)    \
    X(ADD, x + y)            \
    X(SUB, x - y)            \
    X(MUL, x *y)             \
    X(DIV, x / y)            \
    X(MIN, hx_minimum(x, y)) \
    X(MAX, hx_maximum(x, y)) \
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
