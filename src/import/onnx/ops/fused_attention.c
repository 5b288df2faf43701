/* ONNX Runtime's attention ops, which its optimizers and its model builder write. */
#include "import/onnx/ops/heads.h"
#include "import/onnx/ops/indexing.h"
#include "import/onnx/ops/operands.h"

/* Which keys a padding mask leaves visible. It has each item's count of keys, or its ends and then its starts, or a
 * flag for each key, or for each query and key. */
static hx_value *unpadded_keys(hx_call *call, hx_value *mask, int64_t batch, int64_t keys) {
    hx_builder *b = call->b;
    if (hx_rank(mask) == 2)
        return hx_reshape(b, hx_is_above(b, mask, 0), HX_SHAPE(hx_dim(mask, 0), 1, 1, hx_dim(mask, 1)));
    if (hx_rank(mask) == 3) return hx_unsqueeze(b, hx_is_above(b, mask, 0), 1);
    if (hx_rank(mask) != 1 || (hx_count(mask) != batch && hx_count(mask) != 2 * batch))
        return hx_refuse(call, "a mask of shape %s is not supported", hx_shape_text(&mask->type.shape).text);
    hx_value *visible = hx_first_keys(b, hx_slice(b, mask, 0, 0, batch, 1), keys);
    if (hx_count(mask) == batch) return visible;
    return hx_min(b, visible, hx_not(b, hx_first_keys(b, hx_slice(b, mask, 0, batch, batch, 1), keys)));
}

/* Yields the result of Attention or MultiHeadAttention. `past` of the keys come from a cache. Padding gets a finite
 * score, so a query that sees only padding attends to it. */
static void yield_attended(hx_call *call, hx_heads *h, int64_t past) {
    hx_builder *b = call->b;
    if (!hx_needs_rank(call, h->key, 4, 4)) return;
    double hidden = hx_arg_real(call, "mask_filter_value", -10000);
    h->bias = hx_arg_optional(call, "attention_bias");
    if (hx_has_arg(call, "mask")) {
        hx_value *visible = unpadded_keys(call, hx_arg(call, "mask"), hx_dim(h->key, 0), hx_dim(h->key, 2));
        hx_value *padding = hx_where(b, visible, hx_real(b, 0), hx_real(b, hidden));
        h->bias = h->bias ? hx_add(b, h->bias, padding) : padding;
    }
    h->offset = hx_int_scalar(b, HX_I64, past);
    h->before = -1;
    /* A single query sees every key, even those that came with it instead of from a cache. */
    int64_t queries = hx_dim(h->query, 2);
    h->after = hx_arg_bool(call, "unidirectional", false) && queries > 1 ? 0 : -1;
    HX_REFUSE_IF(call, h->after == 0 && hx_dim(h->key, 2) > past + queries,
                 "if it is unidirectional, it cannot have more new keys than queries");
    h->scale = hx_arg_real(call, "scale", 0);
    hx_yield(call, hx_merge_heads(b, hx_attend(call, h)));
}

static hx_value *appended(hx_builder *b, hx_value *past, hx_value *x) {
    return hx_concat(b, (hx_value *[]){past, x}, 2, 2);
}

static void attention(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = hx_arg(call, "input"), *weights = hx_arg(call, "weights"), *bias = hx_arg_optional(call, "bias");
    hx_value *past = hx_arg_optional(call, "past"), *parts[3];
    hx_ints widths = hx_arg_ints(call, "qkv_hidden_sizes");
    int64_t heads = hx_arg_count(call, "num_heads", 0), start = 0;
    hx_arg_irrelevant(call, "rotary_embedding_dim"); /* it applies only with do_rotary */
    HX_REFUSE_IF(call, hx_arg_bool(call, "do_rotary", false) || hx_arg_bool(call, "past_present_share_buffer", false),
                 "do_rotary and past_present_share_buffer are not supported");
    if (!hx_needs_rank(call, x, 3, 3) || !hx_needs_rank(call, weights, 2, 2) ||
        (past && !hx_needs_rank(call, past, 5, 5)))
        return;
    for (int i = 0; i < 3; i++) {
        int64_t width = widths.count == 3 ? widths.items[i] : hx_dim(weights, 1) / 3;
        hx_value *projected =
            hx_aten_value(call, "linear", HX_ARG("input", x),
                          HX_ARG("weight", hx_transpose(b, hx_slice(b, weights, 1, start, width, 1), 0, 1)),
                          HX_ARG("bias", bias ? hx_slice(b, bias, 0, start, width, 1) : NULL));
        parts[i] = hx_as_heads(call, projected, heads);
        if (past && i > 0) parts[i] = appended(b, hx_item_at(b, past, i - 1), parts[i]);
        if (!hx_ok(call)) return;
        start += width;
    }
    yield_attended(call, &(hx_heads){parts[0], parts[1], parts[2], .wanted = HX_SCORES_UNUSED},
                   past ? hx_dim(past, 3) : 0);
    if (hx_result_is_needed(call, 1))
        hx_yield(call, hx_concat(b, (hx_value *[]){hx_unsqueeze(b, parts[1], 0), hx_unsqueeze(b, parts[2], 0)}, 2, 0));
}

