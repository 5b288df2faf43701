/* The integer kernels of one instruction set. A kernel knows no graph, thread or allocator, cannot fail, and touches
 * nothing outside its operands, unless its description says so. Strides are in bytes.
 *
 * Sums of products are exact, in int32. A kernel turns one into a stored value as round(sum * scale + bias),
 * saturated, so a bias includes the result's zero point. The caller keeps that float within int32's range. */
#ifndef HX_CPU_KERNELS_INT_KERNELS_H
#define HX_CPU_KERNELS_INT_KERNELS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    HX_INTEGER_TILE_ROWS = 6,
    HX_INTEGER_STEP = 8,          /* a product advances by this much depth at a time, and depths are padded to it */
    HX_INTEGER_MAX_DEPTH = 32768, /* so that depth * 255 * 255 fits an int32 */
    HX_NIBBLE_GAIN = 16,          /* a 4-bit weight is multiplied as the top half of a byte */
    HX_LONE_RUN = 32,             /* a lone row is staged and multiplied this much depth at a time */
    HX_STACKED_ROWS = 4,          /* a depthwise convolution multiplies this many of its rows at once */
    HX_WIDEST_VECTOR = 64         /* bytes, and so the most columns in a panel */
};

/* A per-tensor encoding in 8 or 16 unsigned bits. */
typedef struct hx_coding {
    float scale;
    int32_t zero_point;
    int size; /* of an element */
} hx_coding;

/* Up to `panel_columns` columns of a matrix, to be packed for `multiply` or `multiply_wide`. One stride is 1. */
typedef struct hx_panel_source {
    const uint8_t *data;
    int64_t column_stride, depth_stride, depth;
    int columns;
    int padded_columns; /* a multiple of `lanes`; a step then takes 8 bytes for each, or 4 as nibbles */
    bool is_unsigned;   /* 128 is taken off each value */
    bool nibbles;
} hx_panel_source;

/* Rows times one panel. For `multiply`, the panel is `panel_columns` int32 column sums, then the packed steps.
 *
 * For `multiply_wide`, a row of 16-bit values is two rows here, its low bytes and its high bytes. The panel is always
 * padded to `panel_columns`. It holds a float for each column, the sum of its real weights, and then for each block a
 * float scale for each column and the block's packed steps. */
typedef struct hx_integer_product {
    const uint8_t *rows; /* as `arrange` leaves them, if there is one */
    int64_t row_stride, row_count;
    int32_t zero_point;         /* of the rows */
    const int32_t *row_offsets; /* `multiply` adds these to each row's sums; may be NULL */

    const uint8_t *panel, *next_panel; /* the latter is only fetched into the cache */
    int columns;
    int64_t steps, blocks; /* steps in each block */
    bool nibbles;

    const float *scales, *biases; /* `panel_columns` of each */
    uint8_t *out;
    int64_t out_stride;
} hx_integer_product;

/* Part of a lone row of 16-bit values, staged. */
typedef struct hx_lone_run {
    int8_t steps[HX_LONE_RUN / HX_INTEGER_STEP][2 * HX_INTEGER_STEP]; /* the low bytes, then the high */
    int32_t offset;                                                   /* of each column's sum */
} hx_lone_run;

/* One row of a depthwise convolution or a maximum. Element i of each period of `out` comes from element i of every tap,
 * and the taps advance by `in_step` bytes from one period to the next. For `depthwise` a tap's elements are the quads
 * that `stack` makes, and it reads whole vectors of those. */
typedef struct hx_integer_window {
    const uint8_t *const *taps;
    int tap_count;
    int64_t in_step, period, length;
    const struct hx_filter *filters; /* depthwise only */
    uint8_t *out;
} hx_integer_window;

/* The source of one period's filters, whose taps are [stack of rows][column]. Element i of the period belongs to
 * channel i % channels. */
typedef struct hx_filter_source {
    const int8_t *weights; /* [channel][row][column], or NULL for all ones */
    const float *scales, *biases;
    int64_t channels, period;
    int height, width;
    int32_t zero_point;
} hx_filter_source;

