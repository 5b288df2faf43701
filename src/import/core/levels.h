/* Notes that a model came with quantized weights, whatever arithmetic it dequantizes them by. The quantizer then looks
 * for the grid that each layer's weight lies on: see quantize/adopt_grid.h. */
#ifndef HX_IMPORT_CORE_LEVELS_H
#define HX_IMPORT_CORE_LEVELS_H

#include "ir/builder.h"

/* `levels` holds integers, and may be a quantized weight if it is a constant matrix. Its encoding has a scale of 1. */
static inline void hx_note_levels(hx_builder *b, const hx_value *levels) {
    static const float one = 1;
    static const hx_quant integers = {HX_U8, 8, -1, 0, 128, 1, &one};
    if (!hx_is_constant(levels) || hx_rank(levels) < 2 || b->ir->given_encodings.count) return;
    if (!HX_PUSH(&b->ir->arena, &b->ir->given_encodings, &integers)) hx_builder_fail_memory(b);
}

#endif
