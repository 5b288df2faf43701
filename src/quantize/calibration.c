#include "quantize/calibration.h"

#include <math.h>

#include "data/holdout.h"
#include "ir/cache.h"
#include "quantize/plan_scorer.h"
#include "quantize/reform.h"

/* If w8a16 scores under this SQNR on PLAIN_ROUNDING_CALLS samples, its weights get error-compensated rounding. */
#define PLAIN_ROUNDING_DB 32.0
#define PLAIN_ROUNDING_CALLS 2

static hx_status require_calibration(const hx_module *module, const hx_method_samples *samples, hx_error *error) {
    for (size_t i = 0; i < module->methods.count; i++) {
        if (samples[i].calibration.count) continue;
        const char *name = module->methods.items[i].name;
        bool is_lone = module->methods.count == 1;
        return hx_fail(error, HX_BAD_ARGUMENT,
                       "quantizing needs real inputs to measure ranges on: give --calib %s%sDATA (the sample saved in "
                       "a .pt2 is often noise, and is not used for this)",
                       is_lone ? "" : name, is_lone ? "" : "=");
    }
    return HX_OK;
}

hx_status hx_divide_samples(const hx_module *module, hx_method_samples *samples, size_t holdout, hx_error *error) {
    HX_TRY(require_calibration(module, samples, error));
    for (size_t i = 0; i < module->methods.count && holdout; i++) {
        if (samples[i].check_is_given) continue;
        if (holdout >= samples[i].calibration.count)
            return hx_fail(
                error, HX_BAD_INPUT,
                "keeping %zu of %zu calls out leaves none to calibrate on: give more data, or other data with --input",
                holdout, samples[i].calibration.count);
        HX_TRY(hx_hold_out(&samples[i], module->methods.items[i].graph, holdout, error));
    }
    return HX_OK;
}

static hx_status start_methods(hx_calibration *s, size_t first, hx_error *error) {
    hx_graph **reformed = HX_NEW(&s->store.arena, hx_graph *, s->module->methods.count);
    if (!reformed) return hx_fail_memory(error);
    hx_status status =
        s->options.is_reformed ? HX_OK : hx_reform(s->module, s->samples, &s->options, first, reformed, error);
    for (size_t i = 0; i < s->module->methods.count; i++) {
        if (status == HX_OK)
            status = hx_quantizer_init(&s->methods[i], reformed[i] ? reformed[i] : s->module->methods.items[i].graph,
                                       &s->options, &s->samples[i].calibration, &s->store, s->pin_used, error);
        hx_graph_destroy(reformed[i]);
    }
    HX_TRY(status);
    for (size_t i = 0; i < s->options.pins.count; i++)
        if (!s->pin_used[i] && s->warnings)
            hx_warn(s->warnings, "the pin '%s' matches no module or node", s->options.pins.items[i].text);
    return HX_OK;
}

static size_t busiest_method(const hx_calibration *s) {
    size_t busiest = 0;
    double most = 0;
    for (size_t i = 0; i < s->module->methods.count; i++) {
        double macs = hx_graph_macs(s->module->methods.items[i].graph) * (double)s->samples[i].calibration.count;
        if (macs > most) busiest = i;
        most = fmax(most, macs);
    }
    return busiest;
}

static hx_status round_weights(hx_calibration *s, size_t first, hx_error *error) {
    size_t count = s->module->methods.count;
    for (size_t i = 0; i < count; i++) HX_TRY(hx_round_weights(&s->methods[(first + i) % count], error));
    return HX_OK;
}

/* At w8a16 nearly all the error is the weights', and compensated rounding removes most of it. But it takes longer, and
 * an NPU program must then store the weights a second time. So it is done only where the accuracy is needed, for a
 * decoder on the CPU, and with pins, since a pin that raised the score must not take the compensation away. */
static hx_status compensate_if_needed(hx_calibration *s, size_t first, hx_error *error) {
    if (s->store.compensates_8_bits) return HX_OK;
    size_t count = s->module->methods.count;
    double db = s->options.pins.count && s->options.precision == HX_PRECISION_W8A16 ? 0 : HX_EXACT_DB;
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

/* On the CPU, a decoder is fastest with float activations, which each layer rounds in blocks as it reads them. */
static bool suits_weights_only(const hx_module *module, const hx_quantize_options *options) {
    bool has_cache = false;
    for (size_t i = 0; i < module->methods.count; i++)
        has_cache |= hx_first_cache_write(module->methods.items[i].graph) != NULL;
    return has_cache && options->targets_cpu && options->weight_block % 32 == 0 &&
           (options->precision == HX_PRECISION_W4A16 || options->precision == HX_PRECISION_W8A16);
}

hx_status hx_reform_in_place(hx_calibration *s, hx_error *error) {
    size_t count = s->module->methods.count;
    hx_graph **reformed = HX_NEW(&s->module->ir.arena, hx_graph *, count);
    if (!reformed) return hx_fail_memory(error);
    hx_status status = hx_reform(s->module, s->samples, &s->options, busiest_method(s), reformed, error);
    for (size_t i = 0; i < count; i++)
        if (reformed[i]) hx_graph_replace(&s->module->methods.items[i].graph, reformed[i]);
    s->options.is_reformed = true;
    return status;
}

hx_status hx_calibrate(hx_calibration *s, hx_error *error) {
    s->store.arena.host = s->module->ir.arena.host;
    s->options.weights_only = suits_weights_only(s->module, &s->options);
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

void hx_calibration_free(hx_calibration *s) {
    for (size_t i = 0; s->methods && i < s->module->methods.count; i++) hx_quantizer_free(&s->methods[i]);
    hx_weight_store_free(&s->store);
}
