/* Reading a 16-bit or quantized constant as float32, while a step runs. */
#ifndef HX_CPU_STEPS_F32_DECODE_H
#define HX_CPU_STEPS_F32_DECODE_H

#include "cpu/kernels/f32/kernels.h"

/* hx_decode_reals, with kernels for 16-bit floats and for symmetric weights of 8 or 4 bits. */
void hx_cpu_decode(const hx_float_kernels *kernels, const hx_value *constant, const void *held, int64_t first,
                   int64_t count, float *to);

#endif