/* One of the tensors that are packed as [batch, length, heads, tensors, width], with its heads merged. */
static hx_value *unpacked(hx_builder *b, hx_value *packed, int index) {
    hx_shape merged = HX_SHAPE(hx_dim(packed, 0), hx_dim(packed, 1), hx_dim(packed, 2) * hx_dim(packed, 4));
    return hx_reshape(b, hx_slice(b, packed, 3, index, 1, 1), merged);
}

static void multi_head_attention(hx_call *call) {
    static const char *const names[] = {"query", "key", "value"}, *const pasts[] = {"", "past_key", "past_value"};
    hx_builder *b = call->b;
    hx_value *bias = hx_arg_optional(call, "bias"), *parts[3], *packed = NULL;
    int64_t heads = hx_arg_count(call, "num_heads", 0), start = 0, past = 0;
    for (int i = 0, first_packed = 0; i < 3; i++) {
        hx_value *x = packed ? packed : hx_arg(call, names[i]);
        if (!packed && hx_rank(x) == 5) packed = x, first_packed = i;
        if (packed) x = unpacked(b, packed, i - first_packed);
        /* Keys and values that come split into heads are a cache, and have had their bias. */
        if (bias && hx_rank(x) == 3) x = hx_add(b, x, hx_slice(b, bias, 0, start, hx_dim(x, 2), 1));
        parts[i] = hx_as_heads(call, x, heads);
        if (!hx_ok(call)) return;
        start += hx_dim(parts[i], 1) * hx_dim(parts[i], 3);
        if (i == 0 || !hx_has_arg(call, pasts[i])) continue;
        hx_value *cache = hx_arg(call, pasts[i]);
        parts[i] = appended(b, cache, parts[i]);
        past = hx_ok(call) ? hx_dim(cache, 2) : 0;
    }
    yield_attended(call, &(hx_heads){parts[0], parts[1], parts[2], .wanted = HX_SCORES_UNUSED}, past);
    hx_yield(call, parts[1]);
    hx_yield(call, parts[2]);
}

static void read_grouped_heads(hx_call *call, hx_heads *h) {
    hx_builder *b = call->b;
    int64_t heads = hx_arg_count(call, "num_heads", 0), groups = hx_arg_count(call, "kv_num_heads", 0);
    hx_value *query = hx_arg(call, "query");
    if (!hx_needs_rank(call, query, 3, 3)) return;
    bool is_packed = !hx_has_arg(call, "key");
    int64_t width = hx_dim(query, 2) / (heads + 2 * groups);
    h->query = hx_as_heads(call, is_packed ? hx_slice(b, query, 2, 0, heads * width, 1) : query, heads);
    h->key = hx_as_heads(
        call, is_packed ? hx_slice(b, query, 2, heads * width, groups * width, 1) : hx_arg(call, "key"), groups);
    h->value = hx_as_heads(
        call, is_packed ? hx_slice(b, query, 2, (heads + groups) * width, groups * width, 1) : hx_arg(call, "value"),
        groups);
}

static hx_value *normalized_heads(hx_call *call, hx_value *x, const char *weight, const char *epsilon) {
    double eps = hx_arg_real(call, epsilon, hx_arg_real(call, "qk_norm_epsilon", 1e-6));
    if (!hx_has_arg(call, weight)) return x;
    return hx_aten_value(call, "rms_norm", HX_ARG("input", x), HX_ARG("normalized_shape", HX_INTS(hx_dim(x, 3))),
                         HX_ARG("weight", hx_arg(call, weight)), HX_ARG("eps", eps));
}

static void rotate_heads(hx_call *call, hx_heads *h, hx_value *positions) {
    bool interleaved = hx_arg_bool(call, "rotary_interleaved", false);
    hx_arg_irrelevant(call, "cos_cache sin_cache position_ids"); /* they are read below if they apply */
    if (!hx_arg_bool(call, "do_rotary", false)) return;
    if (hx_has_arg(call, "position_ids")) positions = hx_arg(call, "position_ids");
    hx_value *cos = hx_gather(call->b, hx_arg(call, "cos_cache"), positions, 0);
    hx_value *sin = hx_gather(call->b, hx_arg(call, "sin_cache"), positions, 0);
    h->query = hx_rotate(call, h->query, cos, sin, interleaved);
    h->key = hx_rotate(call, h->key, cos, sin, interleaved);
}

