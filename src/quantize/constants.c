#include "quantize/constants.h"

#include "ir/constant.h"
#include "quantize/range.h"
#include "quantize/weights.h"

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

hx_value *hx_round_rows(hx_builder *b, const hx_value *constant, int bits, int64_t block, float smallest) {
    int64_t rows = hx_dim(constant, 0), columns = hx_count(constant) / rows;
    size_t blocks = (size_t)(columns / block), scale_count = (size_t)rows * blocks;
    hx_quant *quant = HX_NEW(&b->ir->arena, hx_quant, 1);
    float *scales = HX_NEW(&b->ir->arena, float, scale_count);
    float *reals = hx_builder_scratch(b, (size_t)columns, sizeof *reals);
    hx_blob *values = quant && scales && reals ? hx_blob_create(b->arena.host, (size_t)hx_count(constant)) : NULL;
    if (!values) return hx_builder_fail_memory(b);
    for (int64_t row = 0; row < rows; row++) {
        float *row_scales = scales + (size_t)row * blocks;
        hx_read_reals(constant, (size_t)(row * columns), (size_t)columns, reals);
        hx_choose_row_scales(reals, columns, block, bits, smallest, row_scales);
        hx_round_to_nearest(&(hx_weight_matrix){reals, 1, columns, 1, columns, 1},
                            &(hx_quant){HX_I8, bits, .scale_count = blocks, .scales = row_scales},
                            (int8_t *)values->data + row * columns);
    }
    *quant = (hx_quant){HX_I8, bits, 0, blocks > 1 ? block : 0, 0, scale_count, scales};
    hx_value *rounded =
        hx_add_constant(b, constant->name, (hx_type){HX_I8, constant->type.shape, quant}, values->data, values);
    hx_blob_release(values);
    return rounded;
}

hx_value *hx_quantized_bias(hx_builder *b, const float *bias, int64_t channels, const hx_value *input,
                            const float *weight_scales, size_t count) {
    float *scales = hx_builder_scratch(b, count, sizeof *scales);
    if (!scales) return &b->poison;
    for (size_t i = 0; i < count; i++) scales[i] = hx_scale_of(input) * weight_scales[i];
    hx_quant quant = {HX_I32, 32, (int64_t)count == channels ? 0 : -1, 0, 0, count, scales};
    return hx_quantized_constant(b, bias, HX_SHAPE(channels), hx_keep_quant(b, quant));
}

const float *hx_scales_for_bias(hx_builder *b, hx_op op, hx_value *const *in, const float *bias, size_t channels,
                                size_t *out_count) {
    const hx_quant *weight = in[1]->type.quant;
    size_t blocks = weight->block ? weight->scale_count / channels : 1;
    *out_count = weight->scale_count / blocks;
    float *scales = hx_builder_scratch(b, *out_count, sizeof *scales);
    if (!scales || !*out_count) return NULL;
    for (size_t i = 0; i < *out_count; i++)
        scales[i] = hx_range_peak(hx_range_of(weight->scales + i * blocks, blocks)) / (blocks > 1 ? HX_BLOCK_STEPS : 1);
    /* HTP takes a norm's bias at any scale. In 16 bits the usual one can be so fine that the bias overflows int32. */
    if (hx_op_is_norm(op))
        scales[0] = fmaxf(scales[0], 0x1p-30f * hx_range_peak(hx_range_of(bias, channels)) / hx_scale_of(in[0]));
    return scales;
}
