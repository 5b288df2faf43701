/* Convolutions, plain and transposed, in one to three dimensions. */
#include <string.h>

#include "import/aten/families.h"
#include "import/aten/layer_weight.h"
#include "import/aten/spatial.h"
#include "ir/wide.h"

enum { PLAIN, TRANSPOSED };

/* From PyTorch's [in, out / groups, kernel...] to [out, in / groups, kernel...]. */
static hx_value *swap_channels(hx_builder *b, hx_value *weight, int64_t groups) {
    hx_shape shape = weight->type.shape;
    hx_shape grouped = HX_SHAPE(groups, shape.dims[0] / groups, shape.dims[1], hx_shape_span(&shape, 2, shape.rank));
    shape.dims[0] = groups * grouped.dims[2];
    shape.dims[1] = grouped.dims[1];
    return hx_reshape(b, hx_transpose(b, hx_reshape(b, weight, grouped), 1, 2), shape);
}

static void read_padding(hx_call *call, hx_spatial spatial, const hx_value *weight, hx_window *window) {
    bool is_named = strcmp(call->overload, "padding") == 0;
    const char *mode = is_named ? hx_arg_text(call, "padding", "valid") : "";
    if (!is_named) hx_arg_padding(call, spatial, window);
    for (int axis = 0; hx_ok(call) && axis < spatial.first + spatial.count; axis++) {
        if (strcmp(mode, "same") != 0) continue;
        int64_t total = window->dilation[axis] * (hx_dim(weight, axis + 1) - 1);
        window->pad_before[axis] = total / 2;
        window->pad_after[axis] = total - total / 2;
    }
}

static void convolution(hx_call *call) {
    hx_builder *b = call->b;
    hx_arg_irrelevant(call, "benchmark deterministic cudnn_enabled allow_tf32"); /* hints to cuDNN */
    hx_dtype dtype = hx_result_dtype(call, 0);
    hx_value *x = hx_arg_as(call, "input", dtype), *weight = hx_arg_as(call, "weight", dtype);
    hx_value *bias = hx_has_arg(call, "bias") ? hx_arg_as(call, "bias", dtype) : NULL;
    bool transposed = hx_arg_bool(call, "transposed", call->variant == TRANSPOSED);
    hx_spatial spatial = hx_spatial_of(call, x, hx_rank(weight) - 2);
    hx_attr attr = {.window.groups = hx_arg_int(call, "groups", 1)};
    HX_REFUSE_IF(call, attr.window.groups < 1 || attr.window.groups > hx_count(weight) + 1,
                 "its group count is out of range");

    if (transposed) weight = swap_channels(b, weight, attr.window.groups);
    weight = hx_to_channels_last(b, spatial, weight);
    int64_t output_padding[HX_MAX_SPATIAL] = {0};
    hx_arg_window(call, "stride", spatial, 1, attr.window.stride);
    hx_arg_window(call, "dilation", spatial, 1, attr.window.dilation);
    hx_arg_window(call, "output_padding", spatial, 0, output_padding);
    read_padding(call, spatial, weight, &attr.window);
    for (int axis = 0; transposed && axis < HX_MAX_SPATIAL; axis++) attr.window.pad_after[axis] -= output_padding[axis];

    hx_value *in[] = {hx_to_channels_last(b, spatial, x), hx_layer_weight(call, weight), bias};
    hx_value *out[HX_MAX_RESULTS];
    hx_emit_window(b, &(hx_node_spec){transposed ? HX_OP_CONV_TRANSPOSE : HX_OP_CONV, in, bias ? 3 : 2, &attr}, out);
    hx_yield(call, hx_from_channels_last(b, spatial, out[0]));
}

const hx_rule hx_convolution_rules[] = {
    {"conv1d conv2d conv3d convolution _convolution", convolution},
    {"conv_transpose1d conv_transpose2d conv_transpose3d", convolution, TRANSPOSED},
    {0},
};
