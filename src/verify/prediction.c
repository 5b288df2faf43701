/* The NPU's results pass if any of three tests does. They are tried in order of cost:
 * 1. The results are close to the CPU's prediction.
 * 2. They are no further from it than a run with jitter is.
 * 3. Test 2 passes once the prediction breaks near ties the way that the NPU did. */
#include "verify/prediction.h"

#include <string.h>

#include "ir/rewrite.h"
#include "runtime/evaluator.h"
#include "verify/fusion_error.h"
#include "verify/jitter.h"
#include "verify/match.h"
#include "verify/tally.h"
#include "verify/ties.h"

/* An output with at least this SQNR passes test 1. A single row or column may be lower, since it has few elements. */
#define CLOSE_FLOAT_DB 40.0
#define CLOSE_QUANTIZED_DB 35.0
#define STRICTER_DB 10.0
#define SLICE_ALLOWANCE_DB 10.0
/* In test 2, the error may have this many times the power of the jitter's effect. */
#define SPREAD_FACTOR 8.0
#define STRICT_SPREAD_FACTOR 3.0
/* Jitter may by chance miss a small slice, so each slice's allowance grows by that of this many average elements. */
#define SLICE_SPREAD_ELEMENTS 16.0
/* One run of jitter may by chance change little, so a fault is declared only after this many runs. */
#define MOST_JITTER_RUNS 4
/* The first run of jitter adds this share of the fused activations' error. With SPREAD_FACTOR, that allows for about
 * three times the power of that known error, so a fault beside it still shows. */
#define FUSION_SHARE 0.6f

typedef struct check {
    const hx_prediction_options *options;
    const hx_graph *body;
    const void *const *in;
    hx_arena arena;
    double close_db;

    hx_graph *open;    /* the body, with each decision (see ties.h) and its operands added as outputs */
    size_t *output_of; /* by value id in `open`: its place among the outputs plus 1, or 0 */
    void **predicted, **jittered, **actual;
    hx_tally *errors, *spreads; /* by output: the NPU's error, and the effect of jitter */
    hx_jitter jitter;
    float fusion_share;
} check;

hx_status hx_predict(const hx_graph *body, const void *const *in, void *const *out, int threads, hx_error *error) {
    hx_evaluator evaluator;
    hx_status status = hx_evaluator_init(&evaluator, body, &(hx_cpu_options){.maps_weights = true}, threads, error);
    for (size_t i = 0; status == HX_OK && i < body->input_count; i++)
        if (hx_bytes(body->inputs[i])) memcpy(evaluator.inputs[i], in[i], hx_bytes(body->inputs[i]));
    if (status == HX_OK) status = hx_evaluator_run(&evaluator, NULL, NULL, error);
    for (size_t i = 0; status == HX_OK && i < body->output_count; i++)
        if (hx_bytes(body->outputs[i])) memcpy(out[i], evaluator.outputs[i], hx_bytes(body->outputs[i]));
    hx_evaluator_free(&evaluator);
    return status;
}

static void add_fusion_error(const hx_node *node, const void *const *in, void *const *out, float share) {
    if (share != 0 && hx_is_fusable_activation(node))
        hx_add_fusion_error(node->op, in[0], out[0], (size_t)hx_count(node->out[0]), share);
}

static hx_status fuse_activation(void *user, const hx_node *node, const void *const *in, void *const *out,
                                 hx_error *error) {
    (void)user, (void)error;
    add_fusion_error(node, in, out, 1);
    return HX_OK;
}

hx_status hx_predict_partition(void *user, const hx_node *node, const void *const *in, void *const *out,
                               hx_error *error) {
    (void)user;
    const hx_graph *body = hx_partition_body(node);
    if (hx_graph_is_quantized(body)) return hx_predict(body, in, out, 1, error);
    hx_adjust_fn *adjust = body->ir->fuses_activations ? fuse_activation : NULL;
    return hx_reference_run(body, &(hx_reference_call){in, out, .round_to_fp16 = true, .adjust = adjust}, error);
}

static hx_status start_tallies(check *c, const hx_graph *graph, hx_tally **out_tallies, hx_error *error) {
    hx_tally *tallies = *out_tallies = HX_NEW(&c->arena, hx_tally, graph->output_count);
    for (size_t i = 0; i < graph->output_count; i++) {
        if (!tallies || !hx_tally_init(&tallies[i], &c->arena, &graph->outputs[i]->type)) return hx_fail_memory(error);
        tallies[i].skips_nan = true;
    }
    return HX_OK;
}

static bool is_expected(const check *c, hx_sqnr error, double least_signal, double close_db, double spread) {
    double factor = c->options->is_strict ? STRICT_SPREAD_FACTOR : SPREAD_FACTOR;
    return error.noise <= (error.signal + least_signal) * pow(10, -close_db / 10) ||
           (isfinite(error.noise) && error.noise <= factor * spread);
}

