#include "verify/own_rounding.h"

#include <math.h>

#include "ir/rewrite.h"
#include "passes/rounded_layers.h"
#include "verify/scoring.h"

/* Two independent roundings have twice the noise of one. The rest is for chance. */
#define ALLOWED_NOISE_RATIO 4.0
/* Whatever the rounding costs, a program must do better than zeros, which score 0 dB. */
#define LOWEST_FLOOR_DB 3.0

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

static void excuse(hx_score *score, const hx_score *own) {
    const double allowance_db = 10 * log10(ALLOWED_NOISE_RATIO);
    bool is_close = score->db >= fmin(score->floor.db, fmax(own->direct_db - allowance_db, LOWEST_FLOOR_DB)) &&
                    score->slice.db >= fmin(score->floor.slice_db, own->slice.db - allowance_db);
    if (score->shortfall == HX_SHORTFALL_UNEQUAL)
        is_close = (double)score->unequal_count <= ALLOWED_NOISE_RATIO / 2 * (double)own->unequal_count;
    if (score->shortfall == HX_SHORTFALL_KL)
        is_close = hx_mean_kl(&score->divergence) <= ALLOWED_NOISE_RATIO * hx_mean_kl(&own->divergence);
    if (!is_close || score->shortfall == HX_SHORTFALL_TOP1) return;
    score->shortfall = HX_SHORTFALL_NONE;
    score->is_within_own_rounding = true;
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
    hx_trial own;
    hx_status status = hx_trial_init(&own, reference, trial->samples, &options, error);
    if (status == HX_OK) status = hx_restate_rounded_layers(&smooth, true, error);
    if (status == HX_OK) status = score_instead(&own, subject, smooth, error);
    for (size_t i = 0; status == HX_OK && i < reference->output_count; i++)
        if (misses_default(&trial->scores[i])) excuse(&trial->scores[i], &own.scores[i]);
    hx_trial_free(&own);
    hx_graph_destroy(smooth);
    return status;
}
