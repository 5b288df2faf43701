/* Prepares a quantized graph for planning. Common quantized nodes have steps that work on the stored integers. Every
 * other quantized node is rewritten here, most of them into dequantize, a float32 node, and quantize. */
#ifndef HX_CPU_LOWER_H
#define HX_CPU_LOWER_H

#include "ir/graph.h"

/* The struct may not move in memory. All zeros means that the graph needed no change. */
typedef struct hx_cpu_lowering {
    hx_ir ir;        /* separate from the original graph's, which other threads may be using */
    hx_graph *graph; /* NULL if no node had to be expanded */
    /* These two are indexed by the new graph's value ids. They are NULL unless `observed` was passed. */
    bool *observed;
    const hx_value **originals;
} hx_cpu_lowering;

/* `observed` may flag values that must stay visible, by id. Free the lowering after a failure too. */
hx_status hx_cpu_lower(const hx_graph *graph, const bool *observed, hx_cpu_lowering *lowering, hx_error *error);
void hx_cpu_lowering_free(hx_cpu_lowering *lowering);

#endif
