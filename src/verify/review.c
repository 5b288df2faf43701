#include "verify/review.h"

#include <math.h>

#include "verify/match.h"
#include "verify/tap.h"
#include "verify/ties.h"

/* A value of the reference, and the same PyTorch tensor in the method. */
typedef struct pair {
    hx_match in_reference, in_program;
} pair;

typedef struct review {
    hx_trial *trial;
    hx_judge *judge;
    hx_table origins; /* the method's values, by PyTorch tensor */
    pair *pairs;      /* by value id in the reference */
    hx_tap tap;
    hx_ties ties;
    bool shows_selections; /* every tensor that feeds a top-k or argmax can be read from the method */
    bool is_scored;        /* whether the current call counts towards the scores */
} review;

hx_score hx_score_output(const hx_judge *judge, size_t output, hx_floor floor) {
    const hx_tally *tally = &judge->tensors.items[output].tally;
    double db = hx_judge_output_db(judge, output);
    hx_score score = {floor, HX_SHORTFALL_NONE, db, db, {HX_EXACT_DB}, 0, tally->element_count};
    if (hx_dtype_is_float(tally->type.dtype)) {
        score.slice = hx_tally_worst_slice(tally);
        if (score.slice.db < floor.slice_db) score.shortfall = HX_SHORTFALL_SLICE;
        if (db < floor.db) score.shortfall = HX_SHORTFALL_SQNR;
    } else if (tally->unequal_count) {
        score.unequal_count = tally->unequal_count;
        score.db = fmin(db, 0);
        if (score.db < floor.db) score.shortfall = HX_SHORTFALL_UNEQUAL;
    }
    return score;
}

static bool want_counterpart(void *user, const hx_value *value) {
    review *r = user;
    for (const hx_origin *origin = value->origins; origin; origin = origin->next) {
        const hx_match *found = hx_find_origin(&r->origins, origin->source->name, origin->output);
        if (!found || hx_shape_count(hx_pytorch_shape(found)) != hx_count(value) || hx_is_constant(found->value))
            continue;
        r->pairs[value->id] = (pair){{value, origin}, *found};
        hx_tap_want(&r->tap, found->value);
        return true;
    }
    return false;
}

static hx_status fetch_counterpart(void *user, const hx_value *value, hx_arena *arena, hx_counterpart *out,
                                   hx_error *error) {
    const review *r = user;
    const pair *both = &r->pairs[value->id];
    const hx_value *tapped = both->in_program.value;
    float *reals = hx_reals_of(arena, &tapped->type, hx_tap_data(&r->tap, tapped));
    *out = (hx_counterpart){hx_convert_reals(arena, reals, &both->in_program, &both->in_reference),
                            tapped->type.quant ? tapped->type.quant->scales[0] : 0};
    return out->reals ? HX_OK : hx_fail_memory(error);
}

static hx_status observe(void *user, const hx_value *value, const void *data, hx_error *error) {
    review *r = user;
    if (!r->is_scored) return HX_OK;
    hx_note_scale(r->trial->scales, value, data);
    hx_status status = HX_OK;
    for (size_t i = r->trial->reference->output_count; r->shows_selections && i < r->judge->tensors.count; i++) {
        if (r->judge->tensors.items[i].value != value || status != HX_OK) continue;
        hx_arena arena = {.host = r->trial->arena.host};
        hx_counterpart theirs;
        status = fetch_counterpart(r, value, &arena, &theirs, error);
        if (status == HX_OK) hx_judge_add(r->judge, i, data, theirs.reals);
        hx_arena_free(&arena);
    }
    return status;
}

static hx_status follow_ties(void *user, const hx_node *node, const void *const *in, void *const *out,
                             hx_error *error) {
    return hx_follow_ties(&((review *)user)->ties, node, in, out, error);
}

/* Runs the samples again, following the method's near ties (ties.h). With no decisions, the first scores stand. */
static hx_status run_again(review *r, const bool *is_scored, hx_error *error) {
    hx_trial *trial = r->trial;
    bool taps = r->ties.has_decisions;
    if (taps) HX_TRY(hx_tap_open(&r->tap, trial->samples, error));
    if (taps) hx_judge_clear(r->judge);
    hx_reference_call call = {
        (const void *const *)trial->inputs,  trial->expected, trial->variables, .observe = observe,
        .adjust = taps ? follow_ties : NULL, .user = r};
    for (size_t index = 0; index < trial->samples->count; index++) {
        bool starts_sequence;
        HX_TRY(hx_trial_read(trial, index, &starts_sequence, error));
        r->is_scored = is_scored[index];
        trial->was_passed_over = trial->options.is_probe && !r->is_scored;
        if (trial->was_passed_over) continue;
        if (taps) HX_TRY(hx_tap_run(&r->tap, index, trial->inputs, starts_sequence, error));
        HX_TRY(hx_reference_run(trial->reference, &call, error));
        for (size_t i = 0; taps && r->is_scored && i < trial->reference->output_count; i++)
            hx_judge_add(r->judge, i, trial->expected[i], r->tap.execution.outputs[i]);
    }
    return HX_OK;
}

