/* Linear layers and softmax. */
#include <math.h>

#include "import/aten/families.h"
#include "import/aten/layer_weight.h"

static void linear(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = hx_arg(call, "input"), *weight = hx_arg(call, "weight"), *bias = hx_arg_optional(call, "bias");
    hx_value *matrix = hx_raise_rank(b, weight, 2), *y = NULL;
    bool fuses = hx_has_float_dtype(x) && bias && hx_rank(weight) == 2 &&
                 hx_shape_equal(&bias->type.shape, &HX_SHAPE(hx_dim(weight, 0)));
    if (hx_has_float_dtype(x)) {
        y = hx_linear(b, x, hx_layer_weight(call, matrix), fuses ? bias : NULL);
    } else {
        y = hx_matmul(b, hx_raise_rank(b, x, 2), matrix, false, true);
        if (hx_rank(x) == 1) y = hx_squeeze(b, y, 0);
    }
    if (hx_rank(weight) == 1) y = hx_squeeze(b, y, -1);
    hx_yield(call, bias && !fuses ? hx_add(b, y, bias) : y);
}

static hx_value *read_scores(hx_call *call) {
    /* Both arguments only ask for a wider dtype, and softmax computes in b->real anyway. */
    hx_arg_dtype(call, "dtype", call->b->real);
    hx_arg_irrelevant(call, "half_to_float");
    return hx_arg_as(call, "self", call->b->real);
}

/* The variant is the IR op. */
static void softmax(hx_call *call) {
    hx_value *x = read_scores(call);
    hx_value *y =
        hx_along(call->b, (hx_op)call->variant, hx_raise_rank(call->b, x, 1), hx_arg_axis(call, "dim", hx_rank(x), -1));
    hx_yield(call, hx_reshape(call->b, y, x->type.shape));
}

/* A softmax in which a row that is all -inf gives zeros instead of NaN. */
static void safe_softmax(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *self = read_scores(call), *x = hx_raise_rank(b, self, 1);
    int axis = hx_arg_axis(call, "dim", hx_rank(self), -1);
    if (hx_count(x) == 0) {
        hx_yield(call, self);
        return;
    }
    hx_value *is_masked = hx_is(b, hx_along(b, HX_OP_AMAX, x, axis), -INFINITY);
    if (hx_will_differentiate(call)) x = hx_replace(b, x, is_masked, 0); /* keeps NaN out of the gradient too */
    hx_value *y = hx_replace(b, hx_along(b, HX_OP_SOFTMAX, x, axis), is_masked, 0);
    hx_yield(call, hx_reshape(b, y, self->type.shape));
}

const hx_rule hx_layer_rules[] = {
    {"linear", linear},
    {"softmax _softmax special_softmax", softmax, HX_OP_SOFTMAX},
    {"log_softmax _log_softmax special_log_softmax", softmax, HX_OP_LOG_SOFTMAX},
    {"_safe_softmax", safe_softmax},
    {0},
};
