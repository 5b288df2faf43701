#include "quantize/requantize.h"

#include "ir/formulas.h"
#include "npu/lower/lower.h"

/* Before V73, a MATMUL is lowered to the sum of two. */
static bool merges_with_conversion(const hx_value *x) {
    x = hx_before_layout(x);
    return x->type.quant && (hx_made_by(x, HX_OP_ADD) || hx_made_by(x, HX_OP_MATMUL) || hx_made_by(x, HX_OP_RESIZE));
}

hx_value *hx_requantize(hx_builder *b, hx_value *x, const hx_quant *quant, hx_range bounds) {
    hx_value *converted = hx_encode(b, x, quant);
    if (converted == x || !hx_builder_ok(b) || !merges_with_conversion(x)) return converted;
    hx_range within_a_step = {bounds.lowest - quant->scales[0], bounds.highest + quant->scales[0]};
    if (hx_range_contains(within_a_step, hx_encoded_range(quant))) return converted;
    hx_attr attr = {.clamp = {bounds.lowest, bounds.highest}};
    hx_value *out[HX_MAX_RESULTS];
    hx_emit_node(b, &(hx_node_spec){HX_OP_CLAMP, &converted, 1, &attr, quant}, out);
    return out[0];
}
