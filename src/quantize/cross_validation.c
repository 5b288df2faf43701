#include "quantize/cross_validation.h"

#include "data/holdout.h"
#include "data/prelude.h"

/* There are as many folds as this many multiply-accumulates of calibration allow, but at least two. */
#define FOLDS_MACS 1e11
/* No more calls are scored than this many multiply-accumulates allow, unless that is under ALWAYS_SCORED_CALLS. */
#define SCORING_MACS 1e12
#define ALWAYS_SCORED_CALLS 64
/* Added to every margin: the search takes the first plan that passes, and the NPU does not round as the CPU does. */
#define FIXED_MARGIN_DB 1.0
/* An output that is plainly wrong, such as an integer that changed, is scored at this SQNR. */
#define WORST_DB (-20.0)

static size_t method_count(const hx_validator *v) { return v->module->methods.count; }

static size_t count_folds(const hx_validator *v, const hx_method_samples *samples) {
    double macs = 1, calls = 0;
    for (size_t m = 0; m < method_count(v); m++) {
        macs += hx_graph_macs(v->module->methods.items[m].graph) * (double)samples[m].calibration.count;
        calls = fmax(calls, (double)samples[m].calibration.count);
    }
    return (size_t)fmin(fmin(fmax(FOLDS_MACS / macs, 2), HX_MOST_FOLDS), calls);
}

/* Adds fold `index` of `count`, or the given fold if `count` is 0. */
static hx_status add_fold(hx_validator *v, const hx_method_samples *all, const hx_quantize_options *options,
                          size_t index, size_t count, hx_error *error) {
    hx_method_samples *samples = hx_arena_copy(&v->arena, all, method_count(v), sizeof *all);
    if (!samples) return hx_fail_memory(error);
    for (size_t m = 0; m < method_count(v); m++) {
        const hx_graph *graph = v->module->methods.items[m].graph;
        /* A decoder's opening calls are in every fold's calibration, since nothing else shows it an empty cache. */
        const hx_prelude *prelude = all[m].calibration.prelude;
        size_t first = prelude ? HX_MIN(prelude->opening_count, all[m].calibration.count) : 0;
        size_t calls = all[m].calibration.count - first, parts = HX_MIN(count, calls);
        if (!count && !all[m].check_is_given) samples[m].check = (hx_sample_set){0};
        if (count) samples[m].check = index ? (hx_sample_set){0} : all[m].calibration;
        if (parts > 1 && index < parts)
            HX_TRY(hx_hold_out_run(&samples[m], graph, first + index * calls / parts,
                                   first + (index + 1) * calls / parts, error));
        double most =
            fmax(SCORING_MACS / fmax(hx_graph_macs(graph), 1), ALWAYS_SCORED_CALLS) / (double)HX_MAX(count, 1);
        hx_sample_set *check = &samples[m].check;
        check->count = (size_t)fmin((double)check->count, (double)check->warm_up_count + most);
    }
    v->folds[v->fold_count++] = (hx_fold){{v->module, samples, NULL, *options}, .is_given = !count};
    return HX_OK;
}

static hx_status find_floors(hx_validator *v, const hx_thresholds *thresholds, hx_error *error) {
    v->floors_db = HX_NEW(&v->arena, double *, method_count(v));
    for (size_t m = 0; m < method_count(v); m++) {
        const hx_method *method = &v->module->methods.items[m];
        double *floors = HX_NEW(&v->arena, double, method->graph->output_count);
        if (!v->floors_db || !floors) return hx_fail_memory(error);
        for (size_t i = 0; i < method->graph->output_count; i++)
            floors[i] = hx_threshold_db(thresholds, &method->outputs[i]);
        v->floors_db[m] = floors;
    }
    return HX_OK;
}

hx_status hx_validator_init(hx_validator *v, hx_module *module, const hx_method_samples *samples,
                            const hx_quantize_options *options, bool is_strict, hx_error *error) {
    *v = (hx_validator){{.host = module->ir.arena.host}, module, is_strict};
    HX_TRY(find_floors(v, options->thresholds, error));
    bool is_given = false;
    for (size_t m = 0; m < method_count(v); m++) is_given |= samples[m].check_is_given;
    size_t count = is_given && !is_strict ? 0 : count_folds(v, samples);
    for (size_t i = 0; i < count; i++) HX_TRY(add_fold(v, samples, options, i, count, error));
    if (is_given) HX_TRY(add_fold(v, samples, options, 0, 0, error));
    return hx_calibrate(&v->folds[0].calibration, error);
}

hx_status hx_validator_complete(hx_validator *v, hx_error *error) {
    for (hx_fold *fold = v->folds; fold < v->folds + v->fold_count; fold++) {
        hx_calibration *c = &fold->calibration;
        if (fold > v->folds) HX_TRY(hx_calibrate(c, error));
        fold->scorers = HX_NEW(&v->arena, hx_plan_scorer, method_count(v));
        if (!fold->scorers) return hx_fail_memory(error);
        for (size_t m = 0; m < method_count(v); m++)
            if (c->samples[m].check.count)
                HX_TRY(hx_plan_scorer_init(&fold->scorers[m], &c->methods[m], &c->samples[m].check, false, error));
    }
    return HX_OK;
}

void hx_validator_free(hx_validator *v) {
    for (hx_fold *fold = v->folds; fold < v->folds + v->fold_count; fold++) {
        for (size_t m = 0; fold->scorers && m < method_count(v); m++) hx_plan_scorer_free(&fold->scorers[m]);
        hx_calibration_free(&fold->calibration);
    }
    hx_arena_free(&v->arena);
}

