/* Resampling by tables that are known when planning: each result is a weighted sum of a few neighbouring inputs. */
#ifndef HX_CPU_STEPS_F32_RESAMPLE_H
#define HX_CPU_STEPS_F32_RESAMPLE_H

#include "cpu/steps/f32/chain.h"
#include "cpu/steps/indices.h"

/* The taps along one axis, as [taps][results]. */
typedef struct hx_cpu_taps {
    int32_t *positions;
    float *weights;
    int64_t taps, results;
} hx_cpu_taps;

/* False when out of memory. */
bool hx_cpu_new_taps(hx_cpu_planner *planner, int64_t taps, int64_t results, hx_cpu_taps *table);

/* The input is [images][rows][width][channels]. Its rows are blended by `down`, and then its pixels by `across`. */
typedef struct hx_cpu_resampling {
    int64_t images, rows, width, channels;
    hx_cpu_taps down; /* with no taps, the rows stay as they are */
    hx_cpu_taps across;
    int64_t repeats; /* if not 0, `across` only repeats each pixel this many times */
    hx_cpu_view in;
    hx_cpu_slot out;
    /* Optional. An atomic_bool, which is set if some result is infinite or NaN. */
    hx_cpu_slot not_finite;
} hx_cpu_resampling;

/* The slots must be declared already. With `fused`, which is the result, `out` is ignored and the nodes that follow are
 * fused. The step takes over `across`, and changes it. */
void hx_cpu_add_resampling(hx_cpu_planner *planner, const hx_cpu_resampling *resampling, const hx_value *fused);

#endif
