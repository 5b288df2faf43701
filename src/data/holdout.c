#include "data/holdout.h"

static hx_status find_sequence_start(const hx_sample_set *all, const hx_graph *graph, size_t *call, hx_error *error) {
    hx_arena scratch = {.host = hx_graph_host(graph)};
    void **inputs = hx_buffers_for(&scratch, graph->inputs, graph->input_count);
    hx_sample_info info;
    hx_status status = inputs ? hx_read_sample(all, *call, inputs, &info, error) : hx_fail_memory(error);
    while (status == HX_OK && !info.starts_sequence) status = hx_read_sample(all, --*call, inputs, &info, error);
    hx_arena_free(&scratch);
    return status;
}

hx_status hx_hold_out_run(hx_method_samples *samples, const hx_graph *graph, size_t first, size_t end,
                          hx_error *error) {
    hx_sample_set all = samples->calibration, *kept = &samples->calibration, *held = &samples->check;
    size_t start = first;
    if (hx_carries_state(graph)) HX_TRY(find_sequence_start(&all, graph, &start, error));
    *held = all;
    kept->count = all.count - (end - first);
    held->count = end - start;
    held->warm_up_count = first - start;
    size_t *picks = HX_NEW(&graph->ir->arena, size_t, kept->count + held->count);
    if (!picks) return hx_fail_memory(error);
    for (size_t i = 0; i < kept->count + held->count; i++) {
        size_t call = i < first ? i : i < kept->count ? i + end - first : start + i - kept->count;
        picks[i] = hx_source_index(&all, call);
    }
    kept->picks = picks;
    held->picks = picks + kept->count;
    return HX_OK;
}

hx_status hx_hold_out(hx_method_samples *samples, const hx_graph *graph, size_t count, hx_error *error) {
    hx_sample_set all = samples->calibration, *kept = &samples->calibration, *held = &samples->check;
    if (hx_carries_state(graph)) return hx_hold_out_run(samples, graph, all.count - count, all.count, error);
    size_t *picks = HX_NEW(&graph->ir->arena, size_t, all.count);
    if (!picks) return hx_fail_memory(error);
    *held = all;
    kept->count = all.count - count;
    /* Call i is held out when (i + 1) * count / all.count passes a whole number. */
    for (size_t i = 0, next_kept = 0, next_held = kept->count; i < all.count; i++)
        picks[(i + 1) * count / all.count > i * count / all.count ? next_held++ : next_kept++] =
            hx_source_index(&all, i);
    kept->picks = picks;
    held->picks = picks + kept->count;
    held->count = count;
    return HX_OK;
}
