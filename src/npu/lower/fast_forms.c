/* Lowering choices that need no change to the graph: other QNN ops that give the same numbers in fewer cycles. */
#include "npu/choices/choices.h"
#include "npu/lower/lower.h"

enum { TRANSPOSE_QUANTIZED, TRANSPOSE_FLOAT, TRANSPOSE_MATRIX };

static const hx_node *reader_of(const hx_lowering *l, const hx_value *value) {
    for (size_t i = value->producer->id + 1; i < l->body->node_count; i++)
        if (l->body->nodes[i]->in[0] == value) return l->body->nodes[i];
    return NULL;
}

/* Whether an encoding's steps and range both fit in float16's normal numbers. */
static bool survives_half(const hx_quant *quant) {
    return quant->scales[0] >= 0x1p-14f && quant->scales[0] * UINT8_MAX < HX_F16_MAX;
}

hx_net_tensor *hx_lower_picture_transpose(hx_lowering *l, const hx_node *node) {
    const hx_value *picture = node->out[0];
    const hx_node *cast = hx_made_by(node->in[0], HX_OP_CAST), *reader = NULL;
    if (!cast || cast->in[0]->role != HX_INPUT || cast->in[0]->type.dtype != HX_F32 || !picture->type.quant ||
        picture->type.dtype != HX_U8 || !hx_makes_channels_last(node) || hx_dim(picture, 3) > HX_MOST_IMAGE_CHANNELS ||
        !hx_quant_equal(picture->type.quant, node->in[0]->type.quant) || !(reader = reader_of(l, picture)))
        return NULL;
    /* HTP transposes floats in float16. */
    bool can_use_float = l->has_fp16 && survives_half(picture->type.quant) && node->in[0]->use_count == 1;
    int form = TRANSPOSE_QUANTIZED;
    if (hx_quantizes_slowly(&picture->type.shape) && can_use_float) form = TRANSPOSE_FLOAT;
    if (hx_quantizes_slowly(&picture->type.shape) && reader->op == HX_OP_CONV && hx_is_small_strided_kernel(reader))
        form = TRANSPOSE_MATRIX;
    form = hx_choose(l->choices, HX_CHOICE_INPUT_TRANSPOSE, form);
    if (form == TRANSPOSE_FLOAT && can_use_float)
        return hx_emit_quantize(l, hx_emit_transpose(l, hx_elements(l, cast->in[0]), node->attr.permute.axes),
                                picture->type.quant);
    if (form != TRANSPOSE_MATRIX || hx_dim(picture, 0) != 1) return NULL;
    hx_shape planes = HX_SHAPE(hx_dim(picture, 3), hx_dim(picture, 1) * hx_dim(picture, 2));
    return hx_emit_transpose(l, hx_operand_as(l, node->in[0], planes), (int[]){1, 0});
}

/* The weights are exactly 0 and 1, and the result keeps the operand's encoding, so nothing is rounded. */
hx_net_tensor *hx_lower_channel_gather(hx_lowering *l, const hx_node *node) {
    enum { QUANTIZED_ONE = 64 };
    if (!hx_picks_channels(node) || !hx_choose(l->choices, HX_CHOICE_CHANNEL_GATHER, true)) return NULL;
    const hx_value *indices = node->in[1];
    int64_t count = hx_count(indices);
    hx_type type = {HX_F16, HX_SHAPE(1, 1, hx_dim(node->in[0], 3), count)};
    if (node->in[0]->type.quant)
        type = (hx_type){HX_I8, type.shape, hx_new_encoding(l, HX_I8, 1.0f / QUANTIZED_ONE, 0)};
    void *weights = hx_net_alloc(l->net, 1, hx_type_bytes(&type));
    for (int64_t i = 0; weights && i < count; i++)
        hx_store_real(type.dtype, weights,
                      (size_t)(hx_load_int(indices->type.dtype, indices->data, (size_t)i) * count + i),
                      type.quant ? QUANTIZED_ONE : 1);
    hx_net_tensor *in[] = {hx_operand(l, node->in[0]), hx_net_static(l->net, type, weights)};
    return hx_emit_pointwise_conv(l, in, 2, hx_inner_type(node->out[0]));
}

bool hx_puts_image_first(hx_lowering *l, const hx_node *node) {
    const hx_value *gate = node->in[0], *image = node->in[1];
    return hx_op_has(node->op, HX_COMMUTES) && hx_is_image(image) && hx_dim(image, 0) == 1 &&
           hx_is_float_or_quantized(image) && hx_count(gate) == hx_dim(image, 3) &&
           hx_dim(gate, -1) == hx_dim(image, 3) && hx_choose(l->choices, HX_CHOICE_IMAGE_FIRST, !image->type.quant);
}
