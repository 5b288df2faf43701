/* verify/sensitivity.h estimates the noise that each layer's weights and activations add. A step raises the layers that
 * remove one such noise, and steps are ordered by noise removed per unit of cost. Trials under cross-validation then
 * find how many steps to take. The estimates say where to try, so a few trials are enough.
 *
 * Steps are ordered by a count of operations. For an NPU, whole plans are then compared by simulated cycles. */
#include "quantize/search.h"

#include "quantize/layers.h"

/* The share of a noise that is left when activations go from 8 bits to 16, and when weights go from 4 bits to 8. */
#define LEFT_AT_16_BITS 1e-4
#define LEFT_AT_8_BITS 5e-3
/* On an NPU without fp16, a layer in float runs on the CPU, which is about this many times as slow. */
#define CPU_SLOWDOWN 30
/* The trials stop when a plan passes with less slack than this, or costs this share more than one that fails. */
#define CLOSE_DB 0.7
#define CLOSE_COST 0.02
#define MOST_TRIALS 8
/* The error is spread if over half of the layers must be raised, and no step removes more than this share of it. */
#define SPREAD_SHARE 0.25

typedef struct step {
    const hx_layer *layer;
    bool raises_readers; /* a layer with narrower activations would round the result again */
    hx_precision precision;
    double noise;
    double noise_after, cost_after; /* of the whole plan, once the steps are in order */
} step;

typedef struct search {
    hx_arena *arena;
    const hx_quantize_options *options;
    const hx_search_goal *goal;
    hx_search_result *result;
    hx_validator validator;
    hx_layers layers;
    hx_precision in_float;    /* fp16 for an NPU, else fp32 */
    hx_precision *precisions; /* by layer, in the plan being tried */
    hx_tensor_cost *noises;   /* by layer */
    bool avoids_float;        /* w16a16 is preferred, since the NPU has no fp16 or that is not accurate enough */
    HX_LIST(step) steps;
    double wanted_slack_db;
} search;

static size_t method_count(const search *s) { return s->validator.module->methods.count; }
static hx_quantizer *first_fold(search *s) { return s->validator.folds[0].calibration.methods; }

static int rank_of(hx_precision precision) {
    if (!hx_activation_bits(precision)) return 3;
    return precision == HX_PRECISION_W16A16 ? 2 : precision == HX_PRECISION_W8A16;
}

/* Gives the quantizers of the first `folds` folds the layers' precisions. */
static hx_status apply_precisions(search *s, size_t folds, hx_error *error) {
    for (hx_fold *fold = s->validator.folds; fold < s->validator.folds + folds; fold++) {
        for (hx_quantizer *q = fold->calibration.methods; q < fold->calibration.methods + method_count(s); q++) {
            bool changes_weights = false;
            for (size_t i = 0; i < q->graph->node_count; i++) {
                const hx_node *node = q->graph->nodes[i];
                const hx_layer *layer = hx_layer_of(&s->layers, hx_node_source(node));
                if (!layer || (q->options.weights_only && !q->nodes[i].weight)) continue;
                q->plan[i] = s->precisions[layer->index];
                changes_weights |= q->nodes[i].weight && hx_activation_bits(q->plan[i]) &&
                                   q->nodes[i].weight->quant->bits != hx_weight_bits(q->plan[i]);
            }
            if (changes_weights) HX_TRY(hx_round_weights(q, error));
        }
    }
    return HX_OK;
}

static hx_status try_precisions(search *s, hx_validation *out, hx_error *error) {
    HX_TRY(hx_progress(s->arena->host, "choosing precisions", 0, 0, error));
    HX_TRY(apply_precisions(s, s->validator.fold_count, error));
    HX_TRY(hx_validate(&s->validator, s->arena, out, error));
    hx_log(s->arena->host, HX_LOG_INFO, "a plan of relative cost %.2f scores %.1f dB, with a margin of %.1f dB",
           hx_relative_cost(first_fold(s)), out->sqnr_db, out->margin_db);
    return HX_OK;
}

static bool is_enough(const search *s, const hx_validation *found) { return found->slack_db >= s->wanted_slack_db; }

