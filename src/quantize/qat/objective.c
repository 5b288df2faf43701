#include "quantize/qat/objective.h"

#include <string.h>

#include "train/batch.h"

#define MOST_HINTS 8
/* The hints together weigh this much over the square root of the number of elements in the outputs. The fewer those
 * are, the noisier is their gradient. */
#define HINT_WEIGHT 200.0
/* A call whose error is over this many times the usual one has its gradient scaled down, as in a Huber loss. */
#define LARGEST_PLAIN_ERROR 4.0

/* `output` counts the graph's own outputs first, until hx_objective_init knows how many extra ones there are. */
static bool add_goal(hx_objective *o, const hx_graph *graph, const hx_value *value, hx_goal goal) {
    if (goal.output >= graph->output_count) {
        goal.output = graph->output_count + o->extra.count;
        if (!HX_PUSH(&o->arena, &o->extra, graph->values[value->id])) return false;
    }
    goal.type = value->type;
    goal.piece_count = HX_MAX(goal.piece_count, 1);
    goal.weights = HX_NEW(&o->arena, double, goal.piece_count);
    goal.sums = HX_NEW(&o->arena, hx_sqnr, goal.piece_count);
    goal.floats = HX_NEW(&o->arena, float, value->type.dtype == HX_F32 ? 0 : (size_t)hx_count(value));
    return goal.weights && goal.sums && goal.floats && HX_PUSH(&o->arena, &o->goals, goal);
}

/* An output that comes from a top-k or an argmax is trained by the scores that go into that op. */
static bool add_output_goals(hx_objective *o, const hx_graph *graph, const bool *is_logits) {
    for (size_t i = 0; i < o->judge.tensors.count; i++) {
        const hx_judged *tensor = &o->judge.tensors.items[i];
        bool is_output = i < graph->output_count;
        if (!hx_has_float_dtype(tensor->value) || hx_count(tensor->value) == 0) continue;
        if (is_output && !isnan(hx_judge_selection_db(&o->judge, i))) continue;
        hx_goal goal = {HX_GOAL_NUMBERS, i, .piece_count = tensor->piece_count, .piece_of = tensor->piece_of};
        if (is_output && is_logits[i]) goal = (hx_goal){HX_GOAL_PROBABILITIES, i};
        if (!add_goal(o, graph, tensor->value, goal)) return false;
    }
    return true;
}

/* The results of some norms, spread evenly over the graph. */
static bool add_hints(hx_objective *o, const hx_graph *graph) {
    size_t count = 0, seen = 0;
    for (size_t i = 0; i < graph->node_count; i++) count += hx_op_is_norm(graph->nodes[i]->op);
    for (size_t i = 0; i < graph->node_count; i++) {
        const hx_node *node = graph->nodes[i];
        if (!hx_op_is_norm(node->op)) continue;
        seen++;
        if (seen * MOST_HINTS / count == (seen - 1) * MOST_HINTS / count) continue;
        if (!add_goal(o, graph, node->out[0], (hx_goal){HX_GOAL_NUMBERS, SIZE_MAX, .is_hint = true})) return false;
    }
    return true;
}

hx_status hx_objective_init(hx_objective *o, const hx_graph *graph, const hx_qat_options *options, hx_error *error) {
    *o = (hx_objective){.arena.host = hx_graph_host(graph), .loss = options->loss};
    HX_TRY(hx_judge_init(&o->judge, graph, error));
    hx_goal labelled = {o->loss == HX_LOSS_CROSS_ENTROPY ? HX_GOAL_LABELS : HX_GOAL_NUMBERS};
    if (!(o->loss ? add_goal(o, graph, graph->outputs[0], labelled) : add_output_goals(o, graph, options->is_logits)))
        return hx_fail_memory(error);
    if (!o->goals.count) return hx_fail(error, HX_UNSUPPORTED, "no output of the model comes from floats");
    if (!o->loss && !add_hints(o, graph)) return hx_fail_memory(error);
    for (hx_goal *goal = o->goals.items; goal < o->goals.items + o->goals.count; goal++)
        goal->output = (goal->output + o->extra.count) % (graph->output_count + o->extra.count);
    return HX_OK;
}

void hx_objective_free(hx_objective *objective) {
    hx_judge_free(&objective->judge);
    hx_arena_free(&objective->arena);
}

/* An element that is not finite in the float model, such as a masked score, has nothing to match. */
static void meet_numbers(hx_goal *goal, const float *actual, float *gradient) {
    const float *expected = goal->expected;
    size_t count = (size_t)hx_shape_count(&goal->type.shape);
    double loss = 0, usual = 0;
    for (size_t i = 0; i < count; i++) {
        size_t piece = goal->piece_of ? goal->piece_of[i] : 0;
        double wanted = isfinite(expected[i]) ? expected[i] : 0, miss = isfinite(expected[i]) ? actual[i] - wanted : 0;
        goal->sums[piece].signal += wanted * wanted;
        goal->sums[piece].noise += miss * miss;
        loss += miss * miss * goal->weights[piece];
        if (gradient) gradient[i] = (float)(2 * miss * goal->weights[piece]);
    }
    for (size_t piece = 0; piece < goal->piece_count; piece++) usual += goal->weights[piece] > 0;
    float factor = (float)sqrt(LARGEST_PLAIN_ERROR * usual / loss);
    for (size_t i = 0; gradient && factor < 1 && i < count; i++) gradient[i] *= factor;
}

