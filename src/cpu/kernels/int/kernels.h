/* The integer kernels of one instruction set. A kernel knows no graph, thread or allocator, cannot fail, and touches
 * nothing outside its operands, unless its description says so. Strides are in bytes.
 *
 * Sums of products are exact, in int32. A kernel requantizes a sum as round(sum * scale + bias), saturated, so the bias
 * includes the result's zero point. The caller must ensure that sum * scale + bias fits an int32. */
#ifndef HX_CPU_KERNELS_INT_KERNELS_H
#define HX_CPU_KERNELS_INT_KERNELS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "ir/rounding.h"

enum {
    HX_INTEGER_TILE_ROWS = 6,
    HX_INTEGER_STEP = 8,          /* a product advances by this much depth at a time, and depths are padded to it */
    HX_INTEGER_MAX_DEPTH = 32768, /* so that depth * 255 * 255 fits an int32 */
    HX_NIBBLE_GAIN = 16,          /* a 4-bit weight is used as the top half of a byte, so it is 16 times too large */
    HX_LONE_RUN = 32,             /* a single-row product, as in decoding, advances by this much depth at a time */
    HX_BLOCK = 32,                /* a float row is rounded in blocks of this many values */
    HX_BLOCK_TILE_ROWS = 4,       /* such rows are multiplied this many at a time, unless there is only one */
    HX_STACKED_ROWS = 4,          /* a depthwise convolution multiplies this many kernel rows at once */
    HX_INTEGER_PATCH = 6,         /* Winograd's transforms turn a 6x6 patch into 36 points, for a tile of 4x4 results */
    HX_INTEGER_TILE_GROUP = 4,    /* tiles are multiplied this many at a time, */
    HX_INTEGER_SLICE_QUADS = 32,  /* over at most this many quads of channels */
    HX_WIDEST_VECTOR = 64         /* bytes in the widest vector of any kernel set, and so the most columns in a panel */
};

/* A per-tensor encoding in 8 or 16 unsigned bits. */
typedef struct hx_coding {
    float scale;
    int32_t zero_point;
    int size; /* bytes in an element: 1 or 2 */
} hx_coding;

/* Up to `panel_columns` columns of a matrix, to pack for `multiply` or `multiply_wide`. One of the strides must be
 * 1. */
typedef struct hx_panel_source {
    const uint8_t *data;
    int64_t column_stride, depth_stride, depth;
    int columns;
    int padded_columns; /* a multiple of `lanes`; a packed step takes 8 bytes a column, or 4 as nibbles */
    bool is_unsigned;   /* if set, 128 is subtracted from each value to make it signed */
    bool nibbles;
} hx_panel_source;

/* Multiplies rows by one packed panel of weights. For `multiply`, the panel holds `panel_columns` int32 column sums and
 * then the packed steps.
 *
 * For `multiply_wide`, each row of 16-bit values is passed as two rows: its low bytes and its high bytes. The panel is
 * padded to `panel_columns`. It starts with each column's sum of real weights, as a float. Then each block has a float
 * scale for each column, followed by the block's packed steps. */
typedef struct hx_integer_product {
    const uint8_t *rows; /* in the layout that `arrange` gives, if the kernel set has `arrange` */
    int64_t row_stride, row_count;
    int32_t zero_point;                /* of the rows */
    const int32_t *row_offsets;        /* `multiply` adds these to each row's sums; may be NULL */
    const struct hx_outlier *outliers; /* this and the next are set by stage_small_rows */
    bool in_fours;

    const uint8_t *panel, *next_panel; /* `next_panel` is only prefetched */
    int columns;
    int64_t steps, blocks; /* the depth is blocks * steps * HX_INTEGER_STEP */
    bool nibbles;

    const float *scales, *biases; /* each array has `panel_columns` entries */
    uint8_t *out;
    int64_t out_stride;
} hx_integer_product;

/* One tile's input, for winograd_input. Each point has 16 bits for each channel: the even channels, and `half_bytes`
 * later the odd ones. Both halves are padded to whole vectors. */
typedef struct hx_integer_patch {
    const uint8_t *pixels[HX_INTEGER_PATCH * HX_INTEGER_PATCH]; /* row by row */
    int64_t channels;
    uint8_t *points;
    int64_t half_bytes, point_bytes;
} hx_integer_patch;

/* The part of a tile that lies inside the result, and the index of its first pixel. */
typedef struct hx_integer_tile {
    int64_t pixel;
    int height, width;
} hx_integer_tile;

