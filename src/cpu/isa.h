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

/* The sets that this processor can run, best first. NULL past the last; there is always one. */
const hx_cpu_isa *hx_cpu_isa_at(size_t index);

#endif
