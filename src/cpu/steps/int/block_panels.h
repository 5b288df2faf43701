/* Quantized weights as the panels that multiply_blocks reads. hx_block_product gives the layout. */
#ifndef HX_CPU_STEPS_INT_BLOCK_PANELS_H
#define HX_CPU_STEPS_INT_BLOCK_PANELS_H

#include "cpu/steps/int/common.h"

typedef struct hx_block_panels {
    int64_t width, columns, depth, blocks, panel_bytes;
    int64_t nibbles;
    int64_t scale_bytes;  /* in each block: see hx_block_product */
    uint64_t scales_hash; /* keeps equal weights with different scales from sharing one packed copy */
} hx_block_panels;

/* True for a constant [columns, depth] matrix of symmetric 8-bit or 4-bit weights, with a scale for each column or
 * for each multiple of HX_BLOCK weights. */
bool hx_fits_block_panels(const hx_value *weight);
static inline bool hx_is_block_layer(const hx_node *node) {
    return node->op == HX_OP_LINEAR && node->attr.linear.rounds_input && hx_fits_block_panels(node->in[1]);
}
/* Describes the weight's panels, and has them packed, once for all the nodes and methods that use them. */
hx_cpu_slot hx_pack_block_panels(hx_cpu_planner *planner, const hx_value *weight, hx_block_panels *out);
/* Dequantizes the `depth` weights of one column. */
void hx_read_panel_column(const hx_block_panels *layout, const uint8_t *packed, int64_t column, float *reals);

#endif