/* The tiles of a 3x3 convolution. The product's rows are their points, as [point][tile][half], with room for whole
 * groups of tiles. Its panel is that of `multiply`. */
typedef struct hx_integer_tiles {
    const hx_integer_tile *places;
    int64_t count, channels; /* `channels` is a multiple of 4 */
    int64_t half_bytes, point_bytes;
    int64_t line_bytes; /* of the result */
    void *scratch;      /* aligned; winograd_scratch_bytes gives its size, for whole groups of tiles */
} hx_integer_tiles;

/* HX_LONE_RUN values of a single 16-bit row, as stage_lone_row prepares them for multiply_lone_row. */
typedef struct hx_lone_run {
    int8_t steps[HX_LONE_RUN / HX_INTEGER_STEP][2 * HX_INTEGER_STEP]; /* the low bytes, then the high */
    int32_t offset;                                                   /* added to each column's sum */
} hx_lone_run;

/* The rows that `round_rows` writes for a matrix of `rows` rows. The extra ones are zeros. */
static inline int64_t hx_padded_rows(int64_t rows) {
    return rows == 1 ? 1 : (rows + HX_BLOCK_TILE_ROWS - 1) & -(int64_t)HX_BLOCK_TILE_ROWS;
}

/* A float matrix to round for `multiply_blocks`. The result is [block][term][padded row], of `rounded_block_bytes`
 * each. A second term holds what rounding left out of the first. */
typedef struct hx_rounding_rows {
    const float *x;
    int64_t row_count, depth;
    int64_t first_row, end_row; /* the padded rows that this call writes */
    bool nibbles;               /* of the weights that the rows will meet */
    bool holds_bytes;           /* x has only integers from -128 to 127, so one term with a scale of 1 is exact */
    int terms;                  /* 1 or 2 */
    void *out;
} hx_rounding_rows;

/* out = rounded rows * weights + bias, in float32.
 *
 * A panel holds `panel_columns` columns. It starts with a float for each column, its unit, and then has the blocks. A
 * block of 8-bit weights is [8][column][4 signed bytes], by rising depth. A block of 4-bit weights is [4][column][4
 * bytes], and then a multiplier from 1 to 16 for each column. Each nibble is a weight plus 8. Of each 8 weights, the
 * first 4 are the low nibbles. With `scale_bytes`, each block ends with a float for each column, a further factor. */
typedef struct hx_block_product {
    const void *rows;
    int64_t row_count, blocks;
    const uint8_t *panels;
    int64_t panel_bytes, columns;
    bool nibbles;
    int terms;
    int64_t scale_bytes;
    const float *bias; /* or NULL */
    float *out;
    int64_t out_stride; /* in floats */
} hx_block_product;

static inline int64_t hx_panel_block_bytes(int64_t columns, bool nibbles) {
    return columns * (nibbles ? HX_BLOCK / 2 + 1 : HX_BLOCK);
}

/* One output row of a depthwise convolution or a max pool. The row is cut into periods of one or more whole pixels.
 * Element i of a period is computed from element i of every tap, and taps advance by `in_step` bytes each period. For
 * `depthwise`, a tap's elements are the quads that `stack` makes, and the kernel reads whole vectors of them. */
typedef struct hx_integer_window {
    const uint8_t *const *taps;
    int tap_count;
    int64_t in_step, period, length;
    const struct hx_filter *filters; /* depthwise only */
    uint8_t *out;
} hx_integer_window;

/* What pack_filters needs to build one period's filters. Taps are ordered as [group of 4 kernel rows][kernel column].
 * Element i of the period belongs to channel i % channels. */
typedef struct hx_filter_source {
    const int8_t *weights; /* [channel][row][column], or NULL for all ones */
    const float *scales, *biases;
    int64_t channels, period;
    int height, width;
    int32_t zero_point;
} hx_filter_source;

/* A matrix of bytes, `out`, to compute from x, or from x and y. `out` may be the same memory as either. */
typedef struct hx_byte_rows {
    uint8_t *out;
    const uint8_t *x, *y;
    int64_t out_stride, x_stride, y_stride;
    int64_t rows, columns;
} hx_byte_rows;

/* constant + x * of_x + y * of_y + x * y * of_both, on stored values. It expresses a quantized add, sub or mul. */
typedef struct hx_bilinear {
    float constant, of_x, of_y, of_both;
} hx_bilinear;

