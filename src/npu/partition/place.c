/* The placement stage, and what it leaves in the module and the report. */
#include "compilation/report.h"
#include "npu/partition/host_ops.h"
#include "npu/partition/settle.h"
#include "npu/partition/skip.h"
#include "npu/partition/stages.h"

static hx_status add_context(hx_compilation *c, hx_partition *partition, hx_error *error) {
    hx_module *module = &c->module;
    hx_blob *binary = partition->prepared.binary;
    for (size_t i = 0; i < module->contexts.count; i++) {
        if (module->contexts.items[i].blob != binary) continue;
        module->contexts.items[i].shares_weights = true;
        partition->context = i;
        return HX_OK;
    }
    hx_arena *arena = &module->ir.arena;
    const hx_soc *soc = &c->target->soc;
    hx_npu_context context = {.soc = hx_arena_printf(arena, "%s", soc->name),
                              .soc_id = soc->id,
                              .htp_version = soc->htp_version,
                              .vtcm_mb = soc->vtcm_mb,
                              .qairt_version =
                                  hx_arena_printf(arena, "%s", hx_preparer_versions(c->target->preparer)->qairt),
                              .data = binary->data,
                              .size = binary->size,
                              .blob = binary};
    partition->context = module->contexts.count;
    if (!context.soc || !context.qairt_version || !HX_PUSH(arena, &module->contexts, context))
        return hx_fail_memory(error);
    hx_blob_retain(binary);
    return HX_OK;
}

static void report_traffic(json_object *parent, const hx_ddr_traffic *traffic) {
    json_object *ddr = hx_json_put(parent, "ddr", json_object_new_object());
    hx_json_put_int(ddr, "read_bytes", (int64_t)traffic->read);
    hx_json_put_int(ddr, "write_bytes", (int64_t)traffic->written);
    hx_json_put_int(ddr, "spill_bytes", (int64_t)traffic->spilled);
    hx_json_put_int(ddr, "fill_bytes", (int64_t)traffic->filled);
}

static void report_partitions(hx_compilation *c) {
    json_object *list = hx_json_put(c->report, "partitions", json_object_new_array());
    hx_ddr_traffic total = {0};
    int64_t count = 0;
    for (size_t m = 0; m < c->target->placement_count; m++) {
        const hx_placement *p = &c->target->placements[m];
        for (size_t i = 0; i < p->partitions.count; i++, count++) {
            const hx_partition *partition = &p->partitions.items[i];
            const hx_ddr_traffic *traffic = &partition->prepared.traffic;
            json_object *entry = hx_json_push(list, json_object_new_object());
            hx_json_put_text(entry, "method", p->method);
            hx_json_put_int(entry, "nodes", (int64_t)partition->run.count);
            hx_json_put_int(entry, "context", (int64_t)partition->context);
            hx_json_put_int(entry, "context_bytes", (int64_t)partition->prepared.binary->size);
            report_traffic(entry, traffic);
            total = (hx_ddr_traffic){total.read + traffic->read, total.written + traffic->written,
                                     total.spilled + traffic->spilled, total.filled + traffic->filled};
        }
    }
    hx_json_put_int(c->report, "npu_partitions", count);
    report_traffic(c->report, &total);
}

/* A model that multiplies nothing is measured in nodes. */
static void report_nodes(hx_compilation *c) {
    double macs = 0, npu_macs = 0, nodes = 0, npu_nodes = 0;
    hx_forget_cpu_nodes(c);
    for (size_t m = 0; m < c->target->placement_count; m++) {
        const hx_placement *p = &c->target->placements[m];
        for (size_t i = 0; i < p->graph->node_count; i++) {
            const hx_node *node = p->graph->nodes[i];
            const char *reason = p->fates[i].cpu_reason;
            if (p->fates[i].is_upkeep) continue;
            hx_report_skips(c, m, node);
            if (reason) hx_report_cpu_node(c, m, hx_node_source(node), reason);
            macs += hx_node_macs(node);
            npu_macs += reason ? 0 : hx_node_macs(node);
            nodes++;
            npu_nodes += !reason;
        }
    }
    hx_json_put_real(c->report, "npu_mac_share", macs > 0 ? npu_macs / macs : npu_nodes / HX_MAX(nodes, 1));
}

static void report_preparer(hx_compilation *c) {
    const hx_preparer_tally *tally = hx_preparer_get_tally(c->target->preparer);
    hx_json_put_text(c->report, "soc", c->target->soc.name);
    hx_json_put_text(c->report, "qnn_version", hx_preparer_versions(c->target->preparer)->qairt);
    json_object *prepare = hx_json_put(c->report, HX_PREPARE_KEY, json_object_new_object());
    hx_json_put_int(prepare, "runs", (int64_t)tally->prepares);
    hx_json_put_int(prepare, "cache_hits", (int64_t)tally->cache_hits);
    hx_json_put_real(prepare, "ms", tally->prepare_ms);
}

hx_status hx_npu_publish(hx_compilation *c, hx_error *error) {
    hx_module *module = &c->module;
    for (size_t i = 0; i < module->contexts.count; i++) hx_blob_release(module->contexts.items[i].blob);
    module->contexts.count = 0;
    for (size_t m = 0; m < c->target->placement_count; m++) {
        hx_placement *p = &c->target->placements[m];
        for (size_t i = 0; i < p->partitions.count; i++) HX_TRY(add_context(c, &p->partitions.items[i], error));
        hx_graph *placed;
        HX_TRY(hx_placement_assemble(p, &placed, error));
        hx_graph_replace(&module->methods.items[m].graph, placed);
        HX_TRY(hx_graph_verify(placed, error));
    }
    module->cpu_twin = c->options.cpu_twin;
    report_partitions(c);
    report_nodes(c);
    report_preparer(c);
    return HX_OK;
}

hx_status hx_stage_place(hx_compilation *c, hx_error *error) {
    hx_npu_target *target = c->target;
    target->placements = hx_alloc_zeroed(c->host, c->module.methods.count, sizeof *target->placements);
    if (!target->placements) return hx_fail_memory(error);
    for (size_t m = 0; m < c->module.methods.count; m++) {
        hx_method *method = &c->module.methods.items[m];
        bool is_for_pte = hx_writes_pte(&c->options); /* whose runtime does no upkeep */
        if (!is_for_pte) HX_TRY(hx_separate_upkeep(&method->graph, error));
        hx_graph *graph = method->graph;
        method->graph = NULL;
        HX_TRY(hx_placement_init(&target->placements[target->placement_count++], method->name, graph, error));
        if (!is_for_pte) hx_place_upkeep(&target->placements[m]);
    }
    HX_TRY(hx_apply_skips(c, error));
    for (size_t m = 0; m < target->placement_count; m++) HX_TRY(hx_placement_settle(c, &target->placements[m], error));
    return hx_npu_publish(c, error);
}
