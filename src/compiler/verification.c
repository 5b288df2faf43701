/* Checks the program, repairs it until the NPU computes what the CPU predicts, and reports what was found. */
#include <math.h>

#include "compiler/stages.h"
#include "npu/partition/repair.h"
#include "npu/partition/target.h"
#include "qnn/search.h"
#include "verify/verify.h"

/* Each round repairs all that it finds in one partition. After this many, a partition that fails goes to the CPU. */
#define MOST_ROUNDS 24
#define MOST_ROUNDS_FOR_ACCURACY 3

typedef struct verification {
    hx_compilation *c;
    hx_arena arena;
    hx_method_findings *methods;
    hx_spot_checks *blocks;  /* by method */
    const char *why_not_run; /* if this machine cannot run the program */
} verification;

/* With no repairer, the CPU predicts the NPU partitions. */
static hx_status check_methods(verification *v, hx_repairer *repairer, hx_error *error) {
    hx_compilation *c = v->c;
    double budget_s = c->options.emulator_budget_s > 0 ? c->options.emulator_budget_s : HX_DEFAULT_EMULATOR_BUDGET_S;
    hx_verify_options options = {&c->module, &c->thresholds, c->options.threads, .budget_s = budget_s};
    if (repairer)
        options = (hx_verify_options){&c->module,        &c->thresholds, c->options.threads, hx_emulate_partition,
                                      hx_emulate_blocks, repairer,       budget_s,           c->target->preparer,
                                      c->options.qnn_dir};
    for (size_t m = 0; m < c->module.methods.count; m++) {
        const hx_method_work *work = &c->work[m];
        if (repairer) repairer->spot_checks = (hx_spot_checks){repairer->spot_checks.passed, budget_s};
        hx_status status = hx_verify_method(&options, m, work->imported.method.graph, &work->samples, &v->arena,
                                            &v->methods[m], error);
        if (repairer) v->blocks[m] = repairer->spot_checks;
        if (status != HX_OK) hx_error_prefix(error, "verifying %s", c->module.methods.items[m].name);
        HX_TRY(status);
    }
    return HX_OK;
}

static hx_status run_round(verification *v, hx_repair_mode mode, bool *out_changed, hx_error *error) {
    hx_repairer repairer;
    hx_repairer_init(&repairer, v->c, mode);
    hx_status status = check_methods(v, &repairer, error);
    *out_changed = repairer.changed && status == HX_QNN_ERROR;
    bool cannot_run = !repairer.npu && (status == HX_UNSUPPORTED || status == HX_VERSION_SKEW);
    hx_repairer_free(&repairer);
    if (*out_changed) return hx_apply_repairs(v->c, error);
    if (!cannot_run) return status;
    v->why_not_run = hx_arena_printf(&v->arena, "%s", error->message);
    return v->why_not_run ? HX_OK : hx_fail_memory(error);
}

static hx_status repair_faults(verification *v, hx_error *error) {
    bool changed = true;
    for (int round = 0; changed; round++)
        HX_TRY(run_round(v, round < MOST_ROUNDS ? HX_REPAIR_FAULTS : HX_REPAIR_BY_CPU, &changed, error));
    return HX_OK;
}

static bool misses_default_floor(const verification *v) {
    for (size_t m = 0; m < v->c->module.methods.count; m++) {
        const hx_score *both[] = {v->methods[m].scores, v->methods[m].probe_scores};
        for (size_t k = 0; k < HX_COUNT(both); k++)
            for (size_t i = 0; both[k] && i < hx_method_result_count(&v->c->module.methods.items[m]); i++)
                if (both[k][i].shortfall && !both[k][i].floor.is_asked) return true;
    }
    return false;
}

static hx_status prediction_passes(const verification *v, bool *out_passes, hx_error *error) {
    verification predicted = {v->c, {.host = v->c->host}};
    predicted.methods = HX_NEW(&predicted.arena, hx_method_findings, v->c->module.methods.count);
    hx_status status = predicted.methods ? check_methods(&predicted, NULL, error) : hx_fail_memory(error);
    *out_passes = status == HX_OK && !misses_default_floor(&predicted);
    hx_arena_free(&predicted.arena);
    return status;
}

