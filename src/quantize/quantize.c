#include "quantize/quantize.h"

#include <string.h>

#include "data/holdout.h"
#include "ir/cache.h"
#include "quantize/adopt.h"
#include "quantize/reform.h"
#include "quantize/search.h"

/* HX_PRECISION_AUTO scores plans on a quarter of the samples, or as many as fit this many multiply-accumulates. */
#define HOLDOUT_MACS 2e11
/* The search aims this far above a threshold, since the first plan that passes may have passed by luck. */
#define MARGIN_DB 1.0
/* If w8a16 scores under this SQNR on PLAIN_ROUNDING_CALLS samples, its weights get error-compensated rounding. */
#define PLAIN_ROUNDING_DB 30.0
#define PLAIN_ROUNDING_CALLS 2
/* What w8a16 throughout costs, relative to w8a8. */
#define WIDE_COST 2

/* One attempt at quantizing all the methods. HX_PRECISION_AUTO may make two, and keep the better. */
typedef struct stage {
    hx_module *module;
    hx_method_samples *samples;
    hx_warnings *warnings;
    hx_quantize_options options; /* with HX_PRECISION_AUTO: the base precision, and the pins that the search chose */
    bool is_automatic;
    hx_weight_store store;
    hx_quantizer *methods;
    bool *pin_used;
} stage;

static hx_status require_calibration(const stage *s, hx_error *error) {
    for (size_t i = 0; i < s->module->methods.count; i++) {
        if (s->samples[i].calibration.count) continue;
        const char *name = s->module->methods.items[i].name;
        bool is_lone = s->module->methods.count == 1;
        return hx_fail(error, HX_BAD_ARGUMENT,
                       "quantizing needs real inputs to measure ranges on: give --calib %s%sDATA (the sample saved in "
                       "a .pt2 is often noise, and is not used for this)",
                       is_lone ? "" : name, is_lone ? "" : "=");
    }
    return HX_OK;
}

static size_t automatic_holdout(const stage *s) {
    double count = 64;
    for (size_t i = 0; i < s->module->methods.count; i++) {
        if (s->samples[i].check_is_given) continue;
        double affordable = fmax(HOLDOUT_MACS / fmax(hx_graph_macs(s->module->methods.items[i].graph), 1), 4);
        count = fmin(count, fmin(affordable, ceil((double)s->samples[i].calibration.count / 4)));
    }
    return (size_t)count;
}

/* Moves some samples from calibration to verification, unless the user gave the method data to verify on. */
static hx_status hold_out(stage *s, hx_error *error) {
    size_t count = s->options.holdout ? s->options.holdout : s->is_automatic ? automatic_holdout(s) : 0;
    s->options.holdout = 0;
    for (size_t i = 0; i < s->module->methods.count && count; i++) {
        hx_method_samples *samples = &s->samples[i];
        if (samples->check_is_given) continue;
        if (count >= samples->calibration.count)
            return hx_fail(
                error, HX_BAD_INPUT,
                "keeping %zu of %zu calls out leaves none to calibrate on: give more data, or other data with --input",
                count, samples->calibration.count);
        HX_TRY(hx_hold_out(samples, s->module->methods.items[i].graph, count, error));
        s->options.holdout = count;
    }
    return HX_OK;
}

static hx_status start_methods(stage *s, size_t first, hx_error *error) {
    hx_graph **reformed = HX_NEW(&s->store.arena, hx_graph *, s->module->methods.count);
    if (!reformed) return hx_fail_memory(error);
    hx_status status = hx_reform(s->module, s->samples, &s->options, first, reformed, error);
    for (size_t i = 0; i < s->module->methods.count; i++) {
        if (status == HX_OK)
            status = hx_quantizer_init(&s->methods[i], reformed[i] ? reformed[i] : s->module->methods.items[i].graph,
                                       &s->options, &s->samples[i].calibration, &s->store, s->pin_used, error);
        hx_graph_destroy(reformed[i]);
    }
    HX_TRY(status);
    for (size_t i = 0; i < s->options.pins.count; i++)
        if (!s->pin_used[i])
            hx_warn(s->warnings, "the pin '%s' matches no module or node", s->options.pins.items[i].text);
    return HX_OK;
}

