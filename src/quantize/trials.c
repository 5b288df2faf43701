#include <string.h>

#include "quantize/search.h"
#include "runtime/evaluator.h"

/* The float results of further calls are not kept, nor those calls tried. */
#define EXPECTED_BYTES ((size_t)1 << 30)
/* An output that is simply wrong, such as a changed integer, counts as this. */
#define WORST_DB (-20.0)

/* The extra tensors come first among an encoded graph's outputs, and last among the judged ones. */
static size_t output_of(const hx_trials *trials, size_t judged) {
    return (judged + trials->extra.count) % trials->judge.tensors.count;
}

typedef void take_fn(hx_trials *trials, size_t call, size_t judged, const void *data);

static void keep_result(hx_trials *trials, size_t call, size_t judged, const void *data) {
    memcpy(trials->expected[call][judged], data, hx_bytes(trials->judge.tensors.items[judged].value));
}

static void judge_result(hx_trials *trials, size_t call, size_t judged, const void *data) {
    hx_judge_add(&trials->judge, judged, trials->expected[call][judged], data);
}

static hx_status run_calls(hx_trials *trials, hx_evaluator *evaluator, size_t calls, take_fn *take, hx_error *error) {
    size_t warm_ups = trials->samples.warm_up_count;
    for (size_t call = 0; call < trials->samples.count && call < warm_ups + HX_MIN(calls, trials->samples.count);
         call++) {
        HX_TRY(hx_run_sample(evaluator, &trials->samples, call, NULL, NULL, error));
        for (size_t i = 0; call >= warm_ups && i < trials->judge.tensors.count; i++)
            take(trials, call, i, evaluator->outputs[output_of(trials, i)]);
    }
    return HX_OK;
}

static hx_status run_plan(hx_trials *trials, const hx_precision *plan, size_t calls, take_fn *take, hx_error *error) {
    hx_graph *graph = NULL;
    HX_TRY(hx_encode_graph(trials->q, plan, trials->extra, &graph, error));
    hx_evaluator evaluator;
    hx_status status = hx_evaluator_init(&evaluator, graph, NULL, trials->q->options.threads, error);
    if (status == HX_OK) status = run_calls(trials, &evaluator, calls, take, error);
    hx_evaluator_free(&evaluator);
    hx_graph_destroy(graph);
    return status;
}

hx_status hx_trials_init(hx_trials *trials, const hx_quantizer *q, const hx_sample_set *samples,
                         const double *thresholds_db, hx_error *error) {
    *trials = (hx_trials){.q = q, .samples = *samples, .thresholds_db = thresholds_db, .arena.host = q->arena.host};
    HX_TRY(hx_judge_init(&trials->judge, q->graph, error));
    if (!thresholds_db) HX_TRY(hx_judge_add_state(&trials->judge, q->graph, error));
    size_t count = trials->judge.tensors.count, bytes = 1;
    hx_value **values = HX_NEW(&trials->arena, hx_value *, count);
    hx_precision *in_float = HX_NEW(&trials->arena, hx_precision, q->graph->node_count);
    if (!values || !in_float) return hx_fail_memory(error);
    for (size_t i = 0; i < count; i++) {
        values[i] = q->graph->values[trials->judge.tensors.items[i].value->id];
        bytes += hx_bytes(values[i]);
    }
    trials->extra = (hx_value_list){values + q->graph->output_count, count - q->graph->output_count};
    trials->samples.count = HX_MIN(samples->count, samples->warm_up_count + EXPECTED_BYTES / bytes + 1);
    trials->expected = HX_NEW(&trials->arena, void **, trials->samples.count);
    if (!trials->expected) return hx_fail_memory(error);
    for (size_t call = samples->warm_up_count; call < trials->samples.count; call++) {
        trials->expected[call] = hx_buffers_for(&trials->arena, values, count);
        if (!trials->expected[call]) return hx_fail_memory(error);
    }
    return run_plan(trials, in_float, SIZE_MAX, keep_result, error);
}

void hx_trials_free(hx_trials *trials) {
    hx_judge_free(&trials->judge);
    hx_arena_free(&trials->arena);
}

hx_status hx_measure_worst_db(const hx_quantizer *q, size_t calls, double *out_db, hx_error *error) {
    hx_sample_set samples = q->samples;
    samples.count = HX_MIN(samples.count, calls);
    hx_trials trials;
    hx_status status = hx_trials_init(&trials, q, &samples, NULL, error);
    if (status == HX_OK) status = run_plan(&trials, q->plan, calls, judge_result, error);
    if (status == HX_OK) *out_db = hx_judge_worst_db(&trials.judge);
    hx_trials_free(&trials);
    return status;
}

hx_status hx_try_plan(hx_trials *trials, const hx_precision *plan, size_t calls, double *out_noise, hx_error *error) {
    hx_judge_clear(&trials->judge);
    HX_TRY(run_plan(trials, plan, calls, judge_result, error));
    *out_noise = 0;
    for (size_t i = 0; i < trials->q->graph->output_count; i++) {
        if (isnan(trials->thresholds_db[i])) continue;
        double db = hx_judge_selection_db(&trials->judge, i);
        if (isnan(db)) db = hx_judge_output_db(&trials->judge, i);
        *out_noise = fmax(*out_noise, pow(10, (trials->thresholds_db[i] - fmax(db, WORST_DB)) / 10));
    }
    return HX_OK;
}