/* The length of the cache that the op returns. A cache that is shorter than total_sequence_length grows to it. If that
 * length is known only at run time, the cache must have room. */
static int64_t cache_capacity(hx_call *call, int64_t length) {
    hx_builder *b = call->b;
    hx_number total = hx_arg_number(call, "total_sequence_length", hx_int_number(0));
    int64_t capacity =
        HX_MAX(hx_has_arg(call, "past_key") ? hx_arg_tensor(call, "past_key")->shape.dims[2] : 0, length);
    if (!total.value) return HX_MAX(capacity, total.integer);
    hx_assert(b, hx_at_most(b, hx_number_value(b, total, HX_I64), hx_int_scalar(b, HX_I64, capacity)),
              "total_sequence_length is more than the cache holds");
    return capacity;
}

static hx_value *cached(hx_call *call, const char *name, hx_value *x, hx_value *positions, int64_t capacity) {
    hx_builder *b = call->b;
    hx_value *cache = hx_has_arg(call, name) ? hx_arg(call, name) : hx_slice(b, x, 2, 0, 0, 1);
    if (!hx_needs_rank(call, cache, 4, 4) || !hx_needs_rank(call, x, 4, 4)) return x;
    if (hx_dim(x, 2) == capacity) return x;
    return hx_write_cache(call, hx_pad(b, cache, 2, 0, capacity - hx_dim(cache, 2), 0), x, 2, positions);
}

/* Each item's new tokens end at `seqlens_k`. A first prompt that is padded starts at 0. */
static void group_query_attention(hx_call *call) {
    hx_builder *b = call->b;
    hx_heads h = {.after = 0,
                  .scale = hx_arg_real(call, "scale", 0),
                  .softcap = hx_arg_real(call, "softcap", 0),
                  .wanted = HX_SCORES_UNUSED};
    read_grouped_heads(call, &h);
    hx_arg_choice(call, "k_quant_type", "NONE");
    hx_arg_choice(call, "v_quant_type", "NONE");
    HX_REFUSE_IF(call, hx_arg_bool(call, "sliding_window_cache", false) || hx_arg_int(call, "qk_output", 0),
                 "sliding_window_cache and qk_output are not supported");
    int64_t length = hx_dim(h.query, 2), capacity = cache_capacity(call, length),
            window = hx_arg_int(call, "local_window_size", -1);
    hx_value *counts = hx_plus(b, hx_flatten(b, hx_arg_as(call, "seqlens_k", HX_I64)), 1);
    h.offset = capacity == length ? hx_iota(b, HX_I64, 1)
                                  : hx_binary_number(b, HX_OP_MAX, hx_plus(b, counts, -(double)length), 0);
    hx_value *positions = hx_add(b, hx_unsqueeze(b, h.offset, 1), hx_iota(b, HX_I64, length));
    h.query = normalized_heads(call, h.query, "q_norm_weight", "q_norm_epsilon");
    h.key = normalized_heads(call, h.key, "k_norm_weight", "k_norm_epsilon");
    rotate_heads(call, &h, positions);
    h.key = cached(call, "past_key", h.key, positions, capacity);
    h.value = cached(call, "past_value", h.value, positions, capacity);

    h.before = window > 0 ? window - 1 : -1;
    if (!hx_arg_bool(call, "causal", true)) {
        h.after = -1;
        hx_hide_keys(b, &h, hx_first_keys(b, counts, capacity));
    }
    h.bias = hx_arg_optional(call, "attention_bias");
    if (h.bias && hx_needs_rank(call, h.bias, 4, 4)) h.bias = hx_pad(b, h.bias, 3, 0, capacity - hx_dim(h.bias, 3), 0);
    h.sinks = hx_arg_optional(call, "head_sink");
    if (hx_arg_int(call, "smooth_softmax", 0) == 1 && !h.sinks) h.sinks = hx_full(b, b->real, HX_SHAPE(1), 0);
    hx_yield(call, hx_merge_heads(b, hx_attend(call, &h)));
    hx_yield(call, h.key);
    hx_yield(call, h.value);
}

const hx_onnx_op hx_onnx_fused_attention_ops[] = {
    {"com.microsoft.Attention", "input weights bias mask past attention_bias past_sequence_length", attention},
    {"com.microsoft.MultiHeadAttention",
     "query key value bias mask attention_bias past_key past_value past_sequence_length cache_indirection",
     multi_head_attention},
    {"com.microsoft.GroupQueryAttention",
     "query key value past_key past_value seqlens_k total_sequence_length cos_cache sin_cache position_ids "
     "attention_bias head_sink k_scale v_scale q_norm_weight k_norm_weight query_seqlens",
     group_query_attention},
    {0},
};
