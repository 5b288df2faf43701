/* The step behind convolutions, linear layers and matrix products: rows times packed panels of columns, once for each
 * group or batch. A unit is a block of rows by one panel. */
#ifndef HX_CPU_STEPS_INT_PRODUCT_H
#define HX_CPU_STEPS_INT_PRODUCT_H

#include "cpu/steps/int/patches.h"
#include "cpu/steps/int/tail.h"

/* Where one group or batch starts. */
typedef struct hx_panel_part {
    int64_t in; /* in bytes */
    int64_t out_row, out_column;
    int64_t panel, scale;
} hx_panel_part;

typedef struct hx_panel_product {
    const hx_integer_kernels *kernels;
    const hx_panel_part *parts;
    int64_t part_count, rows, depth, columns; /* the last three are each part's */

    hx_cpu_slot in;
    hx_coding coding;
    int64_t in_stride; /* in bytes */
    hx_patches patches;

    hx_cpu_slot panels;
    int64_t panel_bytes, blocks;
    bool nibbles;
    int32_t weight_offset; /* what each packed weight lacks, if its zero point was not 0 */
    const float *scales, *biases;
} hx_panel_product;

static inline int64_t hx_panel_count(const hx_panel_product *product) {
    return hx_ceil_div(product->columns, product->kernels->panel_columns);
}

/* For 8-bit rows. */
int64_t hx_narrow_panel_bytes(const hx_panel_product *product);
void hx_pack_narrow_panel(const hx_integer_kernels *kernels, hx_panel_source source, uint8_t *panel);

/* Adds the step, with whatever tail follows the node. `in` and `panels` must have been declared for it. */
void hx_add_panel_product(hx_cpu_planner *planner, const hx_node *node, const hx_panel_product *product,
                          const char *name);

#endif
