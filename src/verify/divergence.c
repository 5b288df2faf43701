#include "verify/divergence.h"

#include <math.h>

#include "verify/tally.h"

/* Four-bit weights cost a small model 0.1 to 0.2 nats, and its text is still fluent. Float16 costs under 0.001. */
#define QUANTIZED_KL 0.5
#define FLOAT_KL 0.01
/* A model that finds all tokens about equally likely is within those limits whatever the program computes. So the
 * program may also lose only this share of what the model knows, which is the divergence of a uniform guess. */
#define QUANTIZED_SHARE 0.5
#define FLOAT_SHARE 0.01
/* A limit is never below this, which is about the divergence that rounding the logits to float16 causes. */
#define LEAST_LIMIT 1e-6
/* A row counts as this far off at most, so that the report can still give a number for logits that hold NaN. */
#define WORST_KL 1000.0
#define SURE_PROBABILITY 0.9
/* One sure choice may be missed by chance, and this share of them besides. */
#define MISSED_SHARE 0.1

typedef struct row {
    const hx_type *type;
    const void *data;
    size_t first, top;
    double log_sum; /* of the logits' exponentials; not finite if the row stands for no probabilities */
} row;

static double logit_at(const row *r, size_t token) { return hx_element_real(r->type, r->data, r->first + token); }

static row read_row(const hx_type *type, const void *data, size_t first, size_t width) {
    row r = {type, data, first};
    double peak = -INFINITY, sum = 0;
    for (size_t token = 0; token < width; token++)
        if (logit_at(&r, token) > peak) peak = logit_at(&r, r.top = token);
    for (size_t token = 0; token < width; token++) sum += exp(logit_at(&r, token) - peak);
    r.log_sum = peak + log(sum);
    return r;
}

static void add_row(hx_divergence *divergence, const row *want, const row *got, size_t width) {
    double kl = 0, guessing_kl = log((double)width);
    for (size_t token = 0; token < width; token++) {
        double log_probability = logit_at(want, token) - want->log_sum, probability = exp(log_probability);
        if (probability == 0) continue;
        kl += probability * (log_probability - (logit_at(got, token) - got->log_sum));
        guessing_kl += probability * log_probability;
    }
    bool agrees = isfinite(got->log_sum) && logit_at(want, got->top) == logit_at(want, want->top);
    bool is_sure = exp(logit_at(want, want->top) - want->log_sum) >= SURE_PROBABILITY;
    divergence->kl += kl < WORST_KL ? fmax(kl, 0) : WORST_KL;
    divergence->guessing_kl += guessing_kl;
    divergence->rows++;
    divergence->agreeing_rows += agrees;
    divergence->sure_rows += is_sure;
    divergence->missed_sure_rows += is_sure && !agrees;
}

void hx_divergence_add(hx_divergence *divergence, const hx_type *type, const void *expected, const void *actual) {
    size_t count = (size_t)hx_shape_count(&type->shape), width = (size_t)type->shape.dims[type->shape.rank - 1];
    for (size_t first = 0; first < count; first += width) {
        row want = read_row(type, expected, first, width), got = read_row(type, actual, first, width);
        if (isfinite(want.log_sum)) add_row(divergence, &want, &got, width);
    }
}

double hx_default_kl_limit(const hx_divergence *divergence, bool is_quantized) {
    double known = divergence->guessing_kl / (double)divergence->rows;
    double limit = is_quantized ? fmin(QUANTIZED_KL, QUANTIZED_SHARE * known) : fmin(FLOAT_KL, FLOAT_SHARE * known);
    return fmax(limit, LEAST_LIMIT);
}

bool hx_misses_sure_choices(const hx_divergence *divergence) {
    return (double)divergence->missed_sure_rows > 1 + MISSED_SHARE * (double)divergence->sure_rows;
}
