/* The graph is split into layers. Each layer is quantized alone, with all other nodes in float, to measure the noise
 * that it adds. Raising one layer's precision is a step, which removes some noise at some cost. Steps are sorted by
 * noise removed per unit of cost, and a binary search on whole-graph measurements finds how many to take.
 *
 * For an NPU, costs are simulated cycles. For the CPU, they are a count of operations. */
#include "quantize/search.h"

#include <stdlib.h>
#include <string.h>

/* The cost of writing one element, in multiply-accumulates. It is a guess, used to rank layers that have no
 * products. */
#define MACS_PER_ELEMENT 32
/* Each layer's noise is measured on as many samples as this many multiply-accumulates allow, up to 16. */
#define PROBE_MACS 2e10
/* A step costs at least this share of its layer, for the conversions that a change of precision needs. */
#define LEAST_STEP_COST 0.05
#define NO_LAYER SIZE_MAX

typedef struct step {
    size_t layer;
    hx_precision precision;
    double gain_for_cost;
} step;

/* The precisions that a layer can have. */
typedef enum level { NARROW, WIDE, FLOAT, LEVEL_COUNT } level;
static const hx_precision LEVELS[] = {HX_PRECISION_W8A8, HX_PRECISION_W8A16, HX_PRECISION_FP16};

typedef struct search {
    hx_plan_scorer *scorer;
    const hx_quantizer *q;
    size_t *layer_of; /* by node id; NO_LAYER if the search may not change the node's precision */
    size_t layer_count;
    double (*costs)[LEVEL_COUNT]; /* of each layer */
    hx_table layers_by_name;      /* maps a PyTorch node's name to its entry in `layer_of` */
    bool is_simulated;            /* the costs are cycles */
    hx_precision *precisions;     /* each layer's precision in the plan being tried */
    hx_precision *plan;
    step *steps;
    size_t step_count;
} search;

static double node_cost(const hx_node *node) {
    if (node->op == HX_OP_RESHAPE || node->op == HX_OP_OPAQUE || !hx_is_float32(node->out[0])) return 0;
    return hx_node_macs(node) + MACS_PER_ELEMENT * (double)hx_count(node->out[0]);
}

/* The cost of a multiply-accumulate: bytes per activation times bytes per weight. Float counts as float16. */
static double cost_factor(hx_precision precision) {
    int bits = precision == HX_PRECISION_W16A16 ? 0 : hx_activation_bits(precision);
    return bits ? bits * hx_weight_bits(precision) / 64.0 : 4;
}

double hx_relative_cost(const hx_quantizer *q, const hx_precision *plan) {
    double cost = 0, least = 0;
    for (size_t i = 0; i < q->graph->node_count; i++) {
        const hx_node *node = q->graph->nodes[i];
        if (q->nodes[i].float_reason) continue;
        bool has_no_weight = plan[i] == HX_PRECISION_W4A16 && !hx_is_weighted(node);
        cost += node_cost(node) * cost_factor(has_no_weight ? HX_PRECISION_W8A16 : plan[i]);
        least += node_cost(node);
    }
    return least > 0 ? cost / least : 1;
}

static hx_status simulate_plan(const hx_quantizer *q, const hx_precision *plan, hx_table *by_source, double *out_cycles,
                               hx_error *error) {
    const hx_cycle_meter *meter = &q->options.meter;
    *out_cycles = 0;
    if (!meter->measure) return HX_OK;
    hx_graph *encoded = NULL;
    HX_TRY(hx_encode_graph(q, plan, (hx_value_list){0}, &encoded, error));
    hx_status status = meter->measure(meter->user, encoded, by_source, out_cycles, error);
    hx_graph_destroy(encoded);
    return status;
}

hx_status hx_plan_cycles(const hx_quantizer *q, const hx_precision *plan, double *out_cycles, hx_error *error) {
    return simulate_plan(q, plan, NULL, out_cycles, error);
}

/* A cheap node, such as an activation function, belongs to the layer of its most recently computed operand. This
 * returns that layer, or NO_LAYER if the node starts a new one, as products, norms and residual sums do. */
static size_t continued_layer(const search *s, const hx_node *node) {
    if (hx_node_macs(node) > 0 || hx_op_is_norm(node->op)) return NO_LAYER;
    const hx_node *latest = NULL;
    int computed = 0;
    for (int i = 0; i < node->input_count; i++) {
        const hx_node *producer = node->in[i]->producer;
        if (!producer || !hx_is_float32(node->in[i])) continue;
        computed++;
        if (!latest || producer->id > latest->id) latest = producer;
    }
    bool is_residual = node->op == HX_OP_ADD && computed == 2 && hx_count(node->in[0]) == hx_count(node->in[1]);
    return latest && !is_residual ? s->layer_of[latest->id] : NO_LAYER;
}

