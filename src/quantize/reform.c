/* Each rewrite is tried in turn, on top of those that were kept. */
#include "quantize/reform.h"

#include "quantize/form_trial.h"
#include "quantize/forms.h"

/* The gain in dB for which each rewrite is kept. Those that add ops must pay for them. Centring keys is free and
 * decides layer by layer, so it has no trial. It comes last, since a trial gives the next rewrite its statistics. */
static const struct {
    hx_form_fn *rewrite;
    double least_gain_db;
} FORMS[] = {{hx_rotate_streams, 1}, {hx_split_neurons, 0.5}, {hx_centre_keys, NAN}};

#define FORM_COUNT (sizeof FORMS / sizeof *FORMS)

/* Which rewrites a method kept. */
typedef struct verdict {
    bool keeps[FORM_COUNT];
} verdict;

typedef struct reformer {
    hx_quantize_options options;
    hx_arena arena;
    hx_table choices, verdicts;
    hx_trial_samples samples;
    hx_form_trial trials[2], *best, *next;
} reformer;

/* Methods that have the same weights have the same key. */
static uint64_t key_of(const hx_quantizer *q) {
    uint64_t key = 0;
    for (size_t i = 0; i < q->graph->node_count; i++)
        if (q->nodes[i].stored) key += q->nodes[i].stored->hash;
    return key;
}

/* Applies one rewrite to the best graph so far. If `is_judged`, the result is kept only if it scores better. */
static hx_status try_form(reformer *r, size_t form, bool is_judged, bool *out_kept, hx_error *error) {
    is_judged &= !isnan(FORMS[form].least_gain_db);
    hx_graph *graph = NULL;
    HX_TRY(FORMS[form].rewrite(&r->best->q, &r->choices, &graph, error));
    if (!graph) return HX_OK;
    hx_status status = hx_start_form_trial(r->next, graph, &r->options, &r->samples, error);
    hx_graph_destroy(graph);
    HX_TRY(status);
    if (is_judged) HX_TRY(hx_run_form_trial(r->next, &r->samples, error));
    *out_kept = !is_judged || r->next->db > r->best->db + FORMS[form].least_gain_db;
    hx_form_trial *loser = *out_kept ? r->best : r->next;
    if (*out_kept) r->best = r->next;
    r->next = loser;
    hx_end_form_trial(loser);
    return HX_OK;
}

static hx_status reform_method(reformer *r, const hx_graph *graph, const hx_sample_set *samples, hx_graph **out_graph,
                               hx_error *error) {
    HX_TRY(hx_pick_trial_samples(&r->arena, graph, samples, &r->samples, error));
    HX_TRY(hx_start_form_trial(r->best, graph, &r->options, &r->samples, error));
    uint64_t key = key_of(&r->best->q);
    verdict *v = hx_table_get(&r->verdicts, key);
    bool is_judged = !v, has_changed = false;
    if (is_judged) v = HX_NEW(&r->arena, verdict, 1);
    if (!v || !hx_table_put(&r->verdicts, key, v)) return hx_fail_memory(error);
    if (is_judged) HX_TRY(hx_run_form_trial(r->best, &r->samples, error));
    for (size_t form = 0; form < FORM_COUNT; form++) {
        if (is_judged || v->keeps[form]) HX_TRY(try_form(r, form, is_judged, &v->keeps[form], error));
        has_changed |= v->keeps[form];
    }
    if (!has_changed) return HX_OK;
    *out_graph = r->best->q.graph;
    r->best->q.graph = NULL;
    return HX_OK;
}

/* A graph with state is left alone: its samples cannot be picked out of their sequences. */
static bool may_gain(const hx_graph *graph) {
    bool has_norm = false;
    for (size_t i = 0; i < graph->node_count; i++)
        has_norm |= graph->nodes[i]->op == HX_OP_LAYER_NORM || graph->nodes[i]->op == HX_OP_RMS_NORM;
    return has_norm && !graph->variable_count;
}

hx_status hx_reform(const hx_module *module, const hx_method_samples *samples, const hx_quantize_options *options,
                    size_t first, hx_graph **out_graphs, hx_error *error) {
    reformer r = {*options, {.host = module->ir.arena.host}, {&r.arena}, {&r.arena}, .best = r.trials, r.trials + 1};
    r.options.pins = (hx_pins){0};
    r.options.lacks_float = false;
    hx_ir *ir = module->methods.items[first].graph->ir;
    size_t roundings = ir->roundings.count;
    hx_status status = HX_OK;
    for (size_t i = 0; i < module->methods.count && options->precision == HX_PRECISION_W8A8 && status == HX_OK; i++) {
        size_t method = (first + i) % module->methods.count;
        const hx_graph *graph = module->methods.items[method].graph;
        if (may_gain(graph))
            status = reform_method(&r, graph, &samples[method].calibration, &out_graphs[method], error);
        hx_end_form_trial(r.best);
        hx_end_form_trial(r.next);
    }
    /* The records of how the trials rounded their weights would otherwise go into the program file. */
    ir->roundings.count = roundings;
    hx_arena_free(&r.arena);
    return status;
}
