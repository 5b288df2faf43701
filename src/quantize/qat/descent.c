#include "quantize/qat/descent.h"

#include <string.h>

#include "cpu/pool.h"

#define PIECE_ELEMENTS 8192
#define WARMUP_SHARE 0.05
/* Rounded numbers come to rest after this share of the steps, so that the others can adapt to where they ended. */
#define ROUNDED_SHARE 0.85

/* Learning rates, in each entry's `unit`, times the square root of the number of steps. So a number whose gradient is
 * only noise strays about this far, however long training lasts. */
static const double REACH[HX_LEARNED_KIND_COUNT] = {[HX_LEARNED_RANGE] = 0.2,
                                                    [HX_LEARNED_WEIGHT] = 0.2,
                                                    [HX_LEARNED_VECTOR] = 1,
                                                    [HX_LEARNED_GAIN] = 0.003,
                                                    [HX_LEARNED_BIAS] = 0.03};

typedef void piece_fn(const hx_descent *d, const hx_learned_piece *piece);

typedef struct pass {
    const hx_descent *descent;
    piece_fn *function;
} pass;

static void run_pieces(const void *context, int thread, int64_t first, int64_t end) {
    (void)thread;
    const pass *p = context;
    for (int64_t i = first; i < end; i++) p->function(p->descent, &p->descent->pieces.items[i]);
}

static void for_each_piece(const hx_descent *d, piece_fn *function) {
    hx_cpu_pool_run(d->evaluator.pool, run_pieces, &(pass){d, function}, (int64_t)d->pieces.count, 1);
}

static void settle(const hx_descent *d, const hx_learned_piece *piece) {
    hx_settle_learned(piece->learned, piece->span.first, piece->span.end,
                      d->evaluator.variables[piece->learned->index]);
}

hx_status hx_descent_init(hx_descent *d, hx_learning *learning, hx_objective *objective, int threads, hx_error *error) {
    *d = (hx_descent){learning};
    HX_TRY(hx_build_training_graph(learning, objective, &d->evaluator.pool, &d->graph, error));
    HX_TRY(hx_evaluator_init(&d->evaluator, d->graph, NULL, threads, error));
    hx_arena *arena = &learning->arena;
    for (size_t i = 0; i < learning->all.count; i++) {
        hx_learned *learned = learning->all.items[i];
        hx_parameter *p = &learned->parameter;
        p->fresh = d->evaluator.outputs[i];
        p->gradient = HX_NEW(arena, float, p->count);
        p->first_moment = HX_NEW(arena, float, p->count);
        p->second_moment = HX_NEW(arena, float, p->count);
        learned->saved = hx_arena_copy(arena, p->values, p->count, sizeof(float));
        if (!learned->saved || !p->gradient || !p->first_moment || !p->second_moment) return hx_fail_memory(error);
        for (size_t first = 0; first < p->count; first += PIECE_ELEMENTS)
            if (!HX_PUSH(arena, &d->pieces,
                         (hx_learned_piece){learned, {p, first, HX_MIN(first + PIECE_ELEMENTS, p->count)}}))
                return hx_fail_memory(error);
    }
    for_each_piece(d, settle);
    return HX_OK;
}

void hx_descent_free(hx_descent *descent) {
    hx_evaluator_free(&descent->evaluator);
    hx_graph_destroy(descent->graph);
}

static void add_fresh(const hx_descent *d, const hx_learned_piece *piece) {
    (void)d;
    hx_add_fresh_gradient(&piece->span, &(float){1});
}

hx_status hx_add_gradients(hx_descent *d, void **inputs, hx_error *error) {
    for (size_t i = 0; i < d->learning->all.count; i++) {
        const hx_parameter *p = &d->learning->all.items[i]->parameter;
        d->evaluator.outputs[i] = d->calls ? p->fresh : p->gradient;
    }
    d->evaluator.inputs = inputs;
    HX_TRY(hx_evaluator_run(&d->evaluator, NULL, NULL, error));
    if (d->calls++) for_each_piece(d, add_fresh);
    return HX_OK;
}

/* A gradient that is not finite, as that of a square root at zero, counts as zero. */
static void descend(const hx_descent *d, const hx_learned_piece *piece) {
    const hx_learned *learned = piece->learned;
    hx_update update = d->updates[learned->kind];
    if (update.rate == 0) return;
    update.rate *= learned->unit;
    float *gradient = learned->parameter.gradient;
#pragma omp simd
    for (size_t i = piece->span.first; i < piece->span.end; i++)
        gradient[i] = fabsf(gradient[i]) < 1e18f ? gradient[i] : 0;
    if (learned->kind == HX_LEARNED_RANGE) hx_chain_range_gradient(learned, gradient);
    hx_update_by_adamw(&piece->span, &update);
    settle(d, piece);
}

void hx_take_step(hx_descent *d, int64_t step, int64_t steps, double boost) {
    for (int kind = 0; kind < HX_LEARNED_KIND_COUNT; kind++) {
        bool is_rounded = kind == HX_LEARNED_WEIGHT || kind == HX_LEARNED_VECTOR;
        hx_train_options options = {.optimizer = HX_OPTIMIZER_ADAMW,
                                    .learning_rate = REACH[kind] * (kind == HX_LEARNED_RANGE ? fmin(boost, 1) : boost) /
                                                     sqrt((double)steps),
                                    .momentum = 0.9,
                                    .warmup_steps = (int64_t)(WARMUP_SHARE * (double)steps),
                                    .cosine_steps = (int64_t)ceil((is_rounded ? ROUNDED_SHARE : 1) * (double)steps)};
        d->updates[kind] = hx_plan_update(&options, step, 1 / (float)d->calls);
    }
    for_each_piece(d, descend);
    d->calls = 0;
}

void hx_save_learned(hx_descent *d) {
    for (size_t i = 0; i < d->learning->all.count; i++) {
        const hx_learned *learned = d->learning->all.items[i];
        memcpy(learned->saved, learned->parameter.values, learned->parameter.count * sizeof(float));
    }
}

void hx_restore_learned(hx_descent *d) {
    for (size_t i = 0; i < d->learning->all.count; i++) {
        const hx_learned *learned = d->learning->all.items[i];
        memcpy(learned->parameter.values, learned->saved, learned->parameter.count * sizeof(float));
    }
    for_each_piece(d, settle);
}
