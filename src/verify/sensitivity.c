#include "verify/sensitivity.h"

#include <math.h>

#include "verify/judge.h"
#include "verify/random.h"
#include "verify/sensitivity_graphs.h"

/* The measure takes as many backward passes as this many multiply-accumulates of the model allow, within these limits.
 * They are spread over the calls. */
#define PASS_MACS 4e10
#define FEWEST_PASSES 3
#define MOST_PASSES 64
/* Errors in different channels count as independent, unless their sum exceeds that by this many standard deviations. */
#define COHERENCE_DEVIATIONS 3

/* What scales a seed: the noise that its floor allows in each piece of the tensor. See judge.h for pieces. */
typedef struct target {
    double floor_db;
    const uint16_t *piece_of; /* NULL if there is one piece */
    double *signals;          /* by piece: the mean energy in a call */
} target;

/* Two estimates of one cost. Squaring the sum over all channels is right on average, but noisy. Summing the squares of
 * the channels is steady, but misses errors that push all channels one way, as clipping does. */
typedef struct estimate {
    double whole, by_channel;
} estimate;

typedef struct point_sums {
    estimate weights, activations;
    double unit_cost;
} point_sums;

typedef struct measure {
    const hx_sensitivity_options *options;
    hx_arena arena;
    hx_judge judge;
    hx_sensitivity_graphs graphs;
    HX_LIST(target) targets; /* one for each seed */
    hx_sample_set samples;   /* the calls that are used */
    size_t passes_per_call;
    hx_evaluator exposed, steered;
    point_sums *sums;
    uint64_t random;
} measure;

static size_t scored_calls(const measure *m) { return m->samples.count - m->samples.warm_up_count; }

/* Calls are picked evenly, unless state ties each to the one before. */
static hx_status choose_calls(measure *m, hx_error *error) {
    const hx_sample_set *all = m->options->samples;
    double affordable = PASS_MACS / fmax(hx_graph_macs(m->options->reference), 1);
    size_t passes = (size_t)fmin(fmax(affordable, FEWEST_PASSES), MOST_PASSES);
    m->samples = *all;
    m->samples.count = HX_MIN(all->count, all->warm_up_count + passes);
    m->passes_per_call = passes / scored_calls(m);
    if (hx_carries_state(m->options->reference)) return HX_OK;
    size_t *picks = HX_NEW(&m->arena, size_t, m->samples.count);
    if (!picks) return hx_fail_memory(error);
    for (size_t i = 0; i < m->samples.count; i++) {
        size_t call = i * all->count / m->samples.count;
        picks[i] = all->picks ? all->picks[call] : call;
    }
    m->samples.picks = picks;
    return HX_OK;
}

static hx_status add_target(measure *m, const hx_judged *tensor, double floor_db, hx_error *error) {
    const hx_value *value = tensor->value;
    if (isnan(floor_db) || !value->producer || !hx_has_float_dtype(value) || !hx_count(value)) return HX_OK;
    target entry = {floor_db, tensor->piece_of, HX_NEW(&m->arena, double, HX_MAX(tensor->piece_count, 1))};
    bool added = entry.signals && HX_PUSH(&m->arena, &m->targets, entry) &&
                 HX_PUSH(&m->arena, &m->graphs.seeds, (hx_seed){value});
    return added ? HX_OK : hx_fail_memory(error);
}

/* The targets are what the judge scores. The operands of a node with no gradient are targets too, as if the node kept
 * their SQNR. */
