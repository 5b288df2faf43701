#include "verify/scoring.h"

#include <math.h>
#include <string.h>

#include "verify/review.h"

static hx_status refuse_nan(void *user, const hx_value *value, const void *data, hx_error *error) {
    hx_trial *trial = user;
    hx_note_scale(trial->scales, value, data);
    return trial->scales[value->id].has_nan ? hx_fail(error, HX_BAD_INPUT, "the probe leads to NaN") : HX_OK;
}

/* Runs the reference, and skips a probe that the model cannot take, such as a negative number for a square root. */
static hx_status run_reference_on_probe(hx_trial *trial, hx_error *error) {
    hx_status status = hx_trial_run_reference(trial, refuse_nan, trial, error);
    trial->was_passed_over = status == HX_BAD_INPUT;
    return trial->was_passed_over ? HX_OK : status;
}

static hx_status run_samples(hx_trial *trial, hx_execution *execution, hx_judge *judge, bool *is_scored,
                             hx_divergence *divergences, hx_error *error) {
    const hx_graph *graph = trial->reference;
    const hx_sample_set *samples = trial->samples;
    for (size_t index = 0; index < samples->count; index++) {
        bool starts_sequence;
        HX_TRY(hx_trial_read(trial, index, &starts_sequence, error));
        HX_TRY(trial->options.is_probe ? run_reference_on_probe(trial, error)
                                       : hx_trial_run_reference(trial, NULL, NULL, error));
        if (trial->was_passed_over) continue;
        HX_TRY(hx_execution_run(execution, index, trial->inputs, starts_sequence, error));
        is_scored[index] = index >= samples->warm_up_count && index + trial->options.unscored_count < samples->count;
        trial->scored_count += is_scored[index];
        for (size_t i = 0; i < graph->output_count; i++) {
            if (index == 0) memcpy(trial->first_results[i], execution->outputs[i], hx_bytes(graph->outputs[i]));
            if (!is_scored[index]) continue;
            hx_judge_add(judge, i, trial->expected[i], execution->outputs[i]);
            if (hx_is_logits(&trial->options.logits, hx_subject_method(&execution->subject), i))
                hx_divergence_add(&divergences[i], &graph->outputs[i]->type, trial->expected[i], execution->outputs[i]);
        }
    }
    return HX_OK;
}

/* Scores each output, but all gradients together: one that should be zero (a bias before a norm) is pure noise. */
static void score_outputs(hx_trial *trial, const hx_method *method, const hx_judge *judge,
                          const hx_divergence *divergences) {
    size_t count = trial->reference->output_count, first_gradient = count;
    bool is_quantized = hx_graph_is_quantized(method->graph);
    for (size_t i = count; i-- > 0;) {
        hx_floor floor = hx_floor_of(trial->options.thresholds, &method->outputs[i], is_quantized);
        if (method->outputs[i].flags & HX_TENSOR_GRADIENT) {
            first_gradient = i;
            floor = (hx_floor){-INFINITY, -INFINITY};
        }
        if (divergences[i].rows) floor = (hx_floor){floor.is_asked ? floor.db : -INFINITY, -INFINITY, floor.is_asked};
        trial->scores[i] = hx_score_output(judge, i, floor);
    }
    if (first_gradient < count) trial->gradient_db = hx_judge_pooled_db(judge, first_gradient, count);
}

/* A limit that the user sets is the only test of the logits' probabilities. */
static void score_logits(hx_score *score, const hx_divergence *divergence, double asked_kl, bool is_quantized) {
    score->divergence = *divergence;
    score->kl_limit = asked_kl > 0 ? asked_kl : hx_default_kl_limit(divergence, is_quantized);
    score->floor.is_asked |= asked_kl > 0;
    if (hx_mean_kl(divergence) > score->kl_limit)
        score->shortfall = HX_SHORTFALL_KL;
    else if (asked_kl == 0 && hx_misses_sure_choices(divergence))
        score->shortfall = HX_SHORTFALL_TOP1;
}

static hx_status judge_with(hx_trial *trial, const hx_subject *subject, hx_judge *judge, hx_error *error) {
    const hx_method *method = hx_subject_method(subject);
    bool is_narrow = hx_has_partition(method->graph) || hx_graph_is_quantized(method->graph);
    bool *is_scored = HX_NEW(&trial->arena, bool, trial->samples->count);
    hx_divergence *divergences = HX_NEW(&trial->arena, hx_divergence, trial->reference->output_count);
    if (!is_scored || !divergences) return hx_fail_memory(error);
    for (size_t i = 0; i < judge->tensors.count; i++) judge->tensors.items[i].tally.skips_nan = is_narrow;

    hx_execution execution;
    hx_status status = hx_execution_open(&execution, subject, trial->samples, error);
    if (status == HX_OK) status = run_samples(trial, &execution, judge, is_scored, divergences, error);
    hx_execution_free(&execution);
    HX_TRY(status);
    score_outputs(trial, method, judge, divergences);
    HX_TRY(hx_review_scores(trial, subject, judge, is_scored, is_narrow, error));
    for (size_t i = 0; i < trial->reference->output_count; i++)
        if (divergences[i].rows)
            score_logits(&trial->scores[i], &divergences[i], trial->options.logits.most_kl,
                         hx_graph_is_quantized(method->graph));
    return HX_OK;
}

hx_status hx_score_trial(hx_trial *trial, const hx_subject *subject, hx_error *error) {
    hx_judge judge;
    hx_status status = hx_judge_init(&judge, trial->reference, error);
    if (status == HX_OK) status = judge_with(trial, subject, &judge, error);
    hx_judge_free(&judge);
    return status;
}
