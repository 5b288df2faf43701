#include "train/optimizer.h"

#include <math.h>

#define SECOND_BETA 0.999
#define EPSILON 1e-8f

hx_status hx_settle_train_options(hx_train_options *options, hx_error *error) {
    bool is_adamw = options->optimizer == HX_OPTIMIZER_ADAMW;
    if (!is_adamw && options->optimizer != HX_OPTIMIZER_SGD)
        return hx_fail(error, HX_BAD_ARGUMENT, "there is no optimizer %d", options->optimizer);
    if (!(options->momentum < 1))
        return hx_fail(error, HX_BAD_ARGUMENT, "the momentum is %g: give one from 0 to below 1", options->momentum);
    if (!isfinite(options->learning_rate + options->weight_decay + options->max_gradient_norm) ||
        options->learning_rate < 0 || options->max_gradient_norm < 0 || options->warmup_steps < 0 ||
        options->cosine_steps < 0)
        return hx_fail(error, HX_BAD_ARGUMENT, "a rate, norm or number of steps is negative or not finite");
    if (options->learning_rate == 0) options->learning_rate = 1e-3;
    if (is_adamw && options->momentum == 0) options->momentum = 0.9;
    if (is_adamw && options->weight_decay == 0) options->weight_decay = 0.01;
    options->momentum = fmax(options->momentum, 0);
    options->weight_decay = fmax(options->weight_decay, 0);
    return HX_OK;
}

static double scheduled_rate(const hx_train_options *options, int64_t step) {
    int64_t warmup = options->warmup_steps, decay = options->cosine_steps - warmup;
    if (step <= warmup) return options->learning_rate * (double)step / (double)warmup;
    if (decay <= 0) return options->learning_rate;
    return options->learning_rate * (1 + cos(M_PI * fmin((double)(step - 1 - warmup) / (double)decay, 1))) / 2;
}

double hx_add_fresh_gradient(const hx_parameter_piece *piece, const void *user) {
    const float factor = *(const float *)user, *fresh = piece->parameter->fresh;
    float *sum = piece->parameter->gradient;
#pragma omp simd
    for (size_t i = piece->first; i < piece->end; i++) sum[i] += fresh[i] * factor;
    return 0;
}

double hx_update_by_sgd(const hx_parameter_piece *piece, const void *user) {
    const hx_update u = *(const hx_update *)user;
    float *values = piece->parameter->values, *velocity = piece->parameter->first_moment;
    const float *gradients = piece->parameter->gradient;
    if (velocity) {
#pragma omp simd
        for (size_t i = piece->first; i < piece->end; i++) {
            velocity[i] = u.momentum * velocity[i] + (gradients[i] * u.factor + u.decay * values[i]);
            values[i] -= u.rate * velocity[i];
        }
        return 0;
    }
#pragma omp simd
    for (size_t i = piece->first; i < piece->end; i++)
        values[i] -= u.rate * (gradients[i] * u.factor + u.decay * values[i]);
    return 0;
}

double hx_update_by_adamw(const hx_parameter_piece *piece, const void *user) {
    const hx_update u = *(const hx_update *)user;
    const hx_parameter *p = piece->parameter;
    float *values = p->values, *first = p->first_moment, *second = p->second_moment;
    const float *gradients = p->gradient, second_gain = (float)(1 - SECOND_BETA);
#pragma omp simd
    for (size_t i = piece->first; i < piece->end; i++) {
        float gradient = gradients[i] * u.factor;
        first[i] += u.first_gain * (gradient - first[i]);
        second[i] += second_gain * (gradient * gradient - second[i]);
        values[i] = values[i] * u.kept - u.rate * first[i] / (sqrtf(second[i]) * u.correction + EPSILON);
    }
    return 0;
}

hx_update hx_plan_update(const hx_train_options *options, int64_t step, float factor) {
    bool is_adamw = options->optimizer == HX_OPTIMIZER_ADAMW;
    double rate = scheduled_rate(options, step);
    return (hx_update){
        .factor = factor,
        .rate = (float)(is_adamw ? rate / (1 - pow(options->momentum, (double)step)) : rate),
        .decay = (float)options->weight_decay,
        .momentum = (float)options->momentum,
        .first_gain = (float)(1 - options->momentum),
        .correction = (float)(1 / sqrt(1 - pow(SECOND_BETA, (double)step))),
        .kept = (float)(1 - rate * options->weight_decay),
    };
}
