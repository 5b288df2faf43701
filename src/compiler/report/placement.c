#include <math.h>
#include <string.h>

#include "compiler/report/report.h"
#include "import/pte/delegate.h"
#include "npu/prepare/simulator.h"

/* Several IR nodes may come from one PyTorch node, which is listed only once. */
typedef struct cpu_node_list {
    json_object *array;
    hx_arena arena;
    hx_table listed;
    bool out_of_memory;
} cpu_node_list;

static void list_cpu_node(cpu_node_list *list, const char *method, const hx_source *source, const char *code,
                          const char *reason) {
    uint64_t key = hx_hash((const void *)&source, sizeof(void *), hx_hash_text(method));
    list->listed.arena = &list->arena;
    if (!source || hx_table_get(&list->listed, key)) return;
    list->out_of_memory |= !hx_table_put(&list->listed, key, list);
    json_object *entry = hx_json_push(list->array, hx_json_source(source));
    hx_json_put_text(entry, "code", code);
    hx_json_put_text(entry, "reason", reason);
    hx_json_put_text(entry, "method", method);
}

static hx_status finish_list(cpu_node_list *list, hx_error *error) {
    hx_arena_free(&list->arena);
    return list->out_of_memory ? hx_fail_memory(error) : HX_OK;
}

static void put_traffic(json_object *parent, const hx_ddr_traffic *traffic) {
    if (!traffic->read) return; /* no estimate was made */
    json_object *ddr = hx_json_put(parent, "ddr", json_object_new_object());
    hx_json_put_int(ddr, "read_bytes", (int64_t)traffic->read);
    hx_json_put_int(ddr, "write_bytes", (int64_t)traffic->written);
    hx_json_put_int(ddr, "spill_bytes", (int64_t)traffic->spilled);
    hx_json_put_int(ddr, "fill_bytes", (int64_t)traffic->filled);
}

/* Adds the simulated cycles and time of one call to each of these methods. Both are null unless every partition has an
 * estimate. */
static void put_estimate(json_object *entry, const hx_soc *soc, const hx_placement *methods, size_t count) {
    uint64_t cycles = 0;
    size_t partitions = 0, estimated = 0;
    for (const hx_placement *p = methods; p < methods + count; p++) {
        for (size_t i = 0; i < p->partitions.count; i++, partitions++) {
            cycles += p->partitions.items[i].prepared.cycles;
            estimated += p->partitions.items[i].prepared.cycles > 0;
        }
    }
    bool is_known = partitions && estimated == partitions;
    hx_json_put_text(entry, "estimated_cycles", NULL);
    if (is_known) hx_json_put_int(entry, "estimated_cycles", (int64_t)cycles);
    hx_json_put_real(entry, "estimated_ms", is_known ? hx_estimate_ms(soc, cycles, partitions) : NAN);
    hx_json_put_text(entry, "simulated_soc", is_known ? hx_stand_in(soc)->name : NULL);
}

static void put_short_graphs(json_object *entry, const hx_partition *partition) {
    for (const hx_short_partition *next = partition->shorts; next < partition->shorts + partition->short_count;
         next++) {
        json_object *graph = hx_json_push(hx_json_array(entry, "shorter_lengths"), json_object_new_object());
        hx_json_put_int(graph, "length", next->graph.length);
        if (next->prepared.cycles) hx_json_put_int(graph, "estimated_cycles", (int64_t)next->prepared.cycles);
    }
}

static void put_partitions(const hx_partitioner *partitioner, json_object *report) {
    json_object *list = hx_json_array(report, "partitions");
    hx_ddr_traffic total = {0};
    int64_t count = 0;
    for (size_t m = 0; m < partitioner->placement_count; m++) {
        const hx_placement *p = &partitioner->placements[m];
        put_estimate(hx_json_entry(report, "methods", m), &partitioner->soc, p, 1);
        for (size_t i = 0; i < p->partitions.count; i++, count++) {
            const hx_partition *partition = &p->partitions.items[i];
            const hx_ddr_traffic *traffic = &partition->prepared.traffic;
            json_object *entry = hx_json_push(list, json_object_new_object());
            hx_json_put_text(entry, "method", p->method);
            hx_json_put_int(entry, "nodes", (int64_t)partition->run.count);
            hx_json_put_int(entry, "context", (int64_t)partition->context);
            hx_json_put_int(entry, "context_bytes", (int64_t)partition->prepared.binary->size);
            put_traffic(entry, traffic);
            put_short_graphs(entry, partition);
            if (partition->prepared.cycles)
                hx_json_put_int(entry, "estimated_cycles", (int64_t)partition->prepared.cycles);
            total = (hx_ddr_traffic){total.read + traffic->read, total.written + traffic->written,
                                     total.spilled + traffic->spilled, total.filled + traffic->filled};
        }
    }
    hx_json_put_int(report, "npu_partitions", count);
    put_traffic(report, &total);
    put_estimate(report, &partitioner->soc, partitioner->placements, partitioner->placement_count);
}

