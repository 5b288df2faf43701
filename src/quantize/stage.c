/* The compile stage: checks the options, quantizes every method, and reports what was done. */
#include <string.h>

#include "compilation/compilation.h"
#include "compilation/report.h"
#include "data/holdout.h"
#include "quantize/adopt.h"
#include "quantize/search.h"
#include "quantize/stages.h"
#include "verify/thresholds.h"

/* The automatic choice keeps out a quarter of the calls, or as many as fit this many multiply-accumulates. */
#define HOLDOUT_MACS 2e11
/* It aims this far above a threshold: it stops at the first plan that passes, which flatters that plan. */
#define MARGIN_DB 1.0
/* Under this, on this many calls, w8a16 is too close to its floor for plain rounding. */
#define PLAIN_ROUNDING_DB 30.0
#define PLAIN_ROUNDING_CALLS 2
/* What w8a16 throughout costs, relative to w8a8. */
#define WIDE_COST 2

typedef struct stage {
    hx_compilation *c;
    hx_quantizer_options options;
    hx_weight_store store;
    hx_quantizer *methods;
    size_t holdout;
    bool *pin_used;
    HX_LIST(const char *) pins; /* the automatic ones, then the user's */
} stage;

static const char *const range_method_names[] = {
    [HX_RANGE_MSE] = "mse", [HX_RANGE_MINMAX] = "minmax", [HX_RANGE_PERCENTILE] = "percentile"};

static hx_status read_options(const hx_compile_options *given, hx_quantizer_options *out, hx_error *error) {
    *out = (hx_quantizer_options){
        .precision = given->precision == HX_PRECISION_AUTO ? HX_PRECISION_W8A8 : given->precision,
        .pins = given->pins,
        .weight_block = hx_weight_block(given),
        .range_method = given->range_method,
        .threads = given->threads,
    };
    if (given->precision == HX_PRECISION_AUTO && !given->min_sqnr.count)
        return hx_fail(error, HX_BAD_ARGUMENT,
                       "--precision auto needs the accuracy to reach: add --min-sqnr, such as --min-sqnr 25");
    return HX_OK;
}

static hx_status require_calibration(const hx_compilation *c, hx_error *error) {
    for (size_t i = 0; i < c->module.methods.count; i++) {
        if (c->work[i].samples.calibration.count) continue;
        const char *name = c->module.methods.items[i].name;
        bool is_lone = c->module.methods.count == 1;
        return hx_fail(error, HX_BAD_ARGUMENT,
                       "quantizing needs real inputs to measure ranges on: give --calib %s%sDATA (the sample saved in "
                       "a .pt2 is often noise, and is not used for this)",
                       is_lone ? "" : name, is_lone ? "" : "=");
    }
    return HX_OK;
}

static bool is_automatic(const stage *s) { return s->c->options.precision == HX_PRECISION_AUTO; }

static size_t automatic_holdout(const hx_compilation *c) {
    double count = 64;
    for (size_t i = 0; i < c->module.methods.count; i++) {
        if (c->work[i].samples.check_is_given) continue;
        double affordable = fmax(HOLDOUT_MACS / fmax(hx_graph_macs(c->module.methods.items[i].graph), 1), 4);
        count = fmin(count, fmin(affordable, ceil((double)c->work[i].samples.calibration.count / 4)));
    }
    return (size_t)count;
}

/* Data that the user gave to verify on is out of calibration already. */
static hx_status hold_out(stage *s, hx_error *error) {
    hx_compilation *c = s->c;
    size_t count = c->options.holdout > 0 ? (size_t)c->options.holdout : is_automatic(s) ? automatic_holdout(c) : 0;
    for (size_t i = 0; i < c->module.methods.count && count; i++) {
        hx_method_work *work = &c->work[i];
        if (work->samples.check_is_given) continue;
        if (count >= work->samples.calibration.count)
            return hx_fail(
                error, HX_BAD_INPUT,
                "keeping %zu of %zu calls out leaves none to calibrate on: give more data, or other data with --input",
                count, work->samples.calibration.count);
        HX_TRY(hx_hold_out(&work->samples, c->module.methods.items[i].graph, count, error));
        s->holdout = count;
    }
    return HX_OK;
}

