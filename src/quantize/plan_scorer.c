#include "quantize/plan_scorer.h"

#include <string.h>

#include "verify/half.h"

/* The most memory for the float graph's results. Samples whose results do not fit are not used. */
#define EXPECTED_BYTES ((size_t)1 << 30)

/* What a run does with the results of each call. */
typedef enum use { KEEP_AS_EXPECTED, SCORE_TOGETHER, SCORE_APART } use;

static uint64_t hash_buffers(void *const *buffers, hx_value *const *values, size_t count, uint64_t hash) {
    for (size_t i = 0; i < count; i++) hash = hx_hash(buffers[i], hx_bytes(values[i]), hash);
    return hash;
}

static void take_outputs(hx_plan_scorer *scorer, size_t call, const hx_evaluator *run, use what) {
    size_t count = scorer->judge.tensors.count;
    if (what == SCORE_APART) hx_judge_clear(&scorer->judge);
    for (size_t i = 0; i < count; i++) {
        /* The extra tensors come first among the graph's outputs, but last among the scored tensors. */
        const void *data = run->outputs[(i + scorer->extra.count) % count];
        if (what == KEEP_AS_EXPECTED)
            memcpy(scorer->expected[call][i], data, hx_bytes(scorer->judge.tensors.items[i].value));
        else
            hx_judge_add(&scorer->judge, i, scorer->expected[call][i], data);
    }
    for (size_t i = 0; what == SCORE_APART && i < scorer->parts.count; i++)
        scorer->scores[call * scorer->parts.count + i] = *scorer->parts.items[i].sums;
    if (what != KEEP_AS_EXPECTED) return;
    scorer->hashes[call] = hash_buffers(run->inputs, run->graph->inputs, run->graph->input_count, 0);
    if (run->graph->variable_count) scorer->hashes[call] += hash_buffers(run->outputs, run->graph->outputs, count, 0);
}

/* For an NPU, the nodes that the plan gives fp16 round as they would there. */
static hx_status encode(const hx_plan_scorer *scorer, const hx_precision *plan, hx_graph **out_graph, hx_error *error) {
    const hx_quantizer *q = scorer->q;
    HX_TRY(hx_encode_graph(q, plan, scorer->extra, out_graph, error));
    if (!q->options.meter.measure || q->options.lacks_float) return HX_OK;
    hx_arena arena = {.host = q->arena.host};
    hx_table halves = {.arena = &arena};
    hx_status status = HX_OK;
    for (size_t i = 0; i < q->graph->node_count && status == HX_OK; i++)
        if (plan[i] == HX_PRECISION_FP16 &&
            !hx_table_put_text(&halves, hx_node_source(q->graph->nodes[i])->name, &halves))
            status = hx_fail_memory(error);
    hx_graph *rounded = NULL;
    if (status == HX_OK && halves.count) status = hx_round_to_half(*out_graph, &halves, &rounded, error);
    if (status != HX_OK || rounded) hx_graph_replace(out_graph, rounded);
    hx_arena_free(&arena);
    return status;
}

static hx_status run_plan(hx_plan_scorer *scorer, const hx_precision *plan, use what, hx_error *error) {
    const hx_sample_set *samples = &scorer->samples;
    hx_graph *graph = NULL;
    HX_TRY(encode(scorer, plan, &graph, error));
    hx_evaluator evaluator;
    hx_status status = hx_evaluator_init(&evaluator, graph, NULL, scorer->q->options.threads, error);
    for (size_t call = 0; status == HX_OK && call < samples->count; call++) {
        status = hx_run_sample(&evaluator, samples, call, NULL, NULL, error);
        if (status == HX_OK && call >= samples->warm_up_count) take_outputs(scorer, call, &evaluator, what);
    }
    hx_evaluator_free(&evaluator);
    hx_graph_destroy(graph);
    return status;
}

static bool list_parts(hx_plan_scorer *scorer) {
    bool added = true;
    for (size_t i = 0; i < scorer->judge.tensors.count; i++) {
        const hx_judged *tensor = &scorer->judge.tensors.items[i];
        if (!tensor->before_selection && !isnan(hx_judge_selection_db(&scorer->judge, i))) continue;
        added &= HX_PUSH(&scorer->arena, &scorer->parts, (hx_scored_part){tensor->output, false, &tensor->tally.whole});
        for (size_t k = 0; tensor->piece_of && k < tensor->piece_count; k++)
            added &=
                HX_PUSH(&scorer->arena, &scorer->parts, (hx_scored_part){tensor->output, true, &tensor->pieces[k]});
    }
    return added;
}

hx_status hx_plan_scorer_init(hx_plan_scorer *scorer, const hx_quantizer *q, const hx_sample_set *samples,
                              bool scores_state, hx_error *error) {
    *scorer = (hx_plan_scorer){.q = q, .samples = *samples, .arena.host = q->arena.host};
    HX_TRY(hx_judge_init(&scorer->judge, q->graph, error));
    if (scores_state) HX_TRY(hx_judge_add_state(&scorer->judge, q->graph, error));
    size_t count = scorer->judge.tensors.count, bytes = 1;
    hx_value **values = HX_NEW(&scorer->arena, hx_value *, count);
    hx_precision *in_float = HX_NEW(&scorer->arena, hx_precision, q->graph->node_count);
    if (!values || !in_float || !list_parts(scorer)) return hx_fail_memory(error);
    for (size_t i = 0; i < count; i++) {
        values[i] = q->graph->values[scorer->judge.tensors.items[i].value->id];
        bytes += hx_bytes(values[i]);
    }
    scorer->extra = (hx_value_list){values + q->graph->output_count, count - q->graph->output_count};
    scorer->samples.count = HX_MIN(samples->count, samples->warm_up_count + EXPECTED_BYTES / bytes + 1);
    scorer->expected = HX_NEW(&scorer->arena, void **, scorer->samples.count);
    scorer->hashes = HX_NEW(&scorer->arena, uint64_t, scorer->samples.count);
    scorer->scores = HX_NEW(&scorer->arena, hx_sqnr, scorer->samples.count * scorer->parts.count);
    if (!scorer->expected || !scorer->hashes || !scorer->scores) return hx_fail_memory(error);
    for (size_t call = samples->warm_up_count; call < scorer->samples.count; call++) {
        scorer->expected[call] = hx_buffers_for(&scorer->arena, values, count);
        if (!scorer->expected[call]) return hx_fail_memory(error);
    }
    return run_plan(scorer, in_float, KEEP_AS_EXPECTED, error);
}

void hx_plan_scorer_free(hx_plan_scorer *scorer) {
    hx_judge_free(&scorer->judge);
    hx_arena_free(&scorer->arena);
}

hx_status hx_measure_worst_db(const hx_quantizer *q, const hx_sample_set *samples, double *out_db, hx_error *error) {
    hx_plan_scorer scorer;
    hx_status status = hx_plan_scorer_init(&scorer, q, samples, true, error);
    if (status == HX_OK) status = run_plan(&scorer, q->plan, SCORE_TOGETHER, error);
    if (status == HX_OK) *out_db = hx_judge_worst_db(&scorer.judge);
    hx_plan_scorer_free(&scorer);
    return status;
}

hx_status hx_score_plan(hx_plan_scorer *scorer, hx_error *error) {
    return run_plan(scorer, scorer->q->plan, SCORE_APART, error);
}
