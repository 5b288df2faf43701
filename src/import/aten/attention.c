/* Scaled dot-product attention, and the fused kernels of nn.MultiheadAttention and nn.TransformerEncoderLayer. */
#include <math.h>

#include "import/aten/families.h"

static hx_value *attend(hx_builder *b, hx_value *const in[4], double scale, bool causal) {
    if (b->real == HX_F64 && scale != 1) /* scale the query instead: the node's attribute is only float32 */
        return attend(b, (hx_value *[]){hx_mul_number(b, in[0], scale), in[1], in[2], in[3]}, 1, causal);
    return hx_emit(b, HX_OP_ATTENTION, in, in[3] ? 4 : 3, &(hx_attr){.attention = {(float)scale, causal}});
}

static hx_value *additive_mask(hx_builder *b, hx_value *keeps) {
    return hx_where(b, keeps, hx_real(b, 0), hx_real(b, -INFINITY));
}

/* Broadcasts all axes but the last three to `batch`, and merges them into one. */
static hx_value *merge_batch(hx_builder *b, hx_value *x, const hx_shape *batch) {
    hx_shape shape = hx_raise_rank(b, x, batch->rank + 3)->type.shape;
    for (int axis = 0; axis < batch->rank; axis++) shape.dims[axis] = batch->dims[axis];
    const int64_t *last = &shape.dims[batch->rank];
    return hx_reshape(b, hx_expand(b, x, shape), HX_SHAPE(hx_shape_count(batch), last[0], last[1], last[2]));
}

/* Broadcasts or repeats the heads of [B, H, L, D]. */
static hx_value *with_heads(hx_builder *b, hx_value *x, int64_t heads) {
    if (!hx_builder_ok(b) || hx_dim(x, 1) == heads || hx_dim(x, 1) == 0) return x;
    hx_shape spread = HX_SHAPE(hx_dim(x, 0), hx_dim(x, 1), heads / hx_dim(x, 1), hx_dim(x, 2), hx_dim(x, 3));
    return hx_reshape(b, hx_expand(b, hx_unsqueeze(b, x, 2), spread),
                      HX_SHAPE(hx_dim(x, 0), heads, hx_dim(x, 2), hx_dim(x, 3)));
}

static hx_value *attend_with_dropout(hx_call *call, hx_value *const in[4], hx_attr attr, double probability) {
    hx_value *blind, *weights = hx_attention_weights(call->b, in[0], in[1], in[3], &attr, &blind);
    return hx_attention_mix(call->b, hx_drop_out(call, weights, probability), in[0], in[2], blind);
}

static void scaled_dot_product(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *in[] = {hx_arg(call, "query"), hx_arg(call, "key"), hx_arg(call, "value"),
                      hx_arg_optional(call, hx_has_arg(call, "attn_bias") ? "attn_bias" : "attn_mask")};
    double dropout = hx_arg_real(call, "dropout_p", 0);
    bool drops = hx_dropout_is_live(call, dropout);
    /* Grouped heads show in the shapes. The other two flags only ask for extra results, which are refused if used. */
    hx_arg_irrelevant(call, "enable_gqa compute_log_sumexp return_debug_mask");
    if (in[3] && in[3]->type.dtype == HX_BOOL) in[3] = additive_mask(b, in[3]);
    const hx_tensor *keys = hx_arg_tensor(call, "key");
    hx_value *is_key = hx_is_filled(b, keys, 1 << keys->shape.rank >> 2); /* if their number depends on the data */
    if (is_key) {
        hx_value *padding = additive_mask(b, hx_transpose(b, is_key, -1, -2));
        in[3] = in[3] ? hx_add(b, in[3], padding) : padding;
    }

    hx_shape batch = {0};
    int rank = 2;
    for (int i = 0; i < 4 && in[i]; i++) {
        hx_shape so_far = batch, own = in[i]->type.shape;
        rank = HX_MAX(rank, own.rank);
        own.rank = HX_MAX(own.rank - 3, 0);
        if (!hx_shape_broadcast(&so_far, &own, &batch)) hx_refuse(call, "its batch axes do not broadcast");
    }
    if (!hx_ok(call)) return;
    for (int i = 0; i < 3; i++) in[i] = merge_batch(b, in[i], &batch);
    if (in[3]) in[3] = batch.rank > 1 ? merge_batch(b, in[3], &batch) : hx_raise_rank(b, in[3], 4);
    if (!hx_ok(call)) return;

    int64_t groups = HX_MAX(hx_dim(in[1], 1), hx_dim(in[2], 1)), heads = HX_MAX(hx_dim(in[0], 1), groups);
    double scale = hx_arg_real(call, "scale", 1 / sqrt((double)HX_MAX(hx_dim(in[0], 3), 1)));
    hx_value *aligned[] = {with_heads(b, in[0], heads), with_heads(b, in[1], groups), with_heads(b, in[2], groups),
                           in[3]};
    bool causal = hx_arg_bool(call, "is_causal", false);
    hx_value *y = drops ? attend_with_dropout(call, aligned, (hx_attr){.attention = {(float)scale, causal}}, dropout)
                        : attend(b, aligned, scale, causal);
    if (!hx_ok(call)) return;
    for (int axis = batch.rank; axis < rank; axis++) batch.dims[batch.rank++] = hx_dim(y, axis - rank);
    hx_yield(call, hx_reshape(b, y, batch));
}

