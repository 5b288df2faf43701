#include "quantize/quantize.h"

#include "quantize/adopt.h"
#include "quantize/calibration.h"
#include "quantize/layers.h"

static double relative_cost(const hx_calibration *s) {
    double cost = 0;
    for (const hx_quantizer *q = s->methods; q < s->methods + s->module->methods.count; q++)
        cost = fmax(cost, hx_relative_cost(q));
    return cost;
}

static hx_status summarize(const hx_calibration *s, hx_quantize_findings *out, hx_error *error) {
    *out = (hx_quantize_findings){.relative_cost = relative_cost(s)};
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

static hx_status quantize_methods(hx_calibration *s, hx_quantize_findings *out, hx_error *error) {
    HX_TRY(hx_calibrate(s, error));
    for (size_t i = 0; i < s->module->methods.count; i++) {
        hx_graph *encoded = NULL;
        HX_TRY(hx_encode_graph(&s->methods[i], s->methods[i].plan, (hx_value_list){0}, &encoded, error));
        hx_graph_replace(&s->module->methods.items[i].graph, encoded);
        const hx_graph_trainer *trainer = &s->options.trainer;
        if (trainer->train)
            HX_TRY(trainer->train(trainer->user, i, &s->methods[i], &s->module->methods.items[i].graph, error));
    }
    return summarize(s, out, error);
}

bool hx_module_is_quantized(const hx_module *module) {
    for (size_t m = 0; m < module->methods.count; m++)
        if (hx_graph_is_quantized(module->methods.items[m].graph)) return true;
    return false;
}

hx_status hx_quantize(hx_module *module, hx_method_samples *samples, const hx_quantize_options *options,
                      hx_warnings *warnings, hx_quantize_findings *out, hx_error *error) {
    *out = (hx_quantize_findings){0};
    bool came_quantized = hx_module_is_quantized(module), is_asked = hx_activation_bits(options->precision);
    for (size_t i = 0; i < options->pins.count; i++)
        is_asked |= hx_activation_bits(options->pins.items[i].precision) != 0;
    for (size_t i = 0; i < module->methods.count && (came_quantized || !is_asked); i++)
        HX_TRY(hx_adopt_encodings(&module->methods.items[i].graph, options, error));
    if (came_quantized && is_asked)
        hx_warn(warnings, "the model is quantized already: it keeps its own scales and precisions");
    if (came_quantized || !is_asked) return HX_OK;

    HX_TRY(hx_divide_samples(module, samples, options->holdout, error));
    hx_calibration s = {module, samples, warnings, *options};
    hx_status status = quantize_methods(&s, out, error);
    hx_calibration_free(&s);
    return status;
}