/* Sets up a scorer with the method's SQNR thresholds plus MARGIN_DB. Free the scorer even if this fails. */
static hx_status start_scorer(stage *s, size_t method, hx_plan_scorer *scorer, hx_error *error) {
    *scorer = (hx_plan_scorer){0};
    hx_quantizer *q = &s->methods[method];
    double *thresholds = HX_NEW(&q->arena, double, q->graph->output_count);
    if (!thresholds) return hx_fail_memory(error);
    for (size_t i = 0; i < q->graph->output_count; i++)
        thresholds[i] =
            hx_threshold_db(s->options.thresholds, &s->module->methods.items[method].outputs[i]) + MARGIN_DB;
    return hx_plan_scorer_init(scorer, q, &s->samples[method].check, thresholds, error);
}

static hx_status search_method(stage *s, size_t method, hx_precision *plan, hx_error *error) {
    hx_plan_scorer scorer;
    hx_status status = start_scorer(s, method, &scorer, error);
    if (status == HX_OK) status = hx_search_plan(&scorer, plan, error);
    hx_plan_scorer_free(&scorer);
    return status;
}

static bool add_pins(stage *s, hx_precision *const *plans, hx_precision precision, hx_pins *pins) {
    hx_arena *arena = &s->module->ir.arena;
    hx_table named = {.arena = &s->store.arena};
    for (size_t m = 0; m < s->module->methods.count; m++) {
        const hx_quantizer *q = &s->methods[m];
        for (size_t i = 0; i < q->graph->node_count; i++) {
            const char *name = hx_node_source(q->graph->nodes[i])->name;
            if (plans[m][i] != precision || q->nodes[i].is_pinned || hx_table_get_text(&named, name)) continue;
            char *pin = hx_arena_printf(arena, "%s=%s", name, hx_precision_text(precision));
            if (!pin || !hx_table_put_text(&named, name, pin) || !HX_PUSH(arena, pins, (hx_pin){name, precision, pin}))
                return false;
        }
    }
    return true;
}

/* Searches for each node's precision, and applies the result as pins, so that a config can reproduce the program. */
static hx_status choose_pins(stage *s, hx_error *error) {
    size_t count = s->module->methods.count;
    hx_precision **plans = HX_NEW(&s->store.arena, hx_precision *, count);
    if (!plans) return hx_fail_memory(error);
    for (size_t m = 0; m < count; m++) {
        plans[m] = HX_NEW(&s->store.arena, hx_precision, s->methods[m].graph->node_count);
        if (!plans[m]) return hx_fail_memory(error);
        HX_TRY(search_method(s, m, plans[m], error));
    }
    hx_pins pins = {0};
    if (!add_pins(s, plans, HX_PRECISION_W8A16, &pins) || !add_pins(s, plans, HX_PRECISION_FP16, &pins))
        return hx_fail_memory(error);
    for (size_t i = 0; i < s->options.pins.count; i++)
        if (!HX_PUSH(&s->module->ir.arena, &pins, s->options.pins.items[i])) return hx_fail_memory(error);
    s->options.pins = pins;
    for (size_t m = 0; m < count; m++) {
        s->methods[m].options.pins = s->options.pins;
        HX_TRY(hx_follow_pins(&s->methods[m], NULL, error));
    }
    return HX_OK;
}

static double relative_cost(const stage *s) {
    double cost = 0;
    for (const hx_quantizer *q = s->methods; q < s->methods + s->module->methods.count; q++)
        cost = fmax(cost, hx_relative_cost(q, q->plan));
    return cost;
}

static hx_status summarize(const stage *s, hx_quantize_findings *out, hx_error *error) {
    *out = (hx_quantize_findings){
        .relative_cost = relative_cost(s), s->options.precision, s->options.pins, s->options.holdout};
    for (const hx_quantizer *q = s->methods; q < s->methods + s->module->methods.count; q++) {
        out->calibration_calls += q->samples.count;
        for (size_t i = 0; i < q->graph->node_count; i++) {
            hx_kept_float kept = {hx_node_source(q->graph->nodes[i]), q->nodes[i].float_reason};
            if (!hx_touches_floats(q->graph->nodes[i])) continue;
            out->node_counts[kept.reason || !hx_activation_bits(q->plan[i]) ? HX_PRECISION_FP32 : q->plan[i]]++;
            if (kept.reason && !HX_PUSH(&s->module->ir.arena, &out->kept_float, kept)) return hx_fail_memory(error);
        }
    }
    return HX_OK;
}

