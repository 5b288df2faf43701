/* Products on the processor's bfloat16 instructions: AVX-512 BF16, or Arm's BFMMLA. Sums are float32, and subnormal
 * numbers count as zero. Strides are in elements. */
#ifndef HX_CPU_KERNELS_BF16_KERNELS_H
#define HX_CPU_KERNELS_BF16_KERNELS_H

#include <stdint.h>

/* Rows of bfloat16 are padded with zeros to a multiple of this, which is the most floats in a vector. */
enum { HX_BFLOAT16_PADDING = 16, HX_BFLOAT16_TILE_ROWS = 6 };

/* out = bias + rows * panel, for up to `panel_columns` columns. */
typedef struct hx_bfloat16_product {
    const uint16_t *rows; /* dense */
    int64_t row_count, depth, columns;
    const uint16_t *panel; /* [depth / group][panel_columns][group] */
    const float *bias;     /* or NULL */
    float *out;
    int64_t out_stride;
} hx_bfloat16_product;

typedef struct hx_bfloat16_kernels {
    int panel_columns;
    int group; /* an instruction takes this much depth from each column */
    /* Rounds one row to the nearest bfloat16, ties to even, and pads it. */
    void (*round)(uint16_t *to, const float *from, int64_t count);
    void (*multiply)(const hx_bfloat16_product *product);
} hx_bfloat16_kernels;

extern const hx_bfloat16_kernels hx_bfloat16_kernels_avx512, hx_bfloat16_kernels_neon;

#endif