/* One row of logits, `stride` apart. */
typedef struct logits {
    const float *data;
    int64_t stride, best;
    double log_sum; /* of their exponentials */
} logits;

static logits logits_at(const float *data, int64_t count, int64_t stride) {
    logits row = {data, stride};
    for (int64_t k = 1; k < count; k++)
        if (data[k * stride] > data[row.best * stride]) row.best = k;
    double sum = 0;
    for (int64_t k = 0; k < count; k++) sum += expf(data[k * stride] - data[row.best * stride]);
    row.log_sum = log(sum) + data[row.best * stride];
    return row;
}

static float log_probability(const logits *row, int64_t k) {
    return (float)(row->data[k * row->stride] - row->log_sum);
}

static hx_status meet_labels(hx_goal *goal, const float *actual, float *gradient, hx_error *error) {
    const hx_shape *shape = &goal->type.shape;
    const int64_t *labels = goal->expected, classes = shape->dims[1], inner = hx_shape_span(shape, 2, shape->rank);
    if (gradient) memset(gradient, 0, (size_t)hx_shape_count(shape) * sizeof *gradient);
    for (int64_t i = 0; i < shape->dims[0] * inner; i++) {
        if (labels[i] == HX_IGNORED_LABEL) continue;
        HX_TRY(hx_check_label(labels[i], classes, error));
        int64_t first = i / inner * classes * inner + i % inner;
        logits row = logits_at(actual + first, classes, inner);
        goal->sums->signal++;
        goal->sums->noise -= log_probability(&row, labels[i]);
        goal->right += row.best == labels[i];
        for (int64_t k = 0; gradient && k < classes; k++)
            gradient[first + k * inner] =
                (expf(log_probability(&row, k)) - (float)(k == labels[i])) * (float)goal->weights[0];
    }
    return HX_OK;
}

static void meet_probabilities(hx_goal *goal, const float *actual, float *gradient) {
    int64_t count = hx_shape_count(&goal->type.shape), classes = goal->type.shape.dims[goal->type.shape.rank - 1];
    for (int64_t first = 0; first < count; first += classes) {
        logits row = logits_at(actual + first, classes, 1);
        logits wanted = logits_at((const float *)goal->expected + first, classes, 1);
        goal->sums->signal++;
        for (int64_t k = 0; k < classes; k++) {
            float own = log_probability(&row, k), other = log_probability(&wanted, k), probability = expf(other);
            if (probability > 0) goal->sums->noise += probability * (other - own);
            if (gradient) gradient[first + k] = (expf(own) - probability) * (float)goal->weights[0];
        }
    }
}

hx_status hx_meet_goal(hx_goal *goal, const float *actual, float *gradient, hx_error *error) {
    if (goal->kind == HX_GOAL_LABELS) return meet_labels(goal, actual, gradient, error);
    (goal->kind == HX_GOAL_NUMBERS ? meet_numbers : meet_probabilities)(goal, actual, gradient);
    return HX_OK;
}

void hx_clear_goals(hx_objective *objective) {
    for (hx_goal *goal = objective->goals.items; goal < objective->goals.items + objective->goals.count; goal++) {
        memset(goal->sums, 0, goal->piece_count * sizeof *goal->sums);
        goal->right = 0;
    }
}

void hx_weigh_goals(hx_objective *objective, size_t calls) {
    hx_goal *goals = objective->goals.items, *end = goals + objective->goals.count;
    double hints = 0, elements = 0;
    for (const hx_goal *goal = goals; goal < end; goal++) {
        hints += goal->is_hint;
        elements += goal->is_hint ? 0 : (double)hx_shape_count(&goal->type.shape);
    }
    for (hx_goal *goal = goals; goal < end; goal++)
        for (size_t piece = 0; piece < goal->piece_count; piece++) {
            double noise = goal->sums[piece].noise / (double)calls;
            goal->weights[piece] = noise > 0 ? (goal->is_hint ? HINT_WEIGHT / sqrt(elements) / hints : 1) / noise : 0;
        }
}

double hx_goal_error(const hx_goal *goal) {
    hx_sqnr whole = {0};
    double worst = 0;
    for (const hx_sqnr *piece = goal->sums; piece < goal->sums + goal->piece_count; piece++) {
        whole = (hx_sqnr){whole.signal + piece->signal, whole.noise + piece->noise};
        if (piece->signal > 0) worst = fmax(worst, piece->noise / piece->signal);
    }
    return !isfinite(whole.noise) ? INFINITY : whole.signal > 0 ? fmax(worst, whole.noise / whole.signal) : whole.noise;
}

hx_qat_score hx_objective_score(const hx_objective *objective, size_t calls) {
    hx_qat_score score = {NAN, NAN, NAN, NAN};
    for (const hx_goal *goal = objective->goals.items; goal < objective->goals.items + objective->goals.count; goal++) {
        if (goal->is_hint) continue;
        if (goal->kind == HX_GOAL_LABELS) {
            score.loss = hx_goal_error(goal);
            score.accuracy = goal->right / goal->sums->signal;
        } else if (goal->kind == HX_GOAL_PROBABILITIES) {
            score.kl_divergence = fmax(score.kl_divergence, hx_goal_error(goal));
        } else if (objective->loss) {
            score.loss = goal->sums->noise / (double)calls / (double)hx_shape_count(&goal->type.shape);
        } else {
            score.sqnr_db = fmin(score.sqnr_db, hx_sqnr_db(&(hx_sqnr){1, hx_goal_error(goal)}));
        }
    }
    return score;
}
