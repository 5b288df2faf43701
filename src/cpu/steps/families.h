/* All the families of steps, for float32 and for integers. planner.h says how to write one. */
#ifndef HX_CPU_STEPS_FAMILIES_H
#define HX_CPU_STEPS_FAMILIES_H

#include "cpu/planner.h"

extern const hx_cpu_family hx_float_band, hx_float_winograd, hx_bfloat16_layers, hx_float_product, hx_float_attention,
    hx_float_rows, hx_reductions, hx_float_group_norm, hx_float_resize, hx_float_transposed_conv,
    hx_float_inner_softmax, hx_float_fourier, hx_argmax, hx_float_rotary, hx_pointwise, hx_movement, hx_integer_maps,
    hx_integer_broadcasts, hx_integer_casts, hx_integer_windows, hx_integer_sums, hx_integer_layers, hx_integer_matmuls,
    hx_integer_rows, hx_integer_wide_maps, hx_block_layers, hx_tied_lookups, hx_cumsum;

extern const hx_cpu_family hx_weight_gradients, hx_pool_gradients, hx_streamed_products;
extern const hx_cpu_family hx_float_planar, hx_small_matmuls, hx_thin_products;
extern const hx_cpu_family hx_gathers, hx_scatters, hx_top_k, hx_selections, hx_float_messages, hx_float_bags,
    hx_float_padded_sums, hx_float_banded, hx_float_sampling;

/* The first family that accepts the node, or NULL. `planner` may be NULL, and then only `takes` is asked. */
const hx_cpu_family *hx_cpu_choose_family(const hx_cpu_planner *planner, const hx_node *node);

/* Adds a step that copies `from` to `to`. Both slots must be declared already, and `to` must not broadcast. */
void hx_cpu_add_copy(hx_cpu_planner *planner, hx_shape shape, size_t element_size, hx_cpu_view from, hx_cpu_view to);

#endif
