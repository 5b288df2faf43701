/* Records which layers are bfloat16 on both sides in the user's model, and so may use bfloat16 instructions. */
#ifndef HX_IMPORT_ATEN_LAYER_WEIGHT_H
#define HX_IMPORT_ATEN_LAYER_WEIGHT_H

#include "import/core/rule.h"
#include "ir/constant.h"
#include "ir/rewrite.h"

/* The value to pass to a LINEAR or CONV as its weight. The mark goes on a new constant over the same data, since a
 * float32 layer may read this weight too. */
static inline hx_value *hx_layer_weight(hx_call *call, hx_value *weight) {
    if (!call->b->ir->prefers_narrow || hx_held_dtype(weight) != HX_BF16 || !hx_is_narrow(weight) ||
        hx_result_torch_dtype(call) != HX_BF16)
        return weight;
    hx_value *marked = hx_copy_constant(call->b, weight);
    marked->meets_bfloat16 = true;
    return marked;
}

#endif