static hx_status measure_cost(search *s, bool simulates, hx_plan_cost *out, hx_error *error) {
    const hx_cycle_meter *meter = &s->options->meter;
    HX_TRY(apply_precisions(s, 1, error));
    *out = (hx_plan_cost){0};
    bool is_known = simulates && meter->measure;
    for (const hx_quantizer *q = first_fold(s); q < first_fold(s) + method_count(s); q++) {
        out->relative = fmax(out->relative, hx_relative_cost(q));
        if (!is_known) continue;
        hx_graph *encoded = NULL;
        double cycles = 0;
        HX_TRY(hx_encode_graph(q, q->plan, (hx_value_list){0}, &encoded, error));
        hx_status status = meter->measure(meter->user, encoded, &cycles, error);
        hx_graph_destroy(encoded);
        HX_TRY(status);
        is_known = cycles > 0;
        out->cycles = is_known ? out->cycles + cycles : 0;
    }
    return HX_OK;
}

/* Replaces the graph's origins with one for each computed value, so that every node's rounding is measured apart, even
 * where the quantizer has rewritten the model. */
static hx_status name_values(hx_graph *graph, hx_error *error) {
    hx_arena *arena = &graph->ir->arena;
    for (size_t i = 0; i < graph->value_count; i++) {
        hx_value *value = graph->values[i];
        const hx_node *node = value->producer;
        value->origins = NULL;
        if (!node || (hx_op_has(node->op, HX_MOVES) && node->op != HX_OP_CONCAT && node->op != HX_OP_GATHER)) continue;
        hx_source source = {hx_arena_printf(arena, "%zu", i), "", "", ""};
        hx_origin origin = {hx_arena_copy(arena, &source, 1, sizeof source)};
        value->origins = hx_arena_copy(arena, &origin, 1, sizeof origin);
        if (!source.name || !origin.source || !value->origins) return hx_fail_memory(error);
    }
    return HX_OK;
}

static hx_status measure_noises(search *s, const hx_fold *fold, size_t method, hx_tensor_costs *out, hx_error *error) {
    const hx_quantizer *q = &fold->calibration.methods[method];
    *out = (hx_tensor_costs){0};
    if (!fold->scorers[method].q) return HX_OK;
    HX_TRY(name_values(q->graph, error));
    hx_graph *encoded = NULL;
    HX_TRY(hx_encode_graph(q, q->plan, (hx_value_list){0}, &encoded, error));
    hx_sensitivity_options options = {q->graph, encoded, &fold->scorers[method].samples, s->validator.floors_db[method],
                                      .threads = s->options->threads};
    hx_status status = hx_measure_sensitivity(s->arena, &options, out, error);
    hx_graph_destroy(encoded);
    return status;
}

static bool add_step(search *s, const hx_layer *layer, bool raises_readers, hx_precision precision, double noise) {
    return HX_PUSH(s->arena, &s->steps, (step){layer, raises_readers, precision, noise});
}

static bool add_steps(search *s, const hx_layer *layer, double weights, double activations) {
    hx_precision fine_weights = s->avoids_float ? HX_PRECISION_W16A16 : s->in_float;
    bool added = true;
    if (hx_activation_bits(layer->start) == 8) {
        added &= add_step(s, layer, true, HX_PRECISION_W8A16, activations);
        activations *= LEFT_AT_16_BITS;
    }
    if (hx_weight_bits(layer->start) == 4) {
        added &= add_step(s, layer, false, HX_PRECISION_W8A16, weights);
        weights *= LEFT_AT_8_BITS;
    }
    if (layer->weighted_work) added &= add_step(s, layer, false, fine_weights, weights);
    bool rules_out_float = s->avoids_float && !s->options->lacks_float;
    return added && add_step(s, layer, true, rules_out_float ? HX_PRECISION_W16A16 : s->in_float, activations);
}

static double cost_at(const search *s, const hx_layer *layer, hx_precision precision) {
    return hx_layer_cost(layer, precision) * (s->avoids_float && precision == s->in_float ? CPU_SLOWDOWN : 1);
}

/* The cost that the step adds to the plan. The step is taken too, if `takes` is set. */
static double step_cost(search *s, const step *next, bool takes) {
    double cost = 0;
    for (size_t i = 0; i <= (next->raises_readers ? next->layer->readers.count : 0); i++) {
        const hx_layer *layer = i ? next->layer->readers.items[i - 1] : next->layer;
        hx_precision *now = &s->precisions[layer->index];
        if (rank_of(*now) >= rank_of(next->precision)) continue;
        cost += cost_at(s, layer, next->precision) - cost_at(s, layer, *now);
        if (takes) *now = next->precision;
    }
    return cost;
}

