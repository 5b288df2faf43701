/* Each rewrite is tried in turn, on top of those that were kept. A trial quantizes the graph on a few calibration
 * samples, and scores its outputs on a few others. */
#include "quantize/reform.h"

#include "quantize/forms.h"
#include "quantize/plan_scorer.h"

/* A trial uses as many samples as fit this many multiply-accumulates, within the bounds below. It scores on a third. */
#define TRIAL_MACS 4e10
#define FEWEST_TRIAL_CALLS 6
#define MOST_TRIAL_CALLS 48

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

typedef struct trial {
    hx_weight_store store;
    hx_quantizer q;
    double db;
} trial;

typedef struct reformer {
    hx_quantize_options options;
    hx_arena arena;
    hx_table choices, verdicts;
    hx_sample_set fitted, scored;
    trial trials[2], *best, *next;
} reformer;

static void end_trial(trial *t) {
    hx_quantizer_free(&t->q);
    hx_weight_store_free(&t->store);
    *t = (trial){0};
}

static hx_status start_trial(const reformer *r, trial *t, const hx_graph *graph, hx_error *error) {
    t->store.arena.host = r->arena.host;
    return hx_quantizer_init(&t->q, graph, &r->options, &r->fitted, &t->store, NULL, error);
}

static hx_status score_trial(const reformer *r, trial *t, hx_error *error) {
    HX_TRY(hx_observe_channels(&t->q, error));
    HX_TRY(hx_quantizer_calibrate(&t->q, error));
    HX_TRY(hx_round_weights(&t->q, error));
    return hx_measure_worst_db(&t->q, &r->scored, &t->db, error);
}

/* Spreads the trials' samples over all the data, which often comes sorted. A lone sample serves for both uses. */
static hx_status pick_samples(reformer *r, const hx_graph *graph, const hx_sample_set *all, hx_error *error) {
    double affordable = fmin(fmax(TRIAL_MACS / fmax(hx_graph_macs(graph), 1), FEWEST_TRIAL_CALLS), MOST_TRIAL_CALLS);
    size_t count = HX_MIN((size_t)affordable, all->count), *picks = HX_NEW(&r->arena, size_t, 2 * count);
    if (!picks) return hx_fail_memory(error);
    r->fitted = (hx_sample_set){all->source, 0, picks};
    r->scored = (hx_sample_set){all->source, 0, picks + count};
    for (size_t i = 0; i < count; i++) {
        size_t call = i * all->count / count;
        picks[i % 3 == 1 ? count + r->scored.count++ : r->fitted.count++] = all->picks ? all->picks[call] : call;
    }
    if (count == 1) r->scored = r->fitted;
    return HX_OK;
}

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
    hx_status status = start_trial(r, r->next, graph, error);
    hx_graph_destroy(graph);
    HX_TRY(status);
    if (is_judged) HX_TRY(score_trial(r, r->next, error));
    *out_kept = !is_judged || r->next->db > r->best->db + FORMS[form].least_gain_db;
    trial *loser = *out_kept ? r->best : r->next;
    if (*out_kept) r->best = r->next;
    r->next = loser;
    end_trial(loser);
    return HX_OK;
}

static hx_status reform_method(reformer *r, const hx_graph *graph, const hx_sample_set *samples, hx_graph **out_graph,
                               hx_error *error) {
    HX_TRY(pick_samples(r, graph, samples, error));
    HX_TRY(start_trial(r, r->best, graph, error));
    uint64_t key = key_of(&r->best->q);
    verdict *v = hx_table_get(&r->verdicts, key);
    bool is_judged = !v, has_changed = false;
    if (is_judged) v = HX_NEW(&r->arena, verdict, 1);
    if (!v || !hx_table_put(&r->verdicts, key, v)) return hx_fail_memory(error);
    if (is_judged) HX_TRY(score_trial(r, r->best, error));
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
    hx_ir *ir = module->methods.items[first].graph->ir;
    size_t roundings = ir->roundings.count;
    hx_status status = HX_OK;
    for (size_t i = 0; i < module->methods.count && options->precision == HX_PRECISION_W8A8 && status == HX_OK; i++) {
        size_t method = (first + i) % module->methods.count;
        const hx_graph *graph = module->methods.items[method].graph;
        if (may_gain(graph))
            status = reform_method(&r, graph, &samples[method].calibration, &out_graphs[method], error);
        end_trial(r.best);
        end_trial(r.next);
    }
    /* The records of how the trials rounded their weights would otherwise go into the program file. */
    ir->roundings.count = roundings;
    hx_arena_free(&r.arena);
    return status;
}