static bool cut_into_layers(search *s) {
    for (size_t i = 0; i < s->q->graph->node_count; i++) {
        const hx_node *node = s->q->graph->nodes[i];
        const char *name = hx_node_source(node)->name;
        s->layer_of[i] = NO_LAYER;
        if (s->q->nodes[i].is_pinned || s->q->nodes[i].float_reason || !*name || !hx_touches_floats(node)) continue;
        const size_t *known = hx_table_get_text(&s->layers_by_name, name);
        s->layer_of[i] = known ? *known : continued_layer(s, node);
        if (s->layer_of[i] == NO_LAYER) s->layer_of[i] = s->layer_count++;
        for (level l = 0; l < LEVEL_COUNT; l++) s->costs[s->layer_of[i]][l] += node_cost(node) * cost_factor(LEVELS[l]);
        if (!known && !hx_table_put_text(&s->layers_by_name, name, &s->layer_of[i])) return false;
    }
    return true;
}

static void set_all(search *s, hx_precision precision) {
    for (size_t layer = 0; layer < s->layer_count; layer++) s->precisions[layer] = precision;
}

/* Fills the plan from the layers' precisions. Nodes in no layer keep their own, or are in float if `alone` is set. */
static const hx_precision *current_plan(search *s, bool alone) {
    for (size_t i = 0; i < s->q->graph->node_count; i++) {
        hx_precision settled = alone ? HX_PRECISION_FP16 : s->q->plan[i];
        s->plan[i] = s->layer_of[i] == NO_LAYER ? settled : s->precisions[s->layer_of[i]];
    }
    return s->plan;
}

static hx_status is_enough(search *s, bool *out_enough, hx_error *error) {
    double noise = 0;
    HX_TRY(hx_score_plan(s->scorer, current_plan(s, false), SIZE_MAX, &noise, error));
    *out_enough = noise <= 1;
    return HX_OK;
}

static hx_status noise_alone(search *s, size_t layer, hx_precision precision, double *out_noise, hx_error *error) {
    set_all(s, HX_PRECISION_FP16);
    s->precisions[layer] = precision;
    size_t calls = (size_t)fmin(ceil(PROBE_MACS / fmax(hx_graph_macs(s->q->graph), 1)), 16);
    return hx_score_plan(s->scorer, current_plan(s, true), calls, out_noise, error);
}

static int compare_steps(const void *left, const void *right) {
    const step *a = left, *b = right;
    if (a->gain_for_cost != b->gain_for_cost) return a->gain_for_cost > b->gain_for_cost ? -1 : 1;
    if (a->layer != b->layer) return a->layer < b->layer ? -1 : 1;
    return a->precision == HX_PRECISION_W8A16 ? -1 : 1;
}

/* Replaces the layers' costs by their simulated cycles, if the simulator gives them at every precision. */
static hx_status simulate_layers(search *s, hx_error *error) {
    hx_table cycles[LEVEL_COUNT];
    for (level l = 0; l < LEVEL_COUNT; l++) {
        double total;
        cycles[l] = (hx_table){.arena = &s->scorer->arena};
        set_all(s, LEVELS[l]);
        HX_TRY(simulate_plan(s->q, current_plan(s, false), &cycles[l], &total, error));
        if (total == 0) return HX_OK;
    }
    s->is_simulated = true;
    memset(s->costs, 0, s->layer_count * sizeof *s->costs);
    for (size_t i = 0; i < s->q->graph->node_count; i++) {
        const char *name = hx_node_source(s->q->graph->nodes[i])->name;
        if (hx_table_get_text(&s->layers_by_name, name) != &s->layer_of[i]) continue; /* count each name once */
        for (level l = 0; l < LEVEL_COUNT; l++) {
            const double *spent = hx_table_get_text(&cycles[l], name);
            if (spent) s->costs[s->layer_of[i]][l] += *spent;
        }
    }
    return HX_OK;
}

static double step_cost(const double *costs, level from, level to) {
    return fmax(costs[to] - costs[from], fmax(LEAST_STEP_COST * costs[from], 1));
}

