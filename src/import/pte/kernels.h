/* A .pte passes a kernel's arguments by position, and rules read them by name. This table has the names. */
#ifndef HX_IMPORT_PTE_KERNELS_H
#define HX_IMPORT_PTE_KERNELS_H

#include "base/arena.h"

#define HX_PTE_MOST_PARAMETERS 16

typedef struct hx_pte_kernel {
    const char *op; /* the op's name as a .pt2 has it, such as "aten.add.out" */
    bool is_known;  /* if false, the parameters below are not set */
    bool is_in_place;
    int parameter_count; /* not counting the `out` arguments */
    const char *parameters[HX_PTE_MOST_PARAMETERS];
} hx_pte_kernel;

/* Looks up a kernel by a name such as "aten::add.out". Returns false when out of memory. */
bool hx_pte_describe_kernel(const char *name, hx_arena *arena, hx_pte_kernel *out);

#endif
