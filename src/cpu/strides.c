#include "cpu/strides.h"

#include <string.h>

bool hx_cpu_has_empty_tensor(const hx_node *node) {
    for (int i = 0; i < node->input_count; i++) {
        if (hx_count(node->in[i]) == 0) return true;
    }
    return hx_count(node->out[0]) == 0;
}

bool hx_cpu_normalizes_rows(const hx_node *node) {
    if (node->op == HX_OP_SOFTMAX || node->op == HX_OP_LOG_SOFTMAX) return node->attr.axis == hx_rank(node->in[0]) - 1;
    return node->op == HX_OP_LAYER_NORM || node->op == HX_OP_RMS_NORM;
}

bool hx_cpu_split_reduction(const hx_node *node, int64_t *out_outer, int64_t *out_length, int64_t *out_inner) {
    *out_outer = *out_length = *out_inner = 1;
    for (int axis = 0; axis < hx_rank(node->in[0]); axis++) {
        int64_t length = hx_dim(node->in[0], axis);
        bool is_reduced = length != hx_dim(node->out[0], axis);
        if (is_reduced && *out_inner > 1) return false;
        *(is_reduced ? out_length : *out_length > 1 ? out_inner : out_outer) *= length;
    }
    return true;
}

bool hx_strides_are_dense(const hx_shape *shape, const int64_t *strides) {
    int64_t expected = 1;
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        if (shape->dims[axis] != 1 && strides[axis] != expected) return false;
        expected *= shape->dims[axis];
    }
    return true;
}

bool hx_strides_reshape(int64_t strides[HX_MAX_RANK], const hx_shape *from, const hx_shape *to) {
    hx_shape runs = *from;
    int64_t run_strides[HX_MAX_RANK], result[HX_MAX_RANK] = {0};
    memcpy(run_strides, strides, sizeof run_strides);
    hx_strides_collapse(&runs, (int64_t *[]){run_strides}, 1);

    /* Each new axis must divide one merged run of old axes. Otherwise no single stride can describe it. */
    int run = runs.rank - 1;
    for (int axis = to->rank - 1; axis >= 0; axis--) {
        int64_t length = to->dims[axis];
        if (length == 1) continue;
        if (runs.dims[run] == 1) run--;
        if (runs.dims[run] % length != 0) return false;
        result[axis] = run_strides[run];
        runs.dims[run] /= length;
        run_strides[run] *= length;
    }
    memcpy(strides, result, sizeof result);
    return true;
}

static void add_leading_axes(int64_t *entries, int rank, int added, int64_t filler) {
    for (int axis = rank + added - 1; axis >= 0; axis--) entries[axis] = axis < added ? filler : entries[axis - added];
}

void hx_strides_broadcast(int64_t strides[HX_MAX_RANK], const hx_shape *from, int rank) {
    add_leading_axes(strides, from->rank, rank - from->rank, 0);
}

void hx_strides_collapse(hx_shape *shape, int64_t *const *strides, int count) {
    int rank = 0;
    for (int axis = 0; axis < shape->rank; axis++) {
        int64_t length = shape->dims[axis];
        if (length == 1) continue;
        bool merges = rank > 0;
        for (int i = 0; i < count && merges; i++) merges = strides[i][rank - 1] == strides[i][axis] * length;
        if (merges)
            shape->dims[rank - 1] *= length;
        else
            shape->dims[rank++] = length;
        for (int i = 0; i < count; i++) strides[i][rank - 1] = strides[i][axis];
    }
    int added = HX_MAX(2 - rank, 0);
    add_leading_axes(shape->dims, rank, added, 1);
    for (int i = 0; i < count; i++) add_leading_axes(strides[i], rank, added, 0);
    shape->rank = rank + added;
}
