/* The kernel sets in this build, and the choice among them. */
#ifndef HX_CPU_ISA_H
#define HX_CPU_ISA_H

#include <stdbool.h>
#include <stddef.h>

typedef struct hx_cpu_isa {
    const char *name;
    bool (*is_supported)(void);
    const struct hx_float_kernels *floats;
    const struct hx_integer_kernels *integers;
} hx_cpu_isa;

/* Lists the kernel sets that this processor can run, best first. Index 0 always exists; past the end it gives NULL. */
const hx_cpu_isa *hx_cpu_isa_at(size_t index);
/* The kernels for bfloat16 instructions that go with a set, or NULL if this processor has none. */
const struct hx_bfloat16_kernels *hx_cpu_bfloat16_kernels(const hx_cpu_isa *isa);

#endif
