/* ONNX's own attention ops, and rotary position embeddings. */
#include <math.h>

#include "import/onnx/ops/heads.h"
#include "import/onnx/ops/operands.h"

static hx_value *after_past(hx_call *call, const char *name, hx_value *x) {
    return hx_has_arg(call, name) ? hx_concat(call->b, (hx_value *[]){hx_arg(call, name), x}, 2, 2) : x;
}

/* A mask that is too short hides the keys past its end. */
static void read_mask(hx_call *call, hx_heads *h) {
    hx_builder *b = call->b;
    if (!hx_has_arg(call, "attn_mask")) return;
    hx_value *mask = hx_with_an_axis(b, hx_arg(call, "attn_mask"));
    bool is_bool = mask->type.dtype == HX_BOOL;
    if (!hx_ok(call)) return;
    if (!is_bool) mask = hx_cast(b, mask, b->real);
    /* Before opset 24, a mask with one key is broadcast instead. */
    int64_t missing =
        hx_onnx_opset(call) < 24 && hx_dim(mask, -1) == 1 ? 0 : HX_MAX(hx_dim(h->key, 2) - hx_dim(mask, -1), 0);
    *(is_bool ? &h->visible : &h->bias) = hx_pad(b, mask, -1, 0, missing, is_bool ? 0 : -INFINITY);
}

static void attention(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *query = hx_arg(call, "Q");
    int64_t groups = hx_arg_int(call, "kv_num_heads", 0), stage = hx_arg_int(call, "qk_matmul_output_mode", 0);
    hx_value *new_keys = hx_as_heads(call, hx_arg(call, "K"), groups);
    hx_heads h = {hx_as_heads(call, query, hx_arg_int(call, "q_num_heads", 0)),
                  after_past(call, "past_key", new_keys),
                  after_past(call, "past_value", hx_as_heads(call, hx_arg(call, "V"), groups)),
                  .before = hx_arg_int(call, "left_window_size", -1),
                  .after = hx_arg_int(call, "right_window_size", -1),
                  .scale = hx_arg_real(call, "scale", 0),
                  .softcap = hx_arg_real(call, "softcap", 0),
                  .wanted = HX_SCORES_UNUSED};
    hx_arg_irrelevant(call, "softmax_precision"); /* it is never less than float32 */
    if (!hx_expect(call, stage >= 0 && stage < HX_SCORES_UNUSED, "its qk_matmul_output_mode is out of range")) return;
    if (hx_result_is_needed(call, 3)) h.wanted = (enum hx_scores)stage;
    if (hx_arg_bool(call, "is_causal", false)) h.after = 0;
    h.offset = hx_int_scalar(b, HX_I64, hx_dim(h.key, 2) - hx_dim(new_keys, 2));
    read_mask(call, &h);
    if (hx_has_arg(call, "nonpad_kv_seqlen")) {
        hx_value *counts = hx_arg_as(call, "nonpad_kv_seqlen", HX_I64);
        hx_hide_keys(b, &h, hx_first_keys(b, counts, hx_dim(h.key, 2)));
        h.offset = hx_plus(b, counts, -(double)hx_dim(h.query, 2));
    }
    hx_value *y = hx_attend(call, &h);
    hx_yield(call, hx_rank(query) == 3 ? hx_merge_heads(b, y) : y);
    hx_yield(call, h.key);
    hx_yield(call, h.value);
    hx_yield(call, h.scores);
}

/* The variant is true for ONNX Runtime's op, in which one position is that of the first token. */
static void rotary_embedding(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *given = hx_arg(call, "X"), *tables[] = {hx_arg(call, "cos_cache"), hx_arg(call, "sin_cache")};
    hx_value *positions = hx_arg_optional(call, "position_ids");
    int64_t heads = hx_arg_int(call, "num_heads", 0), rotated = hx_arg_int(call, "rotary_embedding_dim", 0);
    HX_REFUSE_IF(call, hx_arg_bool(call, "is_packed_batching", false) || hx_arg_real(call, "scale", 1) != 1,
                 "packed batches and a scale are not supported");
    if (!hx_needs_rank(call, given, 3, 4) || !hx_needs_rank(call, tables[0], 2, 3)) return;
    hx_value *x = hx_as_heads(call, given, heads ? heads : hx_dim(given, 2) / HX_MAX(2 * hx_dim(tables[0], -1), 1));
    if (!hx_ok(call)) return;
    if (call->variant && positions && hx_rank(positions) < 2)
        positions = hx_unsqueeze(b, hx_add(b, hx_iota(b, positions->type.dtype, hx_dim(x, 2)), positions), 0);
    for (int i = 0; i < 2; i++) {
        if (rotated) tables[i] = hx_slice(b, tables[i], -1, 0, rotated / 2, 1);
        if (positions) tables[i] = hx_gather(b, tables[i], positions, 0);
    }
    x = hx_rotate(call, x, tables[0], tables[1], hx_arg_bool(call, "interleaved", false));
    hx_yield(call, hx_rank(given) == 3 ? hx_merge_heads(b, x) : x);
}

/* Reads an input split into heads, and repeats each of those until there are `heads`. */
static hx_value *repeated_heads(hx_call *call, const char *name, int64_t own, int64_t heads) {
    hx_value *x = hx_as_heads(call, hx_arg(call, name), own);
    if (own == heads) return x;
    return hx_aten_value(call, "repeat_interleave.self_int", HX_ARG("self", x), HX_ARG("repeats", heads / own),
                         HX_ARG("dim", 1));
}

