/* What the families of steps that work on stored integers share: encodings, and the scales that requantize sums. */
#ifndef HX_CPU_STEPS_INT_COMMON_H
#define HX_CPU_STEPS_INT_COMMON_H

#include "base/hash.h"
#include "cpu/kernels/int/kernels.h"
#include "cpu/steps/families.h"

static inline const hx_integer_kernels *hx_integer_kernels_of(const hx_cpu_planner *planner) {
    return hx_cpu_planner_isa(planner)->integers;
}

/* The value's per-tensor U8 or U16 encoding. The result has size 0 for any other value, and for an empty one. */
hx_coding hx_coding_of(const hx_value *value);
static inline bool hx_is_u8(const hx_value *value) { return hx_coding_of(value).size == 1; }

/* A constant of rank 1 that hx_channel_real can read. */
bool hx_is_channel_constant(const hx_value *value);
double hx_channel_real(const hx_value *value, int64_t channel);

/* Whether sum * scale + bias safely fits an int32 for any sum up to `largest`, as the kernels need. False for NaN. */
bool hx_can_requantize(double largest, double scale, double bias);

/* True for a CONV or LINEAR node that integer kernels can run: constant symmetric weights, and a constant bias if
 * any. */

bool hx_is_integer_layer(const hx_node *node);
/* The scale and bias that requantize one output channel's sums. With 16-bit activations, the scale omits the weight's
 * scale. Both also work for an 8-bit MATMUL. For a node without a bias, the bias is the result's zero point. */
double hx_layer_scale(const hx_node *node, int64_t channel);
double hx_layer_bias(const hx_node *node, int64_t channel);

/* The scale that requantizes a plain sum divided by `divisor`, and whether the kernels can do so for `count` terms. */
double hx_sum_scale(const hx_node *node, int64_t divisor);
bool hx_can_sum(const hx_node *node, int64_t count, int64_t divisor);

/* Tells apart the packed copies of weights that have the same integers but other scales. */
static inline uint64_t hx_scales_hash(const hx_quant *quant) {
    return hx_hash(quant->scales, hx_stored_scale_count(quant) * sizeof(float), (uintptr_t)quant->multipliers);
}

#endif
