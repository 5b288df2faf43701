#include "cpu/steps/families.h"
#include "cpu/strides.h"

/* The first match wins, so a special case such as Winograd comes before the general product. */
static const hx_cpu_family *const families[] = {&hx_float_banded,
                                                &hx_float_padded_sums,
                                                &hx_streamed_products,
                                                &hx_weight_gradients,
                                                &hx_pool_gradients,
                                                &hx_float_planar,
                                                &hx_small_matmuls,
                                                &hx_thin_products,
                                                &hx_float_band,
                                                &hx_float_winograd,
                                                &hx_bfloat16_layers,
                                                &hx_float_product,
                                                &hx_float_attention,
                                                &hx_float_rows,
                                                &hx_reductions,
                                                &hx_float_group_norm,
                                                &hx_float_resize,
                                                &hx_float_transposed_conv,
                                                &hx_float_inner_softmax,
                                                &hx_float_fourier,
                                                &hx_argmax,
                                                &hx_float_rotary,
                                                &hx_pointwise,
                                                &hx_movement,
                                                &hx_integer_maps,
                                                &hx_integer_broadcasts,
                                                &hx_integer_casts,
                                                &hx_integer_windows,
                                                &hx_integer_sums,
                                                &hx_integer_layers,
                                                &hx_integer_matmuls,
                                                &hx_integer_rows,
                                                &hx_integer_wide_maps,
                                                &hx_block_layers,
                                                &hx_tied_lookups,
                                                &hx_float_messages,
                                                &hx_float_bags,
                                                &hx_gathers,
                                                &hx_scatters,
                                                &hx_top_k,
                                                &hx_selections,
                                                &hx_float_sampling,
                                                &hx_cumsum};

const hx_cpu_family *hx_cpu_choose_family(const hx_cpu_planner *planner, const hx_node *node) {
    if (node->op == HX_OP_OPAQUE || hx_cpu_has_empty_tensor(node)) return NULL;
    for (size_t i = 0; i < HX_COUNT(families); i++) {
        const hx_cpu_family *family = families[i];
        if (node->output_count > 1 && !family->takes_two_results) continue;
        if (family->takes(node) && (!planner || !family->suits || family->suits(planner, node))) return family;
    }
    return NULL;
}
