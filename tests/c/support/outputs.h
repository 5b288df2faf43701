#ifndef HX_TESTS_OUTPUTS_H
#define HX_TESTS_OUTPUTS_H

#include "hexcast/runtime.h"
#include "ir/graph.h"

/* Room for each of a graph's outputs, or NULL when out of memory. */
static inline hx_output *outputs_for(hx_arena *arena, const hx_graph *graph) {
    void **buffers = hx_buffers_for(arena, graph->outputs, graph->output_count);
    hx_output *outputs = buffers ? HX_NEW(arena, hx_output, graph->output_count) : NULL;
    for (size_t i = 0; outputs && i < graph->output_count; i++)
        outputs[i] = (hx_output){buffers[i], hx_bytes(graph->outputs[i])};
    return outputs;
}

#endif
