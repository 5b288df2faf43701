#include "verify/own_rounding.h"

#include <math.h>

#include "ir/rewrite.h"
#include "passes/rounded_layers.h"
#include "verify/scoring.h"

/* How much two correct runs, which round differently, may differ in their noise by chance. */
#define CHANCE_DB 1.0
/* Under this much noise, a fault could not be told from the rounding. */
#define LOWEST_FLOOR_DB 10.0

/* Replaces a quantize and its dequantize by a clamp to the encoding's range. */
static bool only_clamp(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out, void *user) {
    (void)user;
    const hx_node *encode = node->op == HX_OP_CAST ? hx_made_by(in[0], HX_OP_CAST) : NULL;
    const hx_quant *quant = encode ? in[0]->type.quant : NULL;
    if (!quant || node->out[0]->type.dtype != HX_F32 || encode->in[0]->type.dtype != HX_F32) return false;
    int64_t lowest, highest;
    hx_quant_limits(quant, &lowest, &highest);
    out[0] = hx_clamp(b, encode->in[0], (float)(lowest - quant->zero_point) * quant->scales[0],
                      (float)(highest - quant->zero_point) * quant->scales[0]);
    return true;
}

/* Scores `graph`, on the CPU, in the place of the subject's. */
static hx_status score_instead(hx_trial *trial, const hx_subject *subject, hx_graph *graph, hx_error *error) {
    hx_module module = *subject->module;
    module.methods.items =
        hx_arena_copy(&trial->arena, module.methods.items, module.methods.count, sizeof *module.methods.items);
    if (!module.methods.items) return hx_fail_memory(error);
    module.methods.items[subject->method].graph = graph;
    return hx_score_trial(trial, &(hx_subject){&module, subject->method, subject->threads}, error);
}

/* `ours` and `own` compare the program and the model with the model that does not round. */
static bool is_as_close(const hx_score *score, const hx_score *ours, const hx_score *own) {
    switch (ours->shortfall) {
    case HX_SHORTFALL_NONE: return true;
    case HX_SHORTFALL_SQNR:
        return ours->db >= own->direct_db - CHANCE_DB && ours->db >= LOWEST_FLOOR_DB &&
               fmax(score->slice.db, ours->slice.db) >= ours->floor.slice_db && isfinite(own->direct_db);
    case HX_SHORTFALL_KL:
        return hx_mean_kl(&ours->divergence) <= pow(10, CHANCE_DB / 10) * hx_mean_kl(&own->divergence) &&
               !hx_misses_sure_choices(&ours->divergence) && isfinite(hx_mean_kl(&own->divergence));
    default: return false;
    }
}

static bool misses_default(const hx_score *score) { return score->shortfall && !score->floor.is_asked; }

hx_status hx_allow_for_own_rounding(hx_trial *trial, const hx_subject *subject, hx_error *error) {
    const hx_graph *reference = trial->reference;
    bool misses = false;
    for (size_t i = 0; i < reference->output_count; i++) misses |= misses_default(&trial->scores[i]);
    if (!misses || (!reference->ir->given_encodings.count && !hx_graph_is_quantized(reference))) return HX_OK;

    hx_graph *smooth = NULL;
    HX_TRY(hx_rewrite(reference, &(hx_rewriter){.node = only_clamp}, &smooth, error));
    hx_trial_options options = trial->options;
    options.thresholds = &(hx_thresholds){&(hx_threshold){NULL, -INFINITY}, 1};
    hx_trial own, ours = {0};
    hx_status status = hx_trial_init(&own, reference, trial->samples, &options, error);
    if (status == HX_OK) status = hx_restate_rounded_layers(&smooth, true, error);
    if (status == HX_OK) status = score_instead(&own, subject, smooth, error);
    if (status == HX_OK) status = hx_trial_init(&ours, smooth, trial->samples, &trial->options, error);
    if (status == HX_OK) status = hx_score_trial(&ours, subject, error);
    for (size_t i = 0; status == HX_OK && own.scored_count && ours.scored_count && i < reference->output_count; i++) {
        hx_score *score = &trial->scores[i];
        if (!misses_default(score) || !is_as_close(score, &ours.scores[i], &own.scores[i])) continue;
        score->shortfall = HX_SHORTFALL_NONE;
        score->is_within_own_rounding = true;
    }
    hx_trial_free(&ours);
    hx_trial_free(&own);
    hx_graph_destroy(smooth);
    return status;
}
