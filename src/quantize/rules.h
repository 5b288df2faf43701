/* HTP's constraints on quantized nodes. CPU programs obey them too, so that the CPU predicts the NPU's accuracy. */
#ifndef HX_QUANTIZE_RULES_H
#define HX_QUANTIZE_RULES_H

#include "hexcast/compiler.h"
#include "ir/graph.h"
#include "quantize/range.h"

/* Where the encoding of a node's result comes from. */
typedef enum hx_encoding_rule {
    HX_RULE_FREE,  /* the encoding is chosen from calibration */
    HX_RULE_FIXED, /* the op dictates the encoding: see hx_fixed_encoding */
    HX_RULE_KEEPS, /* the result keeps the first operand's encoding */
    HX_RULE_JOINS, /* the encoding is chosen from calibration, and all the operands must share it */
    HX_RULE_NONE   /* the op cannot be quantized */
} hx_encoding_rule;

hx_encoding_rule hx_rule_for(const hx_node *node);
hx_affine hx_fixed_encoding(hx_op op, int bits);
/* Whether HTP needs this operand's encoding to be symmetric, with the zero point in the middle of its range. */
bool hx_needs_symmetry(const hx_node *node, int operand, int bits);
/* Whether the result's range must not be narrowed to suit its readers, since HTP holds intermediate sums in it too. */
static inline bool hx_needs_whole_range(const hx_node *node) {
    return node->op == HX_OP_CUMSUM || node->op == HX_OP_LOG_SOFTMAX;
}
/* Whether the result's encoding cannot stand in for a clamp after the node. That holds for the nodes above, and for a
 * product with a constant, which HTP merges with a later sum without saturating in between. */
bool hx_cannot_absorb_clamp(const hx_node *node);

/* Whether the value is uint8 data, such as pixels, cast to float. An 8-bit encoding holds it exactly. */
bool hx_is_pixels(const hx_value *value);
/* Whether the node is a convolution or a linear layer. Its weight need not be a constant. */
bool hx_is_layer(const hx_node *node);
/* Whether the node is a convolution or a linear layer whose weight, and bias if it has one, are float constants. */
bool hx_is_weighted(const hx_node *node);
bool hx_touches_floats(const hx_node *node);
/* Whether a layer is a plain matrix product: a LINEAR, or an ungrouped 1x1 CONV. Only these may have block scales. */
bool hx_is_matrix_product(const hx_node *node);

static inline bool hx_is_float32(const hx_value *value) { return value->type.dtype == HX_F32; }
static inline int64_t hx_channel_count(const hx_value *value) { return hx_rank(value) ? hx_dim(value, -1) : 1; }

/* How many 4-bit weights share a scale, or 0 for one scale per output channel. */
static inline int hx_weight_block(const hx_compile_options *options) {
    return options->weight_block ? HX_MAX(options->weight_block, 0) : 32;
}
/* The width of quantized activations at this precision, or 0 if they stay in float. */
static inline int hx_activation_bits(hx_precision precision) {
    if (precision == HX_PRECISION_W8A8) return 8;
    return precision == HX_PRECISION_W8A16 || precision == HX_PRECISION_W4A16 || precision == HX_PRECISION_W16A16 ? 16
                                                                                                                  : 0;
}
/* Whether a compile at this precision quantizes the model. */
static inline bool hx_precision_quantizes(hx_precision precision) {
    return precision == HX_PRECISION_AUTO || hx_activation_bits(precision) != 0;
}
/* The width to which weights are rounded. At w16a16, that is the width of each of the two parts of a weight. */
static inline int hx_weight_bits(hx_precision precision) { return precision == HX_PRECISION_W4A16 ? 4 : 8; }

#endif