/* One SQNR for all tensors that feed a selection. With no detections, the class scores alone are too tiny to judge. */
static double pooled_selection_db(const hx_judge *judge, size_t output) {
    size_t first = 0, end = 0;
    for (size_t i = 0; i < judge->tensors.count; i++) {
        if (!judge->tensors.items[i].before_selection || judge->tensors.items[i].output != output) continue;
        if (!end) first = i;
        end = i + 1;
    }
    return hx_judge_pooled_db(judge, first, end);
}

static void count_instead(hx_score *score, double db) {
    *score = (hx_score){score->floor,
                        db < score->floor.db ? HX_SHORTFALL_SQNR : HX_SHORTFALL_NONE,
                        db,
                        score->direct_db,
                        {HX_EXACT_DB}};
}

static void correct_score(const review *r, size_t output, bool is_empty, hx_tie_summary ties) {
    hx_score *score = &r->trial->scores[output];
    double before_selection = r->shows_selections ? hx_judge_selection_db(r->judge, output) : NAN;
    if (is_empty && !isnan(before_selection)) {
        count_instead(score, pooled_selection_db(r->judge, output));
        return;
    }
    if (!score->shortfall) return;

    hx_score followed = hx_score_output(r->judge, output, score->floor);
    followed.direct_db = score->direct_db;
    double negligible = hx_negligible_error(r->trial->scales, r->trial->reference->outputs[output]);
    if (!score->floor.is_asked && r->judge->tensors.items[output].tally.largest_error < negligible)
        followed.shortfall = HX_SHORTFALL_NONE;
    if (followed.shortfall && ties.is_partial && !isnan(before_selection))
        count_instead(&followed, before_selection);
    else if (!followed.shortfall && ties.operand_db < followed.db)
        count_instead(&followed, ties.operand_db);
    if (!followed.shortfall || followed.db > score->db) *score = followed;
}

static hx_status review_scores(review *r, const bool *is_empty, const bool *is_scored, bool is_narrow,
                               hx_error *error) {
    hx_trial *trial = r->trial;
    const hx_graph *reference = trial->reference;
    r->pairs = HX_NEW(&trial->arena, pair, reference->value_count);
    hx_tie_summary *summaries = HX_NEW(&trial->arena, hx_tie_summary, reference->output_count);
    if (!r->pairs || !summaries) return hx_fail_memory(error);
    HX_TRY(hx_index_origins(hx_subject_method(&r->tap.subject)->graph, &r->origins, error));
    hx_other_run program = {want_counterpart, fetch_counterpart, r, is_narrow ? 0x1p-9 : 0x1p-20};
    HX_TRY(hx_ties_init(&r->ties, reference, program, error));
    r->shows_selections = r->ties.has_decisions;
    for (size_t i = reference->output_count; i < r->judge->tensors.count; i++)
        r->shows_selections &= want_counterpart(r, r->judge->tensors.items[i].value);

    HX_TRY(run_again(r, is_scored, error));
    hx_ties_summarize(&r->ties, summaries);
    for (size_t i = 0; i < reference->output_count; i++) correct_score(r, i, is_empty[i], summaries[i]);
    return HX_OK;
}

hx_status hx_review_scores(hx_trial *trial, const hx_subject *subject, hx_judge *judge, const bool *is_scored,
                           bool is_narrow, hx_error *error) {
    bool *is_empty = HX_NEW(&trial->arena, bool, trial->reference->output_count), is_in_doubt = false;
    if (!is_empty) return hx_fail_memory(error);
    for (size_t i = 0; i < trial->reference->output_count; i++) {
        /* An empty result on a sample of noise proves little, even if the reference's is empty too. */
        is_empty[i] = hx_subject_method(subject)->outputs[i].flags & HX_TENSOR_BOUNDED && !trial->options.is_probe &&
                      judge->tensors.items[i].tally.whole.signal == 0;
        is_in_doubt |= is_empty[i] || trial->scores[i].shortfall;
    }
    if (!is_in_doubt) return HX_OK;
    /* If QNN fails on the tapped graph, the CPU's prediction of it is used. */
    hx_subject tapped = *subject;
    for (;; tapped.preparer = NULL) {
        review r = {trial, judge, {.arena = &trial->arena}};
        hx_tap_init(&r.tap, &tapped);
        hx_status status = review_scores(&r, is_empty, is_scored, is_narrow, error);
        hx_ties_free(&r.ties);
        hx_tap_free(&r.tap);
        if (status != HX_QNN_ERROR || !tapped.preparer || tapped.remote) return status;
    }
}
