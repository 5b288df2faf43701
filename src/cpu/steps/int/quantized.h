/* How the planner takes quantized graphs. Common nodes get steps that work on the stored integers. Beforehand, every
 * other quantized node is written out as what it means: dequantize, a float32 node, quantize. */
#ifndef HX_CPU_STEPS_INT_QUANTIZED_H
#define HX_CPU_STEPS_INT_QUANTIZED_H

#include "cpu/planner.h"

hx_cpu_family_fn hx_cpu_plan_quantized;

/* It may not move. Zero is a lowering that changed nothing. */
typedef struct hx_cpu_lowering {
    hx_ir ir;        /* its own, since other threads may be planning the original graph */
    hx_graph *graph; /* NULL if no node had to be written out */
    /* By the new graph's value ids, if `observed` was given: */
    bool *observed;
    const hx_value **originals;
} hx_cpu_lowering;

/* `observed` is as in hx_cpu_options. Free the lowering after a failure too. */
hx_status hx_cpu_lower(const hx_graph *graph, const bool *observed, hx_cpu_lowering *lowering, hx_error *error);
void hx_cpu_lowering_free(hx_cpu_lowering *lowering);

#endif
