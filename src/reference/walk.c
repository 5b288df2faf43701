/* Walking a shape with the strides of several operands. */
#include "reference/kernels.h"

void hx_walk_start(hx_walk *walk, const hx_shape *shape) {
    int rank = 0;
    for (int axis = 0; axis < shape->rank; axis++) {
        int64_t length = shape->dims[axis];
        if (length == 1) continue;
        bool continues = rank > 0;
        for (int k = 0; k < 3 && continues; k++)
            continues = walk->strides[k][rank - 1] == walk->strides[k][axis] * length;
        if (continues)
            walk->dims[rank - 1] *= length;
        else
            walk->dims[rank++] = length;
        for (int k = 0; k < 3; k++) walk->strides[k][rank - 1] = walk->strides[k][axis];
    }
    walk->rank = rank ? rank - 1 : 0;
    walk->length = rank ? walk->dims[rank - 1] : 1;
    for (int k = 0; k < 3; k++) walk->step[k] = rank ? walk->strides[k][rank - 1] : 0;
}

void hx_walk_next(hx_walk *walk) {
    for (int axis = walk->rank - 1; axis >= 0; axis--) {
        bool carries = ++walk->index[axis] == walk->dims[axis];
        int64_t moved = carries ? 1 - walk->dims[axis] : 1;
        for (int k = 0; k < 3; k++) walk->offset[k] += moved * walk->strides[k][axis];
        if (!carries) return;
        walk->index[axis] = 0;
    }
}
