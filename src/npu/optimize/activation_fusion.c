#include "npu/optimize/activation_fusion.h"

#include <math.h>
#include <string.h>

#include "ir/rewrite.h"
#include "npu/lower/lower.h"
#include "verify/fusion_error.h"
#include "verify/probes.h"
#include "verify/tally.h"
#include "verify/ties.h"

/* The prediction makes as many calls as fit in this many multiply-accumulates, but at least one. */
#define PREDICTION_MACS 5e8
#define MOST_CALLS 16

/* An opaque node (x, activation(x)), which gives its second operand with or without the error of fusing. */
typedef struct error_node {
    hx_opaque opaque;
    hx_op activation;
    hx_type types[3];
} error_node;

typedef struct prediction {
    const hx_method *method;
    hx_arena arena;
    hx_graph *graph; /* the method's, with an error_node after each activation */
    hx_evaluator evaluator;
    bool adds_error;
} prediction;

static bool insert_error_node(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out, void *user) {
    if (!hx_is_fusable_activation(node)) return false;
    error_node *added = HX_NEW(&((prediction *)user)->arena, error_node, 1);
    if (!added) return (out[0] = hx_builder_fail_memory(b));
    hx_type type = node->out[0]->type;
    *added = (error_node){{HX_OPAQUE_NPU, "fusion error", .types = added->types, 2, 1}, node->op, {type, type, type}};
    hx_value *operands[] = {in[0], hx_emit(b, node->op, in, 1, &node->attr)};
    hx_emit_node(b, &(hx_node_spec){HX_OP_OPAQUE, operands, 2, .opaque = &added->opaque}, out);
    return true;
}

static hx_status run_error_node(void *user, const hx_node *node, const void *const *in, void *const *out,
                                hx_error *error) {
    (void)error;
    memcpy(out[0], in[1], hx_bytes(node->out[0]));
    if (((const prediction *)user)->adds_error)
        hx_add_fusion_error(((const error_node *)node->opaque)->activation, in[0], out[0],
                            (size_t)hx_count(node->out[0]), 1);
    return HX_OK;
}

/* Makes each piece of a final concatenation an output, so that large boxes cannot hide the error in small scores. */
static void expose_pieces(hx_builder *b, const hx_value *value, int depth) {
    const hx_node *concat = hx_made_by(hx_before_layout(value), HX_OP_CONCAT);
    for (int i = 0; concat && depth > 0 && i < concat->input_count; i++) {
        if (concat->in[i]->producer) hx_add_output(b, hx_mapped(b, concat->in[i]));
        expose_pieces(b, concat->in[i], depth - 1);
    }
}

/* Adds the other values that are scored. An integer output, such as an argmax, has no SQNR, so the numbers that it is
 * decided from stand in for it. */
static void expose_scored_values(hx_builder *b, void *user) {
    const hx_graph *graph = ((const prediction *)user)->method->graph;
    bool all_real = true;
    for (size_t i = 0; i < graph->output_count; i++) {
        all_real &= hx_has_float_dtype(graph->outputs[i]);
        expose_pieces(b, graph->outputs[i], 2);
    }
    for (size_t i = 0; !all_real && i < graph->node_count; i++) {
        const hx_node *node = graph->nodes[i];
        for (int j = 0; hx_decided_result(node) && j < node->input_count; j++)
            if (node->in[j]->producer) hx_add_output(b, hx_mapped(b, node->in[j]));
    }
}

/* Runs the calls. Without the error it keeps the outputs in `kept`, by call. With it, it tallies how they differ. */
static hx_status run_calls(prediction *p, const hx_sample_set *samples, void ***kept, hx_tally *tallies,
                           hx_error *error) {
    const hx_graph *graph = p->graph;
    for (size_t call = 0; call < samples->count; call++) {
        HX_TRY(hx_progress(hx_graph_host(graph), "weighing activation fusion", call, samples->count, error));
        HX_TRY(hx_load_sample(samples, call, &p->evaluator, error));
        HX_TRY(hx_evaluator_run(&p->evaluator, NULL, NULL, error));
        if (!p->adds_error) kept[call] = hx_buffers_for(&p->arena, graph->outputs, graph->output_count);
        if (!kept[call]) return hx_fail_memory(error);
        for (size_t i = 0; i < graph->output_count; i++) {
            if (p->adds_error)
                hx_tally_add(&tallies[i], kept[call][i], p->evaluator.outputs[i]);
            else if (hx_bytes(graph->outputs[i]))
                memcpy(kept[call][i], p->evaluator.outputs[i], hx_bytes(graph->outputs[i]));
        }
    }
    return HX_OK;
}

static bool has_margin(const hx_floor *floor, double db, double slice_db) {
    return !(db < floor->db + HX_FUSION_MARGIN_DB || slice_db < floor->slice_db + HX_FUSION_MARGIN_DB);
}

/* The method's own samples, or probes if it has none, or only a constant one such as zeros. */
static hx_status choose_samples(prediction *p, const hx_method_samples *given, hx_sample_set *out, hx_error *error) {
    hx_probes probes;
    *out = *hx_measured_samples(given);
    HX_TRY(hx_make_probes(&p->arena, p->method->graph, out, &probes, error));
    if (!out->count || (probes.sample_is_flat && out->count == 1)) {
        *out = probes.samples;
        out->count = probes.realistic_count;
    }
    size_t affordable = (size_t)fmin(MOST_CALLS, fmax(1, PREDICTION_MACS / fmax(hx_graph_macs(p->method->graph), 1)));
    out->count = HX_MIN(out->count, affordable);
    return HX_OK;
}

