/* The training loop. From time to time it builds the real quantized graph, scores it on the held-out calls with the
 * integer kernels, and keeps it if it is the best so far. */
#include "quantize/qat/qat.h"

#include <inttypes.h>
#include <string.h>

#include "quantize/qat/descent.h"
#include "quantize/qat/lessons.h"

#define CHECKS 8
/* By default, training ends at the first of these limits. Work is counted in multiply-accumulates, and not timed, so
 * that the same input gives the same program. */
#define MOST_WORK 2e13
#define MOST_EPOCHS 20
#define MOST_STEPS 2000
#define FEWEST_STEPS 50
#define WORK_PER_ACTIVATION 200
#define WORK_PER_WEIGHT 100
/* A step sums the gradients of calls until each weight has been used about this often, or it has MOST_STEP_CALLS. */
#define STEP_USES 128
#define MOST_STEP_CALLS 8
#define FEWEST_LABELLED_CALLS 4 /* in a step, since the rows of one call are often of one class */
/* With labels, a loss that falls by this share from one check to the next has far to go, so the rates are raised. */
#define STEEP_FALL 0.03
/* Errors this many times the best ones show that the rates are too high. Training goes back, and lowers them. */
#define SETBACK 1.4
#define BOOST_FACTOR 3.0
#define MOST_BOOST 27.0

typedef struct trainer {
    const hx_quantizer *q;
    const hx_qat_options *options;
    hx_objective objective;
    hx_graph *start, *best; /* both have the objective's extra outputs */
    hx_learning learning;
    hx_lessons lessons;
    hx_descent descent;
    double *start_errors; /* by goal */
    double best_gain, last_gain;
    double boost;         /* multiplies the learning rates */
    size_t *order, drawn; /* the training calls, shuffled, and how many have been drawn in all */
    hx_qat_findings *findings;
} trainer;

static hx_status run_held_out(trainer *t, hx_evaluator *evaluator, hx_error *error) {
    evaluator->inputs = t->lessons.buffers;
    hx_clear_goals(&t->objective);
    for (size_t call = 0; call < t->options->held_out.count; call++) {
        HX_TRY(hx_progress(t->q->arena.host, "scoring held-out calls", call, t->options->held_out.count, error));
        HX_TRY(hx_load_lesson(&t->lessons, true, call, error));
        HX_TRY(hx_evaluator_run(evaluator, NULL, NULL, error));
        for (hx_goal *goal = t->objective.goals.items; goal < t->objective.goals.items + t->objective.goals.count;
             goal++) {
            const void *actual = evaluator->outputs[goal->output];
            if (goal->type.dtype != HX_F32) {
                hx_convert(HX_F32, goal->floats, goal->type.dtype, actual, (size_t)hx_shape_count(&goal->type.shape));
                actual = goal->floats;
            }
            HX_TRY(hx_meet_goal(goal, actual, NULL, error));
        }
    }
    return HX_OK;
}

/* Leaves the graph's errors on the held-out calls in the goals' sums. */
static hx_status score(trainer *t, const hx_graph *graph, hx_qat_score *out, hx_error *error) {
    hx_evaluator evaluator;
    hx_status status = hx_evaluator_init(&evaluator, graph, NULL, t->q->options.threads, error);
    if (status == HX_OK) status = run_held_out(t, &evaluator, error);
    hx_evaluator_free(&evaluator);
    *out = hx_objective_score(&t->objective, t->options->held_out.count);
    return status;
}

/* The mean over the goals of the logarithm of how far the error has fallen. Notes whether any has risen. */
static double gain_over_start(const trainer *t, bool *out_any_worse) {
    double gain = 0, count = 0;
    for (size_t i = 0; i < t->objective.goals.count; i++) {
        const hx_goal *goal = &t->objective.goals.items[i];
        double before = t->start_errors[i], after = hx_goal_error(goal);
        if (goal->is_hint) continue;
        *out_any_worse |= after > before;
        gain += after == before ? 0 : log(before / after);
        count++;
    }
    return gain / count;
}

static void adapt_rates(trainer *t, double gain) {
    bool is_setback = !(gain > t->best_gain - log(SETBACK));
    if (is_setback) hx_restore_learned(&t->descent);
    if (is_setback || (gain < t->last_gain && t->boost > 1))
        t->boost /= BOOST_FACTOR;
    else if (t->options->loss && gain > t->last_gain + STEEP_FALL)
        t->boost = fmin(t->boost * BOOST_FACTOR, MOST_BOOST);
    t->last_gain = is_setback ? t->best_gain : gain;
}

static hx_status keep_if_best(trainer *t, int64_t step, hx_error *error) {
    hx_graph *graph = NULL;
    hx_qat_score now;
    HX_TRY(hx_build_learned_graph(&t->learning, &graph, error));
    hx_status status = score(t, graph, &now, error);
    bool is_worse = status != HX_OK || now.accuracy < t->findings->before.accuracy;
    double gain = gain_over_start(t, &is_worse);
    hx_log(t->q->arena.host, HX_LOG_INFO, "after step %" PRId64 ", the held-out error is %.3g times what it was", step,
           exp(-gain));
    adapt_rates(t, gain);
    if (!is_worse && gain > t->best_gain) {
        hx_graph_replace(&t->best, graph);
        hx_save_learned(&t->descent);
        t->best_gain = gain;
        t->findings->after = now;
        t->findings->best_step = step;
    } else {
        hx_graph_destroy(graph);
    }
    return status;
}

