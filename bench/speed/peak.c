/* How fast one core of this machine can multiply and add, with nothing to load or store. */
#include "base/host.h"
#include "cpu/kernels/vector/vector.h"

#define CHAINS 12 /* enough to hide the latency on four pipes */
#define TURNS 1000000

HX_API double hx_bench_peak_gflops(void);

double hx_bench_peak_gflops(void) {
    volatile float unknown = 0.5F; /* so that the compiler can neither fold the loop nor drop it */
    hx_floats factor = hx_splat(unknown), sums[CHAINS];
    HX_UNROLL for (int i = 0; i < CHAINS; i++) sums[i] = hx_splat(unknown);
    double start_ms = hx_now_ms();
    for (int turn = 0; turn < TURNS; turn++) {
        HX_UNROLL for (int i = 0; i < CHAINS; i++) sums[i] = hx_fma(factor, factor, sums[i]);
    }
    HX_UNROLL for (int i = 0; i < CHAINS; i++) unknown += hx_sum_lanes(sums[i]);
    return 2.0 * HX_LANES * CHAINS * TURNS / (hx_now_ms() - start_ms) / 1e6;
}
