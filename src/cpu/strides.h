/* Arithmetic on shapes with strides, which are in elements. */
#ifndef HX_CPU_STRIDES_H
#define HX_CPU_STRIDES_H

#include "ir/graph.h"

/* True if every operand has the result's encoding, and that is per tensor or none: the node just copies bytes. */
bool hx_cpu_only_moves(const hx_node *node);

/* True for a softmax or a norm along the last axis. */
bool hx_cpu_normalizes_rows(const hx_node *node);
/* Sees a reduction's operand as [outer][length][inner]. False unless the reduced axes are neighbours. */
bool hx_cpu_split_reduction(const hx_node *node, int64_t *out_outer, int64_t *out_length, int64_t *out_inner);

bool hx_strides_are_dense(const hx_shape *shape, const int64_t *strides);
/* Changes strides over `from` to read the same elements in the shape `to`. False, with no change, if none can. */
bool hx_strides_reshape(int64_t strides[HX_MAX_RANK], const hx_shape *from, const hx_shape *to);
/* Changes strides over `from`, with 0 on its axes of length 1, to read it broadcast to rank `rank`. */
void hx_strides_broadcast(int64_t strides[HX_MAX_RANK], const hx_shape *from, int rank);
/* Merges the neighbouring axes that all `count` operands step through evenly, and leaves a rank of at least 2. */
void hx_strides_collapse(hx_shape *shape, int64_t *const *strides, int count);

/* Where element `index` lies, counting in row-major order over the first `rank` axes. */
static inline int64_t hx_strides_offset(const hx_shape *shape, int rank, const int64_t *strides, int64_t index) {
    int64_t offset = 0;
    for (int axis = rank - 1; index > 0; axis--) {
        offset += index % shape->dims[axis] * strides[axis];
        index /= shape->dims[axis];
    }
    return offset;
}

/* A cut of a shape's last two axes into tiles of at most this size, which are numbered in row-major order. */
typedef struct hx_tiling {
    int64_t rows, columns;
} hx_tiling;

typedef struct hx_tile {
    int64_t index; /* of its first element */
    int64_t rows, columns;
} hx_tile;

int64_t hx_tiling_count(const hx_tiling *tiling, const hx_shape *shape);
hx_tile hx_tiling_at(const hx_tiling *tiling, const hx_shape *shape, int64_t number);

#endif