static hx_status start_methods(stage *s, hx_error *error) {
    hx_compilation *c = s->c;
    for (size_t i = 0; i < c->module.methods.count; i++)
        HX_TRY(hx_quantizer_init(&s->methods[i], c->module.methods.items[i].graph, &s->options,
                                 &c->work[i].samples.calibration, &s->store, s->pin_used, error));
    for (size_t i = 0; i < s->options.pins.count; i++)
        if (!s->pin_used[i]) hx_warn(c, "the pin '%s' matches no module or node", s->options.pins.items[i]);
    return HX_OK;
}

/* Free the scorer after a failure too. */
static hx_status start_scorer(stage *s, size_t method, hx_plan_scorer *scorer, hx_error *error) {
    *scorer = (hx_plan_scorer){0};
    hx_quantizer *q = &s->methods[method];
    double *thresholds = HX_NEW(&q->arena, double, q->graph->output_count);
    if (!thresholds) return hx_fail_memory(error);
    for (size_t i = 0; i < q->graph->output_count; i++)
        thresholds[i] = hx_threshold_db(&s->c->thresholds, &s->c->module.methods.items[method].outputs[i]) + MARGIN_DB;
    return hx_plan_scorer_init(scorer, q, &s->c->work[method].samples.check, thresholds, error);
}

static hx_status search_method(stage *s, size_t method, hx_precision *plan, hx_error *error) {
    hx_plan_scorer scorer;
    hx_status status = start_scorer(s, method, &scorer, error);
    if (status == HX_OK) status = hx_search_plan(&scorer, plan, error);
    hx_plan_scorer_free(&scorer);
    return status;
}

static bool add_pins(stage *s, hx_precision *const *plans, hx_precision precision) {
    hx_arena *arena = &s->store.arena;
    hx_table named = {.arena = arena};
    for (size_t m = 0; m < s->c->module.methods.count; m++) {
        const hx_quantizer *q = &s->methods[m];
        for (size_t i = 0; i < q->graph->node_count; i++) {
            const char *name = hx_node_source(q->graph->nodes[i])->name;
            if (plans[m][i] != precision || q->nodes[i].is_pinned || hx_table_get_text(&named, name)) continue;
            char *pin = hx_arena_printf(arena, "%s=%s", name, hx_precision_text(precision));
            if (!pin || !hx_table_put_text(&named, name, pin) || !HX_PUSH(arena, &s->pins, pin)) return false;
        }
    }
    return true;
}

/* The choice takes effect as pins, so that the same pins in a config give the same program. */
static hx_status choose_pins(stage *s, hx_error *error) {
    size_t count = s->c->module.methods.count;
    hx_precision **plans = HX_NEW(&s->store.arena, hx_precision *, count);
    if (!plans) return hx_fail_memory(error);
    for (size_t m = 0; m < count; m++) {
        plans[m] = HX_NEW(&s->store.arena, hx_precision, s->methods[m].graph->node_count);
        if (!plans[m]) return hx_fail_memory(error);
        HX_TRY(search_method(s, m, plans[m], error));
    }
    if (!add_pins(s, plans, HX_PRECISION_W8A16) || !add_pins(s, plans, HX_PRECISION_FP16)) return hx_fail_memory(error);
    for (size_t i = 0; i < s->options.pins.count; i++)
        if (!HX_PUSH(&s->store.arena, &s->pins, s->options.pins.items[i])) return hx_fail_memory(error);
    s->options.pins = (hx_strings){s->pins.items, s->pins.count};
    for (size_t m = 0; m < count; m++) {
        s->methods[m].options.pins = s->options.pins;
        HX_TRY(hx_follow_pins(&s->methods[m], NULL, error));
    }
    return HX_OK;
}

static void put_texts(json_object *object, const char *key, hx_strings texts) {
    json_object *array = hx_json_array(object, key);
    for (size_t i = 0; i < texts.count; i++) hx_json_push(array, json_object_new_string(texts.items[i]));
}

