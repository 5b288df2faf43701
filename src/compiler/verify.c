/* Every compile ends by running its program beside the interpreter on the graph as it was imported. */
#include <math.h>
#include <string.h>

#include "compiler/judge.h"
#include "compiler/stages.h"
#include "runtime/program.h"

/* Below this an output is taken to be wrong, whatever the user asked for. */
#define POOR_DB 20

typedef struct checker {
    hx_compilation *c;
    hx_session *session;
    size_t method;
    const hx_graph *reference;
    hx_arena buffers;
    hx_judge judge;
    void **inputs, **expected, **variables;
    hx_input *given;
    hx_output *actual;
} checker;

static hx_status allocate_buffers(checker *check, hx_error *error) {
    const hx_graph *graph = check->reference;
    hx_arena *arena = &check->buffers;
    check->inputs = hx_buffers_for(arena, graph->inputs, graph->input_count);
    check->expected = hx_buffers_for(arena, graph->outputs, graph->output_count);
    check->variables = hx_variable_buffers(arena, graph);
    void **actual = hx_buffers_for(arena, graph->outputs, graph->output_count);
    check->given = HX_NEW(arena, hx_input, graph->input_count);
    check->actual = HX_NEW(arena, hx_output, graph->output_count);
    if (!check->inputs || !check->expected || !check->variables || !actual || !check->given || !check->actual)
        return hx_fail_memory(error);
    for (size_t i = 0; i < graph->input_count; i++)
        check->given[i] = (hx_input){check->inputs[i], hx_bytes(graph->inputs[i])};
    for (size_t i = 0; i < graph->output_count; i++)
        check->actual[i] = (hx_output){actual[i], hx_bytes(graph->outputs[i])};
    return HX_OK;
}

static hx_status check_sample(checker *check, size_t index, hx_error *error) {
    const hx_graph *graph = check->reference;
    const hx_samples *samples = &check->c->work[check->method].check;
    hx_sample_info info = {0};
    HX_TRY(hx_progress(check->c->host, "verifying", index, samples->count, error));
    HX_TRY(samples->read(samples->user, index, check->inputs, &info, error));
    if (index == 0 || info.starts_sequence) {
        hx_session_reset_state(check->session);
        hx_reset_variables(graph, check->variables);
    }
    hx_reference_call call = {(const void *const *)check->inputs, check->expected, check->variables};
    HX_TRY(hx_reference_run(graph, &call, error));
    HX_TRY(hx_session_run(check->session, check->method, check->given, graph->input_count, check->actual,
                          graph->output_count, error));
    for (size_t i = 0; i < graph->output_count; i++)
        hx_judge_add(&check->judge, i, check->expected[i], check->actual[i].data);
    return HX_OK;
}

static void report_output(const checker *check, size_t index, double db, hx_verdict *verdict) {
    hx_compilation *c = check->c;
    const hx_method *method = &c->module.methods.items[check->method];
    const hx_port *port = &method->outputs[index];
    json_object *entry = json_object_array_get_idx(hx_json_array(c->report, "methods"), check->method);
    hx_json_put_real(json_object_array_get_idx(hx_json_array(entry, "outputs"), index), "sqnr_db", db);
    verdict->worst_db = fmin(verdict->worst_db, db);

    double threshold = hx_threshold_db(c, port);
    bool several = c->module.methods.count > 1, missed = db < threshold, poor = isnan(threshold) && db < POOR_DB;
    if (!missed && !poor) return;
    hx_error text;
    hx_error_set(&text, HX_OK, "%s%s%s has an SQNR of %.1f dB, ", several ? method->name : "", several ? ": " : "",
                 port->alias ? port->alias : port->name, db);
    if (missed)
        hx_error_append(&text, "where %g dB was asked for", threshold);
    else
        hx_error_append(&text, "so it is probably wrong");
    hx_json_push(missed ? verdict->missed : verdict->doubts, json_object_new_string(text.message));
}

static hx_status check_method(checker *check, hx_verdict *verdict, hx_error *error) {
    HX_TRY(hx_judge_init(&check->judge, check->reference, error));
    HX_TRY(allocate_buffers(check, error));
    for (size_t i = 0; i < check->c->work[check->method].check.count; i++) HX_TRY(check_sample(check, i, error));
    for (size_t i = 0; i < check->reference->output_count; i++)
        report_output(check, i, hx_judge_output_db(&check->judge, i), verdict);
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
        if (!c->work[m].check.count) {
            note_unverified(c, &c->module.methods.items[m],
                            "the .pt2 has no sample of its shapes; give one with --input", verdict);
            continue;
        }
        checker check = {c, session, m, c->work[m].imported.method.graph, .buffers.host = c->host};
        hx_status status = check_method(&check, verdict, error);
        hx_judge_free(&check.judge);
        hx_arena_free(&check.buffers);
        if (status != HX_OK) {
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
    return status;
}

void hx_verdict_free(hx_verdict *verdict) {
    json_object_put(verdict->missed);
    json_object_put(verdict->doubts);
    *verdict = (hx_verdict){0};
}
