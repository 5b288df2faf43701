/* Random quantized graphs, and their check on every CPU kernel set. */
#ifndef HX_TESTS_QUANTIZED_H
#define HX_TESTS_QUANTIZED_H

#include "support/support.h"

const hx_quant *test_encoding(test_context *t, hx_dtype storage, float scale, int32_t zero_point);
/* Covers about -reach to reach, off centre. */
const hx_quant *test_random_encoding(test_context *t, hx_dtype storage, float reach);
hx_value *test_encoded_input(test_context *t, const hx_quant *quant, hx_shape shape);
/* Random stored values, which the caller may replace through *out_data unless that is NULL. */
hx_value *test_encoded_constant(test_context *t, const hx_quant *quant, hx_shape shape, void **out_data);
/* Symmetric I8 with 4 or 8 bits, per channel or per block, for weights of about -1 to 1. */
const hx_quant *test_weight_encoding(test_context *t, hx_shape shape, int bits, int64_t block);
/* The operands end at the first NULL. */
hx_value *test_emit_encoded(test_context *t, hx_op op, const hx_quant *quant, const hx_attr *attr, hx_value *a,
                            hx_value *b, hx_value *c);

/* Ends the graph, and runs it with each kernel set, on `inputs` or else on random ones. Checks that
 *   - each node, given its operands on the CPU, is within one step of the reference, and nearly always equal to it;
 *   - fusing nodes, and using more threads, change no bit;
 *   - the steps are named `kernels`, joined by spaces; or, if that is NULL, that none is the reference interpreter.
 *     A set without Winograd's kernels must run "int8_layer" in place of "int8_winograd". */
void test_check_quantized(test_context *t, hx_value *output, void *const *inputs, const char *kernels);

#endif