static size_t busiest_method(const stage *s) {
    size_t busiest = 0;
    double most = 0;
    for (size_t i = 0; i < s->module->methods.count; i++) {
        double macs = hx_graph_macs(s->module->methods.items[i].graph) * (double)s->samples[i].calibration.count;
        if (macs > most) busiest = i;
        most = fmax(most, macs);
    }
    return busiest;
}

static hx_status round_weights(stage *s, size_t first, hx_error *error) {
    size_t count = s->module->methods.count;
    for (size_t i = 0; i < count; i++) HX_TRY(hx_round_weights(&s->methods[(first + i) % count], error));
    return HX_OK;
}

/* At w8a16 nearly all the error is the weights', and compensated rounding removes most of it. But it takes longer, and
 * an NPU program must then store the weights a second time. So it is done only where the accuracy is needed, and
 * for a decoder on the CPU. */
static hx_status compensate_if_needed(stage *s, size_t first, hx_error *error) {
    if (s->store.compensates_8_bits) return HX_OK;
    size_t count = s->module->methods.count;
    double db = HX_EXACT_DB;
    for (size_t i = 0; i < count && db >= PLAIN_ROUNDING_DB && s->options.precision == HX_PRECISION_W8A16; i++) {
        hx_sample_set samples = s->methods[i].samples;
        samples.count = HX_MIN(samples.count, PLAIN_ROUNDING_CALLS);
        HX_TRY(hx_measure_worst_db(&s->methods[i], &samples, &db, error));
    }
    if (db >= PLAIN_ROUNDING_DB) return HX_OK;
    s->store.compensates_8_bits = true;
    for (size_t i = 0; i < count; i++) hx_forget_8_bit_weights(&s->methods[i]);
    return round_weights(s, first, error);
}

/* Calibrates every method, and rounds the weights. Free the stage even if this fails. */
static hx_status calibrate_methods(stage *s, hx_error *error) {
    size_t count = s->module->methods.count;
    s->methods = HX_NEW(&s->store.arena, hx_quantizer, count);
    s->pin_used = HX_NEW(&s->store.arena, bool, s->options.pins.count);
    if (!s->methods || !s->pin_used) return hx_fail_memory(error);
    /* The first method to reach a shared weight fixes it for all methods, so start with the one with the most data. */
    size_t first = busiest_method(s);
    HX_TRY(start_methods(s, first, error));
    for (size_t i = 0; i < count; i++) HX_TRY(hx_choose_wide_weights(&s->methods[(first + i) % count], error));
    for (size_t i = 0; i < count; i++) hx_plan_wide_weights(&s->methods[i]);
    HX_TRY(hx_observe_methods(s->methods, count, first, error));
    for (size_t i = 0; i < count; i++) HX_TRY(hx_quantizer_calibrate(&s->methods[(first + i) % count], error));
    hx_share_state_ranges(s->methods, count);
    s->store.compensates_8_bits = s->options.weights_only && s->options.precision == HX_PRECISION_W8A16;
    HX_TRY(round_weights(s, first, error));
    return compensate_if_needed(s, first, error);
}

static void free_stage(stage *s) {
    for (size_t i = 0; s->methods && i < s->module->methods.count; i++) hx_quantizer_free(&s->methods[i]);
    hx_weight_store_free(&s->store);
}

static hx_status meets_thresholds(stage *s, bool *out_meets, hx_error *error) {
    double noise = 0;
    hx_status status = HX_OK;
    for (size_t m = 0; m < s->module->methods.count && noise <= 1 && status == HX_OK; m++) {
        hx_plan_scorer scorer;
        status = start_scorer(s, m, &scorer, error);
        if (status == HX_OK) status = hx_score_plan(&scorer, s->methods[m].plan, scorer.samples.count, &noise, error);
        hx_plan_scorer_free(&scorer);
    }
    *out_meets = noise <= 1;
    return status;
}

/* The simulated cycles of all the methods, or 0 if any are unknown. */
static hx_status count_cycles(const stage *s, double *out_cycles, hx_error *error) {
    double sum = 0, cycles = 1;
    for (const hx_quantizer *q = s->methods; q < s->methods + s->module->methods.count && cycles > 0; q++) {
        HX_TRY(hx_plan_cycles(q, q->plan, &cycles, error));
        sum += cycles;
    }
    *out_cycles = cycles > 0 ? sum : 0;
    return HX_OK;
}

