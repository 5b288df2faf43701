/* Every compile ends by running its program beside the interpreter on the graph as it was imported. */
#include <math.h>

#include "compilation/thresholds.h"
#include "compiler/stages.h"
#include "compiler/trial.h"
#include "partition/target.h"

static void report_output(hx_compilation *c, const hx_method *method, const hx_port *port, double db,
                          hx_verdict *verdict) {
    verdict->worst_db = fmin(verdict->worst_db, db);
    if (db >= hx_required_db(c, port)) return;
    double threshold = hx_threshold_db(c, port);
    bool several = c->module.methods.count > 1;
    hx_error text;
    hx_error_set(&text, HX_OK, "%s%s%s has an SQNR of %.1f dB, ", several ? method->name : "", several ? ": " : "",
                 port->alias ? port->alias : port->name, db);
    if (isnan(threshold))
        hx_error_append(&text, "so it is probably wrong");
    else
        hx_error_append(&text, "where %g dB was asked for", threshold);
    hx_error_append(&text, "; `hexcast compare` finds the layer");
    hx_json_push(isnan(threshold) ? verdict->doubts : verdict->missed, json_object_new_string(text.message));
}

static hx_status check_method(hx_compilation *c, hx_session *session, size_t index, hx_trial *trial,
                              hx_verdict *verdict, hx_error *error) {
    const hx_method *method = &c->module.methods.items[index];
    hx_tap_options options = {c->target ? c->target->preparer : NULL, c->options.qnn_dir, c->options.threads};
    HX_TRY(
        hx_trial_init(trial, c->work[index].imported.method.graph, &c->work[index].samples.check, "verifying", error));
    HX_TRY(hx_trial_judge(trial, c, &(hx_execution){&c->module, index, session}, &options, error));
    json_object *entry = hx_json_entry(c->report, "methods", index);
    for (size_t i = 0; i < hx_method_result_count(method); i++) {
        double db = hx_trial_report(trial, i, hx_json_entry(entry, "outputs", i));
        if (!(method->outputs[i].flags & HX_TENSOR_GRADIENT))
            report_output(c, method, &method->outputs[i], db, verdict);
    }
    /* A gradient that should be zero, as a bias's before a norm, is all noise. So they are judged together. */
    size_t count = method->graph->output_count;
    if (count && method->outputs[count - 1].flags & HX_TENSOR_GRADIENT)
        report_output(c, method, &(hx_port){"the gradient"}, hx_judge_pooled_db(&trial->judge, 1, count), verdict);
    return HX_OK;
}

static void note_unverified(const hx_compilation *c, const hx_method *method, const char *why, hx_verdict *verdict) {
    hx_error text;
    hx_error_set(&text, HX_OK, "%s is unverified: %s", method ? method->name : "the program", why);
    hx_json_push(c->thresholds.count ? verdict->missed : verdict->doubts, json_object_new_string(text.message));
    verdict->verified = false;
}

static hx_status check_methods(hx_compilation *c, hx_session *session, hx_verdict *verdict, hx_error *error) {
    for (size_t m = 0; m < c->module.methods.count; m++) {
        if (!c->work[m].samples.check.count) {
            note_unverified(c, &c->module.methods.items[m],
                            "the model's file has no sample of its shapes; give one with --input", verdict);
            continue;
        }
        hx_trial trial;
        hx_status status = check_method(c, session, m, &trial, verdict, error);
        hx_trial_free(&trial);
        /* Export never computes on its sample, which may hold indices that are out of range. */
        if (status == HX_BAD_INPUT && !c->work[m].samples.check_is_given && !c->work[m].samples.calibration.count) {
            hx_error_prefix(error, "give data with --input, since the sample saved in the .pt2 does not run");
            note_unverified(c, &c->module.methods.items[m], error->message, verdict);
        } else if (status != HX_OK) {
            hx_error_prefix(error, "verifying %s", c->module.methods.items[m].name);
            return status;
        }
    }
    return HX_OK;
}

hx_status hx_stage_verify(hx_compilation *c, hx_verdict *verdict, hx_error *error) {
    hx_verdict_free(verdict);
    *verdict = (hx_verdict){true, NAN, HX_ENGINE_CPU, json_object_new_array(), json_object_new_array()};
    if (!verdict->missed || !verdict->doubts) return hx_fail_memory(error);
    hx_program *program;
    hx_error cause;
    hx_status status = hx_program_from_module(&c->module, c->options.qnn_dir, &program, &cause);
    if (c->target && (status == HX_UNSUPPORTED || status == HX_VERSION_SKEW)) { /* this machine cannot run it */
        note_unverified(c, NULL, cause.message, verdict);
        return HX_OK;
    }
    if (status != HX_OK) return hx_fail(error, status, "verifying: %s", cause.message);
    verdict->engine = hx_program_engine(program);
    hx_session *session = NULL;
    status = hx_session_create(program, &(hx_session_options){sizeof(hx_session_options), c->options.threads}, &session,
                               error);
    if (status == HX_OK) status = check_methods(c, session, verdict, error);
    hx_session_destroy(session);
    hx_program_destroy(program);
    return status == HX_OK && hx_json_is_incomplete(verdict->doubts) ? hx_fail_memory(error) : status;
}

void hx_verdict_free(hx_verdict *verdict) {
    json_object_put(verdict->missed);
    json_object_put(verdict->doubts);
    *verdict = (hx_verdict){0};
}
