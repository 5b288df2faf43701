#include "compiler/precision_choice.h"

/* The relative cost of w8a16 throughout, and of float. */
#define WIDE_COST 2
#define FLOAT_COST 4

/* Of several chips, one without fp16 decides, since any plan that suits it runs on the others too. */
static void choose_chip(hx_compilation *c) {
    for (size_t t = c->settings.targets.count; t-- > 0;)
        if (!c->partitioners[t].has_fp16) c->partitioner = &c->partitioners[t];
}

static hx_status measure_half(hx_precision_request request, hx_plan_cost *out, hx_error *error) {
    request.options.precision = HX_PRECISION_FP16;
    request.options.pins = (hx_strings){0};
    *out = (hx_plan_cost){.relative = FLOAT_COST};
    hx_compilation c = {0};
    hx_status status = hx_start_trial(&c, &request.options, request.recipe, error);
    if (status == HX_OK) status = hx_run_phase(&c, HX_PHASE_QUANTIZE, error);
    if (status == HX_OK) status = hx_count_cycles(&c, &out->cycles, error);
    hx_compilation_free(&c);
    return status;
}

/* fp16 throughout has no pins. A fix may drop them, unless they are all that quantizes the program. */
static bool may_take_half(const hx_precision_request *request, const hx_precision_choice *choice) {
    bool keeps_pins = !request->goal.mends || request->options.precision == HX_PRECISION_FP16;
    return choice->has_npu && !choice->lacks_float && !request->goal.only_measures && !request->is_later &&
           !(keeps_pins && request->options.pins.count);
}

static hx_status search_once(hx_arena *arena, hx_compilation *c, const hx_precision_request *request,
                             hx_precision_choice *out, hx_error *error) {
    c->may_raise_to_float = true;
    HX_TRY(hx_start_trial(c, &request->options, request->recipe, error));
    choose_chip(c);
    out->was_quantized = hx_module_is_quantized(c->module);
    hx_quantize_options options = hx_quantize_options_of(c);
    out->has_npu = c->settings.targets_npu;
    out->lacks_float = options.lacks_float;
    out->precision = request->options.precision;
    if (out->was_quantized) return HX_OK;
    hx_search_goal goal = request->goal;
    hx_plan_cost half_cost;
    if (may_take_half(request, out) && !c->options->qat) {
        HX_TRY(measure_half(*request, &half_cost, error));
        goal.half_cost = &half_cost;
    }
    HX_TRY(hx_search_precisions(arena, c->module, c->models.samples, &options, &goal, &out->chosen, error));
    if (out->chosen.takes_half) out->precision = HX_PRECISION_FP16;
    return HX_OK;
}

static hx_status search_in_trial(hx_arena *arena, const hx_precision_request *request, hx_precision_choice *out,
                                 hx_error *error) {
    *out = (hx_precision_choice){0};
    hx_compilation c = {0};
    hx_status status = search_once(arena, &c, request, out, error);
    hx_compilation_free(&c);
    out->first = out->chosen;
    return status;
}

static bool seeks_uniform(const hx_precision_request *request, const hx_precision_choice *choice) {
    return request->goal.mends && choice->first.is_spread && !choice->uniform;
}

/* Searches from a higher precision, and takes the result if it is the better one. */
static hx_status try_from(hx_arena *arena, hx_precision_request request, hx_precision precision,
                          hx_precision_choice *best, hx_error *error) {
    bool must_try = !best->chosen.is_enough || seeks_uniform(&request, best);
    request.options.pins = hx_pins_for(&request, precision);
    request.options.precision = precision;
    request.is_later = true;
    request.goal.start_slack_db = best->first.start.slack_db;
    request.goal.to_beat = must_try ? NULL : &best->chosen.cost;
    hx_precision_choice found;
    HX_TRY(search_in_trial(arena, &request, &found, error));
    if (found.chosen.start_is_enough && seeks_uniform(&request, best)) best->uniform = precision;
    if (!found.chosen.is_enough || (best->chosen.is_enough && hx_is_cheaper(best->chosen.cost, found.chosen.cost)))
        return HX_OK;
    best->precision = precision;
    best->chosen = found.chosen;
    return HX_OK;
}

/* On an NPU, a higher precision may be faster even where the lowest is enough. So each one is simulated. */
hx_status hx_choose_precision(hx_arena *arena, const hx_precision_request *request, hx_precision_choice *out,
                              hx_error *error) {
    HX_TRY(search_in_trial(arena, request, out, error));
    if (out->was_quantized || request->goal.only_measures) return HX_OK;
    hx_precision start = request->options.precision;
    bool may_pay = out->chosen.cost.cycles > 0 || out->chosen.cost.relative >= WIDE_COST || seeks_uniform(request, out);
    if (may_pay && (start == HX_PRECISION_W8A8 || start == HX_PRECISION_W4A16))
        HX_TRY(try_from(arena, *request, HX_PRECISION_W8A16, out, error));
    may_pay = out->chosen.cost.relative > WIDE_COST || seeks_uniform(request, out);
    if (may_pay && out->lacks_float && hx_activation_bits(start) && start != HX_PRECISION_W16A16)
        HX_TRY(try_from(arena, *request, HX_PRECISION_W16A16, out, error));
    if (seeks_uniform(request, out) && !out->lacks_float)
        out->uniform = out->has_npu ? HX_PRECISION_FP16 : HX_PRECISION_FP32;
    return HX_OK;
}

hx_strings hx_pins_for(const hx_precision_request *request, hx_precision precision) {
    hx_strings pins = request->options.pins;
    bool drops_first = request->has_blanket_pin && precision != request->options.precision;
    return drops_first ? (hx_strings){pins.items + 1, pins.count - 1} : pins;
}

hx_status hx_join_strings(hx_arena *arena, hx_strings first, hx_strings second, hx_strings *out, hx_error *error) {
    const char **texts = HX_NEW(arena, const char *, first.count + second.count);
    if (!texts) return hx_fail_memory(error);
    for (size_t i = 0; i < first.count + second.count; i++)
        texts[i] = i < first.count ? first.items[i] : second.items[i - first.count];
    *out = (hx_strings){texts, first.count + second.count};
    return HX_OK;
}
