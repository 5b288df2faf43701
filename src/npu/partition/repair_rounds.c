#include "npu/partition/repair_rounds.h"

#include "npu/optimize/activation_fusion.h"
#include "npu/partition/repair.h"

/* A round repairs the faults in one partition. After this many rounds, a failing partition goes to the CPU whole. */
#define MOST_ROUNDS 24
#define MOST_ROUNDS_FOR_ACCURACY 3

static hx_status run_round(hx_partitioner *p, hx_verify_options options, hx_repair_mode mode, hx_verify_findings *found,
                           bool *out_changed, hx_error *error) {
    hx_repairer repairer;
    hx_repairer_init(&repairer, p, &options, mode);
    options.emulator =
        (hx_emulator){hx_emulate_partition, hx_emulate_blocks, &repairer, p->preparer, p->options.qnn_dir};
    hx_status status = hx_verify(&options, found, error);
    *out_changed = repairer.changed && status == HX_QNN_ERROR;
    bool cannot_run = !repairer.npu && (status == HX_UNSUPPORTED || status == HX_VERSION_SKEW);
    hx_repairer_free(&repairer);
    if (*out_changed) return hx_update_module(p, error);
    for (size_t m = 0; status == HX_OK && m < p->placement_count; m++) {
        found->methods[m].emulated_blocks = p->placements[m].emulated_blocks;
        found->methods[m].skipped_blocks = p->placements[m].skipped_blocks;
    }
    if (!cannot_run) return status;
    *found = (hx_verify_findings){.why_not_run = hx_arena_printf(&p->module->ir.arena, "%s", error->message)};
    return found->why_not_run ? HX_OK : hx_fail_memory(error);
}

static hx_status repair_faults(hx_partitioner *p, const hx_verify_options *options, hx_verify_findings *found,
                               hx_error *error) {
    bool changed = true;
    for (int round = 0; changed; round++)
        HX_TRY(
            run_round(p, *options, round < MOST_ROUNDS ? HX_REPAIR_FAULTS : HX_REPAIR_BY_CPU, found, &changed, error));
    return HX_OK;
}

static bool misses_default_floor(const hx_module *module, const hx_verify_findings *found) {
    for (size_t m = 0; found->methods && m < module->methods.count; m++) {
        const hx_score *both[] = {found->methods[m].scores, found->methods[m].probe_scores};
        for (size_t k = 0; k < HX_COUNT(both); k++)
            for (size_t i = 0; both[k] && i < hx_method_result_count(&module->methods.items[m]); i++)
                if (both[k][i].shortfall && !both[k][i].floor.is_asked) return true;
    }
    return false;
}

/* Repairs faults. Then, if the emulator misses a default SQNR threshold that the CPU meets, repairs imprecise ops. */
hx_status hx_verify_and_repair(hx_partitioner *p, const hx_verify_options *options, hx_verify_findings *out,
                               hx_error *error) {
    HX_TRY(repair_faults(p, options, out, error));
    if (hx_overrule_fusion(p->module, p->options.choices, out)) {
        for (size_t m = 0; m < p->placement_count; m++) p->placements[m].is_prepared = false;
        HX_TRY(hx_update_module(p, error));
        HX_TRY(repair_faults(p, options, out, error));
    }
    bool may_move = !p->options.requires_npu && !p->options.is_for_pte;
    for (int round = 0; round < MOST_ROUNDS_FOR_ACCURACY && may_move && p->module->contexts.count; round++) {
        if (!misses_default_floor(p->module, out)) break;
        hx_verify_findings other;
        HX_TRY(hx_verify(options, &other, error));
        if (misses_default_floor(p->module, &other)) break;
        bool changed;
        HX_TRY(run_round(p, *options, HX_REPAIR_APPROXIMATIONS, &other, &changed, error));
        if (!changed) break;
        HX_TRY(repair_faults(p, options, out, error));
    }
    return HX_OK;
}
