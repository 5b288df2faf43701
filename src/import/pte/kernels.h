/* A .pte passes a kernel's arguments by position, and rules read them by name. This table has the names. */
#ifndef HX_IMPORT_PTE_KERNELS_H
#define HX_IMPORT_PTE_KERNELS_H

#include "base/arena.h"

#define HX_PTE_MOST_PARAMETERS 16

typedef struct hx_pte_kernel {
    const char *op; /* as a .pt2 would name it: "aten.add.out" */
    bool is_known;  /* else nothing below is */
    bool is_in_place;
    int parameter_count; /* before the results */
    const char *parameters[HX_PTE_MOST_PARAMETERS];
} hx_pte_kernel;

/* `name` is as "aten::add.out". False when out of memory. */
bool hx_pte_describe_kernel(const char *name, hx_arena *arena, hx_pte_kernel *out);

#endif