/* Fails if an output's error is too large. `spread` is the effect of jitter, or NULL before any jitter has run. */
static hx_status judge_output(const check *c, const hx_tally *errors, const hx_tally *spread, hx_error *error) {
    if (!hx_dtype_is_float(hx_real_dtype(&errors->type)))
        return errors->unequal_count == 0
                   ? HX_OK
                   : hx_fail(error, HX_QNN_ERROR, "the emulator computes it wrongly, in %zu of %zu elements",
                             errors->unequal_count, errors->element_count);
    double count = fmax((double)errors->element_count, 1), whole_spread = spread ? spread->whole.noise : 0;
    if (!is_expected(c, errors->whole, 0, c->close_db, whole_spread))
        return hx_fail(error, HX_QNN_ERROR, "the emulator computes it wrongly, at %.1f dB from the CPU's prediction",
                       hx_sqnr_db(&errors->whole));
    for (size_t i = 0; i < errors->slice_count; i++) {
        double slice_spread = (spread ? spread->slices[i].noise : 0) + SLICE_SPREAD_ELEMENTS * whole_spread / count;
        if (!is_expected(c, errors->slices[i], errors->whole.signal / count, c->close_db - SLICE_ALLOWANCE_DB,
                         slice_spread))
            return hx_fail(
                error, HX_QNN_ERROR,
                "the emulator computes it wrongly, with a row or column at %.1f dB from the CPU's prediction",
                hx_sqnr_db(&errors->slices[i]));
    }
    return HX_OK;
}

static hx_status judge_outputs(const check *c, size_t count, const hx_tally *spreads, hx_error *error) {
    for (size_t i = 0; i < count; i++) HX_TRY(judge_output(c, &c->errors[i], spreads ? &spreads[i] : NULL, error));
    return HX_OK;
}

static void tally_errors(check *c, size_t count) {
    for (size_t i = 0; i < count; i++) {
        hx_tally_clear(&c->errors[i]);
        hx_tally_add(&c->errors[i], c->predicted[i], c->actual[i]);
    }
}

static hx_status check_closeness(check *c, hx_error *error) {
    const hx_graph *body = c->body;
    c->predicted = hx_buffers_for(&c->arena, body->outputs, body->output_count);
    if (!c->predicted) return hx_fail_memory(error);
    HX_TRY(start_tallies(c, body, &c->errors, error));
    HX_TRY(hx_predict(body, c->in, c->predicted, c->options->threads, error));
    tally_errors(c, body->output_count);
    return judge_outputs(c, body->output_count, NULL, error);
}

static void expose(hx_builder *b, const hx_value *value, bool *is_output) {
    if (!value->producer || is_output[value->id]) return;
    is_output[value->id] = true;
    hx_add_output(b, hx_mapped(b, value));
}

static void expose_decisions(hx_builder *b, void *user) {
    const hx_graph *body = ((const check *)user)->body;
    bool *is_output = hx_builder_scratch(b, body->value_count, sizeof *is_output);
    for (size_t i = 0; is_output && i < body->output_count; i++) is_output[body->outputs[i]->id] = true;
    for (size_t n = 0; is_output && n < body->node_count; n++) {
        const hx_node *node = body->nodes[n];
        if (!hx_decided_result(node)) continue;
        for (int i = 0; i < node->input_count; i++) expose(b, node->in[i], is_output);
        expose(b, hx_decided_result(node), is_output);
    }
}

static hx_status open_body(check *c, hx_error *error) {
    HX_TRY(
        hx_rewrite(c->body, &(hx_rewriter){.finish = expose_decisions, .user = c, .verbatim = true}, &c->open, error));
    const hx_graph *open = c->open;
    c->output_of = HX_NEW(&c->arena, size_t, open->value_count);
    c->predicted = hx_buffers_for(&c->arena, open->outputs, open->output_count);
    c->jittered = hx_buffers_for(&c->arena, open->outputs, open->output_count);
    if (!c->output_of || !c->predicted || !c->jittered) return hx_fail_memory(error);
    for (size_t i = 0; i < open->output_count; i++) c->output_of[open->outputs[i]->id] = i + 1;
    HX_TRY(start_tallies(c, open, &c->errors, error));
    return start_tallies(c, open, &c->spreads, error);
}

/* Decisions keep their predicted results. If jitter flipped an argmax, any error after it would look normal. */
static hx_status add_jitter(void *user, const hx_node *node, const void *const *in, void *const *out, hx_error *error) {
    (void)error;
    check *c = user;
    add_fusion_error(node, in, out, c->fusion_share);
    for (int i = 0; i < node->output_count; i++) {
        const hx_value *value = node->out[i];
        if (value == hx_decided_result(node))
            memcpy(out[i], c->predicted[c->output_of[value->id] - 1], hx_bytes(value));
        else
            hx_add_jitter(&c->jitter, value, out[i]);
    }
    return HX_OK;
}

