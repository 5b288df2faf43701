#include "npu/partition/partitioner.h"

#include "npu/partition/cut.h"
#include "npu/partition/host_ops.h"
#include "npu/partition/settle.h"
#include "npu/partition/share.h"

hx_status hx_partitioner_open(hx_partitioner *p, hx_module *module, const hx_partitioner_options *options,
                              hx_warnings *warnings, hx_error *error) {
    *p = (hx_partitioner){module, *options, warnings};
    HX_TRY(hx_soc_resolve(&options->soc, &p->soc, error));
    if (options->weight_sharing == HX_SHARING_ALWAYS && p->soc.htp_version < HX_FIRST_HTP_TO_SHARE_WEIGHTS)
        return hx_fail(error, HX_UNSUPPORTED, "sharing weights needs HTP V%d or later, and %s has V%d",
                       HX_FIRST_HTP_TO_SHARE_WEIGHTS, p->soc.name, p->soc.htp_version);
    hx_preparer_options settings = {module->ir.arena.host,      options->qnn_dir,   p->soc,
                                    options->prepare_timeout_s, options->cache_dir, module->op_packages,
                                    options->skips_estimates,   options->choices};
    HX_TRY(hx_preparer_open(&settings, &p->preparer, error));
    p->has_fp16 = hx_preparer_traits(p->preparer)->has_fp16;
    return HX_OK;
}

void hx_partitioner_close(hx_partitioner *p) {
    for (size_t i = 0; i < p->placement_count; i++) hx_placement_free(&p->placements[i]);
    hx_preparer_close(p->preparer);
    *p = (hx_partitioner){0};
}

/* Adds a partition's binary to the module's contexts. Partitions that share weights have one binary and one context. */
static hx_status add_context(const hx_partitioner *p, hx_blob *binary, size_t *out_context, hx_error *error) {
    hx_module *module = p->module;
    for (size_t i = 0; i < module->contexts.count; i++) {
        if (module->contexts.items[i].blob != binary) continue;
        module->contexts.items[i].shares_weights = true;
        *out_context = i;
        return HX_OK;
    }
    hx_arena *arena = &module->ir.arena;
    hx_npu_context context = {.soc = hx_arena_printf(arena, "%s", p->soc.name),
                              .soc_id = p->soc.id,
                              .htp_version = p->soc.htp_version,
                              .vtcm_mb = p->soc.vtcm_mb,
                              .qairt_version = hx_arena_printf(arena, "%s", hx_preparer_versions(p->preparer)->qairt),
                              .data = binary->data,
                              .size = binary->size,
                              .blob = binary};
    *out_context = module->contexts.count;
    if (!context.soc || !context.qairt_version || !HX_PUSH(arena, &module->contexts, context))
        return hx_fail_memory(error);
    hx_blob_retain(binary);
    return HX_OK;
}

static hx_status add_contexts(const hx_partitioner *p, hx_partition *partition, hx_error *error) {
    p->module->uses_fp16 |= partition->uses_fp16;
    HX_TRY(add_context(p, partition->prepared.binary, &partition->context, error));
    for (hx_short_partition *next = partition->shorts; next < partition->shorts + partition->short_count; next++)
        HX_TRY(add_context(p, next->prepared.binary, &next->graph.context, error));
    return HX_OK;
}

static hx_settle_options settle_options(const hx_partitioner *p) {
    hx_settle_options options = {p->preparer, p->warnings};
    if (p->options.requires_npu) options.why_npu_only = "--require-npu was given";
    if (p->options.is_for_pte) options.why_npu_only = "a .pte runs on the NPU alone (a .hxp need not)";
    return options;
}

