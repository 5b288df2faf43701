#include "compare/advice.h"

#include "compare/fix.h"

/* The ranking holds about four float32 copies of the weights, so a model with more than this is not ranked. */
#define MOST_RANKED_WEIGHTS 5e8

typedef struct adviser {
    const hx_comparison *comparison;
    json_object *report;
    const char *output; /* the name of the one that is nearest to missing its floor, or that misses it by most */
    const hx_score *score;
} adviser;

static void say(const adviser *a, const hx_error *sentence) {
    hx_json_push(hx_json_array(a->report, "findings"), json_object_new_string(sentence->message));
}

/* The rest of the report stands without the ranking or the fix, so a failure in those is only a finding. */
static hx_status excuse(const adviser *a, hx_status status, const char *what, hx_error *error) {
    if (status == HX_OK || status == HX_NO_MEMORY || status == HX_CANCELLED) return status;
    hx_error_prefix(error, "%s", what);
    hx_error_append(error, ".");
    say(a, error);
    return HX_OK;
}

static void say_outcome(const adviser *a) {
    const hx_score *score = a->score;
    hx_error text;
    if (!score->shortfall)
        hx_error_set(&text, HX_OK, "Every output meets its floor.");
    else if (score->shortfall == HX_SHORTFALL_UNEQUAL)
        hx_error_set(&text, HX_OK, "%s is wrong in %zu of %zu elements.", a->output, score->unequal_count,
                     score->element_count);
    else if (score->shortfall == HX_SHORTFALL_SLICE)
        hx_error_set(&text, HX_OK, "%s scores only %.1f dB at index %lld of axis %d.", a->output, score->slice.db,
                     (long long)score->slice.index, score->slice.axis);
    else
        hx_error_set(&text, HX_OK, "%s scores %.1f dB, and misses its floor of %g dB.", a->output, score->db,
                     score->floor.db);
    say(a, &text);
}

static void say_causes(const adviser *a, const hx_ranking *ranking) {
    const hx_ranked *total = &ranking->total;
    double percent = hx_total_cost(total) / 100;
    if (!(percent > 0)) return;
    hx_error text;
    hx_error_set(&text, HX_OK, "Weights cause %.0f%% of the error, activations %.0f%% and the back end %.0f%%.",
                 total->weights / percent, total->activations / percent, total->backend / percent);
    say(a, &text);
}

static void report_spread(const adviser *a, const hx_fix *fix) {
    hx_error text;
    hx_error_set(&text, HX_OK, "The error is spread over the model: most layers must be raised to reach the floor.");
    if (fix->uniform) {
        hx_error_append(&text, " The lowest precision that would do throughout is %s.",
                        hx_precision_text(fix->uniform));
        hx_json_put_text(a->report, "uniform_precision", hx_precision_text(fix->uniform));
    }
    say(a, &text);
}

static void report_trial(const adviser *a, const hx_recompile *r, const hx_fix *fix) {
    json_object *trial = hx_json_put(a->report, "fix_trial", json_object_new_object());
    hx_json_put_text(trial, "output", a->output);
    hx_json_put_real(trial, "sqnr_db", a->score->db);
    hx_json_put_real(trial, "fixed_sqnr_db", fix->expected_db);
    hx_json_put_real(trial, "gain_db", fix->expected_db - a->score->db);
    hx_json_put_bool(trial, "passed", fix->is_enough);
    hx_json_put_text(trial, "calibrated_on", !fix->was_calibrated ? NULL : r->has_calibration ? "calib" : "input");
    hx_error text;
    if (fix->expected_db < HX_EXACT_DB / 2)
        hx_error_set(&text, HX_OK, "A trial shows that the fix gains about %.1f dB, which takes %s to %.1f dB%s.",
                     fix->expected_db - a->score->db, a->output, fix->expected_db,
                     fix->is_enough ? "" : ", but not every output to its floor");
    else
        hx_error_set(&text, HX_OK, "In a trial, the fix made %s exact.", a->output);
    if (fix->before.cycles > 0 && fix->after.cycles > 0) {
        hx_json_put_int(trial, "cycles", (int64_t)fix->before.cycles);
        hx_json_put_int(trial, "fixed_cycles", (int64_t)fix->after.cycles);
        hx_error_append(&text, " It takes %.0f simulated cycles in place of %.0f (%+.0f%%).", fix->after.cycles,
                        fix->before.cycles, 100 * (fix->after.cycles / fix->before.cycles - 1));
    } else if (fix->before.relative > 0) {
        hx_json_put_real(trial, "relative_cost", fix->before.relative);
        hx_json_put_real(trial, "fixed_relative_cost", fix->after.relative);
        hx_error_append(&text, " Its relative cost is %.2f in place of %.2f (%+.0f%%).", fix->after.relative,
                        fix->before.relative, 100 * (fix->after.relative / fix->before.relative - 1));
    }
    say(a, &text);
}

