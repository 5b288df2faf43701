/* Attention over a KV cache. Most of a cache is usually unused, and hidden by the mask, so that end is never read. */
#ifndef HX_CPU_STEPS_F32_CACHE_ATTENTION_H
#define HX_CPU_STEPS_F32_CACHE_ATTENTION_H

#include "cpu/steps/f32/common.h"

#define HX_BLOCK_KEYS 96

/* What one row of a mask does: it adds 0 to the keys before `clear`, and hides all from `end` on. */
typedef struct hx_mask_reach {
    int32_t clear, end;
} hx_mask_reach;

/* Every view is [batch, head, row, column]. */
typedef struct hx_attention_operands {
    hx_cpu_view query, key, value, mask, out;
    int64_t heads, heads_per_key, queries;
    float scale;
    hx_cpu_slot reaches; /* 0, or set by hx_plan_reaches */
    int64_t reach_strides[HX_MAX_RANK];
} hx_attention_operands;

static inline float *hx_head_row(const hx_cpu_worker *worker, const hx_cpu_view *view, int64_t batch, int64_t head,
                                 int64_t row) {
    return hx_cpu_view_floats(worker, view) + batch * view->strides[0] + head * view->strides[1] +
           row * view->strides[2];
}

static inline hx_mask_reach hx_reach_of(const hx_attention_operands *in, const hx_cpu_worker *worker, int64_t batch,
                                        int64_t head, int64_t query) {
    const hx_mask_reach *reaches = hx_cpu_address(worker, in->reaches);
    return reaches[batch * in->reach_strides[0] + head * in->reach_strides[1] + query * in->reach_strides[2]];
}

/* Has each row of `in->mask` measured, once for all the layers that share the mask, for the next step to read. */
void hx_plan_reaches(hx_cpu_planner *planner, const hx_value *mask, hx_attention_operands *in);
/* Adds the step for many queries. Its operands must be declared already, and have reaches. */
void hx_add_cache_attention(hx_cpu_planner *planner, const hx_node *node, const hx_attention_operands *in);

#endif
