/* The compile stage: checks the options, quantizes every method, and reports what was done. */
#include <string.h>

#include "compiler/compilation.h"
#include "compiler/report.h"
#include "quantize/adopt.h"
#include "quantize/quantizer.h"

#define DEFAULT_WEIGHT_BLOCK 32

typedef struct stage {
    hx_compilation *c;
    hx_quantizer_options options;
    hx_weight_store store;
    hx_quantizer *methods;
    bool *pin_used;
} stage;

static const char *const range_method_names[] = {
    [HX_RANGE_MSE] = "mse", [HX_RANGE_MINMAX] = "minmax", [HX_RANGE_PERCENTILE] = "percentile"};

static hx_status read_range_method(const char *name, hx_range_method *out_method, hx_error *error) {
    for (size_t i = 0; i < HX_COUNT(range_method_names); i++) {
        *out_method = (hx_range_method)i;
        if (!name || strcmp(name, range_method_names[i]) == 0) return HX_OK;
    }
    return hx_fail(error, HX_BAD_ARGUMENT, "unknown range method '%s': use mse, minmax or percentile", name);
}

static hx_status read_options(const hx_compile_options *given, hx_quantizer_options *out, hx_error *error) {
    *out = (hx_quantizer_options){
        .precision = given->precision == HX_PRECISION_AUTO ? HX_PRECISION_W8A8 : given->precision,
        .pins = given->pins,
        .weight_block = given->weight_block ? HX_MAX(given->weight_block, 0) : DEFAULT_WEIGHT_BLOCK,
        .threads = given->threads,
    };
    if (out->weight_block % 16 != 0)
        return hx_fail(error, HX_BAD_ARGUMENT, "a weight block of %d is not a multiple of 16", out->weight_block);
    return read_range_method(given->range_method, &out->range_method, error);
}

static hx_status require_calibration(const hx_compilation *c, hx_error *error) {
    for (size_t i = 0; i < c->module.methods.count; i++) {
        if (c->work[i].calibration.count) continue;
        const char *name = c->module.methods.items[i].name;
        bool is_lone = c->module.methods.count == 1;
        return hx_fail(error, HX_BAD_ARGUMENT,
                       "quantizing needs real inputs to measure ranges on: give --calib %s%sDATA (the sample saved in "
                       "a .pt2 is often noise, and is not used for this)",
                       is_lone ? "" : name, is_lone ? "" : "=");
    }
    return HX_OK;
}

static hx_status start_methods(stage *s, hx_error *error) {
    hx_compilation *c = s->c;
    for (size_t i = 0; i < c->module.methods.count; i++)
        HX_TRY(hx_quantizer_init(&s->methods[i], c->module.methods.items[i].graph, &s->options, &c->work[i].calibration,
                                 &s->store, s->pin_used, error));
    for (size_t i = 0; i < s->options.pins.count; i++)
        if (!s->pin_used[i])
            hx_warn(c, "the pin '%s' matches no module or node: `hexcast inspect --graph` lists them",
                    s->options.pins.items[i]);
    return HX_OK;
}

static void report(stage *s) {
    json_object *summary = hx_json_put(s->c->report, "quantization", json_object_new_object());
    hx_json_put_text(summary, "range_method", range_method_names[s->options.range_method]);
}

static hx_status quantize_methods(stage *s, hx_error *error) {
    size_t count = s->c->module.methods.count;
    HX_TRY(start_methods(s, error));
    for (size_t i = 0; i < count; i++) HX_TRY(hx_quantizer_calibrate(&s->methods[i], error));
    hx_share_state_ranges(s->methods, count);
    for (size_t i = 0; i < count; i++) {
        hx_quantizer *q = &s->methods[i];
        HX_TRY(hx_round_weights(q, error));
        hx_graph *encoded = NULL;
        HX_TRY(hx_encode_graph(q, q->plan, &encoded, error));
        hx_graph_replace(&s->c->module.methods.items[i].graph, encoded);
    }
    report(s);
    return HX_OK;
}

static hx_status adopt_methods(hx_compilation *c, bool *out_adopted, hx_error *error) {
    for (size_t i = 0; i < c->module.methods.count; i++) {
        hx_graph **graph = &c->module.methods.items[i].graph;
        if (!hx_graph_is_quantized(*graph)) continue;
        *out_adopted = true;
        HX_TRY(hx_adopt_encodings(graph, error));
    }
    return HX_OK;
}

hx_status hx_stage_quantize(hx_compilation *c, hx_error *error) {
    bool adopted = false;
    HX_TRY(adopt_methods(c, &adopted, error));
    bool asked = c->options.precision >= HX_PRECISION_W8A8;
    for (size_t i = 0; i < c->options.pins.count; i++) {
        size_t length = 0;
        hx_precision precision = HX_PRECISION_DEFAULT;
        HX_TRY(hx_parse_pin(c->options.pins.items[i], &length, &precision, error));
        asked |= hx_activation_bits(precision) != 0;
    }
    if (adopted && asked) hx_warn(c, "the model is quantized already: it keeps its own scales and precisions");
    if (adopted || !asked) return HX_OK;

    stage s = {.c = c, .store.arena.host = c->host};
    HX_TRY(read_options(&c->options, &s.options, error));
    HX_TRY(require_calibration(c, error));
    s.methods = HX_NEW(&s.store.arena, hx_quantizer, c->module.methods.count);
    s.pin_used = HX_NEW(&s.store.arena, bool, s.options.pins.count);
    hx_status status = s.methods && s.pin_used ? quantize_methods(&s, error) : hx_fail_memory(error);
    for (size_t i = 0; s.methods && i < c->module.methods.count; i++) hx_quantizer_free(&s.methods[i]);
    hx_weight_store_free(&s.store);
    return status;
}
