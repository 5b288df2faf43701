#include <math.h>

#include "train/trainer.h"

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

static void update_by_sgd(const hx_train_options *options, float rate, float factor, hx_parameter *p) {
    float decay = (float)options->weight_decay, momentum = (float)options->momentum;
    for (size_t i = 0; i < p->count; i++) {
        float direction = p->gradient[i] * factor + decay * p->values[i];
        if (p->first_moment) direction = p->first_moment[i] = momentum * p->first_moment[i] + direction;
        p->values[i] -= rate * direction;
    }
}

static void update_by_adamw(const hx_train_options *options, int64_t step, double rate, float factor, hx_parameter *p) {
    float first_gain = (float)(1 - options->momentum), second_gain = (float)(1 - SECOND_BETA);
    float step_size = (float)(rate / (1 - pow(options->momentum, (double)step)));
    float correction = (float)(1 / sqrt(1 - pow(SECOND_BETA, (double)step))),
          kept = (float)(1 - rate * options->weight_decay);
    float *values = p->values, *first = p->first_moment, *second = p->second_moment;
    const float *gradients = p->gradient;
#pragma omp simd
    for (size_t i = 0; i < p->count; i++) {
        float gradient = gradients[i] * factor;
        first[i] += first_gain * (gradient - first[i]);
        second[i] += second_gain * (gradient * gradient - second[i]);
        values[i] = values[i] * kept - step_size * first[i] / (sqrtf(second[i]) * correction + EPSILON);
    }
}

void hx_update_parameter(const hx_train_options *options, int64_t step, float factor, hx_parameter *parameter) {
    double rate = scheduled_rate(options, step);
    if (options->optimizer == HX_OPTIMIZER_SGD)
        update_by_sgd(options, (float)rate, factor, parameter);
    else
        update_by_adamw(options, step, rate, factor, parameter);
}
