/* The example's two ops as a plug-in: cc -O2 -shared -fPIC -Iinclude examples/custom_op/kernels.c -o kernels.so */
#include <math.h>
#include <stdio.h>

#include "hexcast/plugin.h"

static hx_status fail(hx_error *error, const char *message) {
    snprintf(error->message, sizeof error->message, "%s", message);
    return HX_BAD_INPUT;
}

static size_t count_of(const hx_tensor_info *tensor) { return tensor->bytes / sizeof(float); }

static hx_status mul3(void *user, const hx_op_call *call, hx_error *error) {
    (void)user;
    if (call->input_info[0]->dtype != HX_F32) return fail(error, "it takes floats");
    const float *x = call->inputs[0];
    float *y = call->outputs[0];
    for (size_t i = 0; i < count_of(call->input_info[0]); i++) y[i] = 3 * x[i];
    return HX_OK;
}

/* Where an element of `x` goes in a reduction that keeps its axes. */
static size_t reduced_index(const hx_tensor_info *x, const bool *is_reduced, size_t index) {
    size_t result = 0, stride = 1;
    for (int axis = x->rank; axis-- > 0; index /= (size_t)x->dims[axis]) {
        if (is_reduced[axis]) continue;
        result += index % (size_t)x->dims[axis] * stride;
        stride *= (size_t)x->dims[axis];
    }
    return result;
}

static hx_status clip_and_reduce(void *user, const hx_op_call *call, hx_error *error) {
    (void)user;
    const hx_tensor_info *info = call->input_info[0];
    float low = (float)hx_op_call_arg(call, "low")->integer, high = (float)hx_op_call_arg(call, "high")->real;
    const hx_op_arg *axes = hx_op_call_arg(call, "axes");
    const char *mode = hx_op_call_arg(call, "mode")->text;
    bool takes_max = strcmp(mode, "max") == 0, is_reduced[HX_MAX_RANK] = {false};
    if (info->dtype != HX_F32 || info->rank == 0 || info->bytes == 0) return fail(error, "it takes an array of floats");
    if (!takes_max && strcmp(mode, "mean") != 0) return fail(error, "its mode must be max or mean");
    for (size_t i = 0; i < axes->item_count; i++)
        is_reduced[(axes->items[i]->integer + info->rank) % info->rank] = true;

    const float *x = call->inputs[0];
    float *clipped = call->outputs[0], *reduced = call->outputs[1];
    size_t count = count_of(info), reduced_count = count_of(call->output_info[1]);
    float share = (float)reduced_count / (float)count;
    for (size_t i = 0; i < reduced_count; i++) reduced[i] = takes_max ? -INFINITY : 0;
    for (size_t i = 0; i < count; i++) {
        float *total = &reduced[reduced_index(info, is_reduced, i)];
        clipped[i] = x[i] < low ? low : x[i] > high ? high : x[i];
        if (!takes_max) *total += x[i] * share;
        if (takes_max && x[i] > *total) *total = x[i];
    }
    return HX_OK;
}

static const hx_op_kernel kernels[] = {{.op = "my_ops::mul3", .run = mul3},
                                       {.op = "my_ops::clip_and_reduce", .run = clip_and_reduce}};

const hx_plugin hexcast_plugin = {HX_PLUGIN_VERSION, kernels, sizeof kernels / sizeof kernels[0]};
