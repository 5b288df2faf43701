/* Reading a 16-bit or quantized constant as float32, while a step runs. */
#ifndef HX_CPU_STEPS_F32_DECODE_H
#define HX_CPU_STEPS_F32_DECODE_H

#include "cpu/kernels/f32/kernels.h"

/* Whether the encoding, which may be NULL, is symmetric in 8 or 4 bits, with scales for each row or block of a row. */
static inline bool hx_has_symmetric_rows(const hx_quant *quant) {
    return quant && quant->storage == HX_I8 && quant->axis == 0 && quant->zero_point == 0;
}

/* hx_decode_reals, with kernels for 16-bit floats and for symmetric weights of 8 or 4 bits. */
void hx_cpu_decode(const hx_float_kernels *kernels, const hx_value *constant, const void *held, int64_t first,
                   int64_t count, float *to);

#endif
