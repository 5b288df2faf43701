/* A software model of AVX-512 and VNNI, so that their kernels can be tested on any processor with AVX2. The compiler
 * includes this file ahead of each kernel source. The intrinsics come from SIMDe, and those that it lacks are below.
 * For an intrinsic that is in neither, the compiler reports a "target specific option mismatch". */
#ifndef HX_TESTS_AVX512_MODEL_H
#define HX_TESTS_AVX512_MODEL_H

#pragma GCC system_header

#include <float.h>
#include <immintrin.h>
#include <limits.h>
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define MODEL static __attribute__((unused, noinline))

/* VNNI, for vectors of either width. */
#define HX_VNNI(name, sums, a, b) model_##name(&(sums), &(a), &(b), sizeof(sums) / sizeof(int32_t))

MODEL void model_vpdpbusd(void *sums, const void *a, const void *b, size_t lanes) {
    for (size_t i = 0; i < 4 * lanes; i++)
        ((uint32_t *)sums)[i / 4] += (uint32_t)(((const uint8_t *)a)[i] * ((const int8_t *)b)[i]);
}

MODEL void model_vpdpwssd(void *sums, const void *a, const void *b, size_t lanes) {
    for (size_t i = 0; i < 2 * lanes; i++)
        ((uint32_t *)sums)[i / 2] += (uint32_t)(((const int16_t *)a)[i] * ((const int16_t *)b)[i]);
}

#ifdef MODEL_AVXVNNI
#define __AVXVNNI__ 1
#else
#define SIMDE_ENABLE_NATIVE_ALIASES
#define SIMDE_NO_INLINE /* compiles several times faster */
#include <simde/x86/avx512.h>

#include "missing.h"

#define __AVX512F__ 1
#define __AVX512BW__ 1
#define __AVX512DQ__ 1
#define __AVX512VL__ 1
#define __AVX512VNNI__ 1
/* Turns off the empty assembly statements that hold a vector in a register, since no register is that wide. */
#undef __x86_64__
#endif

#endif
