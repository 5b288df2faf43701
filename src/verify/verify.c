#include "verify/verify.h"

#include <math.h>

#include "data/prelude.h"
#include "ir/rewrite.h"
#include "qnn/emulator_time.h"
#include "verify/own_rounding.h"
#include "verify/probes.h"
#include "verify/scoring.h"

/* Probes get this share of the emulator's budget, since every compile pays for them. */
#define PROBE_SHARE (1.0 / 45)
/* The interpreter spends at most this many multiply-accumulates on probes. */
#define PROBE_MACS 5e8

typedef struct verifier {
    const hx_verify_options *options;
    const hx_graph *reference;
    const hx_method_samples *samples;
    hx_arena *scratch;
    hx_subject subject;
    double call_s; /* one call's estimated time on the emulator; 0 if nothing is emulated */
    hx_method_findings *findings;
} verifier;

static double emulator_seconds(const hx_graph *graph) {
    double seconds = 0;
    for (size_t i = 0; i < graph->node_count; i++)
        if (hx_partition_body(graph->nodes[i])) seconds += hx_emulator_seconds(graph->nodes[i]);
    return seconds;
}

static size_t calls_within(double allowance, double cost, size_t most) {
    return cost > 0 ? (size_t)fmin(allowance / cost, (double)most) : most;
}

static hx_status run_trial(verifier *v, const hx_sample_set *samples, const hx_trial_options *options,
                           const hx_score **out_scores, hx_error *error) {
    hx_trial trial;
    hx_status status = hx_trial_init(&trial, v->reference, samples, options, error);
    trial.options.threads = v->options->threads;
    if (status == HX_OK) status = hx_score_trial(&trial, &v->subject, error);
    if (status == HX_OK && trial.scored_count) status = hx_allow_for_own_rounding(&trial, &v->subject, error);
    if (status == HX_OK && trial.scored_count) {
        *out_scores =
            hx_arena_copy(&v->reference->ir->arena, trial.scores, v->reference->output_count, sizeof *trial.scores);
        if (!*out_scores) status = hx_fail_memory(error);
        if (!options->is_probe) v->findings->gradient_db = trial.gradient_db;
    }
    hx_trial_free(&trial);
    return status;
}

static hx_status check_samples(verifier *v, hx_error *error) {
    const hx_sample_set *samples = &v->samples->check;
    hx_method_findings *findings = v->findings;
    if (!samples->count) {
        findings->why_unverified = "the model's file has no sample of its shapes; give one with --input";
        return HX_OK;
    }
    if (v->call_s > 0)
        v->subject.npu_calls =
            HX_MAX(calls_within(v->options->budget_s, v->call_s, samples->count - samples->warm_up_count), 1);
    findings->emulated_calls = findings->whole_call_s ? 0 : v->subject.npu_calls;
    hx_status status =
        run_trial(v, samples, &(hx_trial_options){"verifying", v->options->thresholds, .logits = v->options->logits},
                  &findings->scores, error);
    /* A saved or made-up sample has never been run, so it may hold indices out of range. Then the method is left
     * unverified. */
    if (status != HX_BAD_INPUT || !hx_has_only_saved_sample(v->samples)) return status;
    findings->emulated_calls = 0;
    findings->why_unverified = hx_arena_printf(
        &v->reference->ir->arena, "give data with --input, since the default sample does not run: %s", error->message);
    return findings->why_unverified ? HX_OK : hx_fail_memory(error);
}

/* Probes are scored only for a float program with no real data. They would be outside a quantized program's ranges. */
static hx_status check_probes(verifier *v, hx_error *error) {
    hx_method_findings *findings = v->findings;
    hx_probes probes;
    HX_TRY(hx_make_probes(v->scratch, v->reference, findings->scores ? &v->samples->check : &(hx_sample_set){0},
                          &probes, error));
    bool has_only_sample = hx_has_only_saved_sample(v->samples);
    bool are_scored = has_only_sample && !hx_graph_is_quantized(hx_subject_method(&v->subject)->graph);
    size_t scored = are_scored ? probes.realistic_count : 0, useful = v->call_s > 0 ? probes.samples.count : scored;
    size_t count = HX_MIN(calls_within(v->options->budget_s * PROBE_SHARE, v->call_s, useful),
                          calls_within(PROBE_MACS, hx_graph_macs(v->reference), useful));
    findings->sample_is_flat = probes.sample_is_flat;
    if (probes.sample_is_flat && useful && (has_only_sample || v->samples->check.count == 1)) count = HX_MAX(count, 1);
    if (!count) return HX_OK;

    findings->probe_count = probes.samples.count = count;
    v->subject.npu_calls = v->call_s > 0 ? count : 0;
    hx_trial_options options = {"probing", &(hx_thresholds){0}, true, count - HX_MIN(scored, count),
                                v->options->logits};
    return run_trial(v, &probes.samples, &options, &findings->probe_scores, error);
}

/* Copies the methods that fill this one's state first, such as `prefill`, with their partitions moved to the CPU. */
static hx_status inline_writers(const verifier *v, hx_graph **graphs, hx_error *error) {
    const hx_prelude *prelude = v->samples->check.prelude;
    for (size_t i = 0; prelude && i < prelude->writers.count; i++) {
        size_t method = prelude->writers.items[i].method;
        HX_TRY(hx_inline_bodies(v->options->module->methods.items[method].graph, &graphs[method], error));
    }
    return HX_OK;
}

static hx_status verify_method(const hx_verify_options *options, size_t method, hx_arena *scratch,
                               hx_method_findings *out, hx_error *error) {
    const hx_emulator *emulator = &options->emulator;
    size_t method_count = options->module->methods.count;
    hx_graph **writers = HX_NEW(scratch, hx_graph *, method_count);
    if (!writers) return hx_fail_memory(error);
    verifier v = {options, options->imported[method].method.graph, &options->samples[method], scratch, .findings = out};
    v.subject = (hx_subject){options->module,
                             method,
                             options->threads,
                             emulator->run,
                             emulator->user,
                             .qnn_dir = emulator->qnn_dir,
                             .prelude_graphs = (const hx_graph *const *)writers};
    v.call_s = emulator->run ? emulator_seconds(options->module->methods.items[method].graph) : 0;
    *out = (hx_method_findings){.gradient_db = NAN, .whole_call_s = v.call_s > options->budget_s ? v.call_s : 0};
    if (out->whole_call_s)
        v.subject.run_partition = emulator->run_blocks;
    else if (v.call_s > 0)
        v.subject.preparer = emulator->preparer;

    hx_status status = inline_writers(&v, writers, error);
    if (status == HX_OK) status = check_samples(&v, error);
    if (status == HX_OK) status = check_probes(&v, error);
    for (size_t m = 0; m < method_count; m++) hx_graph_destroy(writers[m]);
    return status;
}

hx_status hx_verify(const hx_verify_options *options, hx_verify_findings *out, hx_error *error) {
    const hx_module *module = options->module;
    hx_arena *lasting = &module->methods.items->graph->ir->arena;
    *out = (hx_verify_findings){HX_NEW(lasting, hx_method_findings, module->methods.count)};
    hx_status status = out->methods ? HX_OK : hx_fail_memory(error);
    for (size_t m = 0; m < module->methods.count && status == HX_OK; m++) {
        hx_arena scratch = {.host = lasting->host};
        status = verify_method(options, m, &scratch, &out->methods[m], error);
        hx_arena_free(&scratch);
        if (status != HX_OK) hx_error_prefix(error, "verifying %s", module->methods.items[m].name);
    }
    return status;
}