/* Searches upwards from w8a8 in `narrow`. That model is equalized for 8 bits, which costs its 16-bit layers accuracy.
 * So if the plan may cost more than w8a16 throughout, tries that in `wide`, and takes it if it is cheaper and passes.
 */
static hx_status choose_automatically(stage *narrow, stage *wide, stage **out_chosen, hx_error *error) {
    wide->options = narrow->options;
    wide->options.precision = HX_PRECISION_W8A16;
    HX_TRY(choose_pins(narrow, error));
    double narrow_cycles = 0, wide_cycles = 0;
    if (relative_cost(narrow) > 1) HX_TRY(count_cycles(narrow, &narrow_cycles, error));
    if (narrow_cycles == 0 && relative_cost(narrow) <= WIDE_COST) return HX_OK;
    HX_TRY(calibrate_methods(wide, error));
    HX_TRY(count_cycles(wide, &wide_cycles, error));
    bool meets = false, is_simulated = narrow_cycles > 0 && wide_cycles > 0;
    if (is_simulated ? wide_cycles < narrow_cycles : relative_cost(wide) < relative_cost(narrow))
        HX_TRY(meets_thresholds(wide, &meets, error));
    if (meets) *out_chosen = wide;
    return HX_OK;
}

/* `spare` is an empty stage, in which HX_PRECISION_AUTO may make its second attempt. */
static hx_status quantize_methods(stage *s, stage *spare, hx_quantize_findings *out, hx_error *error) {
    HX_TRY(hold_out(s, error));
    HX_TRY(calibrate_methods(s, error));
    if (s->is_automatic) HX_TRY(choose_automatically(s, spare, &s, error));
    for (size_t i = 0; i < s->module->methods.count; i++) {
        hx_graph *encoded = NULL;
        HX_TRY(hx_encode_graph(&s->methods[i], s->methods[i].plan, (hx_value_list){0}, &encoded, error));
        hx_graph_replace(&s->module->methods.items[i].graph, encoded);
    }
    return summarize(s, out, error);
}

/* On the CPU, a decoder is fastest with float activations, which each layer rounds in blocks as it reads them. */
static bool suits_weights_only(const hx_module *module, const hx_quantize_options *options) {
    bool has_cache = false;
    for (size_t i = 0; i < module->methods.count; i++)
        has_cache |= hx_first_cache_write(module->methods.items[i].graph) != NULL;
    return has_cache && options->keeps_caches_in_float && options->weight_block % 32 == 0 &&
           (options->precision == HX_PRECISION_W4A16 || options->precision == HX_PRECISION_W8A16);
}

hx_status hx_quantize(hx_module *module, hx_method_samples *samples, const hx_quantize_options *options,
                      hx_warnings *warnings, hx_quantize_findings *out, hx_error *error) {
    *out = (hx_quantize_findings){0};
    bool is_automatic = options->precision == HX_PRECISION_AUTO, came_quantized = false;
    bool is_asked = is_automatic || hx_activation_bits(options->precision);
    for (size_t i = 0; i < options->pins.count; i++)
        is_asked |= hx_activation_bits(options->pins.items[i].precision) != 0;
    for (size_t i = 0; i < module->methods.count; i++)
        came_quantized |= hx_graph_is_quantized(module->methods.items[i].graph);
    for (size_t i = 0; i < module->methods.count && (came_quantized || !is_asked); i++)
        HX_TRY(hx_adopt_encodings(&module->methods.items[i].graph, options, error));
    if (came_quantized && is_asked)
        hx_warn(warnings, "the model is quantized already: it keeps its own scales and precisions");
    if (came_quantized || !is_asked) return HX_OK;
    if (is_automatic && !options->thresholds->count)
        return hx_fail(error, HX_BAD_ARGUMENT,
                       "--precision auto needs the accuracy to reach: add --min-sqnr, such as --min-sqnr 25");

    stage s = {module, samples, warnings, *options, is_automatic, {.arena.host = module->ir.arena.host}}, spare = s;
    if (is_automatic) s.options.precision = HX_PRECISION_W8A8;
    s.options.weights_only = suits_weights_only(module, options);
    HX_TRY(require_calibration(&s, error));
    hx_status status = quantize_methods(&s, &spare, out, error);
    free_stage(&s);
    free_stage(&spare);
    return status;
}
