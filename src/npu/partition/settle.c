/* Each round groups the nodes, validates every partition, and then prepares them. Each failure moves a node on for
 * good: to its next equivalent form, to a new partition or to the CPU. So the rounds always end. */
#include "npu/partition/settle.h"

#include "npu/partition/bisect.h"

typedef struct settler {
    const hx_settle_options *options;
    hx_placement *placement;
    hx_preparer *preparer;
    hx_error *error; /* for failures that end the compile */
    bool changed;
} settler;

static hx_status test_validation(void *preparer, hx_node_run run, const hx_body *body, hx_error *error) {
    (void)run;
    hx_netlist net;
    hx_status status = hx_preparer_lower(preparer, body->graph, &net, error);
    if (status == HX_OK) status = hx_preparer_validate(preparer, &net, error);
    hx_net_free(&net);
    return status;
}

/* Tests whether QNN prepares a run. One that reads only constants is just validated, as a QNN graph needs an input. */
static hx_status test_prepare(void *user, hx_node_run run, const hx_body *body, hx_error *error) {
    const settler *s = user;
    if (body->graph->input_count == 0) return test_validation(s->preparer, run, body, error);
    hx_netlist net;
    hx_prepared prepared = {0};
    hx_status status = hx_preparer_lower(s->preparer, body->graph, &net, error);
    if (status == HX_OK)
        status = hx_preparer_prepare(s->preparer, &(hx_named_netlist){s->placement->method, &net}, 1, &prepared, error);
    hx_blob_release(prepared.binary);
    hx_net_free(&net);
    return status;
}

static hx_status check_npu_requirement(const char *why_npu_only, const hx_placement *p, hx_error *error) {
    const hx_source *last = NULL;
    for (size_t i = 0; why_npu_only && i < p->graph->node_count; i++) {
        const hx_source *source = hx_node_source(p->graph->nodes[i]);
        if (!p->nodes[i].cpu_cause || p->nodes[i].cpu_cause == HX_CPU_HOST_OP || source == last) continue;
        if (!last) hx_error_set(error, HX_NOT_ON_NPU, "%s, but these would run on the CPU:", why_npu_only);
        hx_error_append(error, "\n  %s (%s, at %s): %s", source->name, source->op, source->location,
                        p->nodes[i].cpu_reason);
        last = source;
    }
    return last ? HX_NOT_ON_NPU : HX_OK;
}

/* Validates each node, and tries its equivalent forms if QNN refuses it. That is routine, and is not reported. */
static hx_status screen_nodes(settler *s, hx_node_run run) {
    for (size_t i = 0; i < run.count; i++) {
        HX_TRY(hx_progress(s->placement->arena.host, "validating", i, run.count, s->error));
        hx_node_run alone = hx_subrun(run, i, i + 1);
        hx_error refusal;
        hx_status status = hx_test_run(s->placement, alone, test_validation, s->preparer, &refusal);
        HX_TRY(hx_unless_fatal(status, &refusal, s->error));
        if (status == HX_OK) continue;
        bool found;
        HX_TRY(hx_find_form(s->placement, alone, run.nodes[i], test_validation, s->preparer, &found, s->error));
        if (!found) HX_TRY(hx_send_to_cpu(s->placement, run.nodes[i], HX_CPU_UNSUPPORTED, refusal.message, s->error));
        s->changed = true;
    }
    return HX_OK;
}

static hx_status recover(settler *s, hx_node_run run, const hx_error *failure) {
    hx_log(s->placement->arena.host, HX_LOG_INFO, "searching %zu nodes for the cause of: %s", run.count,
           failure->message);
    s->changed = true;
    hx_bisection search = {s->options->warnings, s->placement, test_prepare, s,
                           .ran_out = &hx_preparer_get_tally(s->preparer)->ran_out};
    return hx_bisect(&search, run, failure, s->error);
}

/* One partition's graph and netlist. */
typedef struct attempt {
    hx_body body;
    hx_netlist net;
} attempt;

static void clear_attempt(attempt *a) {
    hx_net_free(&a->net);
    hx_body_free(&a->body);
    *a = (attempt){0};
}

static hx_status lower_partition(const settler *s, hx_node_run run, attempt *a, hx_error *error) {
    clear_attempt(a);
    HX_TRY(hx_body_extract(s->placement->graph->ir, run, s->placement->nodes, &a->body, error));
    return hx_preparer_lower(s->preparer, a->body.graph, &a->net, error);
}

static hx_status validate_partition(settler *s, hx_node_run run, attempt *a) {
    hx_error refusal;
    hx_status status = lower_partition(s, run, a, &refusal);
    if (status == HX_OK) status = hx_preparer_validate(s->preparer, &a->net, &refusal);
    a->net.error = NULL;
    if (!hx_is_refusal(status)) return hx_unless_fatal(status, &refusal, s->error);
    HX_TRY(screen_nodes(s, run));
    return s->changed ? HX_OK : recover(s, run, &refusal);
}

static hx_status prepare_partition(settler *s, hx_partition *partition, const attempt *a) {
    hx_error failure;
    hx_named_netlist graph = {s->placement->method, &a->net};
    if (s->options->only_simulates) return hx_preparer_simulate(s->preparer, graph, &partition->prepared, s->error);
    hx_status status = hx_preparer_prepare_and_estimate(s->preparer, graph, &partition->prepared, &failure);
    return hx_is_refusal(status) ? recover(s, partition->run, &failure) : hx_unless_fatal(status, &failure, s->error);
}

/* A netlist holds a copy of the partition's weights. So only one is kept at a time, and any other is lowered again. */
static hx_status try_partitions(settler *s, attempt *a) {
    hx_partition *partitions = s->placement->partitions.items;
    size_t count = s->placement->partitions.count;
    for (size_t i = 0; i < count; i++) {
        HX_TRY(validate_partition(s, partitions[i].run, a));
        partitions[i].uses_fp16 = hx_net_uses_fp16(&a->net);
    }
    HX_TRY(check_npu_requirement(s->options->why_npu_only, s->placement, s->error));
    if (s->changed || s->options->only_validates) return HX_OK;
    for (size_t i = 0; i < count; i++) {
        if (count > 1) HX_TRY(lower_partition(s, partitions[i].run, a, s->error));
        HX_TRY(prepare_partition(s, &partitions[i], a));
    }
    return HX_OK;
}

static hx_status run_round(settler *s) {
    attempt a = {0};
    hx_status status = try_partitions(s, &a);
    clear_attempt(&a);
    return status;
}

hx_status hx_settle_placement(hx_placement *placement, const hx_settle_options *options, hx_error *error) {
    settler s = {options, placement, options->preparer, error, true};
    while (s.changed) {
        s.changed = false;
        HX_TRY(hx_placement_group(placement, error));
        HX_TRY(run_round(&s));
    }
    placement->is_prepared = true;
    return HX_OK;
}
