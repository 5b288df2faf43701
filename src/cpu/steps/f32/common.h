/* Helpers that the families of float32 steps share. */
#ifndef HX_CPU_STEPS_F32_COMMON_H
#define HX_CPU_STEPS_F32_COMMON_H

#include "cpu/kernels/f32/kernels.h"
#include "cpu/steps/families.h"
#include "cpu/strides.h"

/* True if the float32 kernels may take the node: one result, no empty or non-float32 tensor, and no overlong sum. */
bool hx_cpu_is_float_node(const hx_node *node);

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

/* The block size that splits `length` most evenly, with blocks of at most `most`. For 10 and 8 it is 5. */
static inline int64_t hx_even_block(int64_t length, int64_t most) {
    return hx_ceil_div(length, hx_ceil_div(length, HX_MAX(most, 1)));
}

/* Rounds a count of floats up to whole cache lines. */
static inline int64_t hx_aligned_floats(int64_t count) {
    return (int64_t)hx_round_up(count, HX_ALIGNMENT / sizeof(float));
}

#endif
