#include "cpu/steps/f32/decode.h"

#include "ir/constant.h"

#define LEVELS_AT_A_TIME 256

static void decode_levels(const hx_float_kernels *kernels, const hx_value *weight, const void *held, int64_t first,
                          int64_t count, float *to) {
    const hx_quant *quant = weight->type.quant;
    int64_t run = quant->block ? quant->block : hx_count(weight) / hx_dim(weight, 0);
    int8_t levels[LEVELS_AT_A_TIME];
    float scales[LEVELS_AT_A_TIME];
    hx_read_levels(&weight->type, held, first, count, levels);
    hx_read_scales(quant, first / run, hx_ceil_div(first % run + count, run), scales);
    kernels->scale_levels(to, levels, count, scales, run - first % run, run);
}

void hx_cpu_decode(const hx_float_kernels *kernels, const hx_value *constant, const void *held, int64_t first,
                   int64_t count, float *to) {
    int64_t done = 0;
    if (hx_is_narrow(constant)) {
        done = count - count % kernels->lanes;
        kernels->widen(to, (const uint16_t *)held + first, done, constant->narrow_dtype);
    } else if (hx_has_symmetric_rows(constant->type.quant)) {
        for (; done < count; done += LEVELS_AT_A_TIME)
            decode_levels(kernels, constant, held, first + done, HX_MIN(LEVELS_AT_A_TIME, count - done), to + done);
    }
    if (done < count) hx_decode_reals(constant, held, (size_t)(first + done), (size_t)(count - done), to + done);
}
