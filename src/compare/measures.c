#include <math.h>

#include "compare/comparison.h"
#include "ir/constant.h"
#include "quantize/range.h"

/* Whether a value masks attention, as -inf and -1e9 do. fp16 and integers replace it with a less negative number. */
static bool is_mask(float value) { return value < -HX_F16_MAX; }

static hx_range widen(hx_range bounds, const float *values, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        if (!isfinite(values[i]) || is_mask(values[i])) continue;
        bounds.lowest = HX_MIN(bounds.lowest, values[i]);
        bounds.highest = HX_MAX(bounds.highest, values[i]);
    }
    return bounds;
}

static void fill_bins(int64_t *bins, hx_range bounds, const float *values, int64_t count) {
    double width = ((double)bounds.highest - bounds.lowest) / HX_CHART_BINS;
    for (int64_t i = 0; i < count; i++)
        if (values[i] >= bounds.lowest && values[i] <= bounds.highest)
            bins[width > 0 ? HX_MIN((int)((values[i] - (double)bounds.lowest) / width), HX_CHART_BINS - 1) : 0]++;
}

hx_status hx_measure_row(hx_arena *arena, hx_row *row, const float *expected, const float *actual, hx_error *error) {
    const hx_shape *shape = hx_pytorch_shape(&row->in_reference);
    int64_t count = hx_shape_count(shape);
    int channel_axis = shape->rank >= 4 ? 1 : shape->rank - 1;
    hx_range ordinary = widen(HX_EMPTY_RANGE, expected, count);
    row->exceeds_half |= ordinary.highest > HX_F16_MAX;
    hx_difference *difference = &row->difference;
    if (!difference->channel_noise) {
        difference->channel_count = shape->rank ? shape->dims[channel_axis] : 1;
        difference->channel_noise = HX_NEW(arena, double, difference->channel_count);
        if (!difference->channel_noise) return hx_fail_memory(error);
        hx_range both = widen(ordinary, actual, count);
        row->histogram = (hx_chart){both.lowest, both.highest};
        fill_bins(row->histogram.expected, both, expected, count);
        fill_bins(row->histogram.actual, both, actual, count);
    }
    int64_t run = hx_shape_span(shape, channel_axis + 1, shape->rank);
    for (int64_t i = 0; i < count; i++) {
        if (is_mask(expected[i]) && actual[i] < HX_MIN(ordinary.lowest, 0)) continue;
        if (hx_stands_for_infinity(expected[i], actual[i])) continue;
        hx_sqnr one = {0};
        hx_sqnr_add(&one, HX_F32, &expected[i], &actual[i], 1);
        difference->sqnr.signal += one.signal;
        difference->sqnr.noise += one.noise;
        difference->largest = HX_MAX(difference->largest, one.noise);
        difference->channel_noise[i / run % difference->channel_count] += one.noise;
        if (!isfinite(expected[i]) || !isfinite(actual[i])) continue;
        difference->product += (double)expected[i] * actual[i];
        difference->actual_energy += (double)actual[i] * actual[i];
    }
    difference->count += (double)count;
    return HX_OK;
}

static float *round_to_fp16(float *reals, int64_t count) {
    for (int64_t i = 0; reals && i < count; i++) reals[i] = hx_f16_to_f32(hx_f32_to_f16(reals[i]));
    return reals;
}

/* Computes one result with the reference op on the tapped operands, without quantizing it. NULL on failure. */
static float *recompute(hx_arena *arena, const hx_node *node, int result, const hx_tap *tap, bool fp16_operands,
                        hx_error *error) {
    hx_node plain = *node;
    int encoded = node->opaque ? result : 0; /* only an opaque node quantizes any result but the first */
    hx_value unencoded = {.type = hx_real_type(&node->out[encoded]->type)};
    hx_value **results =
        (hx_value **)hx_arena_copy(arena, (const void *)node->out, node->output_count, sizeof *results);
    if (!results) {
        (void)hx_fail_memory(error);
        return NULL;
    }
    results[encoded] = &unencoded;
    plain.out = results;
    const void **in = HX_NEW(arena, const void *, node->input_count);
    void **out = hx_buffers_for(arena, results, node->output_count);
    void *scratch = hx_arena_alloc(arena, 1, hx_reference_scratch_bytes(&plain));
    bool allocated = in && out && scratch;
    for (int i = 0; allocated && i < node->input_count; i++) {
        const hx_value *operand = node->in[i];
        in[i] = hx_tap_data(tap, operand);
        if (fp16_operands && hx_held_dtype(operand) == HX_F32)
            in[i] = round_to_fp16(hx_reals_of(arena, &operand->type, in[i]), hx_count(operand));
        allocated = in[i] != NULL;
    }
    if (allocated && hx_reference_node(&plain, in, out, scratch, error) != HX_OK) {
        hx_error_at_node(error, node);
        return NULL;
    }
    float *reals = allocated ? hx_reals_of(arena, &results[result]->type, out[result]) : NULL;
    if (!reals) (void)hx_fail_memory(error);
    return reals;
}

static bool exceeds(const float *values, int64_t count, float limit) {
    for (int64_t i = 0; i < count; i++)
        if (fabsf(values[i]) > limit && isfinite(values[i])) return true;
    return false;
}

