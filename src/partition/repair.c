/* Finds nodes that the emulator computes wrongly, or fails on. The reference interpreter walks the graph on one sample,
 * and each NPU node is run by itself on the emulator from the same operands, so that its own error shows and no
 * other's. */
#include <math.h>

#include "base/sqnr.h"
#include "partition/settle.h"
#include "partition/stages.h"
#include "partition/target.h"
#include "reference/reference.h"

/* Rounding alone leaves an fp16 node above 50 dB, and a quantized one within a step or two. */
#define WRONG_BELOW_DB 25.0
#define WRONG_BEYOND_STEPS 3.0
/* Integers and booleans may differ now and then, where a float lies on a threshold. */
#define WRONG_BEYOND_SHARE 0.02

typedef struct witness {
    hx_compilation *c;
    hx_placement *placement;
    void **data;       /* by value id: the contents of inputs and results, until their last use */
    size_t *uses_left; /* by value id */
    bool miscomputed;  /* a trial ran, and gave a wrong result */
    bool changed;
} witness;

static const void *contents(const witness *w, const hx_value *value) {
    return w->data[value->id] ? w->data[value->id] : value->data;
}

/* Keeps fp16's 11 bits but not its range. A node is then not blamed for its operands' rounding, and is blamed for
 * overflow and underflow, which the CPU would cure. */
static void round_significands(const hx_value *value, void *data) {
    float *numbers = data;
    for (int64_t i = 0; value->type.dtype == HX_F32 && i < hx_count(value); i++) {
        int exponent = 0;
        float fraction = frexpf(numbers[i], &exponent);
        float rounded = ldexpf(rintf(ldexpf(fraction, 11)), exponent - 11);
        if (isfinite(rounded)) numbers[i] = rounded;
    }
}

/* NaN has no promised form on HTP. */
static hx_status compare_floats(const hx_type *type, const void *expected, const void *actual, hx_error *error) {
    hx_sqnr sqnr = {0};
    for (size_t i = 0; i < (size_t)hx_shape_count(&type->shape); i++) {
        double want = hx_load_real(type->dtype, expected, i), got = hx_load_real(type->dtype, actual, i);
        if (isnan(want) || hx_stands_for_infinity(want, got)) continue;
        hx_sqnr_add(&sqnr, HX_F64, &want, &got, 1);
    }
    if (hx_sqnr_db(&sqnr) >= WRONG_BELOW_DB) return HX_OK;
    return hx_fail(error, HX_QNN_ERROR, "the emulator computes it wrongly, at %.1f dB from the reference",
                   hx_sqnr_db(&sqnr));
}

static hx_status compare_integers(const hx_type *type, const void *expected, const void *actual, hx_error *error) {
    size_t count = (size_t)hx_shape_count(&type->shape), wrong = 0;
    double signal = 0, noise = 0;
    for (size_t i = 0; i < count; i++) {
        double want = hx_load_real(type->dtype, expected, i), miss = fabs(hx_load_real(type->dtype, actual, i) - want);
        wrong += miss > (type->quant ? WRONG_BEYOND_STEPS : 0);
        if (type->quant) signal += pow(want - type->quant->zero_point, 2);
        noise += miss * miss;
    }
    if ((double)wrong <= WRONG_BEYOND_SHARE * (double)count || hx_sqnr_db(&(hx_sqnr){signal, noise}) >= WRONG_BELOW_DB)
        return HX_OK;
    return hx_fail(error, HX_QNN_ERROR, "the emulator computes it wrongly, in %zu of %zu elements", wrong, count);
}

static hx_status emulation_trial(void *user, const hx_body *body, hx_error *error) {
    witness *w = user;
    const hx_graph *graph = body->graph;
    if (graph->input_count == 0) return HX_OK;
    hx_arena arena = {.host = w->c->host};
    const void **in = HX_NEW(&arena, const void *, graph->input_count);
    void **out = HX_NEW(&arena, void *, graph->output_count);
    bool allocated = in && out;
    for (size_t i = 0; allocated && i < graph->input_count; i++) in[i] = contents(w, body->operands[i]);
    for (size_t i = 0; allocated && i < graph->output_count; i++)
        allocated = (out[i] = HX_NEW(&arena, char, hx_bytes(graph->outputs[i]))) != NULL;
    hx_status status =
        allocated ? hx_preparer_emulate(w->c->target->preparer, graph, in, out, error) : hx_fail_memory(error);
    for (size_t i = 0; status == HX_OK && i < graph->output_count; i++) {
        const hx_type *type = &graph->outputs[i]->type;
        const void *expected = contents(w, body->results[i]);
        status = (hx_dtype_is_float(type->dtype) ? compare_floats : compare_integers)(type, expected, out[i], error);
        w->miscomputed = status != HX_OK;
    }
    hx_arena_free(&arena);
    return status;
}

