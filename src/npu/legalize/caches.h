/* What the rewrites of KV caches share. */
#ifndef HX_NPU_LEGALIZE_CACHES_H
#define HX_NPU_LEGALIZE_CACHES_H

#include "npu/legalize/steps.h"

/* An updated cache, taken apart: its old contents, the new rows, and their positions along `axis`. */
typedef struct hx_split_cache {
    hx_value *old, *rows, *indices;
    int axis;
} hx_split_cache;

/* Matches a value of the new graph that is an updated cache, or a permutation of one. No position is negative. */
bool hx_find_cache(hx_builder *b, hx_value *operand, hx_split_cache *cache);

/* If the flags are `arange(n) <= last`, with a `last` for each row, returns the LE node that compares them. Else NULL.
 */
const hx_node *hx_causal_test(const hx_value *flags);

#endif