/* The operands of a linear attention, split into heads. `decay` and `rate` may be NULL. */
typedef struct recurrence {
    hx_value *query, *key, *value, *decay, *rate;
} recurrence;

/* The state [batch, heads, key width, value width] after token t. */
static hx_value *next_state(hx_builder *b, const recurrence *r, hx_value *state, int64_t t) {
    hx_value *key = hx_slice(b, r->key, 2, t, 1, 1), *update = hx_slice(b, r->value, 2, t, 1, 1);
    if (r->decay) state = hx_mul(b, state, hx_transpose(b, hx_slice(b, r->decay, 2, t, 1, 1), 2, 3));
    if (r->rate)
        update = hx_mul(b, hx_slice(b, r->rate, 2, t, 1, 1), hx_sub(b, update, hx_matmul(b, key, state, false, false)));
    return hx_add(b, state, hx_mul(b, hx_transpose(b, key, 2, 3), update));
}

static recurrence read_recurrence(hx_call *call) {
    enum { GATED_DELTA, LINEAR, GATED, DELTA };
    int64_t queries = hx_arg_count(call, "q_num_heads", 0), keys = hx_arg_count(call, "kv_num_heads", 0);
    int64_t values = hx_arg_int(call, "v_num_heads", 0) ? hx_arg_count(call, "v_num_heads", 0) : keys;
    int rule = hx_arg_choice(call, "update_rule", "gated_delta linear gated delta");
    hx_expect(call, values % keys == 0 && HX_MAX(queries, values) % HX_MIN(queries, values) == 0,
              "its heads do not form groups");
    recurrence r = {repeated_heads(call, "query", queries, HX_MAX(queries, values)),
                    repeated_heads(call, "key", keys, values), hx_as_heads(call, hx_arg(call, "value"), values)};
    if (rule == GATED || rule == GATED_DELTA)
        r.decay = hx_exp(call->b, hx_as_heads(call, hx_arg(call, "decay"), values));
    if (rule == DELTA || rule == GATED_DELTA)
        r.rate = hx_unsqueeze(call->b, hx_transpose(call->b, hx_arg(call, "beta"), 1, 2), 3);
    return r;
}

/* Unrolled over the tokens. */
static void linear_attention(hx_call *call) {
    hx_builder *b = call->b;
    recurrence r = read_recurrence(call);
    hx_arg_irrelevant(call, "chunk_size");
    if (!hx_ok(call)) return;
    int64_t batch = hx_dim(r.value, 0), groups = hx_dim(r.value, 1), length = hx_dim(r.value, 2),
            heads = hx_dim(r.query, 1);
    HX_REFUSE_IF(call, length > HX_MAX_NODES / 16 || groups == 0, "it has too many tokens to unroll, or no head");
    hx_shape shape = HX_SHAPE(batch, groups, hx_dim(r.key, 3), hx_dim(r.value, 3));
    hx_value *state = hx_has_arg(call, "past_state") ? hx_arg(call, "past_state") : hx_full(b, b->real, shape, 0);
    hx_value **outputs = hx_call_alloc(call, (size_t)length, sizeof(hx_value *)),
             **states = hx_call_alloc(call, (size_t)length, sizeof(hx_value *));
    for (int64_t t = 0; t < length && hx_ok(call); t++) {
        state = next_state(b, &r, state, t);
        hx_value *query =
            hx_reshape(b, hx_slice(b, r.query, 2, t, 1, 1), HX_SHAPE(batch, groups, heads / groups, shape.dims[2]));
        outputs[t] = hx_reshape(b, hx_matmul(b, query, state, false, false), HX_SHAPE(batch, 1, heads * shape.dims[3]));
        states[t] = hx_unsqueeze(b, state, 1);
    }
    double scale = hx_arg_real(call, "scale", 0);
    hx_dtype state_dtype = hx_arg_torch_dtype(call, hx_has_arg(call, "past_state") ? "past_state" : "query");
    if (!hx_ok(call)) return;
    hx_value *y = length ? hx_concat(b, outputs, (int)length, 1)
                         : hx_full(b, b->real, HX_SHAPE(batch, 0, heads * shape.dims[3]), 0);
    hx_value *all = length ? hx_concat(b, states, (int)length, 1) : hx_slice(b, hx_unsqueeze(b, state, 1), 1, 0, 0, 1);
    hx_yield(call, hx_times(b, y, scale != 0 ? scale : 1 / sqrt((double)shape.dims[2])));
    hx_yield_tensor(call, hx_tensor_create(b, state, state_dtype));
    hx_yield_tensor(call, hx_tensor_create(b, all, state_dtype));
}

const hx_onnx_op hx_onnx_attention_ops[] = {
    {"Attention", "Q K V attn_mask past_key past_value nonpad_kv_seqlen", attention},
    {"RotaryEmbedding", "X cos_cache sin_cache position_ids", rotary_embedding},
    {"com.microsoft.RotaryEmbedding", "X position_ids cos_cache sin_cache", rotary_embedding, true},
    {"LinearAttention", "query key value past_state decay beta", linear_attention},
    {0},
};