/* If the program misses a floor that its precision could reach, then some op of HTP's is too rough for this model. */
static hx_status check_and_repair(verification *v, hx_error *error) {
    HX_TRY(repair_faults(v, error));
    for (int round = 0; round < MOST_ROUNDS_FOR_ACCURACY && !v->why_not_run && misses_default_floor(v); round++) {
        bool is_reachable = false, changed = false;
        if (v->c->module.contexts.count && !v->c->options.require_npu)
            HX_TRY(prediction_passes(v, &is_reachable, error));
        if (is_reachable) HX_TRY(run_round(v, HX_REPAIR_APPROXIMATIONS, &changed, error));
        if (!changed) break;
        HX_TRY(repair_faults(v, error));
    }
    return HX_OK;
}

static const char *advice(const hx_compilation *c, const hx_method *method) {
    if (!hx_graph_is_quantized(method->graph))
        return c->target ? "`hexcast compare` finds the layer, which --skip-node then keeps in float32"
                         : "`hexcast compare` finds the layer";
    return c->options.precision == HX_PRECISION_W8A16
               ? "try more calibration data, or --pin the layer that `hexcast compare` finds to fp16"
               : "try --precision w8a16 or auto, or --pin the layer that `hexcast compare` finds";
}

static void report_miss(hx_compilation *c, const hx_method *method, const char *output, const hx_score *score,
                        bool on_probes) {
    if (!score->shortfall) return;
    bool several = c->module.methods.count > 1;
    hx_error text;
    hx_error_set(&text, HX_OK, "%s%s%s ", several ? method->name : "", several ? ": " : "", output);
    if (score->shortfall == HX_SHORTFALL_UNEQUAL)
        hx_error_append(&text, "is wrong in %zu of %zu elements", score->unequal_count, score->element_count);
    else if (score->shortfall == HX_SHORTFALL_SLICE)
        hx_error_append(&text, "has an SQNR of only %.1f dB at index %lld of axis %d, though %.1f dB in all",
                        score->slice.db, (long long)score->slice.index, score->slice.axis, score->db);
    else
        hx_error_append(&text, "has an SQNR of %.1f dB, where %g dB %s", score->db, score->floor.db,
                        score->floor.is_asked ? "was asked for" : "is the least that passes without --min-sqnr");
    if (on_probes) hx_error_append(&text, ", on inputs that the compiler made (give real ones with --input)");
    hx_error_append(&text, "; %s", advice(c, method));
    hx_json_push(hx_json_array(c->report, "missed"), json_object_new_string(text.message));
}

/* Gives the worst SQNR. A flat sample's says little, so the probes' counts then. */
static double report_outputs(hx_compilation *c, size_t index, const hx_method_findings *found) {
    const hx_method *method = &c->module.methods.items[index];
    double worst_db = NAN;
    for (size_t i = 0; i < hx_method_result_count(method); i++) {
        const hx_port *port = &method->outputs[i];
        const hx_score *score = found->scores ? &found->scores[i] : NULL;
        const hx_score *probed = found->probe_scores ? &found->probe_scores[i] : NULL;
        /* A user who accepts less than the default floor accepts it on probes too. */
        bool is_accepted = probed && hx_threshold_db(&c->thresholds, port) < fmin(probed->db, probed->floor.db);
        const char *name = port->alias ? port->alias : port->name;
        if (score) report_miss(c, method, name, score, false);
        if (probed && !is_accepted && !(score && score->shortfall)) report_miss(c, method, name, probed, true);
        if (!score) continue;
        if (probed && found->sample_is_flat && probed->db < score->db) score = probed;
        hx_json_put_score(hx_json_entry(hx_json_entry(c->report, "methods", index), "outputs", i), score->db,
                          score->direct_db);
        if (!(port->flags & HX_TENSOR_GRADIENT)) worst_db = fmin(worst_db, score->db);
    }
    /* Near ties in each ReLU leave a sound float16 gradient at about 30 dB, so it has the lower floor. */
    hx_score gradient = {hx_floor_of(&c->thresholds, &(hx_port){"the gradient"}, true), .db = found->gradient_db};
    if (gradient.db < gradient.floor.db) gradient.shortfall = HX_SHORTFALL_SQNR;
    report_miss(c, method, "the gradient", &gradient, false);
    return fmin(worst_db, found->gradient_db);
}

