/* Each round groups the nodes, validates every partition, and then prepares them. Whatever fails changes some node's
 * fate for good, to a later form, a new partition or the CPU, so the rounds come to an end. */
#include "partition/settle.h"

#include "partition/target.h"

typedef struct settler {
    hx_compilation *c;
    hx_placement *placement;
    hx_preparer *preparer;
    hx_error *error; /* for failures that end the compile */
    bool changed;
} settler;

hx_status hx_unless_fatal(hx_status status, const hx_error *failure, hx_error *error) {
    return status == HX_OK || hx_is_refusal(status) ? HX_OK : hx_fail(error, status, "%s", failure->message);
}

hx_status hx_try_run(const hx_placement *p, hx_node_run run, hx_trial_fn *trial, void *user, hx_error *error) {
    hx_body body;
    hx_status status = hx_body_extract(p->graph->ir, run, p->fates, &body, error);
    if (status == HX_OK) status = trial(user, &body, error);
    hx_body_free(&body);
    return status;
}

hx_status hx_find_form(hx_placement *p, hx_node_run run, const hx_node *node, hx_trial_fn *trial, void *user,
                       bool *out_found, hx_error *error) {
    hx_fate *fate = &p->fates[node->id];
    int old_form = fate->form;
    hx_error failure;
    hx_status status = HX_UNSUPPORTED;
    for (bool has_more = true; has_more && hx_is_refusal(status);) {
        fate->form++;
        hx_body body;
        status = hx_body_extract(p->graph->ir, run, p->fates, &body, &failure);
        if (status == HX_OK) status = trial(user, &body, &failure);
        has_more = !body.lacks_form;
        hx_body_free(&body);
    }
    *out_found = status == HX_OK;
    if (!*out_found) fate->form = old_form;
    return hx_unless_fatal(status, &failure, error);
}

static hx_status validation_trial(void *preparer, const hx_body *body, hx_error *error) {
    hx_netlist net;
    hx_status status = hx_preparer_lower(preparer, body->graph, &net, error);
    if (status == HX_OK) status = hx_preparer_validate(preparer, &net, error);
    hx_net_free(&net);
    return status;
}

/* Part of a partition may read only constants. QNN would refuse that for a reason that the whole does not have. */
static hx_status prepare_trial(void *user, const hx_body *body, hx_error *error) {
    const settler *s = user;
    if (body->graph->input_count == 0) return validation_trial(s->preparer, body, error);
    hx_netlist net;
    hx_prepared prepared = {0};
    hx_status status = hx_preparer_lower(s->preparer, body->graph, &net, error);
    if (status == HX_OK)
        status = hx_preparer_prepare(s->preparer, &(hx_named_netlist){s->placement->method, &net}, 1, &prepared, error);
    hx_blob_release(prepared.binary);
    hx_net_free(&net);
    return status;
}

void hx_warn_of_recovery(hx_compilation *c, const hx_node *node, const char *remedy, const char *cause) {
    const hx_source *source = hx_node_source(node);
    hx_warn(c, "%s (%s, at %s) %s: %s", source->name, source->op, source->location, remedy, cause);
}

static hx_status check_npu_requirement(const hx_compilation *c, const hx_placement *p, hx_error *error) {
    const hx_source *last = NULL;
    for (size_t i = 0; c->options.require_npu && i < p->graph->node_count; i++) {
        const hx_source *source = hx_node_source(p->graph->nodes[i]);
        if (!p->fates[i].cpu_reason || p->fates[i].is_upkeep || source == last) continue;
        if (!last)
            hx_error_set(error, HX_NOT_ON_NPU, "%s, but these would run on the CPU:",
                         hx_writes_pte(&c->options) ? "a .pte runs on the NPU alone (a .hxp need not)"
                                                    : "--require-npu was given");
        hx_error_append(error, "\n  %s (%s, at %s): %s", source->name, source->op, source->location,
                        p->fates[i].cpu_reason);
        last = source;
    }
    return last ? HX_NOT_ON_NPU : HX_OK;
}

/* Validation is op by op, so its refusals need no search. A change of form here is routine, and is not reported. */
static hx_status screen_nodes(settler *s, hx_node_run run) {
    for (size_t i = 0; i < run.count; i++) {
        HX_TRY(hx_progress(s->c->host, "validating", i, run.count, s->error));
        hx_node_run alone = hx_subrun(run, i, i + 1);
        hx_error refusal;
        hx_status status = hx_try_run(s->placement, alone, validation_trial, s->preparer, &refusal);
        HX_TRY(hx_unless_fatal(status, &refusal, s->error));
        if (status == HX_OK) continue;
        bool found;
        HX_TRY(hx_find_form(s->placement, alone, run.nodes[i], validation_trial, s->preparer, &found, s->error));
        if (!found) HX_TRY(hx_send_to_cpu(s->placement, run.nodes[i], s->error, "%s", refusal.message));
        s->changed = true;
    }
    return HX_OK;
}

static hx_status probe(settler *s, hx_node_run run, bool *out_fails, hx_error *failure) {
    hx_status status = hx_try_run(s->placement, run, prepare_trial, s, failure);
    *out_fails = status != HX_OK;
    return hx_unless_fatal(status, failure, s->error);
}

static hx_status split_before(settler *s, const hx_node *node, const hx_error *failure) {
    s->placement->fates[node->id].starts_partition = true;
    hx_warn_of_recovery(s->c, node, "starts a new NPU partition", failure->message);
    return HX_OK;
}

