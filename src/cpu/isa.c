#include "cpu/isa.h"

#include "cpu/cpu.h"
#include "cpu/kernels/bf16/kernels.h"
#include "cpu/kernels/f32/kernels.h"
#include "cpu/kernels/int/kernels.h"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__)
#include <asm/hwcap.h>
#include <sys/auxv.h>
#endif

static bool always(void) { return true; }

#if defined(__x86_64__)
/* The tests have a build in which software stands in for everything beyond AVX2: see tests/c/avx512_model. */
#ifdef HX_MODELS_AVX512
enum { IS_MODELLED = true };
#else
enum { IS_MODELLED = false };
#endif
#define BEYOND_AVX2(test) (has_avx2() && (IS_MODELLED || (test)))

/* __builtin_cpu_supports also checks that the operating system saves the wide registers. Every processor with AVX2 and
 * FMA has F16C. */
static bool has_avx2(void) { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"); }

static bool has_avx512(void) {
    return BEYOND_AVX2(__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                       __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"));
}

static bool has_avx512vnni(void) {
    return BEYOND_AVX2(has_avx512() && __builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512vbmi"));
}

/* Reads CPUID directly, because __builtin_cpu_supports does not know AVX-VNNI before Clang 18. */
static bool has_avxvnni(void) {
    unsigned eax, ebx, ecx, edx;
    return BEYOND_AVX2(__get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) && (eax & bit_AVXVNNI));
}
#elif defined(__aarch64__)
static bool has_dotprod(void) { return getauxval(AT_HWCAP) & HWCAP_ASIMDDP; }
static bool has_i8mm(void) { return has_dotprod() && (getauxval(AT_HWCAP2) & HWCAP2_I8MM); }
#endif

static const hx_cpu_isa kernel_sets[] = {
#if defined(__x86_64__)
    {"avx512vnni", has_avx512vnni, &hx_float_kernels_avx512, &hx_integer_kernels_avx512vnni},
    {"avx512", has_avx512, &hx_float_kernels_avx512, &hx_integer_kernels_avx2},
    {"avxvnni", has_avxvnni, &hx_float_kernels_avx2, &hx_integer_kernels_avxvnni},
    {"avx2", has_avx2, &hx_float_kernels_avx2, &hx_integer_kernels_avx2},
#endif
#if defined(__aarch64__)
    {"i8mm", has_i8mm, &hx_float_kernels_neon, &hx_integer_kernels_i8mm},
    {"dotprod", has_dotprod, &hx_float_kernels_neon, &hx_integer_kernels_dotprod},
    {"neon", always, &hx_float_kernels_neon, &hx_integer_kernels_neon},
#else
    {"portable", always, &hx_float_kernels_portable, &hx_integer_kernels_portable},
#endif
};

const hx_cpu_isa *hx_cpu_isa_at(size_t index) {
    for (size_t i = 0; i < HX_COUNT(kernel_sets); i++) {
        if (kernel_sets[i].is_supported() && index-- == 0) return &kernel_sets[i];
    }
    return NULL;
}

const char *hx_cpu_best_isa(void) { return hx_cpu_isa_at(0)->name; }

const hx_bfloat16_kernels *hx_cpu_bfloat16_kernels(const hx_cpu_isa *isa) {
#if defined(__x86_64__)
    if (isa->floats == &hx_float_kernels_avx512 && BEYOND_AVX2(__builtin_cpu_supports("avx512bf16")))
        return &hx_bfloat16_kernels_avx512;
#elif defined(__aarch64__)
    if (getauxval(AT_HWCAP2) & HWCAP2_BF16) return &hx_bfloat16_kernels_neon;
#endif
    (void)isa;
    return NULL;
}
