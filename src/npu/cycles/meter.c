#include "npu/cycles/meter.h"

#include "ir/rewrite.h"
#include "npu/cycles/split.h"

/* Guesses: how much slower the CPU is than the NPU, and the cycles that one more call to the NPU takes. */
enum { CPU_SLOWDOWN = 30, CYCLES_PER_CALL = 100000 };

/* 0 if the simulator gave no estimate. */
static double add_up(const hx_placement *p) {
    double total = 0;
    for (size_t i = 0; i < p->partitions.count; i++) {
        double cycles = (double)p->partitions.items[i].prepared.cycles;
        if (cycles == 0) return 0;
        total += cycles + (i ? CYCLES_PER_CALL : 0);
    }
    for (size_t i = 0; i < p->graph->node_count; i++)
        if (p->nodes[i].cpu_cause && p->nodes[i].cpu_cause != HX_CPU_HOST_OP)
            total += CPU_SLOWDOWN * hx_rough_cycles(p->graph->nodes[i]);
    return HX_MAX(total, 1);
}

hx_status hx_measure_cycles(const hx_partitioner *partitioner, const char *method, const hx_graph *graph,
                            double *out_cycles, hx_error *error) {
    *out_cycles = 0;
    hx_graph *copy;
    HX_TRY(hx_rewrite(graph, &(hx_rewriter){.verbatim = true}, &copy, error));
    hx_placement placement = {0};
    hx_status status = hx_place_for_simulation(partitioner, method, copy, &placement, error);
    if (status == HX_OK) *out_cycles = add_up(&placement);
    hx_placement_free(&placement);
    return status;
}