/* A rectangle of bytes to compute from one or two others. `out` may be one of them. */
typedef struct hx_byte_rows {
    uint8_t *out;
    const uint8_t *x, *y;
    int64_t out_stride, x_stride, y_stride;
    int64_t rows, columns;
} hx_byte_rows;

/* constant + x * of_x + y * of_y + x * y * of_both, on stored values: any sum, difference or product. */
typedef struct hx_bilinear {
    float constant, of_x, of_y, of_both;
} hx_bilinear;

/* A layer norm or RMS norm. Each row is brought to a deviation of 1, and then requantized column by column. */
typedef struct hx_integer_norm {
    bool centres;
    int32_t zero_point;
    double epsilon;               /* in squared steps of the input */
    const float *scales, *biases; /* padded to HX_WIDEST_VECTOR */
} hx_integer_norm;

typedef struct hx_integer_kernels {
    int lanes, panel_columns;

    /* Writes `padded_columns` sums. */
    void (*pack_panel)(const hx_panel_source *source, uint8_t *steps, int32_t *sums);
    /* Puts the rows of x, whose columns are whole steps, in the form that products read, which takes `arranged_size`
     * bytes for each value and an even number of rows. NULL where products read rows as they are. */
    void (*arrange)(const hx_byte_rows *rows);
    int arranged_size;
    void (*multiply)(const hx_integer_product *product);
    void (*multiply_wide)(const hx_integer_product *product);
    /* A faster multiply_wide for one row, nibbles, and blocks of whole runs. Its `rows` are the staged runs, and its
     * `columns` may span many panels. Both are NULL where there is none. */
    void (*stage_lone_row)(const uint8_t *row, int64_t depth, hx_lone_run *runs);
    void (*multiply_lone_row)(const hx_integer_product *product);

    size_t (*filter_bytes)(int64_t period, int taps);
    void (*pack_filters)(const hx_filter_source *source, struct hx_filter *filters); /* into zeroed, aligned memory */
    /* Makes a quad of the bytes at each position of the rows. */
    void (*stack)(uint8_t *quads, const uint8_t *const rows[HX_STACKED_ROWS], int64_t length);
    void (*depthwise)(const hx_integer_window *row);
    void (*maximum)(const hx_integer_window *row);
    /* Sums the rows of x into one. */
    void (*sum_down)(const hx_byte_rows *rows, int32_t zero_point, float scale, float bias);
    /* (x - zero_point) * factor, summed along each row. */
    void (*sum_across)(const hx_byte_rows *rows, int32_t zero_point, int32_t factor, int32_t *sums);

    /* Rows are no longer than HX_INTEGER_MAX_DEPTH. */
    void (*normalize)(const hx_byte_rows *rows, const hx_integer_norm *norm);
    /* `scratch` has room for a row of floats, padded to HX_WIDEST_VECTOR. */
    void (*softmax)(const hx_byte_rows *rows, const hx_coding *from, const hx_coding *to, float *scratch);

    void (*copy)(const hx_byte_rows *rows);
    /* Each row of `columns` 16-bit values becomes two, of the low bytes and of the high. */
    void (*split)(const hx_byte_rows *rows);
    void (*look_up)(const hx_byte_rows *rows, const uint8_t table[256]);
    void (*combine)(const hx_byte_rows *rows, const hx_bilinear *form);
    void (*quantize)(void *stored, const float *reals, int64_t count, const hx_coding *coding);
    void (*dequantize)(float *reals, const void *stored, int64_t count, const hx_coding *coding);
} hx_integer_kernels;

extern const hx_integer_kernels hx_integer_kernels_portable, hx_integer_kernels_avx2, hx_integer_kernels_avxvnni,
    hx_integer_kernels_avx512vnni, hx_integer_kernels_neon, hx_integer_kernels_dotprod, hx_integer_kernels_i8mm;

#endif