/* Whether the node overflows fp16. A norm squares its operand, so it overflows on a far smaller one. */
static bool overflows_fp16(const hx_node *node, const hx_tap *tap, const float *exact, int64_t count) {
    bool squares = hx_op_is_norm(node->op);
    bool found = exceeds(exact, count, HX_F16_MAX);
    for (int i = 0; i < node->input_count; i++)
        if (hx_held_dtype(node->in[i]) == HX_F32)
            found |=
                exceeds(hx_tap_data(tap, node->in[i]), hx_count(node->in[i]), squares ? sqrtf(HX_F16_MAX) : HX_F16_MAX);
    return found;
}

/* One result as computed exactly, with perfect rounding, and by the program. `saturated` flags clipped elements. */
typedef struct versions {
    float *exact, *ideal, *actual, *saturated;
} versions;

static bool quantize_ideally(hx_arena *arena, const hx_type *type, versions *v) {
    int64_t count = hx_shape_count(&type->shape);
    void *stored = hx_arena_alloc(arena, 1, hx_type_bytes(type));
    if (stored) hx_quantize_data(type, v->exact, stored);
    v->ideal = stored ? hx_reals_of(arena, type, stored) : NULL;
    v->saturated = HX_NEW(arena, float, count);
    if (!v->ideal || !v->saturated) return false;
    for (int64_t i = 0; i < count; i++) v->saturated[i] = fabsf(v->exact[i] - v->ideal[i]) > type->quant->scales[0];
    return true;
}

static double sample_db(const float *expected, const float *actual, int64_t count) {
    hx_sqnr sqnr = {0};
    hx_sqnr_add(&sqnr, HX_F32, expected, actual, count);
    return hx_sqnr_db(&sqnr);
}

/* Adds up a node's error. Clipping counts only if PyTorch's values exceed the range, since it may be a fused ReLU. */
static void tally(hx_own_error *own, const versions *v, const float *original, int64_t count) {
    hx_range bounds = HX_WHOLE_RANGE;
    if (v->saturated)
        bounds = widen(original ? widen(HX_EMPTY_RANGE, original, count) : HX_EMPTY_RANGE, v->ideal, count);
    for (int64_t i = 0; i < count; i++) {
        float exact = hx_clip(v->exact[i], bounds);
        if (hx_stands_for_infinity(exact, v->actual[i]) || isnan(exact)) continue;
        hx_sqnr_add(&own->actual, HX_F32, &exact, &v->actual[i], 1);
        hx_sqnr_add(&own->ideal, HX_F32, &exact, &v->ideal[i], 1);
        if (!v->saturated || v->saturated[i] == 0 || exact == v->ideal[i]) continue;
        own->clipped_count++;
        own->clipped_noise += pow((double)exact - v->ideal[i], 2);
    }
    own->count += (double)count;
}

static hx_status measure(hx_arena *arena, const hx_comparison *comparison, hx_site *site, int result, const hx_tap *tap,
                         const float *original, hx_error *error) {
    const hx_node *node = site->node;
    const hx_value *value = node->out[result];
    int64_t count = hx_count(value);
    versions v = {recompute(arena, node, result, tap, false, error), NULL,
                  hx_reals_of(arena, &value->type, hx_tap_data(tap, value))};
    if (!v.exact) return error->code;
    if (!v.actual) return hx_fail_memory(error);

    if (value->type.quant) {
        if (!quantize_ideally(arena, &value->type, &v)) return hx_fail_memory(error);
        v.saturated = hx_to_pytorch(arena, site->shown[result] ? &site->shown[result]->in_program : &(hx_match){value},
                                    v.saturated);
        if (!v.saturated) return hx_fail_memory(error);
    } else {
        /* A second run with fp16 operands shows whether rounding explains the error. It is made only on a failure. */
        bool needs_reason =
            site->on_npu && sample_db(v.exact, v.actual, count) < hx_local_threshold_db(comparison, value);
        v.ideal = needs_reason ? recompute(arena, node, result, tap, true, error)
                               : hx_arena_copy(arena, v.exact, count, sizeof(float));
        if (site->on_npu && value->type.dtype == HX_F32) round_to_fp16(v.ideal, count);
        if (needs_reason) site->own[result].overflows |= overflows_fp16(node, tap, v.exact, count);
    }
    const hx_match *match = site->shown[result] ? &site->shown[result]->in_program : &(hx_match){value};
    v.exact = hx_to_pytorch(arena, match, v.exact);
    v.ideal = hx_to_pytorch(arena, match, v.ideal);
    v.actual = hx_to_pytorch(arena, match, v.actual);
    if (!v.exact || !v.ideal || !v.actual) return hx_fail_memory(error);
    bool encodes_input = node->op == HX_OP_CAST && node->in[0]->role == HX_INPUT;
    tally(&site->own[result], &v, encodes_input ? v.exact : original, hx_shape_count(hx_pytorch_shape(match)));
    return HX_OK;
}

hx_status hx_measure_own_error(const hx_comparison *comparison, hx_site *site, int result, const hx_tap *tap,
                               const float *original, hx_error *error) {
    hx_arena arena = {.host = comparison->arena->host};
    hx_status status = measure(&arena, comparison, site, result, tap, original, error);
    hx_arena_free(&arena);
    return status;
}
