/* If rounding is to blame, the fix raises precisions, by the search that --precision auto uses. If the back end or fp16
 * is to blame, it moves the costliest nodes to the CPU. */
#include "compare/fix.h"

#include <string.h>

#include "verify/scoring.h"

/* A fix aims this far above the floor, and at this much gain if the output misses for another reason than its SQNR. */
#define MARGIN_DB 1.0
#define LEAST_GAIN_DB 3.0
/* A trial that scores this much better than the program, with nothing fixed, was calibrated on better data. */
#define RECALIBRATION_DB 3.0
/* Each attempt moves enough nodes to the CPU to leave a quarter of the estimated cost that the one before left. */
#define MOST_ATTEMPTS 3

double hx_shortfall_db(const hx_score *score) {
    double missing_db = score->floor.db - score->db;
    if (!score->shortfall) return fmin(missing_db, -1e-6);
    if (score->shortfall == HX_SHORTFALL_SQNR) return fmax(missing_db, 0);
    return fmax(score->shortfall == HX_SHORTFALL_SLICE ? score->floor.slice_db - score->slice.db : 0, LEAST_GAIN_DB);
}

size_t hx_worst_output(const hx_comparison *comparison) {
    size_t worst = 0;
    for (size_t i = 1; i < hx_comparison_reference(comparison)->output_count; i++)
        if (hx_shortfall_db(&comparison->scores[i]) > hx_shortfall_db(&comparison->scores[worst])) worst = i;
    return worst;
}

/* Runs the compiled trial on the real back ends. */
static hx_status score_module(const hx_comparison *comparison, hx_compilation *c, const hx_remote *remote, hx_fix *fix,
                              hx_error *error) {
    const hx_compare_options *options = comparison->options;
    hx_npu *npu = NULL;
    if (!remote) HX_TRY(hx_npu_load(c->module, options->qnn_dir, &npu, error));
    hx_subject subject = {
        c->module, 0, options->threads, hx_npu_run, npu, SIZE_MAX, c->partitioner->preparer, options->qnn_dir, remote};
    hx_trial trial;
    hx_trial_options how = {"trying the fix", comparison->thresholds, .threads = options->threads};
    hx_status status = hx_trial_init(&trial, comparison->imported->method.graph, comparison->samples, &how, error);
    if (status == HX_OK) status = hx_score_trial(&trial, &subject, error);
    fix->is_enough = status == HX_OK;
    for (size_t i = 0; status == HX_OK && i < trial.reference->output_count; i++)
        fix->is_enough &= !trial.scores[i].shortfall;
    if (status == HX_OK) fix->expected_db = trial.scores[fix->output].db;
    hx_trial_free(&trial);
    hx_npu_unload(npu);
    return status;
}

/* Compiles with the fix's options, and sets its cycles. If `runs` is set, it also scores the result. */
static hx_status try_on_npu(const hx_recompile *r, const hx_comparison *comparison, const hx_remote *remote, bool runs,
                            hx_fix *fix, hx_error *error) {
    hx_compilation c = {0};
    hx_status status = hx_start_trial(&c, &fix->options, &r->recipe, error);
    if (status == HX_OK) status = hx_run_phase(&c, HX_PHASE_QUANTIZE, error);
    if (status == HX_OK) status = hx_count_cycles(&c, &fix->after.cycles, error);
    if (status == HX_OK && runs) status = hx_partition_methods(c.partitioner, error);
    if (status == HX_OK && runs) status = score_module(comparison, &c, remote, fix, error);
    hx_compilation_free(&c);
    return status;
}

typedef struct skip_list {
    hx_arena *arena;
    HX_LIST(const char *) names;
    hx_table listed;
    hx_table in_float32; /* the names of nodes whose results fp16 would spoil */
} skip_list;

static bool add_skip(skip_list *skips, const char *name, bool needs_float32) {
    if (needs_float32 && !hx_table_put_text(&skips->in_float32, name, skips)) return false;
    if (!*name || hx_table_get_text(&skips->listed, name)) return true;
    return HX_PUSH(skips->arena, &skips->names, name) && hx_table_put_text(&skips->listed, name, skips);
}

/* A node that stayed on the NPU would round such a result as it reads it. */
static bool add_readers(const hx_comparison *comparison, skip_list *skips) {
    for (size_t n = 0; n < comparison->sites.count; n++) {
        const hx_node *node = comparison->sites.items[n].node;
        for (int i = 0; i < node->input_count; i++) {
            const hx_node *producer = node->in[i]->producer;
            if (producer && hx_table_get_text(&skips->in_float32, hx_node_source(producer)->name) &&
                !add_skip(skips, hx_node_source(node)->name, hx_op_has(node->op, HX_MOVES)))
                return false;
        }
    }
    return true;
}

