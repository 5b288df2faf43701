/* The families of steps that work on stored integers, and what they share.
 *
 * Whether a family takes a node depends on the node alone, never on the processor. So lower.c can tell beforehand
 * which nodes must run in float32 instead, and they are the same everywhere. */
#ifndef HX_CPU_STEPS_INT_FAMILIES_H
#define HX_CPU_STEPS_INT_FAMILIES_H

#include "cpu/kernels/int/kernels.h"
#include "cpu/planner.h"

typedef struct hx_integer_family {
    bool (*takes)(const hx_node *node);
    void (*plan)(hx_cpu_planner *planner, const hx_node *node);
} hx_integer_family;

extern const hx_integer_family hx_integer_maps, hx_integer_broadcasts, hx_integer_casts, hx_integer_windows,
    hx_integer_sums, hx_integer_layers, hx_integer_matmuls, hx_integer_rows, hx_integer_wide_maps;

/* NULL if there is none. */
const hx_integer_family *hx_integer_family_of(const hx_node *node);

static inline const hx_integer_kernels *hx_integer_kernels_of(const hx_cpu_planner *planner) {
    return hx_cpu_planner_isa(planner)->integers;
}

/* Size 0 unless the value has elements, and is encoded per tensor in U8 or U16. */
hx_coding hx_coding_of(const hx_value *value);
static inline bool hx_is_u8(const hx_value *value) { return hx_coding_of(value).size == 1; }

/* A constant of rank 1 that hx_channel_real can read. */
bool hx_is_channel_constant(const hx_value *value);
double hx_channel_real(const hx_value *value, int64_t channel);

/* Whether a kernel can requantize any sum up to `largest`: see integer/kernels.h. False for NaN. */
bool hx_can_requantize(double largest, double scale, double bias);

/* Layers: CONV and LINEAR nodes with constant, symmetric weights, and a constant bias or none. */

bool hx_is_integer_layer(const hx_node *node);
/* How one output channel requantizes. The scale leaves out the weights' if the activations have 16 bits. These serve
 * too for a product of 8-bit activations, and the bias for any node without one. */
double hx_layer_scale(const hx_node *node, int64_t channel);
double hx_layer_bias(const hx_node *node, int64_t channel);

#endif
