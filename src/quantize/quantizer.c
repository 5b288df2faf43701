#include "quantize/quantizer.h"

#include "npu/lower/direct.h"

const hx_node *hx_absorbed_clamp(const hx_quantizer *q, const hx_value *value) {
    const hx_node *clamp = hx_notes(q, value)->only_user, *producer = value->producer;
    if (!clamp || clamp->op != HX_OP_CLAMP || clamp->attr.clamp.lowest > 0 || clamp->attr.clamp.highest < 0)
        return NULL;
    if (clamp->attr.clamp.lowest == clamp->attr.clamp.highest) return NULL;
    const hx_node *reader = hx_notes(q, clamp->out[0])->only_user;
    if (reader && hx_qnn_merges_into_layer(reader->op)) return NULL;
    if (!producer || producer->op == HX_OP_CLAMP || hx_cannot_absorb_clamp(producer)) return NULL;
    return hx_rule_for(producer) == HX_RULE_FREE ? clamp : NULL;
}

const hx_value *hx_clamped_result(const hx_quantizer *q, const hx_node *node) {
    const hx_node *clamp = hx_absorbed_clamp(q, node->out[0]);
    return clamp ? clamp->out[0] : node->out[0];
}

hx_range hx_full_range(const hx_quantizer *q, const hx_value *value, hx_scaling scaling) {
    const hx_value_notes *notes = hx_notes(q, value);
    if (scaling == HX_PLAIN || !notes->factors) return hx_range_clip(hx_range_with_zero(notes->seen), notes->limits);
    hx_range range = {0, 0};
    for (int64_t c = 0; c < notes->channels.count; c++) {
        hx_range channel =
            hx_range_clip((hx_range){notes->channels.lowest[c], notes->channels.highest[c]}, notes->limits);
        range =
            hx_range_union(range, (hx_range){channel.lowest / notes->factors[c], channel.highest / notes->factors[c]});
    }
    return range;
}