/* Draws the next training call, by a Fisher-Yates shuffle that starts again with each epoch. */
static size_t draw_call(trainer *t) {
    size_t count = t->options->training.count, place = t->drawn % count;
    size_t other = place + hx_hash(&(uint64_t){t->drawn++}, sizeof(uint64_t), 0) % (count - place);
    size_t call = t->order[other];
    t->order[other] = t->order[place];
    return t->order[place] = call;
}

static size_t calls_per_step(const trainer *t) {
    double calls = STEP_USES * (double)t->learning.weight_count / fmax(hx_graph_macs(t->start), 1);
    return (size_t)fmin(fmax(round(calls), t->options->loss ? FEWEST_LABELLED_CALLS : 1), MOST_STEP_CALLS);
}

static int64_t default_steps(const trainer *t) {
    double calls = (double)calls_per_step(t), work = hx_graph_macs(t->descent.graph) + hx_graph_macs(t->start);
    for (size_t i = 0; i < t->start->value_count; i++)
        if (t->learning.varies[i]) work += WORK_PER_ACTIVATION * (double)hx_count(t->start->values[i]);
    work = calls * work + WORK_PER_WEIGHT * (double)t->learning.weight_count;
    double steps = fmin(MOST_WORK / work, MOST_EPOCHS * (double)t->options->training.count / calls);
    return (int64_t)fmax(fmin(steps, MOST_STEPS), FEWEST_STEPS);
}

static hx_status find_learned(trainer *t, hx_error *error) {
    const hx_quantizer *q = t->q;
    hx_objective *objective = &t->objective;
    HX_TRY(hx_objective_init(objective, q->graph, t->options, error));
    HX_TRY(
        hx_encode_graph(q, q->plan, (hx_value_list){objective->extra.items, objective->extra.count}, &t->start, error));
    /* Labels may need a wider range than the float model's outputs did. */
    hx_learning_options learned = {t->options->keeps_weights, t->options->loss != 0,
                                   t->options->loss ? 1 : objective->extra.count};
    return hx_find_learned(q, t->start, learned, &t->learning, error);
}

static hx_status start_training(trainer *t, hx_error *error) {
    const hx_quantizer *q = t->q;
    hx_objective *objective = &t->objective;
    HX_TRY(hx_descent_init(&t->descent, &t->learning, objective, q->options.threads, error));
    HX_TRY(hx_lessons_init(&t->lessons, q, objective, t->options, error));
    t->start_errors = HX_NEW(&objective->arena, double, objective->goals.count);
    t->order = HX_NEW(&objective->arena, size_t, t->options->training.count);
    if (!t->start_errors || !t->order) return hx_fail_memory(error);
    for (size_t i = 0; i < t->options->training.count; i++) t->order[i] = i;

    HX_TRY(score(t, t->start, &t->findings->before, error));
    t->findings->after = t->findings->before;
    for (size_t i = 0; i < objective->goals.count; i++) t->start_errors[i] = hx_goal_error(&objective->goals.items[i]);
    hx_weigh_goals(objective, t->options->held_out.count);
    return HX_OK;
}

static hx_status train(trainer *t, hx_error *error) {
    HX_TRY(find_learned(t, error));
    if (!t->learning.all.count) return HX_OK;
    HX_TRY(start_training(t, error));
    int64_t steps = t->findings->steps = t->options->steps ? t->options->steps : default_steps(t);
    size_t calls = calls_per_step(t);
    for (int64_t step = 1; step <= steps; step++) {
        for (size_t i = 0; i < calls; i++) {
            HX_TRY(hx_progress(t->q->arena.host, "training", (uint64_t)step - 1, (uint64_t)steps, error));
            HX_TRY(hx_load_lesson(&t->lessons, false, draw_call(t), error));
            HX_TRY(hx_add_gradients(&t->descent, t->lessons.buffers, error));
        }
        hx_take_step(&t->descent, step, steps, t->boost);
        if (step * CHECKS / steps > (step - 1) * CHECKS / steps) HX_TRY(keep_if_best(t, step, error));
    }
    return HX_OK;
}

static void drop_extra_outputs(hx_builder *b, void *objective) {
    size_t count = ((const hx_objective *)objective)->extra.count;
    b->outputs.count -= count;
    memmove((void *)b->outputs.items, (const void *)(b->outputs.items + count),
            b->outputs.count * sizeof *b->outputs.items);
}

hx_status hx_train_quantized(const hx_quantizer *q, const hx_qat_options *options, hx_graph **graph,
                             hx_qat_findings *out, hx_error *error) {
    *out = (hx_qat_findings){options->training.count, options->held_out.count};
    trainer t = {q, options, .boost = 1, .findings = out};
    hx_status status = train(&t, error);
    hx_descent_free(&t.descent);
    hx_lessons_free(&t.lessons);
    hx_arena_free(&t.learning.arena);
    if (status == HX_OK && t.best)
        status =
            hx_rewrite_in_place(&t.best, &(hx_rewriter){.finish = drop_extra_outputs, .user = &t.objective}, error);
    if (status == HX_OK && t.best)
        hx_graph_replace(graph, t.best);
    else
        hx_graph_destroy(t.best);
    hx_graph_destroy(t.start);
    hx_objective_free(&t.objective);
    return status;
}
