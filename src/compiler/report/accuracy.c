#include <math.h>

#include "compiler/report/report.h"
#include "qnn/search.h"

typedef struct reporter {
    const hx_module *module;
    const hx_thresholds *thresholds;
    double most_kl;
    hx_precision precision;
    hx_warnings *warnings;
    json_object *report;
} reporter;

static const char *advice(const reporter *r, const hx_method *method) {
    if (!hx_graph_is_quantized(method->graph))
        return r->module->contexts.count ? "`hexcast compare` finds the layer, which --skip-node then keeps in float32"
                                         : "`hexcast compare` finds the layer";
    return r->precision == HX_PRECISION_W8A16
               ? "try more calibration data, or the fix that `hexcast compare` finds"
               : "try --precision w8a16 or auto, or the fix that `hexcast compare` finds";
}

static void report_miss(const reporter *r, const hx_method *method, const char *output, const hx_score *score,
                        bool on_probes) {
    if (!score->shortfall) return;
    bool several = r->module->methods.count > 1;
    hx_error text;
    hx_error_set(&text, HX_OK, "%s%s%s ", several ? method->name : "", several ? ": " : "", output);
    if (score->shortfall == HX_SHORTFALL_UNEQUAL)
        hx_error_append(&text, "is wrong in %zu of %zu elements", score->unequal_count, score->element_count);
    else if (score->shortfall == HX_SHORTFALL_KL)
        hx_error_append(&text, "has a KL divergence of %.3g, where %.3g %s", hx_mean_kl(&score->divergence),
                        score->kl_limit, r->most_kl > 0 ? "was asked for" : "is the most that passes without --max-kl");
    else if (score->shortfall == HX_SHORTFALL_TOP1)
        hx_error_append(&text, "picks another token at %zu of the %zu positions where the model is almost sure",
                        score->divergence.missed_sure_rows, score->divergence.sure_rows);
    else if (score->shortfall == HX_SHORTFALL_SLICE)
        hx_error_append(&text, "has an SQNR of only %.1f dB at index %lld of axis %d, though %.1f dB in all",
                        score->slice.db, (long long)score->slice.index, score->slice.axis, score->db);
    else
        hx_error_append(&text, "has an SQNR of %.1f dB, where %g dB %s", floor(10 * score->db) / 10, score->floor.db,
                        score->floor.is_asked ? "was asked for" : "is the least that passes without --min-sqnr");
    if (on_probes) hx_error_append(&text, ", on inputs that the compiler made (give real ones with --input)");
    hx_error_append(&text, "; %s", advice(r, method));
    hx_json_push(hx_json_array(r->report, "missed"), json_object_new_string(text.message));
}

static void put_divergence(json_object *entry, const hx_divergence *divergence) {
    if (!divergence->rows) return;
    hx_json_put_real(entry, "kl_divergence", hx_mean_kl(divergence));
    hx_json_put_real(entry, "top1_agreement", hx_top1_agreement(divergence));
    hx_json_put_int(entry, "compared_tokens", (int64_t)divergence->rows);
}

/* The sums over the logits of all the methods. */
static hx_divergence pooled_divergence(const hx_module *module, const hx_verify_findings *findings) {
    hx_divergence all = {0};
    for (size_t m = 0; findings->methods && m < module->methods.count; m++) {
        const hx_score *scores = findings->methods[m].scores;
        for (size_t i = 0; scores && i < hx_method_result_count(&module->methods.items[m]); i++) {
            all.kl += scores[i].divergence.kl;
            all.rows += scores[i].divergence.rows;
            all.agreeing_rows += scores[i].divergence.agreeing_rows;
        }
    }
    return all;
}