/* The flags that repeat the automatic choice. */
static void report_config(const stage *s) {
    json_object *config = hx_json_put(s->c->report, "config", json_object_new_object());
    hx_json_put_text(config, "precision", hx_precision_text(s->options.precision));
    hx_json_put_text(config, "range-method", range_method_names[s->options.range_method]);
    if (s->c->options.weight_block > 0) hx_json_put_int(config, "weight-block", s->options.weight_block);
    if (s->c->options.weight_block < 0) hx_json_put_text(config, "weight-block", "channel");
    if (s->holdout) hx_json_put_int(config, "holdout", (int64_t)s->holdout);
    put_texts(config, "min-sqnr", s->c->options.min_sqnr);
    put_texts(config, "pin", s->options.pins);
}

static double relative_cost(const stage *s) {
    double cost = 0;
    for (const hx_quantizer *q = s->methods; q < s->methods + s->c->module.methods.count; q++)
        cost = fmax(cost, hx_relative_cost(q, q->plan));
    return cost;
}

static void report_summary(const stage *s) {
    json_object *summary = hx_json_put(s->c->report, "quantization", json_object_new_object());
    json_object *kept_float = hx_json_array(summary, "kept_float");
    int64_t counts[HX_PRECISION_AUTO] = {0}, calls = 0;
    for (const hx_quantizer *q = s->methods; q < s->methods + s->c->module.methods.count; q++) {
        calls += (int64_t)q->samples.count;
        for (size_t i = 0; i < q->graph->node_count; i++) {
            const hx_node *node = q->graph->nodes[i];
            const char *reason = q->nodes[i].float_reason;
            if (!hx_touches_floats(node)) continue;
            counts[reason || !hx_activation_bits(q->plan[i]) ? HX_PRECISION_FP32 : q->plan[i]]++;
            if (reason)
                hx_json_put_text(hx_json_push(kept_float, hx_json_source(hx_node_source(node))), "reason", reason);
        }
    }
    hx_json_put_text(summary, "range_method", range_method_names[s->options.range_method]);
    hx_json_put_int(summary, "calibration_calls", calls);
    hx_json_put_real(summary, "relative_cost", relative_cost(s));
    json_object *nodes = hx_json_put(summary, "nodes", json_object_new_object());
    for (hx_precision precision = HX_PRECISION_W8A8; precision <= HX_PRECISION_W4A16; precision++)
        hx_json_put_int(nodes, hx_precision_text(precision), counts[precision]);
    hx_json_put_int(nodes, "float", counts[HX_PRECISION_FP32]);
}

static size_t busiest_method(const stage *s) {
    size_t busiest = 0;
    double most = 0;
    for (size_t i = 0; i < s->c->module.methods.count; i++) {
        double macs = hx_graph_macs(s->methods[i].graph) * (double)s->methods[i].samples.count;
        if (macs > most) busiest = i;
        most = fmax(most, macs);
    }
    return busiest;
}

static hx_status round_weights(stage *s, size_t first, hx_error *error) {
    size_t count = s->c->module.methods.count;
    for (size_t i = 0; i < count; i++) HX_TRY(hx_round_weights(&s->methods[(first + i) % count], error));
    return HX_OK;
}

/* At w8a16 nearly all the error is the weights', and compensated rounding removes most of it. But it takes longer, and
 * an NPU program must then store the weights a second time. So it is done only where the accuracy is needed. */
static hx_status compensate_if_needed(stage *s, size_t first, hx_error *error) {
    size_t count = s->c->module.methods.count;
    double db = HX_EXACT_DB;
    for (size_t i = 0; i < count && db >= PLAIN_ROUNDING_DB && s->options.precision == HX_PRECISION_W8A16; i++)
        HX_TRY(hx_measure_worst_db(&s->methods[i], PLAIN_ROUNDING_CALLS, &db, error));
    if (db >= PLAIN_ROUNDING_DB) return HX_OK;
    s->store.compensates_8_bits = true;
    for (size_t i = 0; i < count; i++) hx_forget_8_bit_weights(&s->methods[i]);
    return round_weights(s, first, error);
}