static void take_steps(search *s, size_t count) {
    for (size_t i = 0; i < s->layers.all.count; i++) s->precisions[i] = s->layers.all.items[i]->start;
    for (size_t i = 0; i < count; i++) step_cost(s, &s->steps.items[i], true);
}

static hx_status add_noises(search *s, const hx_fold *fold, size_t method, hx_error *error) {
    hx_tensor_costs costs;
    HX_TRY(measure_noises(s, fold, method, &costs, error));
    for (hx_tensor_cost *cost = costs.items; cost < costs.items + costs.count; cost++) {
        if (!method && fold == s->validator.folds && !HX_PUSH(s->arena, &s->result->costs, *cost))
            return hx_fail_memory(error);
        const hx_layer *layer = hx_layer_of(&s->layers, cost->source);
        if (layer) s->noises[layer->index].weights += cost->weights;
        if (layer) s->noises[layer->index].activations += cost->activations;
    }
    return HX_OK;
}

/* Which layers matter differs from call to call, so an order that is to hold for other data takes two folds. */
static hx_status measure_layers(search *s, hx_error *error) {
    s->noises = HX_NEW(s->arena, hx_tensor_cost, s->layers.all.count);
    if (!s->noises) return hx_fail_memory(error);
    size_t folds = s->goal->only_measures ? 1 : HX_MIN(s->validator.fold_count, 2);
    take_steps(s, 0);
    HX_TRY(apply_precisions(s, folds, error));
    for (size_t f = 0; f < folds; f++)
        for (size_t m = 0; m < method_count(s); m++) HX_TRY(add_noises(s, &s->validator.folds[f], m, error));
    return HX_OK;
}

/* A step gets cheaper as others raise its layers, so the best one is chosen afresh each time. */
static void order_steps(search *s) {
    step *steps = s->steps.items;
    double cost = 0;
    take_steps(s, 0);
    for (size_t i = 0; i < s->layers.all.count; i++) cost += cost_at(s, s->layers.all.items[i], s->precisions[i]);
    for (size_t taken = 0; taken < s->steps.count; taken++) {
        size_t best = taken;
        double most = -1;
        for (size_t i = taken; i < s->steps.count && most < INFINITY; i++) {
            double price = step_cost(s, &steps[i], false), worth = price > 0 ? steps[i].noise / price : INFINITY;
            if (worth > most) best = i, most = worth;
        }
        step chosen = steps[best];
        steps[best] = steps[taken];
        chosen.cost_after = cost += step_cost(s, &chosen, true);
        steps[taken] = chosen;
    }
    for (size_t i = s->steps.count; i-- > 1;) steps[i - 1].noise_after = steps[i].noise_after + steps[i].noise;
}

static double noise_after(const search *s, size_t count) {
    return count ? s->steps.items[count - 1].noise_after : s->steps.items[0].noise_after + s->steps.items[0].noise;
}

/* A number of steps that has been tried. */
typedef struct bound {
    size_t count;
    hx_validation found;
} bound;

/* Where the estimates, corrected by the trials so far, say that the plan starts to pass. 0 if that is not between the
 * bounds. */
static size_t predict_count(const search *s, const bound *low, const bound *high, bool has_high) {
    double missing_db = s->wanted_slack_db + CLOSE_DB / 2 - low->found.slack_db, real_per_estimated = 1;
    double from = noise_after(s, low->count), to = noise_after(s, high->count);
    if (has_high && to > 0 && from > to)
        real_per_estimated = (high->found.slack_db - low->found.slack_db) / (10 * log10(from / to));
    double allowed = from * pow(10, -missing_db / real_per_estimated / 10);
    for (size_t count = low->count + 1; count < high->count; count++)
        if (noise_after(s, count) <= allowed) return count;
    return 0;
}

/* Includes the steps that add no cost to the plan of `count` steps, which are part of that plan already. */
static size_t with_free_steps(const search *s, size_t count) {
    while (count && count < s->steps.count && s->steps.items[count].cost_after == s->steps.items[count - 1].cost_after)
        count++;
    return count;
}

/* The next number of steps to try, or 0 if there is none worth trying. Every third trial halves the interval, in case
 * the estimates are poor. */
