/* Loss functions. Each works out the loss of every element or sample, and then reduces as its `reduction` says. */
#include <math.h>

#include "import/aten/families.h"

enum reduction { NONE, MEAN, SUM };

static hx_value *real_arg(hx_call *call, const char *name) { return hx_arg_as(call, name, call->b->real); }

static hx_value *positive_part(hx_call *call, hx_value *x) {
    hx_value *y = hx_clamp(call->b, x, 0, INFINITY);
    return hx_has_old_tie_gradients(call) ? hx_with_closed_bounds(call, y, x) : y;
}

static hx_value *over_all(hx_builder *b, hx_op op, hx_value *x) {
    return hx_reshape(b, hx_reduce(b, op, x, hx_all_axes(x)), HX_SCALAR_SHAPE);
}

static hx_value *over_last_axis(hx_builder *b, hx_op op, hx_value *x) {
    return hx_drop_axes(b, hx_reduce(b, op, x, hx_last_axis(x)), hx_last_axis(x));
}

/* The mean divides by `total_weight`, or by the number of losses if that is NULL. */
static void yield_weighted_loss(hx_call *call, hx_value *losses, hx_value *total_weight) {
    hx_builder *b = call->b;
    int64_t reduction = hx_arg_int(call, "reduction", MEAN);
    if (reduction == NONE)
        hx_yield(call, losses);
    else if (reduction == SUM)
        hx_yield(call, over_all(b, HX_OP_SUM, losses));
    else if (reduction != MEAN)
        hx_refuse(call, "its reduction is not supported");
    else if (total_weight)
        hx_yield(call, hx_div(b, over_all(b, HX_OP_SUM, losses), total_weight));
    else
        hx_yield(call, over_all(b, HX_OP_MEAN, losses));
}

static void yield_loss(hx_call *call, hx_value *losses) { yield_weighted_loss(call, losses, NULL); }

static hx_value *weighted(hx_call *call, hx_value *x, const char *name) {
    return hx_has_arg(call, name) ? hx_mul(call->b, x, real_arg(call, name)) : x;
}

static hx_value *residuals(hx_call *call) { return hx_sub(call->b, hx_real_self(call), real_arg(call, "target")); }
static void lower_mse(hx_call *call) { yield_loss(call, hx_square(call->b, residuals(call))); }
static void lower_l1(hx_call *call) { yield_loss(call, hx_abs(call->b, residuals(call))); }

/* The Huber loss: quadratic for residuals up to `bend`, and linear beyond. */
static hx_value *huber(hx_builder *b, hx_value *residual, double bend) {
    hx_value *inner = hx_between(b, residual, -bend, bend);
    return hx_mul(b, inner, hx_sub(b, residual, hx_times(b, inner, 0.5)));
}

static void lower_huber(hx_call *call) {
    yield_loss(call, huber(call->b, residuals(call), hx_arg_real(call, "delta", 1)));
}

static void lower_smooth_l1(hx_call *call) {
    double beta = hx_arg_real(call, "beta", 1);
    if (beta == 0)
        lower_l1(call);
    else
        yield_loss(call, hx_over(call->b, huber(call->b, residuals(call), beta), beta));
}

/* PyTorch clamps the logarithms in binary cross entropy, so that a confident wrong answer has a finite loss. */
#define LOWEST_LOGARITHM (-100)
#define LEAST_VARIANCE 1e-12f /* PyTorch's lower limit on the divisor in binary cross entropy's gradient */

static void lower_binary_cross_entropy(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *p = hx_real_self(call), *target = real_arg(call, "target");
    hx_value *log_yes = hx_clamp(b, hx_ln(b, p), LOWEST_LOGARITHM, INFINITY);
    hx_value *log_no = hx_clamp(b, hx_log1p(b, hx_neg(b, p)), LOWEST_LOGARITHM, INFINITY);
    hx_value *q = hx_taken_from(b, 1, p), *variance = hx_clamp(b, hx_mul(b, p, q), LEAST_VARIANCE, INFINITY);
    log_yes = hx_with_slope(call, log_yes, p, hx_div(b, q, variance));
    log_no = hx_with_slope(call, log_no, p, hx_div(b, hx_neg(b, p), variance));
    hx_value *losses = hx_sub(b, hx_mul(b, hx_plus(b, target, -1), log_no), hx_mul(b, target, log_yes));
    yield_loss(call, weighted(call, losses, "weight"));
}

static void lower_binary_cross_entropy_with_logits(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = hx_real_self(call), *target = real_arg(call, "target");
    hx_value *if_yes = hx_mul(b, weighted(call, target, "pos_weight"), hx_softplus(b, hx_neg(b, x)));
    hx_value *if_no = hx_mul(b, hx_taken_from(b, 1, target), hx_softplus(b, x));
    yield_loss(call, weighted(call, hx_add(b, if_yes, if_no), "weight"));
}

