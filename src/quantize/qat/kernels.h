/* Ops that only the training graph has. They are custom ops, each of which makes one pass over its tensors. */
#ifndef HX_QUANTIZE_QAT_KERNELS_H
#define HX_QUANTIZE_QAT_KERNELS_H

#include "autodiff/autodiff.h"
#include "cpu/pool.h"
#include "ir/custom_op.h"

/* Emits a node that calls `run`. Its operands are float32, and result i has the type of operand i. */
void hx_emit_kernel(hx_builder *b, const char *name, hx_op_kernel_fn *run, void *user, hx_value *const *in,
                    int input_count, hx_value **out, int output_count);

/* Rounds and clips x as the encoding does, and gives floats. `range` holds a multiplier for the encoding's scale, and
 * the zero point to use. `*pool` is read at each run. */
hx_value *hx_fake_quantize(hx_builder *b, hx_value *x, const hx_quant *quant, hx_value *range,
                           hx_cpu_pool *const *pool);
/* The straight-through gradient of x. For the range, it gives that of the scale's logarithm and of the zero point. */
hx_own_gradient_fn hx_fake_quantize_gradient;

#endif
