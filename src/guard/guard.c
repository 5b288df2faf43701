/* Chooses each input's range. An input that is quantized before any layer gets the range of its encoding and
 * calibration data. Any other that reaches fp16 or quantized arithmetic gets the range that range_search.h finds. */
#include "guard/guard.h"

#include <float.h>

#include "guard/range_search.h"
#include "ir/random.h"
#include "npu/legalize/intervals.h"
#include "npu/legalize/ranges.h"

/* A quantized input may reach this many times the peak of its calibration data. A 16-bit encoding covers that much.
 * With 8 bits, such values are rare outliers, which are clipped on purpose. */
#define CALIBRATION_ROOM 1.5
/* The largest magnitude to try for an input that has no float16 limit itself, as when the CPU scales it down first. */
#define LARGEST_SEARCHED 0x1p40

/* Whether the input needs a range. An integer that is also an index does not, since its table's size bounds it. */
static bool can_go_wrong(const hx_value *value, const hx_value_limits *limits) {
    if (value->role == HX_PARAMETER || value->type.dtype == HX_BOOL || hx_count(value) == 0) return false;
    if (hx_is_random_state(value)) return false;
    if (value->role == HX_STATE && value->type.quant) return false; /* each stored integer is a valid number */
    return limits->reaches_narrow && (hx_has_float_dtype(value) || (limits->reaches_real && !limits->reaches_index));
}

/* The guard's own range if it has one, and else the dtype's. */
static hx_span present_range(const hx_guard *guard, const hx_value *value) {
    hx_interval limits = hx_dtype_interval(value->type.dtype);
    if (guard->is_checked) return (hx_span){guard->lowest, guard->highest, false};
    return (hx_span){fmax(limits.lowest, -FLT_MAX), fmin(limits.highest, FLT_MAX), false};
}

static hx_guard guard_within(hx_span present, double lowest, double highest) {
    return (hx_guard){true, .lowest = fmax(present.lowest, lowest), .highest = fmin(present.highest, highest)};
}

static hx_guard quantized_guard(hx_span present, const hx_value *value, const hx_value_limits *limits, hx_span seen) {
    double room = value->role == HX_INPUT ? 1 : CALIBRATION_ROOM; /* calibration's peak is not known for state */
    double lowest = fmin(fmin(room * limits->encoding.lowest, CALIBRATION_ROOM * seen.lowest), 0);
    double highest = fmax(fmax(room * limits->encoding.highest, CALIBRATION_ROOM * seen.highest), 0);
    hx_guard guard = guard_within(present, lowest, highest);
    guard.is_clipped = true;
    return guard;
}

static hx_status find_guards(hx_method *method, hx_limited_graph *limited, const hx_guard_options *options,
                             hx_arena *arena, hx_error *error) {
    const hx_graph *graph = limited->graph;
    size_t count = hx_guarded_count(graph);
    hx_span *seen = HX_NEW(arena, hx_span, count);
    bool *is_searched = HX_NEW(arena, bool, count), searches = false;
    if (!method->guards) method->guards = HX_NEW(&graph->ir->arena, hx_guard, count);
    if (!seen || !is_searched || !method->guards) return hx_fail_memory(error);
    size_t calls = options->samples->count;
    if (!hx_graph_is_quantized(graph)) calls = HX_MIN(calls, HX_MEASURED_CALLS);
    HX_TRY(hx_scan_samples(graph, options->samples, calls, arena, seen, error));
    /* A partition that was not inlined has no body, so the search could not run it. */
    bool only_finite = options->only_finite || hx_has_partition(graph);
    for (size_t i = 0; i < count; i++) {
        const hx_value *value = hx_guarded_value(graph, i);
        const hx_value_limits *limits = &limited->values[value->id];
        if (!can_go_wrong(value, limits)) continue;
        hx_guard *guard = &method->guards[i];
        hx_span present = present_range(guard, value);
        bool is_mask = seen[i].lowest <= (limits->ignores_low ? HX_MASK_THRESHOLD : -HX_SURE_SENTINEL) &&
                       seen[i].highest < -HX_MASK_THRESHOLD;
        /* If the model was quantized in PyTorch, any finite input is allowed: PyTorch clips it in the same way. */
        if (only_finite || (limits->is_quantized_soon && !options->are_calibration)) {
            *guard = guard_within(present, -INFINITY, INFINITY);
        } else if (limits->is_quantized_soon && (value->role == HX_INPUT || isfinite(limits->encoding.highest))) {
            *guard = quantized_guard(present, value, limits, seen[i]);
        } else {
            double largest = isfinite(limits->half.highest) ? 0x1p16 : LARGEST_SEARCHED;
            *guard = guard_within(present, -largest, largest);
            is_mask |= limits->ignores_low;
            searches = is_searched[i] = true;
        }
        if (is_mask && hx_has_float_dtype(value)) guard->lowest = -INFINITY;
    }
    if (!searches) return HX_OK;
    return hx_search_ranges(limited, options->samples, options->threads, is_searched, method->guards, error);
}

static bool is_all_float32(const hx_graph *graph) { return !hx_has_partition(graph) && !hx_graph_is_quantized(graph); }

hx_status hx_find_guards(hx_method *method, const hx_guard_options *options, hx_error *error) {
    if (is_all_float32(method->graph)) return HX_OK;
    hx_arena arena = {.host = hx_graph_host(method->graph)};
    hx_limited_graph limited = {0};
    hx_status status = hx_find_value_limits(method->graph, &arena, &limited, error);
    if (status == HX_OK) status = find_guards(method, &limited, options, &arena, error);
    hx_graph_destroy(limited.graph);
    hx_arena_free(&arena);
    return status;
}
