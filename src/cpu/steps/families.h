/* All the families of steps, for float32 and for integers. planner.h says how to write one. */
#ifndef HX_CPU_STEPS_FAMILIES_H
#define HX_CPU_STEPS_FAMILIES_H

#include "cpu/planner.h"

/* The first match wins, so a special case such as Winograd comes before the general product. */
/* clang-format off */
#define HX_CPU_FAMILIES(X) \
    X(hx_float_banded) X(hx_float_padded_sums) X(hx_streamed_products) X(hx_weight_gradients) X(hx_pool_gradients) \
    X(hx_float_planar) X(hx_small_matmuls) X(hx_thin_products) X(hx_float_band) X(hx_float_winograd) \
    X(hx_bfloat16_layers) X(hx_float_product) X(hx_float_attention) X(hx_float_rows) X(hx_reductions) \
    X(hx_float_group_norm) X(hx_float_resize) X(hx_float_transposed_conv) X(hx_float_inner_softmax) \
    X(hx_float_fourier) X(hx_argmax) X(hx_float_rotary) X(hx_pointwise) X(hx_stacks) X(hx_movement) \
    X(hx_integer_maps) X(hx_integer_broadcasts) X(hx_integer_casts) X(hx_integer_windows) X(hx_integer_sums) \
    X(hx_integer_layers) X(hx_integer_matmuls) X(hx_integer_rows) X(hx_integer_wide_maps) X(hx_block_layers) \
    X(hx_tied_lookups) X(hx_float_messages) X(hx_float_bags) X(hx_gathers) X(hx_scatters) X(hx_top_k) \
    X(hx_selections) X(hx_float_sampling) X(hx_cumsum)
/* clang-format on */

#define HX_DECLARE_FAMILY(family) extern const hx_cpu_family family;
HX_CPU_FAMILIES(HX_DECLARE_FAMILY)

/* The first family that accepts the node, or NULL. `planner` may be NULL, and then only `takes` is asked. */
const hx_cpu_family *hx_cpu_choose_family(const hx_cpu_planner *planner, const hx_node *node);

/* Adds a step that copies `from` to `to`. Both slots must be declared already, and `to` must not broadcast. */
void hx_cpu_add_copy(hx_cpu_planner *planner, hx_shape shape, size_t element_size, hx_cpu_view from, hx_cpu_view to);

#endif