/* Reads a fused layer's mask as an additive mask. There, true or nonzero means that attention is not allowed. */
static hx_value *read_fused_mask(hx_call *call) {
    enum { BY_POSITION, BY_PADDING };
    hx_builder *b = call->b;
    hx_value *mask = hx_arg_optional(call, "mask");
    bool by_padding = hx_arg_int(call, "mask_type", BY_POSITION) == BY_PADDING;
    if (!mask) return NULL;
    if (by_padding && hx_rank(mask) == 2) mask = hx_reshape(b, mask, HX_SHAPE(hx_dim(mask, 0), 1, 1, hx_dim(mask, 1)));
    return hx_raise_rank(b, additive_mask(b, hx_not(b, mask)), 4);
}

/* Returns the layer's output, and stores the query, key, value and mask in `heads`. */
static hx_value *multi_head(hx_call *call, hx_value *const inputs[3], int64_t count, hx_value *heads[4]) {
    hx_builder *b = call->b;
    hx_value *weight = hx_arg(call, "qkv_weight"), *bias = hx_arg(call, "qkv_bias");
    int64_t width = hx_arg_int(call, "embed_dim", 1);
    heads[3] = read_fused_mask(call);
    if (count < 1 || width < count || width > hx_count(weight))
        return hx_refuse(call, "its head count or width is out of range");
    for (int i = 0; i < 3; i++) {
        hx_value *x = hx_linear(b, inputs[i], hx_slice(b, weight, 0, i * width, width, 1),
                                hx_slice(b, bias, 0, i * width, width, 1));
        heads[i] = hx_transpose(b, hx_reshape(b, x, HX_SHAPE(hx_dim(x, 0), hx_dim(x, 1), count, width / count)), 1, 2);
    }
    hx_value *y = hx_transpose(b, attend(b, heads, sqrt((double)count / (double)width), false), 1, 2);
    return hx_linear(b, hx_reshape(b, y, inputs[0]->type.shape), hx_arg(call, "proj_weight"),
                     hx_arg(call, "proj_bias"));
}

static void multi_head_attention(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *inputs[] = {hx_arg(call, "query"), hx_arg(call, "key"), hx_arg(call, "value")}, *heads[4] = {0};
    hx_yield(call, multi_head(call, inputs, hx_arg_int(call, "num_head", 1), heads));
    bool averages = hx_arg_bool(call, "average_attn_weights", true);
    if (!hx_arg_bool(call, "need_weights", true) || !hx_ok(call)) return;
    hx_value *scores = hx_matmul(b, heads[0], heads[1], false, true);
    scores = hx_mul_number(b, scores, 1 / sqrt((double)hx_dim(heads[0], 3)));
    hx_value *weights = hx_along(b, HX_OP_SOFTMAX, heads[3] ? hx_add(b, scores, heads[3]) : scores, -1);
    hx_yield(call, averages ? hx_squeeze(b, hx_along(b, HX_OP_MEAN, weights, 1), 1) : weights);
}

static hx_value *encoder_norm(hx_call *call, hx_value *x, bool is_first) {
    hx_value *in[] = {x, hx_arg(call, is_first ? "norm_weight_1" : "norm_weight_2"),
                      hx_arg(call, is_first ? "norm_bias_1" : "norm_bias_2")};
    return hx_emit(call->b, HX_OP_LAYER_NORM, in, 3, &(hx_attr){.norm.epsilon = (float)hx_arg_real(call, "eps", 1e-5)});
}

static void encoder_layer(hx_call *call) {
    hx_builder *b = call->b;
    bool norm_first = hx_arg_bool(call, "norm_first", false);
    hx_value *x = hx_arg(call, "src"), *y = norm_first ? encoder_norm(call, x, true) : x, *heads[4];
    x = hx_add(b, x, multi_head(call, (hx_value *[]){y, y, y}, hx_arg_int(call, "num_heads", 1), heads));
    if (!norm_first) x = encoder_norm(call, x, true);

    y = hx_linear(b, norm_first ? encoder_norm(call, x, false) : x, hx_arg(call, "ffn_weight_1"),
                  hx_arg(call, "ffn_bias_1"));
    y = hx_arg_bool(call, "use_gelu", false) ? hx_unary(b, HX_OP_GELU, y) : hx_clamp(b, y, 0, INFINITY);
    x = hx_add(b, x, hx_linear(b, y, hx_arg(call, "ffn_weight_2"), hx_arg(call, "ffn_bias_2")));
    hx_yield(call, norm_first ? x : encoder_norm(call, x, false));
}

const hx_rule hx_attention_rules[] = {
    {"scaled_dot_product_attention _scaled_dot_product_attention_math _scaled_dot_product_flash_attention "
     "_scaled_dot_product_flash_attention_for_cpu _scaled_dot_product_efficient_attention "
     "_scaled_dot_product_cudnn_attention",
     scaled_dot_product},
    {"_native_multi_head_attention", multi_head_attention},
    {"_transformer_encoder_layer_fwd", encoder_layer},
    {0},
};
