/* torchao's ops, whose scales each cover a block of any shape. */
#include <float.h>
#include <string.h>

#include "import/aten/families.h"
#include "import/aten/quantized_grid.h"

/* The limits default to those of the integer dtype in the argument `dtype_name`. */
static hx_grid read_limits(hx_call *call, const char *dtype_name) {
    hx_grid g = {.block = hx_arg_shape(call, "block_size")};
    if (hx_has_arg(call, "quant_min") && hx_has_arg(call, "quant_max")) {
        hx_arg_irrelevant(call, dtype_name);
    } else {
        hx_dtype dtype = hx_arg_dtype(call, dtype_name, HX_I8);
        if (dtype < HX_I8 || dtype > HX_I32) hx_refuse(call, "its levels must be integers of 8 to 32 bits");
        hx_quant_limits(&(hx_quant){dtype, 8 * (int)HX_MIN(hx_dtype_size(dtype), 4)}, &g.lowest, &g.highest);
    }
    g.lowest = hx_arg_int(call, "quant_min", g.lowest);
    g.highest = hx_arg_int(call, "quant_max", g.highest);
    return g;
}

static hx_grid read_grid(hx_call *call, const char *dtype_name) {
    hx_builder *b = call->b;
    hx_grid g = read_limits(call, dtype_name);
    g.scale = hx_widen(b, hx_arg_as(call, "scale", HX_F32));
    g.zero_point = hx_has_arg(call, "zero_point") ? hx_widen(b, hx_arg_as(call, "zero_point", HX_F32)) : hx_f32(b, 0);
    return g;
}

static void lower_quantize(hx_call *call) {
    hx_grid g = read_grid(call, "output_dtype");
    hx_yield(call, hx_quantize_on(call->b, hx_arg_as(call, "input", HX_F32), &g));
}

static void lower_dequantize(hx_call *call) {
    hx_grid g = read_grid(call, "input_dtype");
    hx_arg_irrelevant(call, "output_dtype");
    hx_yield(call, hx_dequantize_on(call->b, hx_arg(call, "input"), &g));
}

static hx_value *without_block_axes(hx_builder *b, hx_value *numbers, const hx_value *x, const hx_shape *block) {
    int axes = 0;
    for (int i = 0; i < hx_rank(x); i++) axes |= (block->dims[i] != 1 && block->dims[i] == hx_dim(x, i)) << i;
    return hx_drop_axes(b, numbers, axes);
}

static void lower_choose(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = hx_arg_as(call, "input", HX_F32);
    hx_grid g = read_limits(call, "target_dtype");
    const char *mapping = hx_arg_text(call, "mapping_type", "");
    hx_grid_fit fit = strcmp(mapping, "ASYMMETRIC") == 0  ? HX_FIT_RANGE
                      : strcmp(mapping, "SYMMETRIC") == 0 ? HX_FIT_SYMMETRIC
                                                          : HX_FIT_BOTH_ENDS;
    HX_REFUSE_IF(call, fit == HX_FIT_BOTH_ENDS && strcmp(mapping, "SYMMETRIC_NO_CLIPPING_ERR") != 0,
                 "the mapping type '%s' is not supported", mapping);
    double smallest_normal = hx_arg_torch_dtype(call, "input") == HX_F16 ? 0x1p-14 : FLT_MIN;
    hx_fit_grid(b, x, fit, hx_arg_real(call, "eps", smallest_normal), &g);
    hx_arg_irrelevant(call, "scale_dtype zero_point_dtype");
    bool keeps_axes = hx_arg_bool(call, "keepdim", false);
    if (!hx_ok(call)) return;
    hx_yield(call, keeps_axes ? g.scale : without_block_axes(b, g.scale, x, &g.block));
    hx_yield(call, keeps_axes ? g.zero_point : without_block_axes(b, g.zero_point, x, &g.block));
}

const hx_rule hx_quantized_affine_rules[] = {
    {"torchao::quantize_affine", lower_quantize},
    {"torchao::dequantize_affine", lower_dequantize},
    {"torchao::choose_qparams_affine", lower_choose},
    {0},
};
