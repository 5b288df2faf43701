/* Measures the magnitudes of float values. */
#include "npu/legalize/ranges.h"

#include <math.h>
#include <string.h>

#include "data/sample_set.h"
#include "runtime/evaluator.h"

static void note_unusual(hx_magnitudes *range, float magnitude) {
    if (isnan(magnitude)) {
        range->has_nan = true;
    } else if (isinf(magnitude)) {
        range->has_infinity = true;
    } else {
        range->largest = HX_MAX(range->largest, magnitude);
        if (range->least_large == 0 || magnitude < range->least_large) range->least_large = magnitude;
    }
}

/* NaN if there is one. Magnitudes are in the order of their bits, and a loop over those vectorizes. */
static float largest_magnitude(const float *reals, size_t count) {
    int32_t largest = 0;
#pragma omp simd reduction(max : largest)
    for (size_t i = 0; i < count; i++) {
        int32_t bits;
        memcpy(&bits, &reals[i], sizeof bits);
        largest = HX_MAX(largest, bits & INT32_MAX);
    }
    float magnitude;
    memcpy(&magnitude, &largest, sizeof magnitude);
    return magnitude;
}

static void scan(hx_magnitudes *range, const float *reals, size_t count) {
    range->measured = true;
    for (size_t i = 0; i < count && !range->has_other_than_0_and_1; i++)
        range->has_other_than_0_and_1 = reals[i] != 0 && fabsf(reals[i]) != 1;
    float largest_ordinary = largest_magnitude(reals, count);
    if (!(largest_ordinary <= HX_LARGE)) {
        largest_ordinary = 0;
        for (size_t i = 0; i < count; i++) {
            float magnitude = fabsf(reals[i]);
            if (magnitude <= HX_LARGE)
                largest_ordinary = HX_MAX(largest_ordinary, magnitude);
            else
                note_unusual(range, magnitude);
        }
    }
    range->largest = HX_MAX(range->largest, largest_ordinary);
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
        /* A saved sample may be noise, with an index out of range. That is for verification to report. */
        if (status == HX_OK) status = hx_evaluator_run(evaluator, observe, ranges, error);
        if (status != HX_OK && status != HX_BAD_INPUT) return status;
    }
    return HX_OK;
}

static hx_status scan_inputs(const hx_graph *graph, const hx_sample_set *samples, hx_magnitudes *ranges,
                             hx_error *error) {
    hx_arena arena = {.host = hx_graph_host(graph)};
    void **inputs = hx_buffers_for(&arena, graph->inputs, graph->input_count);
    hx_status status = inputs ? HX_OK : hx_fail_memory(error);
    for (size_t call = 0; status == HX_OK && call < HX_MIN(samples->count, HX_MEASURED_CALLS); call++) {
        status = hx_read_sample(samples, call, inputs, NULL, error);
        for (size_t i = 0; status == HX_OK && i < graph->input_count; i++) {
            const hx_value *input = graph->inputs[i];
            if (input->type.dtype == HX_F32) scan(&ranges[input->id], inputs[i], (size_t)hx_count(input));
        }
    }
    hx_arena_free(&arena);
    return status;
}

/* Only what enters a graph can be a sentinel. State is not known without running it. */
static bool may_have_sentinels(const hx_graph *graph, const hx_magnitudes *ranges) {
    for (size_t i = 0; i < graph->value_count; i++)
        if (ranges[i].least_large != 0 || ranges[i].has_infinity) return true;
    return graph->variable_count > 0;
}

hx_status hx_measure_ranges(const hx_graph *graph, const hx_legalize_options *options, hx_magnitudes *ranges,
                            hx_error *error) {
    bool *observed = hx_alloc(hx_graph_host(graph), graph->value_count, sizeof *observed);
    if (!observed) return hx_fail_memory(error);
    for (size_t i = 0; i < graph->value_count; i++) {
        const hx_value *value = graph->values[i];
        bool is_float = value->type.dtype == HX_F32;
        observed[i] = is_float && !hx_is_constant(value);
        if (is_float && hx_is_constant(value)) scan(&ranges[i], value->data, (size_t)hx_count(value));
    }
    bool has_samples = options->samples && options->samples->count;
    hx_status status = has_samples && !options->for_half ? scan_inputs(graph, options->samples, ranges, error) : HX_OK;
    if (status == HX_OK && has_samples && (options->for_half || may_have_sentinels(graph, ranges))) {
        hx_evaluator evaluator;
        status = hx_evaluator_init(&evaluator, graph, &(hx_cpu_options){.observed = observed}, options->threads, error);
        if (status == HX_OK) status = run_samples(&evaluator, options->samples, ranges, error);
        if (status == HX_OK && options->extremes) status = run_samples(&evaluator, options->extremes, ranges, error);
        hx_evaluator_free(&evaluator);
    }
    hx_free(hx_graph_host(graph), observed);
    return status;
}