static void lower_kl_div(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = hx_real_self(call), *target = real_arg(call, "target");
    if (hx_arg_bool(call, "log_target", false))
        yield_loss(call, hx_mul(b, hx_exp(b, target), hx_sub(b, target, x)));
    else
        yield_loss(call, hx_sub(b, hx_x_log_y(b, target, target, hx_ln(b, target)), hx_mul(b, target, x)));
}

static void lower_poisson_nll(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = real_arg(call, "input"), *target = real_arg(call, "target");
    double epsilon = hx_arg_real(call, "eps", 0);
    bool is_log = hx_arg_bool(call, "log_input", true);
    hx_value *log_rate = is_log ? x : hx_ln(b, hx_plus(b, x, epsilon));
    hx_value *losses = hx_sub(b, is_log ? hx_exp(b, x) : x, hx_mul(b, target, log_rate));
    if (hx_arg_bool(call, "full", false)) {
        hx_value *stirling = hx_add(b, hx_mul(b, target, hx_plus(b, hx_ln(b, target), -1)),
                                    hx_times(b, hx_ln(b, hx_times(b, target, 2 * M_PI)), 0.5));
        losses = hx_add(b, losses, hx_replace(b, stirling, hx_at_most(b, target, hx_real(b, 1)), 0));
    }
    yield_loss(call, losses);
}

/* The operands that the classification losses share: scores [N, C, ...] or [C], and the axis of the classes. */
typedef struct class_scores {
    hx_value *values, *weights; /* one weight per class, or NULL */
    int axis;
} class_scores;

static class_scores read_scores(hx_call *call) {
    hx_value *x = hx_real_self(call);
    hx_needs_rank(call, x, 1, HX_MAX_RANK);
    return (class_scores){x, hx_arg_optional(call, "weight"), hx_rank(x) > 1};
}

static hx_value *score_of(hx_builder *b, const class_scores *scores, hx_value *classes) {
    return hx_squeeze(b, hx_gather_elements(b, scores->values, hx_unsqueeze(b, classes, scores->axis), scores->axis),
                      scores->axis);
}

static hx_value *weighted_class_sum(hx_builder *b, const class_scores *scores, hx_value *terms) {
    if (scores->weights) terms = hx_mul(b, terms, hx_laid_along(b, scores->weights, scores->axis, hx_rank(terms)));
    return hx_squeeze(b, hx_along(b, HX_OP_SUM, terms, scores->axis), scores->axis);
}

/* The scores are log probabilities, and the target holds a class for each sample. */
static void yield_negative_log_likelihood(hx_call *call, const class_scores *scores, double smoothing) {
    hx_builder *b = call->b;
    hx_value *target = hx_arg_as(call, "target", HX_I64);
    if (hx_rank(scores->values) == 1) target = hx_reshape(b, target, HX_SCALAR_SHAPE);
    hx_value *ignored = hx_equal(b, target, hx_int_scalar(b, HX_I64, hx_arg_int(call, "ignore_index", -100)));
    hx_value *classes = hx_replace(b, target, ignored, 0);
    hx_value *weights = scores->weights ? hx_gather(b, scores->weights, classes, 0) : hx_real(b, 1);
    hx_value *likelihood = score_of(b, scores, classes);
    if (scores->weights) likelihood = hx_mul(b, likelihood, weights);
    if (smoothing > 0) {
        hx_value *uniform = weighted_class_sum(b, scores, scores->values);
        likelihood = hx_add(b, hx_times(b, likelihood, 1 - smoothing),
                            hx_times(b, uniform, smoothing / (double)hx_dim(scores->values, scores->axis)));
    }
    hx_value *total_weight = over_all(b, HX_OP_SUM, hx_replace(b, weights, ignored, 0));
    yield_weighted_loss(call, hx_replace(b, hx_neg(b, likelihood), ignored, 0), total_weight);
    if (hx_result_count(call) == 1) return;
    bool is_summed = hx_arg_int(call, "reduction", MEAN) != NONE || hx_rank(scores->values) == 1;
    hx_yield(call, is_summed ? total_weight : hx_real(b, 0));
}

static void lower_nll(hx_call *call) {
    class_scores scores = read_scores(call);
    yield_negative_log_likelihood(call, &scores, 0);
}

static void lower_cross_entropy(hx_call *call) {
    hx_builder *b = call->b;
    class_scores scores = read_scores(call);
    scores.values = hx_along(b, HX_OP_LOG_SOFTMAX, scores.values, scores.axis);
    double smoothing = hx_arg_real(call, "label_smoothing", 0);
    hx_value *target = hx_arg(call, "target");
    if (!hx_has_float_dtype(target)) {
        yield_negative_log_likelihood(call, &scores, smoothing);
        return;
    }
    hx_arg_irrelevant(call, "ignore_index"); /* a target of probabilities has no class to ignore */
    target = hx_plus(b, hx_times(b, target, 1 - smoothing), smoothing / (double)hx_dim(scores.values, scores.axis));
    yield_loss(call, hx_neg(b, weighted_class_sum(b, &scores, hx_mul(b, scores.values, target))));
}

