#include "npu/partition/bisect.h"

hx_status hx_unless_fatal(hx_status status, const hx_error *failure, hx_error *error) {
    return status == HX_OK || hx_is_refusal(status) ? HX_OK : hx_fail(error, status, "%s", failure->message);
}

hx_status hx_test_run(const hx_placement *p, hx_node_run run, hx_run_test_fn *test, void *user, hx_error *error) {
    hx_body body;
    hx_status status = hx_body_extract(p->graph->ir, run, p->nodes, &body, error);
    if (status == HX_OK) status = test(user, run, &body, error);
    hx_body_free(&body);
    return status;
}

hx_status hx_find_form(hx_placement *p, hx_node_run run, const hx_node *node, hx_run_test_fn *test, void *user,
                       bool *out_found, hx_error *error) {
    hx_node_placement *placed = &p->nodes[node->id];
    int old_form = placed->form;
    hx_error failure;
    hx_status status = HX_UNSUPPORTED;
    for (bool has_more = true; has_more && hx_is_refusal(status);) {
        placed->form++;
        hx_body body;
        status = hx_body_extract(p->graph->ir, run, p->nodes, &body, &failure);
        if (status == HX_OK) status = test(user, run, &body, &failure);
        has_more = !body.lacks_form;
        hx_body_free(&body);
    }
    *out_found = status == HX_OK;
    if (!*out_found) placed->form = old_form;
    return hx_unless_fatal(status, &failure, error);
}

static void report_remedy(hx_bisection *s, const hx_node *node, const char *remedy, const hx_error *failure) {
    const hx_source *source = hx_node_source(node);
    hx_warn(s->warnings, "%s (%s, at %s) %s: %s", source->name, source->op, source->location, remedy, failure->message);
    s->changed = true;
}

static hx_status try_run(hx_bisection *s, hx_node_run run, bool *out_fails, hx_error *failure, hx_error *error) {
    hx_status status = hx_test_run(s->placement, run, s->test, s->user, failure);
    *out_fails = status != HX_OK && !(status == HX_UNSUPPORTED && s->unsupported_passes);
    return hx_unless_fatal(status, failure, error);
}

static void split_before(hx_bisection *s, const hx_node *node, const hx_error *failure) {
    s->placement->nodes[node->id].starts_partition = true;
    report_remedy(s, node, "starts a new NPU partition", failure);
}

/* Fixes a failing run that cannot be shortened, so its first and last nodes both take part in the fault. If the run is
 * short, the nodes between them are tried in their equivalent forms too. */
static hx_status remedy(hx_bisection *s, hx_node_run run, const hx_error *failure, hx_error *error) {
    enum { SHORT_RUN = 6 };
    for (size_t i = run.count; i-- > 0;) {
        if (run.count > SHORT_RUN && i > 0 && i + 1 < run.count) continue;
        bool found;
        HX_TRY(hx_find_form(s->placement, run, run.nodes[i], s->test, s->user, &found, error));
        if (!found) continue;
        report_remedy(s, run.nodes[i], "runs on the NPU in an equivalent form", failure);
        return HX_OK;
    }
    if (run.count > 1 && !s->most_moved_nodes) {
        split_before(s, run.nodes[run.count - 1], failure);
        return HX_OK;
    }
    for (size_t i = 0; i < run.count && run.count <= HX_MAX(s->most_moved_nodes, 1); i++) {
        HX_TRY(hx_send_to_cpu(s->placement, run.nodes[i], HX_CPU_FAULT, failure->message, error));
        s->changed = true;
    }
    return HX_OK;
}

/* Shrinks a failing run by binary search: moves the end *moving towards the index `passing` while the run fails. */
static hx_status tighten(hx_bisection *s, hx_node_run run, size_t *first, size_t *end, size_t *moving, size_t passing,
                         hx_error *error) {
    while (*moving + 1 < passing || passing + 1 < *moving) {
        size_t failing = *moving;
        *moving = (failing + passing) / 2;
        bool fails;
        hx_error ignored;
        HX_TRY(try_run(s, hx_subrun(run, *first, *end), &fails, &ignored, error));
        if (fails) continue;
        passing = *moving;
        *moving = failing;
    }
    return HX_OK;
}

hx_status hx_bisect(hx_bisection *s, hx_node_run run, const hx_error *failure, hx_error *error) {
    if (run.count == 1) return remedy(s, run, failure, error);
    bool ran_out = s->ran_out && *s->ran_out, found = false;
    size_t middle = run.count / 2;
    const hx_node_run halves[] = {hx_subrun(run, 0, middle), hx_subrun(run, middle, run.count)};
    for (size_t i = 0; i < HX_COUNT(halves); i++) {
        bool fails;
        hx_error half_failure;
        HX_TRY(try_run(s, halves[i], &fails, &half_failure, error));
        if (fails) HX_TRY(hx_bisect(s, halves[i], &half_failure, error));
        found |= fails;
    }
    if (found) return HX_OK;
    /* If the test ran out of time or memory, the run is likely just too large. Halve it: a search would be slow. */
    if (ran_out) {
        split_before(s, run.nodes[middle], failure);
        return HX_OK;
    }
    size_t first = 0, end = run.count;
    HX_TRY(tighten(s, run, &first, &end, &end, middle, error));
    HX_TRY(tighten(s, run, &first, &end, &first, middle, error));
    return remedy(s, hx_subrun(run, first, end), failure, error);
}