/* The distinct calls of one method that some folds have scored. */
typedef struct group {
    const hx_plan_scorer *scorer; /* any of the folds', since they all have the same parts */
    HX_LIST(const hx_sqnr *) calls;
    hx_table seen;
} group;

static bool add_calls(hx_arena *arena, const hx_plan_scorer *scorer, group *g) {
    g->seen.arena = arena;
    for (size_t call = scorer->samples.warm_up_count; call < scorer->samples.count; call++) {
        g->scorer = scorer;
        if (hx_table_get(&g->seen, scorer->hashes[call])) continue;
        if (!hx_table_put(&g->seen, scorer->hashes[call], g) ||
            !HX_PUSH(arena, &g->calls, scorer->scores + call * scorer->parts.count))
            return false;
    }
    return true;
}

/* Student's t for a one-sided confidence of 95%, by the start of its series in 1 / degrees of freedom. */
static double student_t(size_t calls) {
    double freedom = fmax((double)calls - 1, 3);
    return 1.645 + 1.524 / freedom + 1.42 / (freedom * freedom);
}

/* The margin is how much higher the ratio of noise to signal may be on as much data again. Both this ratio and that one
 * have the standard error of a ratio of two sums. */
static hx_validation judge_part(const group *g, size_t part, bool is_strict) {
    hx_sqnr total = {0};
    for (size_t i = 0; i < g->calls.count; i++) {
        total.signal += g->calls.items[i][part].signal;
        total.noise += g->calls.items[i][part].noise;
    }
    hx_validation found = {fmax(hx_sqnr_db(&total), WORST_DB), FIXED_MARGIN_DB};
    if (total.signal == 0 && g->scorer->parts.items[part].is_piece) found.sqnr_db = HX_EXACT_DB;
    if (g->calls.count < 2 || found.sqnr_db <= WORST_DB || found.sqnr_db >= HX_EXACT_DB) return found;
    double squares = 0, count = (double)g->calls.count;
    for (size_t i = 0; i < g->calls.count; i++)
        squares += pow(g->calls.items[i][part].noise / total.noise - g->calls.items[i][part].signal / total.signal, 2);
    double error = sqrt(2 * squares * count / (count - 1));
    found.spread_db = 10 * log10(1 + error);
    found.margin_db += is_strict ? 10 * log10(1 + student_t(g->calls.count) * error) : found.spread_db;
    return found;
}

/* `by_output_db` may be NULL. */
static void judge_group(const group *g, const double *floors_db, bool is_strict, double *by_output_db,
                        hx_validation *worst) {
    for (size_t part = 0; g->scorer && part < g->scorer->parts.count; part++) {
        size_t output = g->scorer->parts.items[part].output;
        hx_validation found = judge_part(g, part, is_strict);
        if (by_output_db) by_output_db[output] = fmin(by_output_db[output], found.sqnr_db);
        double slack_db = found.sqnr_db - found.margin_db - floors_db[output];
        if (!(slack_db < worst->slack_db)) continue;
        worst->sqnr_db = found.sqnr_db;
        worst->margin_db = found.margin_db;
        worst->spread_db = found.spread_db;
        worst->slack_db = slack_db;
    }
}

static bool are_enough(const group *g) {
    const hx_graph *graph = g->scorer->q->graph;
    bool is_batched = graph->input_count && hx_rank(graph->inputs[0]) > 1 && hx_dim(graph->inputs[0], 0) > 1;
    return g->calls.count >= (is_batched ? HX_FEWEST_VALIDATED_CALLS / 2 : HX_FEWEST_VALIDATED_CALLS);
}

/* The user's inputs count among all the calls, and must also pass by themselves. */
static hx_status validate_method(hx_validator *v, hx_arena *scratch, size_t method, hx_validation *out,
                                 hx_error *error) {
    group all = {0}, given = {0};
    for (hx_fold *fold = v->folds; fold < v->folds + v->fold_count; fold++) {
        hx_plan_scorer *scorer = &fold->scorers[method];
        if (!scorer->q) continue;
        HX_TRY(hx_score_plan(scorer, error));
        if (!add_calls(scratch, scorer, &all) || (fold->is_given && !add_calls(scratch, scorer, &given)))
            return hx_fail_memory(error);
    }
    if (!all.scorer) return HX_OK;
    const double *floors_db = v->floors_db[method];
    judge_group(&all, floors_db, v->is_strict, method ? NULL : out->by_output_db, out);
    if (given.scorer) judge_group(&given, floors_db, v->is_strict && are_enough(&given), NULL, out);
    bool matters = false;
    for (size_t i = 0; i < all.scorer->q->graph->output_count; i++) matters |= !isnan(floors_db[i]);
    if (matters) out->calls = HX_MIN(out->calls, all.calls.count);
    if (matters) out->is_reliable &= are_enough(&all);
    return HX_OK;
}

hx_status hx_validate(hx_validator *v, hx_arena *arena, hx_validation *out, hx_error *error) {
    size_t output_count = v->module->methods.items[0].graph->output_count;
    *out = (hx_validation){HX_EXACT_DB, 0, 0, HX_EXACT_DB, HX_NEW(arena, double, output_count), SIZE_MAX, true};
    if (!out->by_output_db) return hx_fail_memory(error);
    for (size_t i = 0; i < output_count; i++) out->by_output_db[i] = HX_EXACT_DB;
    hx_arena scratch = {.host = v->arena.host};
    hx_status status = HX_OK;
    for (size_t m = 0; m < method_count(v) && status == HX_OK; m++)
        status = validate_method(v, &scratch, m, out, error);
    hx_arena_free(&scratch);
    return status;
}