static hx_status choose_targets(measure *m, hx_error *error) {
    const hx_graph *reference = m->options->reference;
    HX_TRY(hx_judge_init(&m->judge, reference, error));
    double highest_floor_db = NAN;
    for (size_t i = 0; i < m->judge.tensors.count; i++) {
        const hx_judged *tensor = &m->judge.tensors.items[i];
        double floor_db = m->options->floors_db[tensor->output];
        highest_floor_db = fmax(highest_floor_db, floor_db);
        if (tensor->before_selection || isnan(hx_judge_selection_db(&m->judge, i)))
            HX_TRY(add_target(m, tensor, floor_db, error));
    }
    HX_TRY(hx_find_cuts(&m->graphs, error));
    for (size_t n = 0; n < reference->node_count; n++)
        for (int i = 0; m->graphs.is_cut[n] && i < reference->nodes[n]->input_count; i++)
            HX_TRY(add_target(m, &(hx_judged){reference->nodes[n]->in[i]}, highest_floor_db, error));
    return HX_OK;
}

static hx_status add_signal(void *user, const hx_value *value, const void *data, hx_error *error) {
    (void)error;
    measure *m = user;
    for (size_t t = 0; t < m->targets.count; t++) {
        const target *entry = &m->targets.items[t];
        for (size_t i = 0; m->graphs.seeds.items[t].value == value && i < (size_t)hx_count(value); i++) {
            double x = hx_element_real(&value->type, data, i);
            if (isfinite(x))
                entry->signals[entry->piece_of ? entry->piece_of[i] : 0] += x * x / (double)m->samples.count;
        }
    }
    return HX_OK;
}

static hx_status measure_signals(measure *m, hx_error *error) {
    const hx_graph *reference = m->options->reference;
    bool *observed = HX_NEW(&m->arena, bool, reference->value_count);
    if (!observed) return hx_fail_memory(error);
    for (size_t t = 0; t < m->targets.count; t++) observed[m->graphs.seeds.items[t].value->id] = true;
    hx_evaluator evaluator;
    hx_status status =
        hx_evaluator_init(&evaluator, reference, &(hx_cpu_options){.observed = observed}, m->options->threads, error);
    for (size_t call = 0; status == HX_OK && call < m->samples.count; call++) {
        status = hx_load_sample(&m->samples, call, &evaluator, error);
        if (status == HX_OK) status = hx_evaluator_run(&evaluator, add_signal, m, error);
    }
    hx_evaluator_free(&evaluator);
    return status;
}

static void draw_seeds(measure *m) {
    for (size_t t = 0; t < m->targets.count; t++) {
        const target *entry = &m->targets.items[t];
        const hx_seed *seed = &m->graphs.seeds.items[t];
        float *signs = m->steered.inputs[seed->input];
        double ratio = pow(10, entry->floor_db / 10);
        for (int64_t i = 0; i < hx_count(seed->value); i++) {
            double signal = entry->signals[entry->piece_of ? entry->piece_of[i] : 0];
            signs[i] = signal > 0 ? (float)sqrt(ratio / signal) * (hx_random_bits(&m->random) >> 31 ? 1.0f : -1.0f) : 0;
        }
    }
}

static void add_channels(const measure *m, size_t output, estimate *sums) {
    if (output == HX_NO_PORT) return;
    const float *channels = m->steered.outputs[output];
    double whole = 0;
    for (int64_t c = 0; c < hx_count(m->graphs.steered->outputs[output]); c++) {
        if (!isfinite(channels[c])) continue;
        whole += channels[c];
        sums->by_channel += (double)channels[c] * channels[c];
    }
    sums->whole += whole * whole;
}

static hx_status run_backward_pass(measure *m, hx_error *error) {
    draw_seeds(m);
    HX_TRY(hx_evaluator_run(&m->steered, NULL, NULL, error));
    for (size_t i = 0; i < m->graphs.points.count; i++) {
        const hx_point *point = &m->graphs.points.items[i];
        add_channels(m, point->weights_output, &m->sums[i].weights);
        add_channels(m, point->activations_output, &m->sums[i].activations);
        float unit_cost =
            point->unit_cost_output == HX_NO_PORT ? 0 : *(float *)m->steered.outputs[point->unit_cost_output];
        if (isfinite(unit_cost)) m->sums[i].unit_cost += unit_cost;
    }
    return HX_OK;
}