static void report_fix(const adviser *a, const hx_recompile *r, const hx_fix *fix) {
    hx_error text;
    if (fix->is_spread) report_spread(a, fix);
    if (!isnan(fix->recalibrated_db)) {
        hx_error_set(&text, HX_OK, "Calibrated on these inputs, %s scores %.1f dB. So add data like them to --calib.",
                     a->output, fix->recalibrated_db);
        say(a, &text);
    }
    if (fix->is_found) {
        hx_json_put(a->report, "fix", hx_recompile_config(r, a->comparison->arena, &fix->options));
        report_trial(a, r, fix);
        if (!fix->was_calibrated || r->has_calibration) return;
        hx_error_set(&text, HX_OK, "The trial calibrated on the inputs. With --calib, it is closer to your compile.");
    } else if (!isnan(fix->recalibrated_db)) {
        hx_error_set(&text, HX_OK, "To have pins tried instead, give compare the program's own data with --calib.");
    } else {
        hx_error_set(&text, HX_OK, "No fix that was tried helps.");
    }
    say(a, &text);
}

static hx_status rank(const hx_comparison *comparison, hx_ranking *out, hx_error *error) {
    const hx_graph *model = comparison->imported->method.graph;
    double weights = 0;
    for (size_t i = 0; i < model->value_count; i++)
        if (hx_is_constant(model->values[i])) weights += (double)hx_count(model->values[i]);
    if (weights <= MOST_RANKED_WEIGHTS) return hx_rank_layers(comparison, out, error);
    return hx_fail(error, HX_UNSUPPORTED, "the model has over %.0f million weights", MOST_RANKED_WEIGHTS / 1e6);
}

hx_status hx_advise(const hx_comparison *comparison, const hx_models *models, const hx_recipe *recipe, size_t place,
                    const hx_remote *remote, json_object *report, hx_error *error) {
    const hx_method *method = &comparison->module->methods.items[comparison->method];
    if (!method->graph->output_count) return HX_OK;
    size_t worst = hx_worst_output(comparison);
    const hx_port *port = &method->outputs[worst];
    adviser a = {comparison, report, port->alias ? port->alias : port->name, &comparison->scores[worst]};
    say_outcome(&a);
    if (!hx_graph_is_quantized(method->graph) && !hx_has_partition(method->graph)) return HX_OK;

    hx_ranking ranking;
    hx_status status = rank(comparison, &ranking, error);
    if (status != HX_OK) return excuse(&a, status, "The layers are not ranked", error);
    hx_recompile r;
    hx_fix fix;
    if (a.score->shortfall || ranking.is_rewritten) {
        status = hx_recompile_init(&r, comparison, recipe, &recipe->methods.items[place],
                                   &models->samples[place].calibration, error);
        if (status == HX_OK) status = hx_find_fix(&r, &ranking, remote, &fix, error);
    }
    say_causes(&a, &ranking);
    if (status == HX_OK && a.score->shortfall) report_fix(&a, &r, &fix);
    const char *lack = a.score->shortfall ? "No fix was tried" : "Some layers are ranked together with the next ones";
    HX_TRY(excuse(&a, status, lack, error));
    return hx_report_ranking(&ranking, report, error);
}