/* A node that cannot be prepared by itself was prepared in its partition, so that failure proves nothing. */
static hx_status examine(witness *w, const hx_node *node, hx_error *error) {
    hx_node_run alone = {&node, 1};
    hx_error fault;
    const hx_preparer_tally *tally = hx_preparer_get_tally(w->c->target->preparer);
    size_t failed_runs = tally->failed_runs;
    w->miscomputed = false;
    HX_TRY(hx_unless_fatal(hx_try_run(w->placement, alone, emulation_trial, w, &fault), &fault, error));
    if (tally->failed_runs > failed_runs)
        hx_error_prefix(&fault, "it fails on the emulator");
    else if (!w->miscomputed)
        return HX_OK;
    bool found;
    HX_TRY(hx_find_form(w->placement, alone, node, emulation_trial, w, &found, error));
    if (!found && w->c->options.require_npu) {
        hx_warn_of_recovery(w->c, node, "stays on the NPU only because of --require-npu", fault.message);
        return HX_OK;
    }
    w->changed = true;
    if (!found) return hx_send_to_cpu(w->placement, node, error, "%s", fault.message);
    hx_warn_of_recovery(w->c, node, "runs on the NPU in an equivalent form", fault.message);
    return HX_OK;
}

static hx_status compute(witness *w, const hx_node *node, hx_error *error) {
    const hx_host *host = w->c->host;
    const void **in = (const void **)hx_alloc(host, (size_t)node->input_count + node->output_count, sizeof *in);
    void **out = in ? (void **)in + node->input_count : NULL,
         *scratch = hx_alloc(host, hx_reference_scratch_bytes(node), 1);
    bool allocated = in && scratch;
    for (int k = 0; allocated && k < node->input_count; k++) in[k] = contents(w, node->in[k]);
    for (int k = 0; allocated && k < node->output_count; k++)
        allocated = (out[k] = w->data[node->out[k]->id] = hx_alloc(host, hx_bytes(node->out[k]), 1)) != NULL;
    hx_status status = allocated ? hx_reference_node(node, in, out, scratch, error) : hx_fail_memory(error);
    for (int k = 0; status == HX_OK && k < node->output_count; k++) round_significands(node->out[k], out[k]);
    hx_free(host, scratch);
    hx_free(host, (void *)in);
    return status;
}

static hx_status read_sample(witness *w, const hx_sample_set *samples, hx_error *error) {
    const hx_graph *graph = w->placement->graph;
    void **inputs = (void **)hx_alloc(w->c->host, graph->input_count, sizeof *inputs);
    bool allocated = inputs != NULL;
    for (size_t i = 0; allocated && i < graph->input_count; i++) {
        const hx_value *input = graph->inputs[i];
        allocated = (inputs[i] = w->data[input->id] = hx_alloc(w->c->host, hx_bytes(input), 1)) != NULL;
    }
    hx_sample_info info = {0};
    hx_status status = allocated ? hx_read_sample(samples, 0, inputs, &info, error) : hx_fail_memory(error);
    for (size_t i = 0; status == HX_OK && i < graph->input_count; i++) round_significands(graph->inputs[i], inputs[i]);
    hx_free(w->c->host, (void *)inputs);
    return status;
}

static hx_status walk(witness *w, const hx_sample_set *samples, hx_error *error) {
    const hx_graph *graph = w->placement->graph;
    HX_TRY(read_sample(w, samples, error));
    for (size_t i = 0; i < graph->value_count; i++) w->uses_left[i] = graph->values[i]->use_count;
    for (size_t i = 0; i < graph->node_count; i++) {
        const hx_node *node = graph->nodes[i];
        HX_TRY(hx_progress(w->c->host, "checking each node on the emulator", i, graph->node_count, error));
        HX_TRY(compute(w, node, error));
        if (!w->placement->fates[i].cpu_reason) HX_TRY(examine(w, node, error));
        for (int k = 0; k < node->input_count; k++) {
            size_t id = node->in[k]->id;
            if (--w->uses_left[id] > 0) continue;
            hx_free(w->c->host, w->data[id]);
            w->data[id] = NULL;
        }
    }
    return HX_OK;
}

static hx_status repair_method(hx_compilation *c, size_t method, bool *changed, hx_error *error) {
    hx_placement *placement = &c->target->placements[method];
    size_t count = placement->graph->value_count;
    hx_arena arena = {.host = c->host};
    witness w = {c, placement, HX_NEW(&arena, void *, count), HX_NEW(&arena, size_t, count)};
    hx_status status = w.data && w.uses_left ? walk(&w, &c->work[method].samples.check, error) : hx_fail_memory(error);
    for (size_t i = 0; w.data && i < count; i++) hx_free(c->host, w.data[i]);
    hx_arena_free(&arena);
    *changed |= w.changed;
    return status == HX_OK && w.changed ? hx_placement_settle(c, placement, error) : status;
}

hx_status hx_stage_repair(hx_compilation *c, bool *out_changed, hx_error *error) {
    *out_changed = false;
    for (size_t m = 0; m < c->target->placement_count; m++)
        if (c->work[m].samples.check.count > 0 && c->target->placements[m].partitions.count > 0)
            HX_TRY(repair_method(c, m, out_changed, error));
    return *out_changed ? hx_npu_publish(c, error) : HX_OK;
}
