/* The integer step for convolutions, linear layers and matrix products. It multiplies rows by packed panels of columns,
 * once for each part: a group of a convolution, or a batch of a product. A unit is one row block times one panel, or
 * times all the panels if the blocks are many. */
#ifndef HX_CPU_STEPS_INT_PRODUCT_H
#define HX_CPU_STEPS_INT_PRODUCT_H

#include "cpu/steps/int/epilogue.h"
#include "cpu/steps/patches.h"

/* Where one group or batch starts. */
typedef struct hx_panel_part {
    int64_t in; /* in bytes */
    int64_t out_row, out_column;
    int64_t panel, scale;
} hx_panel_part;

typedef struct hx_panel_product {
    const hx_integer_kernels *kernels;
    hx_panel_part *parts;
    int64_t part_count, rows, depth, columns; /* rows, depth and columns are those of one part */

    hx_cpu_slot in;
    hx_coding coding;
    int64_t in_stride;      /* in bytes */
    hx_cpu_window window;   /* of a convolution */
    const uint8_t *padding; /* zero points to pad patches with; NULL if the rows are not patches */

    hx_cpu_slot panels;
    int64_t panel_bytes, blocks;
    bool nibbles;
    int32_t weight_offset; /* nonzero if weights have a zero point: add it to a packed weight for the true value */
    float *scales, *biases;
} hx_panel_product;

static inline int64_t hx_panel_count(const hx_panel_product *product) {
    return hx_ceil_div(product->columns, product->kernels->panel_columns);
}

/* Points the call at `count` of the part's panels, from `panel` on, and at their scales and biases. */
static inline void hx_select_panel(const hx_panel_product *p, const hx_panel_part *part, const hx_cpu_worker *worker,
                                   int64_t panel, int64_t count, hx_integer_product *call) {
    int64_t width = p->kernels->panel_columns, column = panel * width;
    call->panel = (const uint8_t *)hx_cpu_address(worker, p->panels) + (part->panel + panel) * p->panel_bytes;
    call->next_panel = column + width < p->columns ? call->panel + p->panel_bytes : call->panel;
    call->columns = (int)HX_MIN(count * width, p->columns - column);
    call->scales = p->scales + part->scale + column;
    call->biases = p->biases + part->scale + column;
}

/* The size of a panel that multiplies 8-bit rows, and the function that packs such a panel. */
int64_t hx_narrow_panel_bytes(const hx_panel_product *product);
void hx_pack_narrow_panel(const hx_integer_kernels *kernels, hx_panel_source source, uint8_t *panel);

/* Allocates `parts`, for the caller to fill, and computes `scales` and `biases`. False when out of memory. */
bool hx_allocate_panel_tables(hx_cpu_planner *planner, const hx_node *node, hx_panel_product *product);
/* Adds the step, and fuses the pointwise nodes that follow `node`. Declare the slots `in` and `panels` first. */
void hx_add_panel_product(hx_cpu_planner *planner, const hx_node *node, const hx_panel_product *product,
                          const char *name);
/* The same for a 3x3 convolution that Winograd's transforms make faster. Otherwise it adds nothing, and is false. */
bool hx_add_integer_winograd(hx_cpu_planner *planner, const hx_node *node, const hx_panel_product *product);

#endif