static hx_status predict(prediction *p, const hx_method_samples *given, const hx_fusion_options *options,
                         bool *out_has_margin, hx_error *error) {
    hx_sample_set samples;
    HX_TRY(choose_samples(p, given, &samples, error));
    hx_rewriter rewriter = {.node = insert_error_node, .finish = expose_scored_values, .user = p};
    HX_TRY(hx_rewrite(p->method->graph, &rewriter, &p->graph, error));
    HX_TRY(
        hx_evaluator_init(&p->evaluator, p->graph, &(hx_cpu_options){.maps_weights = true}, options->threads, error));
    p->evaluator.run_partition = run_error_node;
    p->evaluator.partition_user = p;
    size_t count = p->graph->output_count;
    void ***kept = HX_NEW(&p->arena, void **, samples.count);
    hx_tally *tallies = HX_NEW(&p->arena, hx_tally, count);
    for (size_t i = 0; i < count; i++) {
        if (!kept || !tallies || !hx_tally_init(&tallies[i], &p->arena, &p->graph->outputs[i]->type))
            return hx_fail_memory(error);
        tallies[i].skips_nan = true;
    }
    HX_TRY(run_calls(p, &samples, kept, tallies, error));
    p->adds_error = true;
    HX_TRY(run_calls(p, &samples, kept, tallies, error));

    *out_has_margin = samples.count > 0;
    for (size_t i = 0; i < count; i++) {
        if (!hx_has_float_dtype(p->graph->outputs[i]) || tallies[i].whole.noise == 0) continue;
        const hx_port *port = i < hx_method_result_count(p->method) ? &p->method->outputs[i] : &(hx_port){""};
        hx_floor floor = hx_floor_of(options->thresholds, port, false);
        double db = hx_sqnr_db(&tallies[i].whole);
        hx_log(hx_graph_host(p->graph), HX_LOG_INFO, "fusing activations would leave %s %s at %.1f dB", p->method->name,
               port->name, db);
        *out_has_margin &= !isnan(db) && has_margin(&floor, db, hx_tally_worst_slice(&tallies[i]).db);
    }
    return HX_OK;
}

static bool has_fusable_activation(const hx_graph *graph) {
    for (size_t i = 0; i < graph->node_count; i++)
        if (hx_is_fusable_activation(graph->nodes[i])) return true;
    return false;
}

static bool has_quantized_activation(const hx_graph *graph) {
    for (size_t i = 0; i < graph->value_count; i++)
        if (graph->values[i]->type.quant && !hx_is_constant(graph->values[i])) return true;
    return false;
}

/* Quantized activations have spent the margin already, and a sample that does not run proves nothing: neither fuses. */
static hx_status can_afford_fusion(const hx_module *module, size_t index, const hx_fusion_options *options,
                                   bool *out_can, hx_error *error) {
    prediction p = {&module->methods.items[index], {.host = module->ir.arena.host}};
    *out_can = false;
    if (!options->samples || has_quantized_activation(p.method->graph)) return HX_OK;
    hx_status status = predict(&p, &options->samples[index], options, out_can, error);
    hx_evaluator_free(&p.evaluator);
    hx_graph_destroy(p.graph);
    hx_arena_free(&p.arena);
    return status == HX_BAD_INPUT ? HX_OK : status;
}

hx_status hx_choose_fusion(hx_module *module, const hx_fusion_options *options, hx_error *error) {
    const hx_selection *selected = &options->choices->selected;
    bool matters = false, by_rule = !selected->is_set[HX_CHOICE_FUSE_ACTIVATIONS];
    for (size_t m = 0; m < module->methods.count; m++) {
        if (!has_fusable_activation(module->methods.items[m].graph)) continue;
        matters = true;
        if (by_rule) HX_TRY(can_afford_fusion(module, m, options, &by_rule, error));
    }
    module->ir.fuses_activations = matters && hx_choose(options->choices, HX_CHOICE_FUSE_ACTIVATIONS, by_rule);
    return HX_OK;
}

static bool all_have_margin(const hx_method *method, const hx_score *scores) {
    for (size_t i = 0; scores && i < hx_method_result_count(method); i++) {
        bool is_real = hx_has_float_dtype(method->graph->outputs[i]);
        if (scores[i].shortfall || (is_real && !has_margin(&scores[i].floor, scores[i].db, INFINITY))) return false;
    }
    return true;
}

bool hx_overrule_fusion(hx_module *module, hx_choices *choices, const hx_verify_findings *found) {
    if (!module->ir.fuses_activations || choices->selected.is_set[HX_CHOICE_FUSE_ACTIVATIONS]) return false;
    for (size_t m = 0; found->methods && m < module->methods.count; m++) {
        const hx_method *method = &module->methods.items[m];
        if (all_have_margin(method, found->methods[m].scores) &&
            all_have_margin(method, found->methods[m].probe_scores))
            continue;
        choices->ruled[HX_CHOICE_FUSE_ACTIVATIONS] = 0;
        module->ir.fuses_activations = hx_choose(choices, HX_CHOICE_FUSE_ACTIVATIONS, false);
        return true;
    }
    return false;
}