/* Lists the costliest nodes, until the rest cost at most `share` of what all of them do. Nodes that overflow fp16 are
 * always listed, since a saturated value hides the overflow of the nodes after it from the estimates. */
static hx_status choose_skips(const hx_ranking *ranking, double share, bool is_quantized, hx_strings *out,
                              hx_error *error) {
    const hx_comparison *comparison = ranking->comparison;
    skip_list skips = {comparison->arena, .listed.arena = comparison->arena, .in_float32.arena = comparison->arena};
    double left = hx_total_cost(&ranking->total);
    bool added = true;
    for (size_t i = 0; i < ranking->total.layer_count && left > share * hx_total_cost(&ranking->total); i++) {
        const hx_ranked *layer = ranking->layers.items[i];
        bool blames_back_end = layer->backend >= hx_total_cost(layer) / 2;
        if (is_quantized && !blames_back_end) continue;
        left -= hx_total_cost(layer);
        added &= add_skip(&skips, layer->name, !blames_back_end && layer->activations > layer->weights);
    }
    for (size_t i = 0; i < comparison->rows.count && !is_quantized; i++) {
        const hx_row *row = comparison->rows.items[i];
        if (row->exceeds_half || (row->verdict && strcmp(row->verdict, "fp16_overflow") == 0))
            added &= add_skip(&skips, row->source->name, row->exceeds_half);
    }
    if (!added || !add_readers(comparison, &skips)) return hx_fail_memory(error);
    *out = (hx_strings){skips.names.items, skips.names.count};
    return HX_OK;
}

static hx_status move_to_cpu(const hx_recompile *r, const hx_ranking *ranking, const hx_remote *remote,
                             bool is_quantized, hx_fix *fix, hx_error *error) {
    const hx_comparison *comparison = ranking->comparison;
    const hx_score *score = &comparison->scores[fix->output];
    hx_fix next = *fix;
    HX_TRY(try_on_npu(r, comparison, remote, false, &next, error));
    next.before = next.after;
    next.is_found = true;
    next.was_calibrated = is_quantized;
    double share = pow(10, -(hx_shortfall_db(score) + LEAST_GAIN_DB) / 10), best_db = score->db + MARGIN_DB;
    size_t tried_count = 0;
    for (int attempt = 0; attempt < MOST_ATTEMPTS && !fix->is_enough; attempt++) {
        hx_strings skips;
        HX_TRY(choose_skips(ranking, share / pow(4, attempt), is_quantized, &skips, error));
        if (skips.count == tried_count) continue;
        tried_count = skips.count;
        HX_TRY(
            hx_join_strings(comparison->arena, r->request.options.skip_nodes, skips, &next.options.skip_nodes, error));
        HX_TRY(try_on_npu(r, comparison, remote, true, &next, error));
        if (!next.is_enough && next.expected_db <= best_db) continue;
        *fix = next;
        best_db = next.expected_db;
    }
    return HX_OK;
}

static bool has_clipping(const hx_comparison *comparison) {
    for (size_t i = 0; i < comparison->rows.count; i++)
        if (comparison->rows.items[i]->verdict && strcmp(comparison->rows.items[i]->verdict, "clipping") == 0)
            return true;
    return false;
}

/* The same pins, with w16a16 in place of fp16. `out` has none if there is no pin to fp16. */
static hx_status replace_half(hx_arena *arena, hx_strings pins, hx_strings *out, hx_error *error) {
    const char **texts = HX_NEW(arena, const char *, pins.count);
    if (!texts) return hx_fail_memory(error);
    *out = (hx_strings){texts};
    for (size_t i = 0; i < pins.count; i++) {
        const char *pin = pins.items[i], *equals = strrchr(pin, '=');
        bool is_half = strcmp(equals, "=fp16") == 0;
        texts[i] = is_half ? hx_arena_printf(arena, "%.*s=w16a16", (int)(equals - pin), pin) : pin;
        if (!texts[i]) return hx_fail_memory(error);
        if (is_half) out->count = pins.count;
    }
    return HX_OK;
}

/* The search scored the fix on the CPU, which only predicts the NPU. So it is run there too. If pins to fp16 fall short
 * there, the same layers are tried at w16a16. */
