#include "quantize/constants.h"

#include "quantize/range.h"

const hx_quant *hx_keep_quant(hx_builder *b, hx_quant quant) {
    quant.scales = hx_arena_copy(&b->ir->arena, quant.scales, quant.scale_count, sizeof(float));
    const hx_quant *kept = quant.scales ? hx_arena_copy(&b->ir->arena, &quant, 1, sizeof quant) : NULL;
    if (!kept) hx_builder_fail_memory(b);
    return kept;
}

hx_value *hx_quantized_constant(hx_builder *b, const float *reals, hx_shape shape, const hx_quant *quant) {
    if (!reals || !quant) return &b->poison;
    hx_type type = {quant->storage, shape, quant};
    void *data = NULL;
    hx_value *constant = hx_new_constant(b, type, &data);
    if (data) hx_quantize_data(&type, reals, data);
    return constant;
}

hx_value *hx_quantized_bias(hx_builder *b, const float *bias, int64_t channels, const hx_value *input,
                            const float *weight_scales, size_t count) {
    float *scales = hx_builder_scratch(b, count, sizeof *scales);
    if (!scales) return &b->poison;
    for (size_t i = 0; i < count; i++) scales[i] = hx_scale_of(input) * weight_scales[i];
    hx_quant quant = {HX_I32, 32, (int64_t)count == channels ? 0 : -1, 0, 0, count, scales};
    return hx_quantized_constant(b, bias, HX_SHAPE(channels), hx_keep_quant(b, quant));
}

float hx_norm_bias_scale(const float *bias, size_t count, const hx_value *input, const hx_value *weight) {
    return fmaxf(hx_scale_of(weight), 0x1p-30f * hx_range_peak(hx_range_of(bias, count)) / hx_scale_of(input));
}
