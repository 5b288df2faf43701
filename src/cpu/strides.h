/* Arithmetic on shapes with strides, which are in elements. */
#ifndef HX_CPU_STRIDES_H
#define HX_CPU_STRIDES_H

#include "ir/graph.h"

bool hx_cpu_has_empty_tensor(const hx_node *node);
/* True for a softmax or a norm along the last axis. */
bool hx_cpu_normalizes_rows(const hx_node *node);
/* Describes a reduction's operand as [outer][length][inner]. False unless the reduced axes are adjacent. */
bool hx_cpu_split_reduction(const hx_node *node, int64_t *out_outer, int64_t *out_length, int64_t *out_inner);

bool hx_strides_are_dense(const hx_shape *shape, const int64_t *strides);
/* Rewrites strides for shape `from` to read the same elements in shape `to`. False, with no change, if impossible. */
bool hx_strides_reshape(int64_t strides[HX_MAX_RANK], const hx_shape *from, const hx_shape *to);
/* Adds leading strides of 0, to broadcast shape `from` to `rank` axes. Axes of length 1 must already have stride 0. */
void hx_strides_broadcast(int64_t strides[HX_MAX_RANK], const hx_shape *from, int rank);
/* Merges adjacent axes wherever all `count` operands allow it, such as dense [2,3,4] to [1,24]. Keeps a rank of 2+. */
void hx_strides_collapse(hx_shape *shape, int64_t *const *strides, int count);

/* The strided offset of the element with this row-major index, counting over the first `rank` axes. */
static inline int64_t hx_strides_offset(const hx_shape *shape, int rank, const int64_t *strides, int64_t index) {
    int64_t offset = 0;
    for (int axis = rank - 1; index > 0; axis--) {
        offset += index % shape->dims[axis] * strides[axis];
        index /= shape->dims[axis];
    }
    return offset;
}

#endif