static hx_status confirm_on_npu(const hx_recompile *r, const hx_comparison *comparison, const hx_remote *remote,
                                hx_strings raised, hx_fix *fix, hx_error *error) {
    hx_strings wide;
    HX_TRY(replace_half(comparison->arena, raised, &wide, error));
    double predicted_db = fix->expected_db;
    HX_TRY(try_on_npu(r, comparison, remote, true, fix, error));
    if (!fix->is_enough && wide.count) {
        hx_fix other = *fix;
        HX_TRY(hx_join_strings(comparison->arena, hx_pins_for(&r->request, fix->options.precision), wide,
                               &other.options.pins, error));
        HX_TRY(try_on_npu(r, comparison, remote, true, &other, error));
        if (other.expected_db > fix->expected_db) *fix = other;
    }
    /* Without calibration data, this trial was scored on the samples that it was calibrated on. */
    if (!r->has_calibration) fix->expected_db = fmin(fix->expected_db, predicted_db);
    return HX_OK;
}

/* A trial differs from the program by its calibration and its back end. So the fix is expected to gain what it gained
 * in the trial, and to score no more than it did there. It was chosen on these samples, so others will gain a little
 * less: one standard error is taken off. */
static hx_status take_choice(const hx_recompile *r, const hx_comparison *comparison, const hx_remote *remote,
                             const hx_precision_choice *choice, hx_fix *fix, hx_error *error) {
    double program_db = comparison->scores[fix->output].db, unfixed_db = choice->first.start.by_output_db[fix->output];
    if (!r->has_calibration && unfixed_db > program_db + RECALIBRATION_DB) {
        fix->recalibrated_db = unfixed_db;
        if (has_clipping(comparison)) return HX_OK;
    }
    fix->is_spread = choice->first.is_spread;
    fix->uniform = choice->uniform;
    fix->before = choice->first.start_cost;
    fix->after = choice->chosen.cost;
    fix->options.precision = choice->precision;
    fix->options.pins = hx_pins_for(&r->request, choice->precision);
    if (choice->chosen.takes_half) {
        fix->options.pins = (hx_strings){0};
        HX_TRY(try_on_npu(r, comparison, remote, true, fix, error));
    } else {
        double fixed_db = choice->chosen.found.by_output_db[fix->output];
        fix->was_calibrated = true;
        fix->expected_db = fmin(fixed_db, program_db + fixed_db - unfixed_db) - choice->chosen.found.spread_db;
        fix->is_enough = choice->chosen.is_enough;
        HX_TRY(hx_join_strings(comparison->arena, fix->options.pins, choice->chosen.pins, &fix->options.pins, error));
        if (choice->has_npu) HX_TRY(confirm_on_npu(r, comparison, remote, choice->chosen.pins, fix, error));
    }
    fix->is_found = fix->is_enough || fix->expected_db > program_db + MARGIN_DB;
    return HX_OK;
}

static hx_status raise_precision(const hx_recompile *r, hx_ranking *ranking, const hx_remote *remote, bool raises,
                                 hx_fix *fix, hx_error *error) {
    const hx_comparison *comparison = ranking->comparison;
    hx_precision_request request = r->request;
    request.goal = (hx_search_goal){.mends = true,
                                    .least_gain_db = hx_shortfall_db(&comparison->scores[fix->output]) + MARGIN_DB,
                                    .start_slack_db = NAN,
                                    .only_measures = !raises};
    hx_precision_choice choice;
    HX_TRY(hx_choose_precision(comparison->arena, &request, &choice, error));
    if (choice.was_quantized)
        return hx_fail(error, HX_UNSUPPORTED, "the model came quantized, and keeps its own precisions");
    if (ranking->is_rewritten && choice.first.costs.count)
        HX_TRY(hx_rank_by_recompile(ranking, &choice.first.costs, error));
    return raises ? take_choice(r, comparison, remote, &choice, fix, error) : HX_OK;
}

hx_status hx_find_fix(const hx_recompile *r, hx_ranking *ranking, const hx_remote *remote, hx_fix *out,
                      hx_error *error) {
    const hx_comparison *comparison = ranking->comparison;
    const hx_graph *program = comparison->module->methods.items[comparison->method].graph;
    *out = (hx_fix){.options = r->request.options, .output = hx_worst_output(comparison), .recalibrated_db = NAN};
    bool misses = comparison->scores[out->output].shortfall, is_quantized = hx_graph_is_quantized(program);
    bool blames_rounding = is_quantized && ranking->total.backend <= hx_total_cost(&ranking->total) / 2;
    if (is_quantized && !comparison->transformed && (ranking->is_rewritten || (misses && blames_rounding)))
        HX_TRY(raise_precision(r, ranking, remote, misses && blames_rounding, out, error));
    if (!misses || blames_rounding || !hx_has_partition(program)) return HX_OK;
    return move_to_cpu(r, ranking, remote, is_quantized, out, error);
}
