#include "verify/jitter.h"

#include <math.h>

#include "verify/random.h"
#include "verify/tally.h"

#define HALF_STEP 0x1p-10     /* float16's relative precision */
#define HALF_SMALLEST 0x1p-24 /* float16's smallest positive number */
#define APPROXIMATION 4e-4    /* the absolute error of HTP's tanh, sigmoid and the like */
#define STEP_CHANCE (1.0 / 8) /* the chance that a quantized element is one step off */

static bool is_approximated(hx_op op) {
    return op == HX_OP_SIGMOID || op == HX_OP_TANH || op == HX_OP_GELU || op == HX_OP_HARDSWISH || op == HX_OP_EXP ||
           op == HX_OP_LOG || op == HX_OP_SIN || op == HX_OP_COS || op == HX_OP_ATAN || op == HX_OP_LOG_SOFTMAX;
}

static double root_mean_square(const hx_value *value, const void *data) {
    double sum = 0;
    for (size_t i = 0; i < (size_t)hx_count(value); i++) {
        double element = hx_element_real(&value->type, data, i);
        if (isfinite(element)) sum += element * element;
    }
    return sqrt(sum / fmax((double)hx_count(value), 1));
}

/* The error that even a tiny element may have. If the op is not pointwise, it grows with the result's RMS. */
static double least_error(const hx_jitter *jitter, const hx_value *value, const void *data) {
    const hx_node *node = value->producer;
    if (!node) return 0;
    double error = HALF_SMALLEST + (is_approximated(node->op) && !jitter->rounds_only ? APPROXIMATION : 0);
    return hx_op_has(node->op, HX_POINTWISE) ? error : error + HALF_STEP * root_mean_square(value, data);
}

static bool is_exact(const hx_value *value) {
    const hx_node *node = value->producer;
    if (!hx_dtype_is_float(hx_real_dtype(&value->type))) return true;
    if (!node) return value->type.quant != NULL;
    bool keeps_encoding = hx_quant_equal(value->type.quant, node->in[0]->type.quant);
    bool only_picks = hx_op_has(node->op, HX_MOVES) || node->op == HX_OP_SCATTER || node->op == HX_OP_WHERE ||
                      node->op == HX_OP_CLAMP || node->op == HX_OP_MAX_POOL || node->op == HX_OP_DETACH;
    return only_picks && keeps_encoding;
}

void hx_add_jitter(hx_jitter *jitter, const hx_value *value, void *data) {
    const hx_quant *quant = value->type.quant;
    if (is_exact(value) || (!quant && value->type.dtype != HX_F32)) return;
    double least = least_error(jitter, value, data);
    int64_t lowest = 0, highest = 0;
    if (quant) hx_quant_limits(quant, &lowest, &highest);
    for (size_t i = 0; i < (size_t)hx_count(value); i++) {
        double element = hx_element_real(&value->type, data, i), error = least + HALF_STEP * fabs(element);
        double sign = hx_random_bits(&jitter->random) >> 31 ? 1 : -1;
        if (quant) {
            double steps = floor(error / quant->scales[0] + STEP_CHANCE + hx_random_unit(&jitter->random));
            double stored = hx_load_real(quant->storage, data, i) + sign * steps;
            hx_store_int(quant->storage, data, i, (int64_t)fmin(fmax(stored, (double)lowest), (double)highest));
        } else if (isfinite(element)) {
            /* Jitter must not flip a sign that rounding would keep, since a log or a root may come next. */
            bool keeps_sign = !value->producer || hx_op_has(value->producer->op, HX_POINTWISE) || element >= 0;
            double moved = element + sign * error;
            ((float *)data)[i] = (float)(keeps_sign ? copysign(moved, element) : moved);
        }
    }
}
