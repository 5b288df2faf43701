/* Measures the magnitudes of a graph's float values, and the spans of its inputs, on the samples. */
#include "npu/legalize/ranges.h"

#include "ir/constant.h"

static void scan(hx_magnitudes *range, const float *reals, size_t count) {
    range->measured = true;
    for (size_t i = 0; i < count && !range->has_other_than_0_and_1; i++)
        range->has_other_than_0_and_1 = reals[i] != 0 && fabsf(reals[i]) != 1;
    hx_span span = hx_span_of(HX_F32, reals, count);
    range->has_nan |= span.has_nan;
    if (hx_span_peak(span) <= HX_LARGE) {
        range->largest = HX_MAX(range->largest, (float)hx_span_peak(span));
        return;
    }
    for (size_t i = 0; i < count; i++) {
        float magnitude = fabsf(reals[i]);
        range->has_infinity |= isinf(magnitude) != 0;
        if (!isfinite(magnitude)) continue;
        range->largest = HX_MAX(range->largest, magnitude);
        if (magnitude > HX_LARGE && (range->least_large == 0 || magnitude < range->least_large))
            range->least_large = magnitude;
    }
}

static void scan_constant(hx_magnitudes *range, const hx_value *constant) {
    enum { PIECE = 4096 };
    float reals[PIECE];
    for (size_t first = 0, count = (size_t)hx_count(constant); first < count; first += PIECE) {
        hx_read_reals(constant, first, HX_MIN(PIECE, count - first), reals);
        scan(range, reals, HX_MIN(PIECE, count - first));
    }
    range->measured = true;
}

static hx_status observe(void *ranges, const hx_value *value, const void *data, hx_error *error) {
    (void)error;
    scan((hx_magnitudes *)ranges + value->id, data, (size_t)hx_count(value));
    return HX_OK;
}

static hx_status run_samples(hx_evaluator *evaluator, const hx_sample_set *samples, hx_magnitudes *ranges,
                             hx_error *error) {
    size_t count = HX_MIN(samples->count, HX_MEASURED_CALLS);
    for (size_t i = 0; i < count; i++) {
        HX_TRY(hx_progress(hx_graph_host(evaluator->graph), "measuring ranges", i, count, error));
        hx_status status = hx_load_sample(samples, i, evaluator, error);
        /* A saved sample may be noise, with an index out of range. Verification reports that, so it is ignored here. */
        if (status == HX_OK) status = hx_evaluator_run(evaluator, observe, ranges, error);
        if (status != HX_OK && status != HX_BAD_INPUT) return status;
    }
    return HX_OK;
}

/* Calls `see` on each input of the first `calls` samples, without running the graph. */
static hx_status read_inputs(const hx_graph *graph, const hx_sample_set *samples, size_t calls, hx_arena *scratch,
                             void (*see)(void *user, size_t index, const hx_value *input, const void *data), void *user,
                             hx_error *error) {
    void **inputs = hx_buffers_for(scratch, graph->inputs, calls ? graph->input_count : 0);
    if (!inputs) return hx_fail_memory(error);
    for (size_t call = 0; call < calls; call++) {
        HX_TRY(hx_read_sample(samples, call, inputs, NULL, error));
        for (size_t i = 0; i < graph->input_count; i++) see(user, i, graph->inputs[i], inputs[i]);
    }
    return HX_OK;
}

static void add_to_magnitudes(void *ranges, size_t index, const hx_value *input, const void *data) {
    (void)index;
    if (input->type.dtype == HX_F32) scan((hx_magnitudes *)ranges + input->id, data, (size_t)hx_count(input));
}

static void add_to_span(void *spans, size_t index, const hx_value *value, const void *data) {
    hx_span *seen = (hx_span *)spans + index;
    *seen = hx_span_join(*seen, hx_span_of(value->type.dtype, data, (size_t)hx_count(value)));
}

hx_status hx_scan_samples(const hx_graph *graph, const hx_sample_set *samples, size_t calls, hx_arena *scratch,
                          hx_span *seen, hx_error *error) {
    for (size_t i = 0; i < hx_guarded_count(graph); i++) {
        seen[i] = HX_EMPTY_SPAN;
        if (i >= graph->input_count) add_to_span(seen, i, hx_guarded_value(graph, i), hx_guarded_value(graph, i)->data);
    }
    return read_inputs(graph, samples, calls, scratch, add_to_span, seen, error);
}

/* Whether a mask value like -1e9 may occur. Only inputs, constants and state hold them; state is assumed to. */
static bool may_have_sentinels(const hx_graph *graph, const hx_magnitudes *ranges) {
    for (size_t i = 0; i < graph->value_count; i++)
        if (ranges[i].least_large != 0 || ranges[i].has_infinity) return true;
    return graph->variable_count > 0;
}

hx_status hx_measure_ranges(const hx_graph *graph, const hx_legalize_options *options, hx_arena *scratch,
                            hx_magnitudes **out_ranges, hx_error *error) {
    hx_magnitudes *ranges = *out_ranges = HX_NEW(scratch, hx_magnitudes, graph->value_count);
    bool *observed = HX_NEW(scratch, bool, graph->value_count);
    if (!ranges || !observed) return hx_fail_memory(error);
    for (size_t i = 0; i < graph->value_count; i++) {
        const hx_value *value = graph->values[i];
        bool is_float = value->type.dtype == HX_F32;
        observed[i] = is_float && !hx_is_constant(value);
        if (is_float && hx_is_constant(value)) scan_constant(&ranges[i], value);
    }
    size_t calls = options->samples ? HX_MIN(options->samples->count, HX_MEASURED_CALLS) : 0;
    if (!options->for_half)
        HX_TRY(read_inputs(graph, options->samples, calls, scratch, add_to_magnitudes, ranges, error));
    if (!calls || (!options->for_half && !may_have_sentinels(graph, ranges))) return HX_OK;
    hx_evaluator evaluator;
    hx_status status =
        hx_evaluator_init(&evaluator, graph, &(hx_cpu_options){.observed = observed}, options->threads, error);
    if (status == HX_OK) status = run_samples(&evaluator, options->samples, ranges, error);
    if (status == HX_OK && options->extremes) status = run_samples(&evaluator, options->extremes, ranges, error);
    hx_evaluator_free(&evaluator);
    return status;
}