/* Lists a CPU node. If a --skip option named a PyTorch node that was fused into it, that one is listed too. */
static void list_placed_node(cpu_node_list *list, const hx_skips *skips, const hx_placement *p, const hx_node *node) {
    static const char *const codes[] = {[HX_CPU_SKIPPED] = "skipped",         [HX_CPU_FLOAT32] = "float32",
                                        [HX_CPU_UNSUPPORTED] = "unsupported", [HX_CPU_FAULT] = "fault",
                                        [HX_CPU_PLUGIN] = "plugin",           [HX_CPU_SMALL] = "small"};
    const hx_node_placement *placed = &p->nodes[node->id];
    for (const hx_sources *link = node->sources; link; link = link->next)
        if (hx_is_skipped(skips, link->source))
            list_cpu_node(list, p->method, link->source, codes[placed->cpu_cause], placed->cpu_reason);
    list_cpu_node(list, p->method, hx_node_source(node), codes[placed->cpu_cause], placed->cpu_reason);
}

hx_status hx_report_partitions(const hx_partitioner *partitioner, json_object *report, hx_error *error) {
    cpu_node_list list = {hx_json_array(report, "cpu_nodes"), {.host = partitioner->module->ir.arena.host}};
    double macs = 0, npu_macs = 0, nodes = 0, npu_nodes = 0;
    for (size_t m = 0; m < partitioner->placement_count; m++) {
        const hx_placement *p = &partitioner->placements[m];
        for (size_t i = 0; i < p->graph->node_count; i++) {
            hx_cpu_cause cause = p->nodes[i].cpu_cause;
            if (cause == HX_CPU_HOST_OP) continue;
            if (cause && cause != HX_CPU_SMALL)
                list_placed_node(&list, &partitioner->options.skips, p, p->graph->nodes[i]);
            macs += hx_node_macs(p->graph->nodes[i]);
            npu_macs += cause ? 0 : hx_node_macs(p->graph->nodes[i]);
            nodes++;
            npu_nodes += !cause;
        }
    }
    /* These come last, since they are only a consequence of the others, and may be parts of the same PyTorch nodes. */
    for (size_t m = 0; m < partitioner->placement_count; m++) {
        const hx_placement *p = &partitioner->placements[m];
        for (size_t i = 0; i < p->graph->node_count; i++)
            if (p->nodes[i].cpu_cause == HX_CPU_SMALL)
                list_placed_node(&list, &partitioner->options.skips, p, p->graph->nodes[i]);
    }
    /* For a model with no multiply-accumulates, report the NPU's share of the nodes instead. */
    hx_json_put_real(report, "npu_mac_share", macs > 0 ? npu_macs / macs : npu_nodes / HX_MAX(nodes, 1));
    hx_json_put_text(report, "soc", partitioner->soc.name);
    hx_json_put_text(report, "qnn_version", hx_preparer_versions(partitioner->preparer)->qairt);
    put_partitions(partitioner, report);
    return finish_list(&list, error);
}

hx_status hx_report_unpartitioned(const hx_module *module, json_object *report, hx_error *error) {
    cpu_node_list list = {hx_json_array(report, "cpu_nodes"), {.host = module->ir.arena.host}};
    bool is_delegated = module->contexts.count > 0;
    int64_t partitions = 0;
    for (const hx_method *method = module->methods.items; method < module->methods.items + module->methods.count;
         method++) {
        for (size_t i = 0; method->graph && i < method->graph->node_count; i++) {
            const hx_node *node = method->graph->nodes[i];
            if (node->opaque && node->opaque->kind == HX_OPAQUE_NPU)
                partitions++;
            else if (node->sources && strcmp(hx_node_source(node)->op, HX_DELEGATE_OP) != 0)
                list_cpu_node(&list, method->name, hx_node_source(node), is_delegated ? "not_delegated" : "no_soc",
                              is_delegated ? "the .pte does not delegate it" : "no SoC was given");
        }
    }
    if (is_delegated) {
        hx_json_put_text(report, "soc", module->contexts.items[0].soc);
        hx_json_put_int(report, "npu_partitions", partitions);
        hx_json_put_real(report, "npu_mac_share", NAN); /* a delegate's MACs are unknown */
    }
    return finish_list(&list, error);
}

void hx_report_prepare_times(const hx_preparer *preparer, json_object *report) {
    const hx_preparer_tally *tally = hx_preparer_get_tally(preparer);
    json_object *prepare = hx_json_put(report, "prepare", json_object_new_object());
    hx_json_put_int(prepare, "runs", (int64_t)tally->prepares);
    hx_json_put_int(prepare, "cache_hits", (int64_t)tally->cache_hits);
    hx_json_put_real(prepare, "ms", tally->prepare_ms);
}
