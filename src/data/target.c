#include "data/target.h"

hx_status hx_append_target(hx_arena *arena, hx_tensor_info target, hx_batch_axis axis, hx_dataset_options *options,
                           hx_batch *batch, hx_error *error) {
    size_t count = options->input_count;
    const hx_tensor_info **inputs = HX_NEW(arena, const hx_tensor_info *, count + 1);
    hx_batch_axis *axes = HX_NEW(arena, hx_batch_axis, count + 1);
    if (!inputs || !axes || !(inputs[count] = hx_arena_copy(arena, &target, 1, sizeof target)))
        return hx_fail_memory(error);
    for (size_t i = 0; i < count; i++) {
        inputs[i] = options->inputs[i];
        axes[i] = batch->inputs[i];
    }
    axes[count] = axis;
    batch->inputs = axes;
    options->inputs = inputs;
    options->input_count++;
    return HX_OK;
}