static size_t next_count(const search *s, const bound *low, const bound *high, bool has_high, int trial) {
    size_t count = trial % 3 == 2 ? 0 : with_free_steps(s, predict_count(s, low, high, has_high));
    if (!count || count >= high->count) count = with_free_steps(s, (low->count + high->count) / 2);
    if (count <= low->count || count >= high->count) count = with_free_steps(s, low->count + 1);
    double low_cost = low->count ? s->steps.items[low->count - 1].cost_after : 0;
    bool is_close = s->steps.items[high->count - 1].cost_after < low_cost * (1 + CLOSE_COST) ||
                    (has_high && high->found.slack_db < s->wanted_slack_db + CLOSE_DB);
    return is_close || count >= high->count ? 0 : count;
}

/* Leaves the layers at the fewest steps that were found to be enough, or else at all the steps. */
static hx_status find_fewest_steps(search *s, hx_error *error) {
    bound low = {0, s->result->start}, high = {s->steps.count};
    bool has_high = false;
    for (int trial = 0; trial < MOST_TRIALS; trial++) {
        bound tried = {next_count(s, &low, &high, has_high, trial)};
        if (!tried.count) break;
        take_steps(s, tried.count);
        HX_TRY(try_precisions(s, &tried.found, error));
        has_high |= is_enough(s, &tried.found);
        *(is_enough(s, &tried.found) ? &high : &low) = tried;
    }
    take_steps(s, high.count);
    s->result->found = high.found;
    return has_high ? HX_OK : try_precisions(s, &s->result->found, error);
}

/* Raises to w8a16 the layers between the first raised one and the last. Returns whether that changed any. */
static bool close_gaps(search *s) {
    size_t first = 0, end = s->layers.all.count;
    while (first < end && !rank_of(s->precisions[first])) first++;
    while (first < end && !rank_of(s->precisions[end - 1])) end--;
    bool changed = false;
    for (size_t i = first; i < end; i++)
        if (s->precisions[i] == HX_PRECISION_W8A8) s->precisions[i] = HX_PRECISION_W8A16, changed = true;
    return changed;
}

static bool replace_floats(search *s) {
    bool changed = false;
    for (size_t i = 0; i < s->layers.all.count; i++)
        if (s->precisions[i] == s->in_float) s->precisions[i] = HX_PRECISION_W16A16, changed = true;
    return changed;
}

/* Each change of precision along the graph costs a conversion, which the count of operations leaves out. So on an NPU a
 * variant of the plan with fewer changes may be faster. */
static hx_status take_fastest_variant(search *s, hx_error *error) {
    static bool (*const variants[])(search *) = {close_gaps, replace_floats};
    hx_search_result *result = s->result;
    HX_TRY(measure_cost(s, true, &result->cost, error));
    for (size_t i = 0; i < HX_COUNT(variants) && result->cost.cycles > 0; i++) {
        hx_precision *before = hx_arena_copy(s->arena, s->precisions, s->layers.all.count, sizeof *before);
        if (!before) return hx_fail_memory(error);
        if (!variants[i](s)) continue;
        hx_plan_cost cost;
        hx_validation found = {.slack_db = -INFINITY};
        HX_TRY(measure_cost(s, true, &cost, error));
        if (cost.cycles > 0 && hx_is_cheaper(cost, result->cost)) HX_TRY(try_precisions(s, &found, error));
        if (is_enough(s, &found))
            result->cost = cost, result->found = found;
        else
            s->precisions = before;
    }
    return HX_OK;
}

static bool is_spread(const search *s) {
    size_t raised = 0;
    for (size_t i = 0; i < s->layers.all.count; i++) raised += s->precisions[i] != s->layers.all.items[i]->start;
    for (size_t i = 0; i < s->steps.count; i++)
        if (s->steps.items[i].noise > SPREAD_SHARE * noise_after(s, 0)) return false;
    return 2 * raised > s->layers.all.count;
}

static hx_status take_best_steps(search *s, hx_error *error) {
    s->steps.count = 0;
    for (size_t i = 0; i < s->layers.all.count; i++)
        if (!add_steps(s, s->layers.all.items[i], s->noises[i].weights, s->noises[i].activations))
            return hx_fail_memory(error);
    order_steps(s);
    return find_fewest_steps(s, error);
}

static hx_status raise_layers(search *s, hx_error *error) {
    s->avoids_float = s->options->lacks_float;
    HX_TRY(take_best_steps(s, error));
    if (!is_enough(s, &s->result->found) && s->in_float == HX_PRECISION_FP16 && !s->avoids_float) {
        s->avoids_float = true;
        HX_TRY(take_best_steps(s, error));
    }
    s->result->is_spread = is_spread(s);
    HX_TRY(take_fastest_variant(s, error));
    s->result->is_enough = is_enough(s, &s->result->found);
    return hx_write_pins(s->arena, first_fold(s), method_count(s), &s->layers, s->precisions, &s->result->pins, error);
}