/* It is a miss only if the user asked for an accuracy. */
static void report_unverified(hx_compilation *c, const char *what, const char *why) {
    hx_error text;
    hx_error_set(&text, HX_OK, "%s is unverified: %s", what, why);
    if (c->thresholds.count)
        hx_json_push(hx_json_array(c->report, "missed"), json_object_new_string(text.message));
    else
        hx_warn(c, "%s", text.message);
    hx_json_put_bool(c->report, "verified", false);
}

static void report_blocks(hx_compilation *c, const char *method, double whole_call_s, const hx_spot_checks *blocks) {
    hx_error text;
    hx_error_set(&text, HX_OK,
                 "%s would take about %.3g s on the emulator, so its SQNR is the CPU's prediction, and one of each "
                 "distinct block was emulated (%zu",
                 method, whole_call_s, blocks->block_count);
    if (blocks->skipped_count) hx_error_append(&text, "; %zu more did not fit", blocks->skipped_count);
    hx_warn(c, "%s). A larger --emulator-budget runs it whole", text.message);
}

static void report_findings(const verification *v) {
    hx_compilation *c = v->c;
    hx_json_put_bool(c->report, "verified", true);
    if (v->why_not_run) {
        report_unverified(c, "the program", v->why_not_run);
        return;
    }
    double worst_db = NAN;
    bool is_emulated = c->module.contexts.count > 0;
    for (size_t m = 0; m < c->module.methods.count; m++) {
        const hx_method_findings *found = &v->methods[m];
        const char *name = c->module.methods.items[m].name;
        json_object *entry = hx_json_entry(c->report, "methods", m);
        worst_db = fmin(worst_db, report_outputs(c, m, found));
        hx_json_put_int(entry, "emulated_calls", (int64_t)found->emulated_calls);
        hx_json_put_int(entry, "probes", (int64_t)found->probe_count);
        if (found->why_unverified) report_unverified(c, name, found->why_unverified);
        if (found->whole_call_s) report_blocks(c, name, found->whole_call_s, &v->blocks[m]);
        is_emulated &= !found->whole_call_s;
    }
    hx_engine engine = !is_emulated ? HX_ENGINE_CPU : HX_QNN_EMULATES ? HX_ENGINE_EMULATOR : HX_ENGINE_DEVICE;
    hx_json_put_text(c->report, "verified_on", isnan(worst_db) ? NULL : hx_engine_name(engine));
    hx_json_put_real(c->report, "sqnr_db", worst_db);
}

hx_status hx_stage_verify(hx_compilation *c, hx_error *error) {
    hx_json_put_bool(c->report, "verified", false);
    hx_json_put_text(c->report, "verified_on", NULL);
    hx_json_put_real(c->report, "sqnr_db", NAN);
    hx_json_array(c->report, "missed");
    if (c->options.no_verify && c->thresholds.count)
        hx_warn(c, "under --no-verify, the program is not checked against --min-sqnr");
    if (c->options.no_verify) return HX_OK;

    verification v = {c, {.host = c->host}};
    v.methods = HX_NEW(&v.arena, hx_method_findings, c->module.methods.count);
    v.blocks = HX_NEW(&v.arena, hx_spot_checks, c->module.methods.count);
    hx_status status = !v.methods || !v.blocks ? hx_fail_memory(error)
                       : c->target             ? check_and_repair(&v, error)
                                               : check_methods(&v, NULL, error);
    if (status == HX_OK) report_findings(&v);
    hx_arena_free(&v.arena);
    return status;
}
