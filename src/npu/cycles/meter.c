#include "npu/cycles/meter.h"

#include "ir/rewrite.h"
#include "npu/cycles/split.h"

/* Guesses: how much slower the CPU is than the NPU, and the cycles that one more call to the NPU takes. */
enum { CPU_SLOWDOWN = 30, CYCLES_PER_CALL = 100000 };

static bool charge(hx_table *by_source, const hx_node *node, double cycles) {
    const char *name = hx_node_source(node)->name;
    double *sum = hx_table_get_text(by_source, name);
    if (!sum && !((sum = HX_NEW(by_source->arena, double, 1)) && hx_table_put_text(by_source, name, sum))) return false;
    *sum += cycles;
    return true;
}

static hx_status add_up(hx_preparer *preparer, hx_placement *p, hx_table *by_source, double *out_cycles,
                        hx_error *error) {
    double total = 0, *by_node = HX_NEW(&p->arena, double, p->graph->node_count);
    if (!by_node) return hx_fail_memory(error);
    for (size_t i = 0; i < p->partitions.count; i++) {
        double cycles = (double)p->partitions.items[i].prepared.cycles;
        if (cycles == 0) return HX_OK;
        total += cycles + (i ? CYCLES_PER_CALL : 0);
        if (by_source)
            HX_TRY(
                hx_split_cycles(preparer, p->graph->ir, p->partitions.items[i].run, p->nodes, cycles, by_node, error));
    }
    for (size_t i = 0; i < p->graph->node_count; i++) {
        const hx_node *node = p->graph->nodes[i];
        if (p->nodes[i].cpu_cause && p->nodes[i].cpu_cause != HX_CPU_HOST_OP)
            total += by_node[i] = CPU_SLOWDOWN * hx_rough_cycles(node);
        if (by_source && !charge(by_source, node, by_node[i])) return hx_fail_memory(error);
    }
    *out_cycles = HX_MAX(total, 1); /* 0 would mean no estimate */
    return HX_OK;
}

hx_status hx_measure_cycles(const hx_partitioner *partitioner, const char *method, const hx_graph *graph,
                            hx_table *by_source, double *out_cycles, hx_error *error) {
    *out_cycles = 0;
    hx_graph *copy;
    HX_TRY(hx_rewrite(graph, &(hx_rewriter){.verbatim = true}, &copy, error));
    hx_placement placement = {0};
    hx_status status = hx_place_for_simulation(partitioner, method, copy, &placement, error);
    if (status == HX_OK) status = add_up(partitioner->preparer, &placement, by_source, out_cycles, error);
    hx_placement_free(&placement);
    return status;
}
