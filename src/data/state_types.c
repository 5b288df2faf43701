#include "data/state_types.h"

#include <string.h>

enum { CHUNK = 1024 };

void hx_convert_state(const hx_type *to, void *out, const hx_type *from, const void *in) {
    if (hx_type_equal(to, from)) {
        memcpy(out, in, hx_type_bytes(to));
        return;
    }
    for (int64_t done = 0, total = hx_shape_count(&to->shape); done < total; done += CHUNK) {
        float reals[CHUNK];
        int64_t count = HX_MIN(CHUNK, total - done);
        const char *source = (const char *)in + (size_t)done * hx_dtype_size(from->dtype);
        char *target = (char *)out + (size_t)done * hx_dtype_size(to->dtype);
        if (from->quant)
            hx_dequantize_data(&(hx_type){from->dtype, HX_SHAPE(count), from->quant}, source, reals);
        else
            hx_convert(HX_F32, reals, from->dtype, source, (size_t)count);
        if (to->quant)
            hx_quantize_data(&(hx_type){to->dtype, HX_SHAPE(count), to->quant}, reals, target);
        else
            hx_convert(to->dtype, target, HX_F32, reals, (size_t)count);
    }
}
