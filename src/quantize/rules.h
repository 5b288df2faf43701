/* What HTP asks of a quantized node. The CPU gets the same graph, so that it predicts the NPU's accuracy. */
#ifndef HX_QUANTIZE_RULES_H
#define HX_QUANTIZE_RULES_H

#include "hexcast/compiler.h"
#include "ir/graph.h"
#include "quantize/range.h"

/* Where the encoding of a node's result comes from. */
typedef enum hx_encoding_rule {
    HX_RULE_FREE,  /* calibration */
    HX_RULE_FIXED, /* the op: see hx_fixed_encoding */
    HX_RULE_KEEPS, /* the first operand */
    HX_RULE_JOINS, /* calibration, and the operands must have it too */
    HX_RULE_NONE   /* the op has no quantized form */
} hx_encoding_rule;

hx_encoding_rule hx_rule_for(const hx_node *node);
hx_affine hx_fixed_encoding(hx_op op, int bits);
/* Whether the operand's zero point must be the middle of its range. */
bool hx_needs_symmetry(const hx_node *node, int operand, int bits);

/* True for uint8 data cast to float, which 8 bits hold exactly. */
bool hx_is_pixels(const hx_value *value);
/* A convolution or linear layer, whatever its weight is. */
bool hx_is_layer(const hx_node *node);
/* One of those whose weight, and bias if any, are float constants. */
bool hx_is_weighted(const hx_node *node);
bool hx_is_norm(const hx_node *node);
bool hx_touches_floats(const hx_node *node);
/* Whether the weight may have a scale for each block, and is applied to each row of the input as one matrix. */
bool hx_is_matrix_product(const hx_node *node);

static inline bool hx_is_float(const hx_value *value) { return value->type.dtype == HX_F32; }
static inline int64_t hx_channel_count(const hx_value *value) { return hx_rank(value) ? hx_dim(value, -1) : 1; }

/* How many 4-bit weights share a scale; 0 for a whole channel. */
static inline int hx_weight_block(const hx_compile_options *options) {
    return options->weight_block ? HX_MAX(options->weight_block, 0) : 32;
}
/* 0 for the float precisions. */
static inline int hx_activation_bits(hx_precision precision) {
    if (precision == HX_PRECISION_W8A8) return 8;
    return precision == HX_PRECISION_W8A16 || precision == HX_PRECISION_W4A16 ? 16 : 0;
}
/* Whether a compile at this precision quantizes the model. */
static inline bool hx_precision_quantizes(hx_precision precision) {
    return precision == HX_PRECISION_AUTO || hx_activation_bits(precision) != 0;
}
static inline int hx_weight_bits(hx_precision precision) { return precision == HX_PRECISION_W4A16 ? 4 : 8; }

#endif