static hx_status run_calls(measure *m, hx_error *error) {
    HX_TRY(hx_evaluator_init(&m->exposed, m->graphs.exposed, NULL, m->options->threads, error));
    HX_TRY(hx_evaluator_init(&m->steered, m->graphs.steered, NULL, m->options->threads, error));
    for (const hx_point *p = m->graphs.points.items; p < m->graphs.points.items + m->graphs.points.count; p++) {
        if (p->value_input != HX_NO_PORT) m->steered.inputs[p->value_input] = m->exposed.outputs[p->value_output];
        if (p->rounding_input != HX_NO_PORT)
            m->steered.inputs[p->rounding_input] = m->exposed.outputs[p->rounding_output];
    }
    for (size_t call = 0; call < m->samples.count; call++) {
        HX_TRY(hx_progress(m->arena.host, "measuring each layer's cost", call, m->samples.count, error));
        HX_TRY(hx_load_sample(&m->samples, call, &m->exposed, error));
        HX_TRY(hx_load_sample(&m->samples, call, &m->steered, error));
        HX_TRY(hx_evaluator_run(&m->exposed, NULL, NULL, error));
        if (call < m->samples.warm_up_count) HX_TRY(hx_evaluator_run(&m->steered, NULL, NULL, error));
        for (size_t pass = 0; call >= m->samples.warm_up_count && pass < m->passes_per_call; pass++)
            HX_TRY(run_backward_pass(m, error));
    }
    return HX_OK;
}

static double best_estimate(estimate sums, double passes) {
    bool is_coherent = sums.whole > sums.by_channel * (1 + COHERENCE_DEVIATIONS * sqrt(2 / passes));
    return (is_coherent ? sums.whole : sums.by_channel) / passes;
}

static hx_status measure_costs(measure *m, hx_arena *arena, hx_tensor_costs *out, hx_error *error) {
    HX_TRY(choose_calls(m, error));
    /* Running a call twice would update its state twice. */
    if (hx_carries_state(m->options->reference)) m->passes_per_call = 1;
    HX_TRY(choose_targets(m, error));
    if (!m->targets.count) return HX_OK;
    HX_TRY(measure_signals(m, error));
    HX_TRY(hx_build_sensitivity_graphs(&m->graphs, m->options->subject, error));
    m->sums = HX_NEW(&m->arena, point_sums, m->graphs.points.count);
    if (!m->sums) return hx_fail_memory(error);
    if (m->graphs.steered->output_count) HX_TRY(run_calls(m, error));

    double passes = (double)(scored_calls(m) * m->passes_per_call);
    for (size_t i = 0; i < m->graphs.points.count; i++) {
        const hx_point *point = &m->graphs.points.items[i];
        hx_tensor_cost cost = {hx_node_source(point->layer ? point->layer : point->in_subject.value->producer),
                               point->in_reference.origin, best_estimate(m->sums[i].weights, passes),
                               best_estimate(m->sums[i].activations, passes), m->sums[i].unit_cost / passes};
        if (!HX_PUSH(arena, out, cost)) return hx_fail_memory(error);
    }
    return HX_OK;
}

hx_status hx_measure_sensitivity(hx_arena *arena, const hx_sensitivity_options *options, hx_tensor_costs *out,
                                 hx_error *error) {
    *out = (hx_tensor_costs){0};
    measure m = {options, {.host = arena->host}};
    m.graphs = (hx_sensitivity_graphs){&m.arena, options->reference, options->wants_unit_costs};
    hx_status status = measure_costs(&m, arena, out, error);
    hx_evaluator_free(&m.exposed);
    hx_evaluator_free(&m.steered);
    hx_sensitivity_graphs_free(&m.graphs);
    hx_judge_free(&m.judge);
    hx_arena_free(&m.arena);
    return status;
}
