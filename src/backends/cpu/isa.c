#include "backends/cpu/isa.h"

#include "backends/cpu/cpu.h"
#include "backends/cpu/kernels/kernels.h"

static bool always(void) { return true; }

#if defined(__x86_64__)
/* The compiler's test covers the operating system's support for the registers too. */
static bool has_avx2(void) { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"); }

static bool has_avx512(void) {
    return has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
}
#endif

static const hx_cpu_isa kernel_sets[] = {
#if defined(__x86_64__)
    {"avx512", has_avx512, &hx_float_kernels_avx512},
    {"avx2", has_avx2, &hx_float_kernels_avx2},
#endif
    {"portable", always, &hx_float_kernels_portable},
};

const hx_cpu_isa *hx_cpu_isa_at(size_t index) {
    for (size_t i = 0; i < HX_COUNT(kernel_sets); i++) {
        if (kernel_sets[i].is_supported() && index-- == 0) return &kernel_sets[i];
    }
    return NULL;
}

const char *hx_cpu_best_isa(void) { return hx_cpu_isa_at(0)->name; }