/* The run fails, and no shorter one within it does, so its two ends are both at fault. */
static hx_status remedy(settler *s, hx_node_run run, const hx_error *failure) {
    const hx_node *suspects[] = {run.nodes[run.count - 1], run.nodes[0]};
    for (size_t i = 0; i < HX_MIN(run.count, HX_COUNT(suspects)); i++) {
        bool found;
        HX_TRY(hx_find_form(s->placement, run, suspects[i], prepare_trial, s, &found, s->error));
        if (!found) continue;
        hx_warn_of_recovery(s->c, suspects[i], "runs on the NPU in an equivalent form", failure->message);
        return HX_OK;
    }
    if (run.count > 1) return split_before(s, suspects[0], failure);
    return hx_send_to_cpu(s->placement, suspects[0], s->error, "%s", failure->message);
}

/* Moves one end of a failing run as far towards `passing` as it can go with the run still failing. */
static hx_status tighten(settler *s, hx_node_run run, size_t *first, size_t *end, size_t *moving, size_t passing) {
    while (*moving + 1 < passing || passing + 1 < *moving) {
        size_t failing = *moving;
        *moving = (failing + passing) / 2;
        bool fails;
        hx_error ignored;
        HX_TRY(probe(s, hx_subrun(run, *first, *end), &fails, &ignored));
        if (fails) continue;
        passing = *moving;
        *moving = failing;
    }
    return HX_OK;
}

/* Deals with everything that is at fault in the run that has just failed, in about 2 log2(n) prepares for each fault.
 */
static hx_status bisect(settler *s, hx_node_run run, const hx_error *failure) {
    if (run.count == 1) return remedy(s, run, failure);
    bool ran_out = hx_preparer_get_tally(s->preparer)->ran_out;
    size_t middle = run.count / 2;
    const hx_node_run halves[] = {hx_subrun(run, 0, middle), hx_subrun(run, middle, run.count)};
    bool found = false;
    for (size_t i = 0; i < HX_COUNT(halves); i++) {
        bool fails;
        hx_error half_failure;
        HX_TRY(probe(s, halves[i], &fails, &half_failure));
        if (fails) HX_TRY(bisect(s, halves[i], &half_failure));
        found |= fails;
    }
    if (found) return HX_OK;
    /* Most likely the run is just too large, and a search would exhaust time or memory again and again. */
    if (ran_out) return split_before(s, run.nodes[middle], failure);

    size_t first = 0, end = run.count;
    HX_TRY(tighten(s, run, &first, &end, &end, middle));
    HX_TRY(tighten(s, run, &first, &end, &first, middle));
    return remedy(s, hx_subrun(run, first, end), failure);
}

static hx_status recover(settler *s, hx_node_run run, const hx_error *failure) {
    hx_log(s->c->host, HX_LOG_INFO, "searching %zu nodes for the cause of: %s", run.count, failure->message);
    s->changed = true;
    return bisect(s, run, failure);
}

/* A partition on its way through one round. */
typedef struct attempt {
    hx_body body;
    hx_netlist net;
} attempt;

static hx_status validate_partition(settler *s, hx_node_run run, attempt *a) {
    hx_error refusal;
    hx_status status = hx_body_extract(s->placement->graph->ir, run, s->placement->fates, &a->body, &refusal);
    if (status == HX_OK) status = hx_preparer_lower(s->preparer, a->body.graph, &a->net, &refusal);
    if (status == HX_OK) status = hx_preparer_validate(s->preparer, &a->net, &refusal);
    a->net.error = NULL;
    if (!hx_is_refusal(status)) return hx_unless_fatal(status, &refusal, s->error);
    HX_TRY(screen_nodes(s, run));
    return s->changed ? HX_OK : recover(s, run, &refusal);
}

static hx_status prepare_partition(settler *s, hx_partition *partition, const attempt *a) {
    hx_error failure;
    hx_named_netlist graph = {s->placement->method, &a->net};
    hx_status status = hx_preparer_prepare(s->preparer, &graph, 1, &partition->prepared, &failure);
    return hx_is_refusal(status) ? recover(s, partition->run, &failure) : hx_unless_fatal(status, &failure, s->error);
}

static hx_status run_round(settler *s) {
    hx_partition *partitions = s->placement->partitions.items;
    size_t count = s->placement->partitions.count;
    attempt *attempts = hx_alloc_zeroed(s->c->host, count, sizeof *attempts);
    if (!attempts) return hx_fail_memory(s->error);
    hx_status status = HX_OK;
    for (size_t i = 0; i < count && status == HX_OK; i++)
        status = validate_partition(s, partitions[i].run, &attempts[i]);
    if (status == HX_OK) status = check_npu_requirement(s->c, s->placement, s->error);
    bool all_valid = !s->changed;
    for (size_t i = 0; i < count; i++) {
        if (status == HX_OK && all_valid) status = prepare_partition(s, &partitions[i], &attempts[i]);
        hx_net_free(&attempts[i].net);
        hx_body_free(&attempts[i].body);
    }
    hx_free(s->c->host, attempts);
    return status;
}

hx_status hx_placement_settle(hx_compilation *c, hx_placement *placement, hx_error *error) {
    settler s = {c, placement, c->target->preparer, error, true};
    while (s.changed) {
        s.changed = false;
        HX_TRY(hx_placement_group(placement, error));
        HX_TRY(run_round(&s));
    }
    return HX_OK;
}
