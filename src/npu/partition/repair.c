#include "npu/partition/repair.h"

#include "npu/partition/lengths.h"
#include "verify/probes.h"

void hx_repairer_init(hx_repairer *r, hx_partitioner *p, const hx_verify_options *options, hx_repair_mode mode) {
    *r = (hx_repairer){
        p, mode, {p->preparer, options->threads, mode == HX_REPAIR_APPROXIMATIONS}, .budget_s = options->budget_s};
    r->arena.host = p->module->ir.arena.host;
    r->spot_checks.passed.arena = &r->arena;
}

void hx_repairer_free(hx_repairer *r) {
    hx_npu_unload(r->npu);
    hx_arena_free(&r->arena);
}

static hx_status give_operands(void *user, hx_node_run run, const hx_body *body, hx_error *error) {
    (void)run;
    void *const *both = user;
    const void *const *in = both[1];
    for (size_t i = 0; i < body->graph->input_count; i++)
        HX_TRY(hx_examination_give(both[0], body->operands[i], in[i], error));
    return HX_OK;
}

/* Starts an examination of the partition `node`. Its context identifies it, as contexts are not yet shared. */
static hx_status open_examination(hx_repairer *r, const hx_node *node, const void *const *in, hx_examination *exam,
                                  hx_error *error) {
    hx_partitioner *all = r->partitioner;
    for (hx_placement *p = all->placements; p < all->placements + all->placement_count; p++) {
        for (size_t i = 0; i < p->partitions.count; i++) {
            if (p->partitions.items[i].context != node->opaque->context) continue;
            HX_TRY(hx_examination_init(exam, all->warnings, p, p->partitions.items[i].run, &r->prediction, error));
            return hx_test_run(p, exam->run, give_operands, (void *[]){exam, (void *)in}, error);
        }
    }
    return hx_fail(error, HX_INTERNAL, "a partition has no placement");
}

/* Runs a partition. If the module's contexts fail to load together, each is loaded alone, to show which is at fault. */
static hx_status run_on_emulator(hx_repairer *r, const hx_node *node, const void *const *in, void *const *out,
                                 hx_error *error) {
    if (!r->npu && !r->load_failed) {
        hx_status status = hx_npu_load(r->partitioner->module, r->partitioner->options.qnn_dir, &r->npu, error);
        r->load_failed = status == HX_QNN_ERROR;
        if (!r->load_failed) HX_TRY(status);
        if (r->npu) hx_npu_shorten_limits(r->npu);
    }
    hx_status status = r->npu ? hx_npu_run(r->npu, node, in, out, error)
                              : hx_preparer_emulate(r->prediction.preparer, node->opaque->body, in, out, error);
    if (status == HX_QNN_ERROR) hx_error_prefix(error, "it fails on the emulator");
    return status;
}

static hx_status repair(const hx_repairer *r, hx_examination *exam, const hx_error *failure, hx_error *error) {
    if (r->mode != HX_REPAIR_BY_CPU) return hx_repair_run(exam, exam->run, failure, error);
    for (size_t i = 0; i < exam->run.count; i++)
        HX_TRY(hx_send_to_cpu(exam->placement, exam->run.nodes[i], HX_CPU_FAULT, failure->message, error));
    exam->changed = true;
    return HX_OK;
}

/* Repairs the partition if `failure` is not NULL, and runs the spot checks. Fails if the placement has changed. */
static hx_status examine(hx_repairer *r, const hx_node *node, const void *const *in, const hx_error *failure,
                         bool by_blocks, hx_error *error) {
    hx_examination exam = {0};
    hx_status status = open_examination(r, node, in, &exam, error);
    if (status == HX_OK && r->checked != exam.placement) {
        r->checked = exam.placement;
        r->spot_checks.seconds_left = r->budget_s;
        exam.placement->emulated_blocks = exam.placement->skipped_blocks = 0;
    }
    if (status == HX_OK && failure) status = repair(r, &exam, failure, error);
    if (status == HX_OK && by_blocks) status = hx_check_blocks(&r->spot_checks, &exam, error);
    if (status == HX_OK && !exam.changed) status = hx_check_rankings(&r->spot_checks, &exam, error);
    r->changed |= exam.changed;
    if (exam.changed) exam.placement->is_prepared = false;
    hx_examination_free(&exam);
    return status == HX_OK && r->changed ? hx_fail(error, HX_QNN_ERROR, "the placement has changed") : status;
}

/* Tests the shorter attention lengths that a method may get later, on the method's first call. */
static hx_status examine_lengths(hx_repairer *r, const hx_node *node, const void *const *in, hx_error *error) {
    const hx_partitioner *p = r->partitioner;
    int64_t lengths[HX_MOST_SHORT_GRAPHS];
    if (r->lengths_checked_in == node->opaque->name) return HX_OK;
    if (!p->options.attention_lengths && !hx_shares_across_methods(p)) return HX_OK;
    hx_examination exam = {0};
    hx_status status = open_examination(r, node, in, &exam, error);
    size_t count = status == HX_OK ? hx_plan_short_lengths(exam.run, p->options.attention_lengths, lengths) : 0;
    for (size_t i = 0; i < count && status == HX_OK; i++) status = hx_examine_length(&exam, lengths[i], error);
    if (count) r->lengths_checked_in = node->opaque->name;
    hx_examination_free(&exam);
    return status;
}

hx_status hx_emulate_partition(void *user, const hx_node *node, const void *const *in, void *const *out,
                               hx_error *error) {
    hx_repairer *r = user;
    HX_TRY(examine_lengths(r, node, in, error));
    hx_error failure;
    hx_status status = run_on_emulator(r, node, in, out, &failure);
    bool has_run = status == HX_OK;
    if (has_run) status = hx_check_prediction(&r->prediction, node->opaque->body, in, out, &failure);
    if (status != HX_OK && status != HX_QNN_ERROR) return hx_fail(error, status, "%s", failure.message);
    if (status == HX_OK && !hx_has_ranking(node->opaque->body)) return HX_OK;
    HX_TRY(examine(r, node, in, status == HX_OK ? NULL : &failure, false, error));
    return has_run ? HX_OK : hx_fail(error, HX_QNN_ERROR, "%s", failure.message);
}

hx_status hx_emulate_blocks(void *repairer, const hx_node *node, const void *const *in, void *const *out,
                            hx_error *error) {
    HX_TRY(examine_lengths(repairer, node, in, error));
    HX_TRY(examine(repairer, node, in, NULL, true, error));
    return hx_predict_partition(NULL, node, in, out, error);
}