/* Free the stage after a failure too. */
static hx_status calibrate_methods(stage *s, hx_error *error) {
    size_t count = s->c->module.methods.count;
    s->methods = HX_NEW(&s->store.arena, hx_quantizer, count);
    s->pin_used = HX_NEW(&s->store.arena, bool, s->options.pins.count);
    if (!s->methods || !s->pin_used) return hx_fail_memory(error);
    HX_TRY(start_methods(s, error));
    /* The first method to come to a weight decides for all, so it is the one that has seen the most data. */
    size_t first = busiest_method(s);
    for (size_t i = 0; i < count; i++) HX_TRY(hx_quantizer_calibrate(&s->methods[(first + i) % count], error));
    hx_share_state_ranges(s->methods, count);
    HX_TRY(round_weights(s, first, error));
    return compensate_if_needed(s, first, error);
}

static void free_stage(stage *s) {
    for (size_t i = 0; s->methods && i < s->c->module.methods.count; i++) hx_quantizer_free(&s->methods[i]);
    hx_weight_store_free(&s->store);
}

static hx_status meets_thresholds(stage *s, bool *out_meets, hx_error *error) {
    double noise = 0;
    hx_status status = HX_OK;
    for (size_t m = 0; m < s->c->module.methods.count && noise <= 1 && status == HX_OK; m++) {
        hx_plan_scorer scorer;
        status = start_scorer(s, m, &scorer, error);
        if (status == HX_OK) status = hx_score_plan(&scorer, s->methods[m].plan, scorer.samples.count, &noise, error);
        hx_plan_scorer_free(&scorer);
    }
    *out_meets = noise <= 1;
    return status;
}

/* The search works on a model that was equalized for 8 bits, which costs its 16-bit layers some accuracy. So where it
 * has to raise nearly everything, plain w8a16 may do for less. */
static hx_status choose_automatically(stage *narrow, stage *wide, stage **out_chosen, hx_error *error) {
    wide->options = narrow->options;
    wide->options.precision = HX_PRECISION_W8A16;
    wide->holdout = narrow->holdout;
    HX_TRY(choose_pins(narrow, error));
    if (relative_cost(narrow) <= WIDE_COST) return HX_OK;
    bool meets = false;
    HX_TRY(calibrate_methods(wide, error));
    if (relative_cost(wide) < relative_cost(narrow)) HX_TRY(meets_thresholds(wide, &meets, error));
    if (meets) *out_chosen = wide;
    return HX_OK;
}

/* `spare` is an empty stage, for the automatic choice to use. */
static hx_status quantize_methods(stage *s, stage *spare, hx_error *error) {
    HX_TRY(hold_out(s, error));
    HX_TRY(calibrate_methods(s, error));
    if (is_automatic(s)) HX_TRY(choose_automatically(s, spare, &s, error));
    for (size_t i = 0; i < s->c->module.methods.count; i++) {
        hx_graph *encoded = NULL;
        HX_TRY(hx_encode_graph(&s->methods[i], s->methods[i].plan, (hx_value_list){0}, &encoded, error));
        hx_graph_replace(&s->c->module.methods.items[i].graph, encoded);
    }
    report_summary(s);
    if (is_automatic(s)) report_config(s);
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
    bool asked = hx_precision_quantizes(c->options.precision);
    for (size_t i = 0; i < c->options.pins.count; i++) {
        size_t length = 0;
        hx_precision precision = HX_PRECISION_DEFAULT;
        HX_TRY(hx_parse_pin(c->options.pins.items[i], &length, &precision, error));
        asked |= hx_activation_bits(precision) != 0;
    }
    if (adopted && asked) hx_warn(c, "the model is quantized already: it keeps its own scales and precisions");
    if (adopted || !asked) return HX_OK;

    stage s = {.c = c, .store.arena.host = c->host}, spare = s;
    HX_TRY(read_options(&c->options, &s.options, error));
    s.options.keeps_caches_in_float = !c->target;
    s.options.lacks_float = c->target_lacks_float;
    HX_TRY(require_calibration(c, error));
    hx_status status = quantize_methods(&s, &spare, error);
    free_stage(&s);
    free_stage(&spare);
    return status;
}