static hx_status rank_steps(search *s, bool needs_float, hx_error *error) {
    for (size_t layer = 0; layer < s->layer_count; layer++) {
        HX_TRY(hx_progress(s->q->arena.host, "measuring each layer's sensitivity", layer, s->layer_count, error));
        double at_8 = 0, at_16 = 0;
        const double *costs = s->costs[layer];
        HX_TRY(noise_alone(s, layer, HX_PRECISION_W8A8, &at_8, error));
        if (needs_float) HX_TRY(noise_alone(s, layer, HX_PRECISION_W8A16, &at_16, error));
        s->steps[s->step_count++] = (step){layer, HX_PRECISION_W8A16, (at_8 - at_16) / step_cost(costs, NARROW, WIDE)};
        double to_float = fmin(at_16 / step_cost(costs, WIDE, FLOAT), at_8 / step_cost(costs, NARROW, FLOAT));
        if (needs_float) s->steps[s->step_count++] = (step){layer, HX_PRECISION_FP16, to_float};
    }
    qsort(s->steps, s->step_count, sizeof *s->steps, compare_steps);
    return HX_OK;
}

static void take_steps(search *s, size_t count) {
    set_all(s, HX_PRECISION_W8A8);
    for (const step *next = s->steps; next < s->steps + count; next++)
        if (s->precisions[next->layer] != HX_PRECISION_FP16) s->precisions[next->layer] = next->precision;
}

/* Gives `precision` to all the layers from the first raised one to the last, unless they have a higher one. */
static void close_gaps(search *s, hx_precision precision) {
    size_t first = 0, end = s->layer_count;
    while (first < end && s->precisions[first] == HX_PRECISION_W8A8) first++;
    while (first < end && s->precisions[end - 1] == HX_PRECISION_W8A8) end--;
    for (size_t layer = first; layer < end; layer++)
        if (s->precisions[layer] != HX_PRECISION_FP16) s->precisions[layer] = precision;
}

/* Each change of precision along the graph costs a conversion, which the layers' own costs leave out. So a plan with
 * more raised layers and fewer changes may be faster. Variant 0 is the plan of `steps` steps itself. */
enum { VARIANT_COUNT = 5 };

static void take_variant(search *s, size_t steps, int variant) {
    hx_precision raised = variant % 2 ? HX_PRECISION_W8A16 : HX_PRECISION_FP16;
    take_steps(s, steps);
    if (variant > 2)
        set_all(s, raised);
    else if (variant > 0)
        close_gaps(s, raised);
}

static hx_status take_fastest_variant(search *s, size_t steps, hx_error *error) {
    int fastest = 0;
    double least = INFINITY;
    for (int variant = 0; variant < VARIANT_COUNT && s->is_simulated; variant++) {
        double cycles;
        bool enough = variant == 0;
        take_variant(s, steps, variant);
        HX_TRY(hx_plan_cycles(s->q, current_plan(s, false), &cycles, error));
        if (cycles == 0 || cycles >= least) continue;
        if (!enough) HX_TRY(is_enough(s, &enough, error));
        if (enough) fastest = variant, least = cycles;
    }
    take_variant(s, steps, fastest);
    return HX_OK;
}

static hx_status choose_precisions(search *s, hx_error *error) {
    bool enough = false;
    set_all(s, HX_PRECISION_W8A8);
    HX_TRY(is_enough(s, &enough, error));
    if (enough) return HX_OK;
    set_all(s, HX_PRECISION_W8A16);
    HX_TRY(is_enough(s, &enough, error));
    HX_TRY(simulate_layers(s, error));
    HX_TRY(rank_steps(s, !enough, error));

    size_t too_few = 0, sufficient = s->step_count;
    while (too_few + 1 < sufficient) {
        HX_TRY(hx_progress(s->q->arena.host, "choosing precisions", 0, 0, error));
        size_t middle = (too_few + sufficient) / 2;
        take_steps(s, middle);
        HX_TRY(is_enough(s, &enough, error));
        *(enough ? &sufficient : &too_few) = middle;
    }
    return take_fastest_variant(s, sufficient, error);
}

hx_status hx_search_plan(hx_plan_scorer *scorer, hx_precision *plan, hx_error *error) {
    size_t count = scorer->q->graph->node_count;
    search s = {
        .scorer = scorer,
        .q = scorer->q,
        .layer_of = HX_NEW(&scorer->arena, size_t, count),
        .costs = hx_arena_alloc(&scorer->arena, count, sizeof *s.costs),
        .layers_by_name.arena = &scorer->arena,
        .precisions = HX_NEW(&scorer->arena, hx_precision, count),
        .plan = plan,
        .steps = HX_NEW(&scorer->arena, step, 2 * count),
    };
    if (!s.layer_of || !s.costs || !s.precisions || !s.steps || !cut_into_layers(&s)) return hx_fail_memory(error);
    HX_TRY(choose_precisions(&s, error));
    current_plan(&s, false);
    return HX_OK;
}