static hx_status run_with_jitter(check *c, hx_error *error) {
    const hx_graph *open = c->open;
    hx_arena arena = {.host = c->arena.host};
    void **inputs = hx_buffers_for(&arena, open->inputs, open->input_count);
    for (size_t i = 0; inputs && i < open->input_count; i++) {
        if (hx_bytes(open->inputs[i])) memcpy(inputs[i], c->in[i], hx_bytes(open->inputs[i]));
        hx_add_jitter(&c->jitter, open->inputs[i], inputs[i]);
    }
    hx_reference_call call = {(const void *const *)inputs, c->jittered, .adjust = add_jitter, .user = c};
    hx_status status = inputs ? hx_reference_run(open, &call, error) : hx_fail_memory(error);
    hx_arena_free(&arena);
    return status;
}

/* Test 2. The effects of the jitter runs add up, so each further run allows a little more error. */
static hx_status check_spread(check *c, size_t count, hx_error *error) {
    tally_errors(c, count);
    for (size_t i = 0; i < count; i++) hx_tally_clear(&c->spreads[i]);
    hx_status status = judge_outputs(c, count, NULL, error);
    for (int run = 0; run < (c->options->is_strict ? 1 : MOST_JITTER_RUNS) && status == HX_QNN_ERROR; run++) {
        c->fusion_share = run == 0 && c->body->ir->fuses_activations ? FUSION_SHARE : 0;
        HX_TRY(run_with_jitter(c, error));
        for (size_t i = 0; i < count; i++) hx_tally_add(&c->spreads[i], c->predicted[i], c->jittered[i]);
        status = judge_outputs(c, count, c->spreads, error);
    }
    return status;
}

static bool is_exposed(void *user, const hx_value *value) { return ((const check *)user)->output_of[value->id] > 0; }

static hx_status fetch_exposed(void *user, const hx_value *value, hx_arena *arena, hx_counterpart *out,
                               hx_error *error) {
    const check *c = user;
    out->reals = hx_reals_of(arena, &value->type, c->actual[c->output_of[value->id] - 1]);
    return out->reals ? HX_OK : hx_fail_memory(error);
}

static hx_status predict_with_ties(check *c, hx_error *error) {
    hx_ties ties;
    hx_status status = hx_ties_init(&ties, c->open, (hx_other_run){is_exposed, fetch_exposed, c, 0x1p-9}, error);
    hx_reference_call call = {c->in, c->predicted, .adjust = hx_follow_ties, .user = &ties};
    if (status == HX_OK) status = hx_reference_run(c->open, &call, error);
    hx_ties_free(&ties);
    return status;
}

/* Runs the body again to read its decisions. The first run's outputs are kept, as extra outputs change QNN's fusion. */
static hx_status emulate_open_body(check *c, hx_error *error) {
    if (c->open->output_count == c->body->output_count) return HX_OK;
    void **shown = hx_buffers_for(&c->arena, c->open->outputs, c->open->output_count);
    if (!shown) return hx_fail_memory(error);
    HX_TRY(hx_preparer_emulate(c->options->preparer, c->open, c->in, shown, error));
    memcpy((void *)shown, (void *)c->actual, c->body->output_count * sizeof *shown);
    c->actual = shown;
    return HX_OK;
}

static bool has_decisions(const hx_graph *graph) {
    for (size_t i = 0; i < graph->node_count; i++)
        if (hx_decided_result(graph->nodes[i])) return true;
    return false;
}

static hx_status run_check(check *c, hx_error *error) {
    hx_status status = check_closeness(c, error);
    if (status != HX_QNN_ERROR) return status;
    HX_TRY(open_body(c, error));
    HX_TRY(hx_predict(c->open, c->in, c->predicted, c->options->threads, error));
    status = check_spread(c, c->body->output_count, error);
    if (status != HX_QNN_ERROR || !has_decisions(c->open)) return status;

    hx_error failure;
    hx_status shown = emulate_open_body(c, &failure);
    if (shown == HX_QNN_ERROR || shown == HX_UNSUPPORTED) return status;
    if (shown != HX_OK) return hx_fail(error, shown, "%s", failure.message);
    HX_TRY(predict_with_ties(c, error));
    return check_spread(c, c->open->output_count, error);
}

hx_status hx_check_prediction(const hx_prediction_options *options, const hx_graph *body, const void *const *in,
                              void *const *actual, hx_error *error) {
    check c = {options, body, in, {.host = hx_graph_host(body)}, .actual = (void **)actual};
    c.close_db = hx_graph_is_quantized(body) ? CLOSE_QUANTIZED_DB : CLOSE_FLOAT_DB;
    if (options->is_strict) c.close_db += STRICTER_DB;
    c.jitter.rounds_only = options->is_strict;
    hx_status status = run_check(&c, error);
    hx_graph_destroy(c.open);
    hx_arena_free(&c.arena);
    return status;
}