hx_status hx_update_module(hx_partitioner *p, hx_error *error) {
    hx_module *module = p->module;
    hx_settle_options options = settle_options(p);
    for (size_t i = 0; i < module->contexts.count; i++) hx_blob_release(module->contexts.items[i].blob);
    module->contexts.count = 0;
    module->uses_fp16 = false;
    for (size_t m = 0; m < p->placement_count; m++) {
        hx_placement *placement = &p->placements[m];
        if (!placement->is_prepared) HX_TRY(hx_settle_placement(placement, &options, error));
        for (size_t i = 0; i < placement->partitions.count; i++)
            HX_TRY(add_contexts(p, &placement->partitions.items[i], error));
        hx_graph *placed;
        HX_TRY(hx_placement_assemble(placement, &placed, error));
        hx_graph_replace(&module->methods.items[m].graph, placed);
        HX_TRY(hx_graph_verify(placed, error));
    }
    return HX_OK;
}

/* Takes over the graph. Places the nodes whose place does not depend on QNN. */
static hx_status start_placement(const hx_partitioner *p, const char *method, hx_graph *graph, hx_placement *placement,
                                 hx_error *error) {
    placement->graph = graph;
    if (!p->options.is_for_pte) HX_TRY(hx_add_host_ops(&placement->graph, error));
    HX_TRY(hx_placement_init(placement, method, placement->graph, error));
    int partition_mb = p->options.partition_mb > 0 ? p->options.partition_mb : HX_DEFAULT_PARTITION_MB;
    placement->most_weight_bytes = (size_t)partition_mb << 20;
    if (!p->options.is_for_pte) hx_place_host_ops(placement, p->has_fp16);
    return hx_apply_constraints(placement, p->has_fp16, error);
}

hx_status hx_place_for_simulation(const hx_partitioner *p, const char *method, hx_graph *graph, hx_placement *placement,
                                  hx_error *error) {
    HX_TRY(start_placement(p, method, graph, placement, error));
    hx_warnings unwanted = {.seen.arena = &placement->arena};
    HX_TRY(hx_apply_skips(&p->options.skips, placement, 1, &unwanted, error));
    return hx_settle_placement(placement, &(hx_settle_options){p->preparer, &unwanted, .only_simulates = true}, error);
}

static hx_status prepare_together(hx_partitioner *p, hx_error *error) {
    hx_share_options options = {p->preparer, p->warnings,
                                hx_may_share_weights(p) ? p->options.weight_sharing : HX_SHARING_NEVER,
                                p->options.is_for_pte ? 1 : p->options.attention_lengths, p->options.skips_estimates};
    HX_TRY(hx_prepare_together(p->placements, p->placement_count, &options, error));
    p->has_final_contexts = true;
    for (size_t m = 0; m < p->placement_count; m++) p->has_final_contexts &= p->placements[m].is_prepared;
    return hx_update_module(p, error);
}

hx_status hx_share_weights(hx_partitioner *p, hx_error *error) {
    if (!p->has_final_contexts && (hx_shares_across_methods(p) || p->options.attention_lengths > 1))
        HX_TRY(prepare_together(p, error));
    bool shares = false;
    for (size_t i = 0; i < p->module->contexts.count; i++) shares |= p->module->contexts.items[i].shares_weights;
    if (shares)
        hx_warn(p->warnings,
                "the methods share their weights, a form that the emulator cannot run, so any check was made on their "
                "separate forms. Use --weight-sharing never for a program that also runs on a host");
    return HX_OK;
}

hx_status hx_partition_methods(hx_partitioner *p, hx_error *error) {
    p->placements = HX_NEW(&p->module->ir.arena, hx_placement, p->module->methods.count);
    if (!p->placements) return hx_fail_memory(error);
    for (size_t m = 0; m < p->module->methods.count; m++) {
        hx_method *method = &p->module->methods.items[m];
        hx_graph *graph = method->graph;
        method->graph = NULL;
        HX_TRY(start_placement(p, method->name, graph, &p->placements[p->placement_count++], error));
    }
    HX_TRY(hx_apply_skips(&p->options.skips, p->placements, p->placement_count, p->warnings, error));
    if (!p->options.is_unchecked || !hx_shares_across_methods(p)) return hx_update_module(p, error);
    hx_settle_options options = settle_options(p);
    options.only_validates = true;
    for (size_t m = 0; m < p->placement_count; m++) HX_TRY(hx_settle_placement(&p->placements[m], &options, error));
    return prepare_together(p, error);
}