/* A layer norm or RMS norm. Each row is scaled to a standard deviation of 1, then requantized for each column. */
typedef struct hx_integer_norm {
    bool centres;
    int32_t zero_point;
    double epsilon;               /* divided by the square of the input's scale */
    const float *scales, *biases; /* padded to HX_WIDEST_VECTOR */
} hx_integer_norm;

typedef struct hx_integer_kernels {
    int lanes, panel_columns;

    /* Packs a panel into `steps`, and writes the sum of each of its `padded_columns` columns to `sums`. */
    void (*pack_panel)(const hx_panel_source *source, uint8_t *steps, int32_t *sums);
    /* Copies the rows of x into the layout that products read. `columns` must be a multiple of HX_INTEGER_STEP. The
     * copy takes `arranged_size` bytes a value, and an even number of rows. NULL if products read rows as they are. */
    void (*arrange)(const hx_byte_rows *rows);
    int arranged_size;
    void (*multiply)(const hx_integer_product *product);
    /* A faster `multiply` for rows whose values are mostly small. The first function stands in for `arrange`, in as
     * much memory, and sets the product's rows. It returns false if the rows have too many large values for the number
     * of panels that they will meet. Both may be NULL. */
    bool (*stage_small_rows)(const hx_byte_rows *rows, int64_t panels, hx_integer_product *product);
    void (*multiply_small_rows)(const hx_integer_product *product);
    void (*multiply_wide)(const hx_integer_product *product);
    /* A faster multiply_wide for one row, with 4-bit weights in blocks that are a multiple of HX_LONE_RUN. The first
     * function lays out the row for the second, which may do many panels at once. Both may be NULL. */
    void (*stage_lone_row)(const uint8_t *row, int64_t depth, hx_lone_run *runs);
    void (*multiply_lone_row)(const hx_integer_product *product);

    /* These three may be NULL. */
    void (*winograd_input)(const hx_integer_patch *patch);
    size_t (*winograd_scratch_bytes)(int64_t tiles);
    void (*winograd_multiply)(const hx_integer_product *product, const hx_integer_tiles *tiles);

    size_t (*rounded_block_bytes)(bool nibbles);
    int (*rounded_terms)(bool nibbles, hx_input_rounding rounding);
    void (*round_rows)(const hx_rounding_rows *rows);
    void (*multiply_blocks)(const hx_block_product *product);

    size_t (*filter_bytes)(int64_t period, int taps);
    void (*pack_filters)(const hx_filter_source *source, struct hx_filter *filters); /* into zeroed, aligned memory */
    /* Interleaves four rows, so that the four bytes at each position form one quad. */
    void (*stack)(uint8_t *quads, const uint8_t *const rows[HX_STACKED_ROWS], int64_t length);
    void (*depthwise)(const hx_integer_window *row);
    void (*maximum)(const hx_integer_window *row);
    /* Adds the rows of x together, and requantizes the sums into one row of `out`. */
    void (*sum_down)(const hx_byte_rows *rows, int32_t zero_point, float scale, float bias);
    /* (x - zero_point) * factor, summed along each row. */
    void (*sum_across)(const hx_byte_rows *rows, int32_t zero_point, int32_t factor, int32_t *sums);

    /* Rows are no longer than HX_INTEGER_MAX_DEPTH. */
    void (*normalize)(const hx_byte_rows *rows, const hx_integer_norm *norm);
    /* `scratch` has room for a row of floats, padded to HX_WIDEST_VECTOR. */
    void (*softmax)(const hx_byte_rows *rows, const hx_coding *from, const hx_coding *to, float *scratch);

    void (*copy)(const hx_byte_rows *rows);
    /* Splits each row of `columns` 16-bit values into two rows: the low bytes, then the high bytes. */
    void (*split)(const hx_byte_rows *rows);
    void (*look_up)(const hx_byte_rows *rows, const uint8_t table[256]);
    void (*combine)(const hx_byte_rows *rows, const hx_bilinear *formula);
    void (*quantize)(void *stored, const float *reals, int64_t count, const hx_coding *coding);
    void (*dequantize)(float *reals, const void *stored, int64_t count, const hx_coding *coding);
} hx_integer_kernels;

extern const hx_integer_kernels hx_integer_kernels_portable, hx_integer_kernels_avx2, hx_integer_kernels_avxvnni,
    hx_integer_kernels_avx512vnni, hx_integer_kernels_neon, hx_integer_kernels_dotprod, hx_integer_kernels_i8mm;

#endif