static hx_status try_half(search *s, hx_error *error) {
    hx_search_result *result = s->result;
    hx_validation found;
    for (size_t i = 0; i < s->layers.all.count; i++) s->precisions[i] = HX_PRECISION_FP16;
    HX_TRY(try_precisions(s, &found, error));
    if (!is_enough(s, &found)) return HX_OK;
    result->takes_half = result->is_enough = true;
    result->found = found;
    result->cost = *s->goal->half_cost;
    result->pins = (hx_strings){0};
    return HX_OK;
}

static hx_status run_search(search *s, hx_error *error) {
    const hx_search_goal *goal = s->goal;
    hx_search_result *result = s->result;
    HX_TRY(hx_cut_into_layers(s->arena, first_fold(s), method_count(s), goal->mends, &s->layers, error));
    s->precisions = HX_NEW(s->arena, hx_precision, s->layers.all.count);
    if (!s->precisions) return hx_fail_memory(error);
    take_steps(s, 0);
    HX_TRY(measure_cost(s, !goal->only_measures, &result->start_cost, error));
    result->cost = result->start_cost;
    if (goal->to_beat && hx_is_cheaper(*goal->to_beat, result->start_cost)) return HX_OK;

    HX_TRY(hx_validator_complete(&s->validator, error));
    result->folds = s->validator.fold_count;
    HX_TRY(try_precisions(s, &result->start, error));
    double start_slack_db = isnan(goal->start_slack_db) ? result->start.slack_db : goal->start_slack_db;
    if (goal->least_gain_db > 0) s->wanted_slack_db = fmax(start_slack_db + goal->least_gain_db, 0);
    result->found = result->start;
    result->is_enough = result->start_is_enough = is_enough(s, &result->start);
    /* If fp16 is faster than the start, no mix is likely to beat it. A fix still needs to know where the error is. */
    bool tries_half_first = goal->half_cost && !goal->mends && !hx_is_cheaper(result->cost, *goal->half_cost);
    if (tries_half_first) HX_TRY(try_half(s, error));
    bool raises = !result->is_enough && !goal->only_measures && s->layers.all.count;
    if (raises || goal->only_measures) HX_TRY(measure_layers(s, error));
    if (raises) HX_TRY(raise_layers(s, error));
    bool may_pay = goal->half_cost && (!result->is_enough || !hx_is_cheaper(result->cost, *goal->half_cost));
    return may_pay && !tries_half_first ? try_half(s, error) : HX_OK;
}

/* The costs' sources are in the module, which the result outlives. */
static hx_status keep_costs(hx_arena *arena, hx_tensor_costs *costs, hx_error *error) {
    for (hx_tensor_cost *cost = costs->items; cost < costs->items + costs->count; cost++) {
        hx_source source = {hx_arena_printf(arena, "%s", cost->source->name), "", "", ""};
        cost->source = hx_arena_copy(arena, &source, 1, sizeof source);
        cost->origin = NULL;
        if (!source.name || !cost->source) return hx_fail_memory(error);
    }
    return HX_OK;
}

hx_status hx_search_precisions(hx_arena *arena, hx_module *module, hx_method_samples *samples,
                               const hx_quantize_options *options, const hx_search_goal *goal, hx_search_result *out,
                               hx_error *error) {
    *out = (hx_search_result){0};
    HX_TRY(hx_divide_samples(module, samples, options->holdout, error));
    for (size_t m = 0; m < module->methods.count; m++) samples[m].check_is_given |= options->holdout > 0;
    hx_calibration shared = {module, samples, NULL, *options};
    HX_TRY(hx_reform_in_place(&shared, error));
    options = &shared.options;
    search s = {arena, options, goal, out, .in_float = options->meter.measure ? HX_PRECISION_FP16 : HX_PRECISION_FP32};
    hx_status status = hx_validator_init(&s.validator, module, samples, options, !goal->mends, error);
    if (status == HX_OK) status = run_search(&s, error);
    if (status == HX_OK) status = keep_costs(arena, &out->costs, error);
    hx_validator_free(&s.validator);
    return status;
}
