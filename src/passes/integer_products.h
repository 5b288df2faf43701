/* Rewrites the integer arithmetic of a quantized layer into one form: LINEAR((levels - zero point) * scale, weight), in
 * floats. torchao and ONNX Runtime instead multiply the levels as integers, and apply zero points and scales after. */
#ifndef HX_PASSES_INTEGER_PRODUCTS_H
#define HX_PASSES_INTEGER_PRODUCTS_H

#include "passes/rules.h"

hx_rule_fn hx_integer_product_rules;

/* The CLAMP that ends the quantizing of a float value: it rounds, and both bounds are integers. Otherwise NULL. */
const hx_node *hx_levels_clamp(const hx_value *value);
/* Whether `factors` has one number for each row of x, or one for all, and broadcasts against x as that. */
bool hx_is_by_row(const hx_value *factors, const hx_value *x);
hx_value *hx_before_reshapes(hx_value *value);

#endif
