/* The families of float32 and movement steps, and what they all use. */
#ifndef HX_CPU_STEPS_F32_FAMILIES_H
#define HX_CPU_STEPS_F32_FAMILIES_H

#include "cpu/kernels/f32/kernels.h"
#include "cpu/planner.h"
#include "cpu/strides.h"

hx_cpu_family_fn hx_cpu_plan_movement, hx_cpu_plan_band, hx_cpu_plan_winograd, hx_cpu_plan_product,
    hx_cpu_plan_attention, hx_cpu_plan_pointwise, hx_cpu_plan_rows, hx_cpu_plan_reduction, hx_cpu_plan_group_norm,
    hx_cpu_plan_resize, hx_cpu_plan_transposed_conv, hx_cpu_plan_argmax, hx_cpu_plan_inner_softmax, hx_cpu_plan_fourier;

/* True for a node with one result, whose tensors are all plain float32 and not empty. */
bool hx_cpu_is_float_node(const hx_node *node);

/* Adds a step that copies between two views of one shape, whose slots are declared. `to` has no stride of 0. */
void hx_cpu_add_copy(hx_cpu_planner *planner, hx_shape shape, size_t element_size, hx_cpu_view from, hx_cpu_view to);

static inline const hx_float_kernels *hx_cpu_floats(const hx_cpu_planner *planner) {
    return hx_cpu_planner_isa(planner)->floats;
}

static inline float *hx_cpu_view_floats(const hx_cpu_worker *worker, const hx_cpu_view *view) {
    return (float *)hx_cpu_address(worker, view->slot) + view->offset;
}

/* A view of `value` in which the last axis is contiguous. */
static inline hx_cpu_view hx_cpu_view_of_rows(const hx_cpu_planner *planner, const hx_value *value) {
    hx_cpu_view view = hx_cpu_view_of(planner, value);
    return hx_dim(value, -1) == 1 || view.strides[hx_rank(value) - 1] == 1 ? view : hx_cpu_dense_view(value);
}

/* The length of each of the fewest equal blocks, of at most `most`, that cover `length`. */
static inline int64_t hx_even_block(int64_t length, int64_t most) {
    return hx_ceil_div(length, hx_ceil_div(length, HX_MAX(most, 1)));
}

/* Rounds a count of floats up to whole cache lines. */
static inline int64_t hx_aligned_floats(int64_t count) {
    return (int64_t)hx_round_up(count, HX_ALIGNMENT / sizeof(float));
}

#endif
