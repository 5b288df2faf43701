#include "quantize/form_trial.h"

#include "base/sqnr.h"

/* A trial uses as many samples as fit this many multiply-accumulates, within the bounds below. It scores on a third. */
#define TRIAL_MACS 4e10
#define FEWEST_CALLS 6
#define MOST_CALLS 48
/* The error of a few numbers, such as two logits, is mostly luck. So a smaller output is not scored itself. */
#define FEWEST_SCORED_NUMBERS 64
/* Scores are clipped to this many dB either way, so that an exact or an all-zero tensor cannot outweigh the others. */
#define MOST_DB 60

/* The samples are spread over all the data, which often comes sorted. A lone sample serves for both uses. */
hx_status hx_pick_trial_samples(hx_arena *arena, const hx_graph *graph, const hx_sample_set *all, hx_trial_samples *out,
                                hx_error *error) {
    double affordable = fmin(fmax(TRIAL_MACS / fmax(hx_graph_macs(graph), 1), FEWEST_CALLS), MOST_CALLS);
    size_t count = HX_MIN((size_t)affordable, all->count), *picks = HX_NEW(arena, size_t, 2 * count);
    if (!picks) return hx_fail_memory(error);
    *out = (hx_trial_samples){{all->source, 0, picks}, {all->source, 0, picks + count}};
    for (size_t i = 0; i < count; i++) {
        size_t call = i * all->count / count;
        picks[i % 3 == 1 ? count + out->scored.count++ : out->fitted.count++] = all->picks ? all->picks[call] : call;
    }
    if (count == 1) out->scored = out->fitted;
    return HX_OK;
}

hx_status hx_start_form_trial(hx_form_trial *trial, const hx_graph *graph, const hx_quantize_options *options,
                              const hx_trial_samples *samples, hx_error *error) {
    trial->store.arena.host = hx_graph_host(graph);
    return hx_quantizer_init(&trial->q, graph, options, &samples->fitted, &trial->store, NULL, error);
}

void hx_end_form_trial(hx_form_trial *trial) {
    hx_quantizer_free(&trial->q);
    hx_weight_store_free(&trial->store);
    *trial = (hx_form_trial){0};
}

static bool can_be_scored(const hx_value *value) {
    return hx_is_float32(value) && hx_count(value) >= FEWEST_SCORED_NUMBERS;
}

/* The output, or the nearest tensor before it that has enough floats. NULL if there is none. */
static hx_value *scored_for(hx_value *value) {
    while (!can_be_scored(value) && value->producer && value->producer->input_count) {
        const hx_node *node = value->producer;
        value = node->in[0];
        for (int i = 1; i < node->input_count; i++)
            if (node->in[i]->producer && (!value->producer || node->in[i]->producer->id > value->producer->id))
                value = node->in[i];
    }
    return can_be_scored(value) ? value : NULL;
}

/* The first `count` outputs of both evaluators are scored. */
static hx_status compare_runs(hx_evaluator *exact, hx_evaluator *rounded, size_t count, const hx_sample_set *samples,
                              double *out_db, hx_error *error) {
    *out_db = 0;
    for (size_t call = 0; call < samples->count; call++) {
        HX_TRY(hx_run_sample(exact, samples, call, NULL, NULL, error));
        HX_TRY(hx_run_sample(rounded, samples, call, NULL, NULL, error));
        for (size_t i = 0; i < count; i++) {
            hx_sqnr sqnr = {0};
            hx_sqnr_add(&sqnr, HX_F32, exact->outputs[i], rounded->outputs[i],
                        (size_t)hx_count(exact->graph->outputs[i]));
            *out_db += fmin(fmax(hx_sqnr_db(&sqnr), -MOST_DB), MOST_DB) / (double)(count * samples->count);
        }
    }
    return HX_OK;
}

hx_status hx_run_form_trial(hx_form_trial *trial, const hx_trial_samples *samples, hx_error *error) {
    hx_quantizer *q = &trial->q;
    HX_TRY(hx_observe_channels(q, error));
    HX_TRY(hx_quantizer_calibrate(q, error));
    HX_TRY(hx_round_weights(q, error));
    hx_value **values = HX_NEW(&q->arena, hx_value *, q->graph->output_count);
    const hx_precision *plans[] = {HX_NEW(&q->arena, hx_precision, q->graph->node_count), q->plan};
    if (!values || !plans[0]) return hx_fail_memory(error);
    hx_value_list scored = {values};
    for (size_t i = 0; i < q->graph->output_count; i++) {
        values[scored.count] = scored_for(q->graph->outputs[i]);
        scored.count += values[scored.count] != NULL;
    }
    hx_graph *graphs[2] = {0};
    hx_evaluator evaluators[2] = {0};
    hx_status status = HX_OK;
    for (int i = 0; i < 2 && status == HX_OK; i++) {
        status = hx_encode_graph(q, plans[i], scored, &graphs[i], error);
        if (status == HX_OK) status = hx_evaluator_init(&evaluators[i], graphs[i], NULL, q->options.threads, error);
    }
    if (status == HX_OK)
        status = compare_runs(evaluators, evaluators + 1, scored.count, &samples->scored, &trial->db, error);
    for (int i = 0; i < 2; i++) {
        hx_evaluator_free(&evaluators[i]);
        hx_graph_destroy(graphs[i]);
    }
    return status;
}
