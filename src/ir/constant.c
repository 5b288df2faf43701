#include "ir/constant.h"

void hx_decode_reals(const hx_value *value, const void *held, size_t first, size_t count, float *reals) {
    hx_dtype dtype = hx_held_dtype(value);
    if (value->type.quant)
        hx_dequantize_range(&value->type, held, first, count, reals);
    else
        hx_convert(HX_F32, reals, dtype, (const char *)held + first * hx_dtype_size(dtype), count);
}

bool hx_is_coded_lookup(const hx_node *node) {
    if (node->op != HX_OP_GATHER || node->attr.index.axis != 0 || node->out[0]->type.quant) return false;
    const hx_value *table = node->in[0];
    return hx_is_narrow(table) || (table->type.quant && table->type.quant->axis == 0);
}
