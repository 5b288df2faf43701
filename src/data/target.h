/* The target that a loss compares an output with, as data holds it. */
#ifndef HX_DATA_TARGET_H
#define HX_DATA_TARGET_H

#include "data/dataset_options.h"
#include "hxp/training.h"
#include "ir/type.h"

/* Floats of the output's shape or, for cross-entropy, labels of that shape without the classes along axis 1. */
static inline hx_type hx_target_type(hx_loss loss, const hx_shape *output) {
    if (loss != HX_LOSS_CROSS_ENTROPY) return (hx_type){HX_F32, *output};
    hx_type type = {HX_I64, {output->rank - 1, {output->dims[0]}}};
    for (int i = 1; i < type.shape.rank; i++) type.shape.dims[i] = output->dims[i + 1];
    return type;
}

/* The target's batch axis, given the output's. */
static inline hx_batch_axis hx_target_axis(hx_loss loss, const hx_shape *output, hx_batch_axis axis) {
    if (loss != HX_LOSS_CROSS_ENTROPY || axis.axis <= 0) return axis;
    return axis.axis == 1 ? (hx_batch_axis){-1, 1} : (hx_batch_axis){axis.axis - 1, axis.outer / output->dims[1]};
}

/* Makes the target one more input of the data set, and of its batch. The longer lists are allocated in `arena`. */
hx_status hx_append_target(hx_arena *arena, hx_tensor_info target, hx_batch_axis axis, hx_dataset_options *options,
                           hx_batch *batch, hx_error *error);

#endif
