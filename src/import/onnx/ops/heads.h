/* The parts that ONNX's Attention and ONNX Runtime's several attention ops are made of. */
#ifndef HX_IMPORT_ONNX_OPS_HEADS_H
#define HX_IMPORT_ONNX_OPS_HEADS_H

#include "import/onnx/op.h"

/* These convert between [batch, length, heads * width] and [batch, heads, length, width]. A tensor of four axes is
 * taken as split already. After a failure, the result may have any rank. */
hx_value *hx_as_heads(hx_call *call, hx_value *x, int64_t heads);
hx_value *hx_merge_heads(hx_builder *b, hx_value *x);

/* How far attention has got with its scores. */
enum hx_scores { HX_SCORES_SCALED, HX_SCORES_CAPPED, HX_SCORES_MASKED, HX_SCORES_WEIGHTS, HX_SCORES_UNUSED };

/* Any pointer but the first three may be NULL. Masks broadcast to [batch, heads, queries, keys]. */
typedef struct hx_heads {
    hx_value *query, *key, *value; /* split into heads */
    hx_value *bias, *visible;      /* an additive mask, and a bool one */
    /* Query i is at the position of key i + offset. It sees `before` earlier keys and `after` later ones, or all if -1.
     * The offset is int64, and has one element or one for each item of the batch. */
    hx_value *offset;
    int64_t before, after;
    double scale;    /* 0 for the default */
    double softcap;  /* 0 for none */
    hx_value *sinks; /* a score for each head, which takes a share of the softmax and has no value */
    enum hx_scores wanted;
    hx_value *scores; /* set by hx_attend, as `wanted` says */
} hx_heads;

/* Hides the keys at which `visible` is false, in addition to those hidden already. */
void hx_hide_keys(hx_builder *b, hx_heads *heads, hx_value *visible);
/* A mask [batch, 1, 1, keys] that is true for each item's first `counts` keys. */
hx_value *hx_first_keys(hx_builder *b, hx_value *counts, int64_t keys);
/* Gives [batch, heads, queries, width]. */
hx_value *hx_attend(hx_call *call, hx_heads *heads);

/* Rotary position embedding of x, which is split into heads. `cos` and `sin` are [batch or 1, length, pairs], and the
 * first 2 * pairs elements of each head are rotated. */
hx_value *hx_rotate(hx_call *call, hx_value *x, hx_value *cos, hx_value *sin, bool interleaved);

#endif
