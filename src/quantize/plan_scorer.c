#include "quantize/plan_scorer.h"

#include <string.h>

/* The most memory for the float graph's results. Samples whose results do not fit are not used. */
#define EXPECTED_BYTES ((size_t)1 << 30)
/* An output that is plainly wrong, such as an integer that changed, is scored at this SQNR. */
#define WORST_DB (-20.0)

/* Scores the outputs of one call or, if `is_float_graph`, keeps them as the expected results. */
static void take_outputs(hx_plan_scorer *scorer, size_t call, void *const *outputs, bool is_float_graph) {
    size_t count = scorer->judge.tensors.count;
    for (size_t i = 0; i < count; i++) {
        /* The extra tensors come first among the graph's outputs, but last among the scored tensors. */
        const void *data = outputs[(i + scorer->extra.count) % count];
        if (is_float_graph)
            memcpy(scorer->expected[call][i], data, hx_bytes(scorer->judge.tensors.items[i].value));
        else
            hx_judge_add(&scorer->judge, i, scorer->expected[call][i], data);
    }
}

static hx_status run_plan(hx_plan_scorer *scorer, const hx_precision *plan, size_t calls, bool is_float_graph,
                          hx_error *error) {
    const hx_sample_set *samples = &scorer->samples;
    size_t end = HX_MIN(samples->count, samples->warm_up_count + HX_MIN(calls, samples->count));
    hx_graph *graph = NULL;
    HX_TRY(hx_encode_graph(scorer->q, plan, scorer->extra, &graph, error));
    hx_evaluator evaluator;
    hx_status status = hx_evaluator_init(&evaluator, graph, NULL, scorer->q->options.threads, error);
    for (size_t call = 0; status == HX_OK && call < end; call++) {
        status = hx_run_sample(&evaluator, samples, call, NULL, NULL, error);
        if (status == HX_OK && call >= samples->warm_up_count)
            take_outputs(scorer, call, evaluator.outputs, is_float_graph);
    }
    hx_evaluator_free(&evaluator);
    hx_graph_destroy(graph);
    return status;
}

hx_status hx_plan_scorer_init(hx_plan_scorer *scorer, const hx_quantizer *q, const hx_sample_set *samples,
                              const double *thresholds_db, hx_error *error) {
    *scorer =
        (hx_plan_scorer){.q = q, .samples = *samples, .thresholds_db = thresholds_db, .arena.host = q->arena.host};
    HX_TRY(hx_judge_init(&scorer->judge, q->graph, error));
    if (!thresholds_db) HX_TRY(hx_judge_add_state(&scorer->judge, q->graph, error));
    size_t count = scorer->judge.tensors.count, bytes = 1;
    hx_value **values = HX_NEW(&scorer->arena, hx_value *, count);
    hx_precision *in_float = HX_NEW(&scorer->arena, hx_precision, q->graph->node_count);
    if (!values || !in_float) return hx_fail_memory(error);
    for (size_t i = 0; i < count; i++) {
        values[i] = q->graph->values[scorer->judge.tensors.items[i].value->id];
        bytes += hx_bytes(values[i]);
    }
    scorer->extra = (hx_value_list){values + q->graph->output_count, count - q->graph->output_count};
    scorer->samples.count = HX_MIN(samples->count, samples->warm_up_count + EXPECTED_BYTES / bytes + 1);
    scorer->expected = HX_NEW(&scorer->arena, void **, scorer->samples.count);
    if (!scorer->expected) return hx_fail_memory(error);
    for (size_t call = samples->warm_up_count; call < scorer->samples.count; call++) {
        scorer->expected[call] = hx_buffers_for(&scorer->arena, values, count);
        if (!scorer->expected[call]) return hx_fail_memory(error);
    }
    return run_plan(scorer, in_float, SIZE_MAX, true, error);
}

void hx_plan_scorer_free(hx_plan_scorer *scorer) {
    hx_judge_free(&scorer->judge);
    hx_arena_free(&scorer->arena);
}

hx_status hx_measure_worst_db(const hx_quantizer *q, const hx_sample_set *samples, double *out_db, hx_error *error) {
    hx_plan_scorer scorer;
    hx_status status = hx_plan_scorer_init(&scorer, q, samples, NULL, error);
    if (status == HX_OK) status = run_plan(&scorer, q->plan, samples->count, false, error);
    if (status == HX_OK) *out_db = hx_judge_worst_db(&scorer.judge);
    hx_plan_scorer_free(&scorer);
    return status;
}

hx_status hx_score_plan(hx_plan_scorer *scorer, const hx_precision *plan, size_t calls, double *out_noise,
                        hx_error *error) {
    hx_judge_clear(&scorer->judge);
    HX_TRY(run_plan(scorer, plan, calls, false, error));
    *out_noise = 0;
    for (size_t i = 0; i < scorer->q->graph->output_count; i++) {
        if (isnan(scorer->thresholds_db[i])) continue;
        double db = hx_judge_selection_db(&scorer->judge, i);
        if (isnan(db)) db = hx_judge_output_db(&scorer->judge, i);
        *out_noise = fmax(*out_noise, pow(10, (scorer->thresholds_db[i] - fmax(db, WORST_DB)) / 10));
    }
    return HX_OK;
}
