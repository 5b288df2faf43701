/* A form is an equivalent way to write a node for the NPU. required_forms.c lists the forms that every compile uses.
 * equivalent_forms.c lists the forms that the partitioner tries after QNN has failed on a node. */
#ifndef HX_NPU_LEGALIZE_FORMS_H
#define HX_NPU_LEGALIZE_FORMS_H

#include "npu/legalize/steps.h"

/* Builds the node's first result from the operands `in`, which are not quantized. NULL if the form does not apply. */
typedef hx_value *hx_form_fn(hx_builder *b, const hx_node *node, hx_value *const *in);

/* Defined in math_forms.c. */
hx_form_fn hx_form_expansion, hx_form_erf, hx_form_atan2, hx_form_remainder, hx_form_constant_power,
    hx_form_product_tree;
hx_form_fn hx_form_infinity_test, hx_form_matmul_as_linear, hx_form_matmul_as_sum, hx_form_plain_matmul;
hx_form_fn hx_form_bounded_norm, hx_form_full_operands, hx_form_blend, hx_form_clamp_as_bounds;
hx_form_fn hx_form_cumsum_as_matmul, hx_form_linear_as_product, hx_form_exact_floor, hx_form_exact_truncation;

/* Defined in index_forms.c. */
hx_form_fn hx_form_pad_as_concat, hx_form_flat_indices, hx_form_slice_as_gather, hx_form_reduce_rows;

/* Defined in sample_form.c. */
hx_form_fn hx_form_sample_by_gathers;

/* Defined in spatial_forms.c. */
hx_form_fn hx_form_transposed_as_conv, hx_form_conv_as_linear, hx_form_pool_by_slices, hx_form_global_pool;
hx_form_fn hx_form_conv_inside, hx_form_transposed_inside, hx_form_stride_as_slice;
hx_form_fn hx_form_padding_apart, hx_form_trimmed_conv, hx_form_upright, hx_form_resize_by_axis,
    hx_form_average_as_conv;
/* Builds a MAX_POOL's second result, the position of each maximum, instead of its first. */
hx_form_fn hx_form_pool_indices;
/* A 2-D AVG_POOL of `x` that counts its padding, as a depthwise convolution. `bias` may be NULL. */
hx_value *hx_average_by_conv(hx_builder *b, const hx_node *pool, hx_value *x, hx_value *bias);
/* The constant [result length, operand length] by which a linear or cubic RESIZE multiplies spatial axis `i`. */
hx_value *hx_resize_matrix(hx_builder *b, const hx_node *resize, int i);

#endif