static void lower_multi_margin(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = hx_raise_rank(b, hx_real_self(call), 2), *target = hx_arg(call, "target");
    hx_value *classes = hx_unsqueeze(b, hx_flatten(b, target), 1);
    if (!hx_needs_rank(call, x, 2, 2)) return;
    hx_value *gaps = hx_plus(b, hx_sub(b, x, hx_gather_elements(b, x, classes, 1)), hx_arg_real(call, "margin", 1));
    hx_value *terms = hx_power(b, hx_clamp(b, gaps, 0, INFINITY), hx_arg_real(call, "p", 1));
    if (hx_has_arg(call, "weight"))
        terms = hx_mul(b, terms, hx_gather(b, hx_flatten(b, hx_arg(call, "weight")), classes, 0));
    terms = hx_replace(b, terms, hx_equal(b, classes, hx_positions(b, x, 1, HX_I64)), 0);
    yield_loss(call, hx_reshape(b, over_last_axis(b, HX_OP_MEAN, terms), target->type.shape));
}

static void lower_soft_margin(hx_call *call) {
    hx_builder *b = call->b;
    yield_loss(call, hx_softplus(b, hx_neg(b, hx_mul(b, hx_real_self(call), real_arg(call, "target")))));
}

static void lower_margin_ranking(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *gap = hx_mul(b, real_arg(call, "target"), hx_sub(b, real_arg(call, "input1"), real_arg(call, "input2")));
    yield_loss(call, positive_part(call, hx_taken_from(b, hx_arg_real(call, "margin", 0), gap)));
}

static void lower_hinge_embedding(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = hx_real_self(call), *target = real_arg(call, "target");
    hx_value *too_near = positive_part(call, hx_taken_from(b, hx_arg_real(call, "margin", 1), x));
    yield_loss(call,
               hx_add(b, hx_replace(b, too_near, hx_is(b, target, 1), 0), hx_replace(b, x, hx_is(b, target, -1), 0)));
}

static void lower_cosine_embedding(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = real_arg(call, "input1"), *y = real_arg(call, "input2"), *target = real_arg(call, "target");
    hx_value *squares = hx_mul(b, hx_plus(b, over_last_axis(b, HX_OP_SUM, hx_square(b, x)), 1e-12),
                               hx_plus(b, over_last_axis(b, HX_OP_SUM, hx_square(b, y)), 1e-12));
    hx_value *cosine = hx_div(b, over_last_axis(b, HX_OP_SUM, hx_mul(b, x, y)), hx_sqrt(b, squares));
    hx_value *too_near = positive_part(call, hx_plus(b, cosine, -hx_arg_real(call, "margin", 0)));
    hx_value *if_unlike = hx_where(b, hx_is(b, target, -1), too_near, hx_real(b, 0));
    yield_loss(call, hx_where(b, hx_is(b, target, 1), hx_taken_from(b, 1, cosine), if_unlike));
}

static hx_value *triplet_distance(hx_call *call, const char *from, const char *to) {
    hx_builder *b = call->b;
    hx_value *gaps = hx_plus(b, hx_sub(b, real_arg(call, from), real_arg(call, to)), hx_arg_real(call, "eps", 1e-6));
    return hx_drop_axes(b, hx_vector_norm(call, gaps, hx_arg_real(call, "p", 2), hx_last_axis(gaps)),
                        hx_last_axis(gaps));
}

static void lower_triplet_margin(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *near = triplet_distance(call, "anchor", "positive"), *far = triplet_distance(call, "anchor", "negative");
    if (hx_arg_bool(call, "swap", false)) far = hx_min(b, far, triplet_distance(call, "positive", "negative"));
    yield_loss(call, positive_part(call, hx_sub(b, hx_plus(b, near, hx_arg_real(call, "margin", 1)), far)));
}

const hx_rule hx_loss_rules[] = {
    {"mse_loss", lower_mse},
    {"l1_loss", lower_l1},
    {"smooth_l1_loss", lower_smooth_l1},
    {"huber_loss", lower_huber},
    {"binary_cross_entropy", lower_binary_cross_entropy},
    {"binary_cross_entropy_with_logits", lower_binary_cross_entropy_with_logits},
    {"kl_div", lower_kl_div},
    {"poisson_nll_loss", lower_poisson_nll},
    {"nll_loss nll_loss_nd nll_loss2d nll_loss_forward nll_loss2d_forward", lower_nll},
    {"cross_entropy_loss", lower_cross_entropy},
    {"multi_margin_loss", lower_multi_margin},
    {"soft_margin_loss", lower_soft_margin},
    {"margin_ranking_loss", lower_margin_ranking},
    {"hinge_embedding_loss", lower_hinge_embedding},
    {"cosine_embedding_loss", lower_cosine_embedding},
    {"triplet_margin_loss", lower_triplet_margin},
    {0},
};