/* Reports each output's score, and returns the lowest SQNR. If the sample is all zeros, the probes' scores are used. */
static double report_outputs(const reporter *r, size_t index, const hx_method_findings *found) {
    const hx_method *method = &r->module->methods.items[index];
    double worst_db = NAN;
    for (size_t i = 0; i < hx_method_result_count(method); i++) {
        const hx_port *port = &method->outputs[i];
        const hx_score *score = found->scores ? &found->scores[i] : NULL;
        const hx_score *probed = found->probe_scores ? &found->probe_scores[i] : NULL;
        /* A user who accepts less than the default floor accepts it on probes too. */
        bool is_accepted = probed && hx_threshold_db(r->thresholds, port) < fmin(probed->db, probed->floor.db);
        const char *name = port->alias ? port->alias : port->name;
        if (score) report_miss(r, method, name, score, false);
        if (score && score->is_within_own_rounding)
            hx_warn(r->warnings,
                    "%s has an SQNR of only %.1f dB because of the model's own rounding of its activations. With that "
                    "rounding left out of the reference, the program is as close to it as the model is",
                    name, score->db);
        if (probed && !is_accepted && !(score && score->shortfall)) report_miss(r, method, name, probed, true);
        if (!score) continue;
        if (probed && found->sample_is_flat && probed->db < score->db) score = probed;
        json_object *entry = hx_json_entry(hx_json_entry(r->report, "methods", index), "outputs", i);
        hx_json_put_score(entry, score->db, score->direct_db);
        put_divergence(entry, &score->divergence);
        if (!(port->flags & HX_TENSOR_GRADIENT)) worst_db = fmin(worst_db, score->db);
    }
    /* Gradients get the lower floor. Even correct fp16 gradients score only about 30 dB, since ReLUs near zero flip. */
    hx_score gradient = {hx_floor_of(r->thresholds, &(hx_port){"the gradient"}, true), .db = found->gradient_db};
    if (gradient.db < gradient.floor.db) gradient.shortfall = HX_SHORTFALL_SQNR;
    report_miss(r, method, "the gradient", &gradient, false);
    return fmin(worst_db, found->gradient_db);
}

/* Warns that a method could not be checked. That fails the compile only under --min-sqnr or --max-kl. */
static void report_unverified(const reporter *r, const char *what, const char *why) {
    hx_error text;
    hx_error_set(&text, HX_OK, "%s is unverified: %s", what, why);
    if (r->thresholds->count || r->most_kl > 0)
        hx_json_push(hx_json_array(r->report, "missed"), json_object_new_string(text.message));
    else
        hx_warn(r->warnings, "%s", text.message);
    hx_json_put_bool(r->report, "verified", false);
}

static void report_blocks(const reporter *r, const char *method, const hx_method_findings *found) {
    hx_error text;
    hx_error_set(&text, HX_OK,
                 "%s would take about %.3g s on the emulator, so its SQNR is the CPU's prediction, and one of each "
                 "distinct block was emulated (%zu",
                 method, found->whole_call_s, found->emulated_blocks);
    if (found->skipped_blocks) hx_error_append(&text, "; %zu more did not fit", found->skipped_blocks);
    hx_warn(r->warnings, "%s). A larger --emulator-budget runs it whole", text.message);
}

void hx_report_accuracy(const hx_verify_options *options, const hx_verify_findings *findings, hx_precision precision,
                        hx_warnings *warnings, json_object *report) {
    const reporter *r =
        &(reporter){options->module, options->thresholds, options->logits.most_kl, precision, warnings, report};
    hx_json_put_bool(report, "verified", findings->methods != NULL);
    hx_json_array(report, "missed");
    if (findings->why_not_run) report_unverified(r, "the program", findings->why_not_run);
    double worst_db = NAN;
    bool is_emulated = r->module->contexts.count > 0;
    for (size_t m = 0; findings->methods && m < r->module->methods.count; m++) {
        const hx_method_findings *found = &findings->methods[m];
        const char *name = r->module->methods.items[m].name;
        json_object *entry = hx_json_entry(report, "methods", m);
        worst_db = fmin(worst_db, report_outputs(r, m, found));
        hx_json_put_int(entry, "emulated_calls", (int64_t)found->emulated_calls);
        hx_json_put_int(entry, "probes", (int64_t)found->probe_count);
        if (found->why_unverified) report_unverified(r, name, found->why_unverified);
        if (found->whole_call_s) report_blocks(r, name, found);
        is_emulated &= !found->whole_call_s;
    }
    hx_engine engine = is_emulated ? HX_QNN_ENGINE : HX_ENGINE_CPU;
    hx_json_put_text(report, "verified_on", isnan(worst_db) ? NULL : hx_engine_name(engine));
    hx_json_put_real(report, "sqnr_db", worst_db);
    hx_divergence divergence = pooled_divergence(r->module, findings);
    put_divergence(report, &divergence);
}
