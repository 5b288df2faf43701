/* Writes IR nodes as QNN ops. One function serves each family of ops, and may write several QNN ops for a node.
 *
 * Nothing here decides what HTP supports: the library's validator does. A lowering refuses a node only when QNN has
 * no way to say it, or would take it and compute something else. Floats are float16 inside the graph, whatever their
 * IR dtype, and are converted at its ports. */
#ifndef HX_NPU_LOWER_LOWER_H
#define HX_NPU_LOWER_LOWER_H

#include "npu/lower/lowering.h"

/* HTP cuts the height and the width of a tensor into tiles of this many elements. */
#define HX_TILE_SIDE 8

/* The tensors that stand for one IR value. */
typedef struct hx_lowered {
    hx_net_tensor *elements; /* as they were made: in any shape, and float32 at a port */
    /* Made from that when first needed. */
    hx_net_tensor *half, *operand;
    hx_net_tensor *filter; /* in a convolution's layout */
    bool is_output;
    bool is_read_by[HX_OP_COUNT]; /* directly, or through reshapes, permutes and casts, which HTP can look through */
    bool follows_broadcast;       /* comes by sums, products and reshapes from one whose operand repeats over rows */
} hx_lowered;

typedef struct hx_lowering {
    hx_netlist *net;
    hx_lowered *values; /* by id */
} hx_lowering;

/* Returns the node's first result, in any shape. A second one goes to hx_set_lowered. */
typedef hx_net_tensor *hx_lower_fn(hx_lowering *l, const hx_node *node);

hx_lower_fn hx_lower_unary, hx_lower_clamp, hx_lower_cast, hx_lower_binary, hx_lower_prelu, hx_lower_where;
hx_lower_fn hx_lower_reshape, hx_lower_permute, hx_lower_expand, hx_lower_slice, hx_lower_concat, hx_lower_pad;
hx_lower_fn hx_lower_gather, hx_lower_gather_elements, hx_lower_scatter, hx_lower_scatter_elements;
hx_lower_fn hx_lower_reduce, hx_lower_argmax, hx_lower_topk, hx_lower_cumsum;
hx_lower_fn hx_lower_softmax, hx_lower_norm, hx_lower_group_norm;
hx_lower_fn hx_lower_conv, hx_lower_conv_transpose, hx_lower_linear, hx_lower_matmul;
hx_lower_fn hx_lower_pool, hx_lower_resize, hx_lower_grid_sample;
hx_lower_fn hx_lower_package_op;

/* The type that a value has inside the graph. */
hx_type hx_inner_type(const hx_value *value);
/* Has four axes at most: HTP fails on some reshapes and casts with five, and a port's shape is free. */
hx_shape hx_port_shape(const hx_value *value);
/* A tensor of the value's elements. Reshapes wait until an op needs a shape, so most never reach QNN. */
hx_net_tensor *hx_elements(hx_lowering *l, const hx_value *value);
/* The value as a tensor of its inner type, or of that type in another shape. */
hx_net_tensor *hx_operand(hx_lowering *l, const hx_value *value);
hx_net_tensor *hx_operand_as(hx_lowering *l, const hx_value *value, hx_shape shape);
/* The value, or the one that it is a reshape or a permutation of. */
const hx_value *hx_before_layout(const hx_value *value);
/* HTP tiles the last three of four axes, and repeats an op for each index of the first. So a long first axis, which in
 * a transformer is often no more than the way that a reshape was written, is slow to prepare and splits the work. */
static inline bool hx_is_batched(const hx_shape *shape) { return shape->rank == 4 && shape->dims[0] > 1; }
/* The same elements in the same order, with the axes of length 1 first. */
hx_shape hx_unit_axes_first(hx_shape shape);
/* An encoding of a whole tensor, in all the bits of `storage`. NULL once the netlist has failed. */
const hx_quant *hx_new_encoding(hx_lowering *l, hx_dtype storage, float scale, int32_t zero_point);
/* The 16-bit encoding with the range of an 8-bit one. Any other type stays as it is. */
hx_type hx_widened(hx_lowering *l, hx_type type);
/* A constant whose elements are all `value`, or the nearest that the type holds. */
hx_net_tensor *hx_static_full(hx_lowering *l, hx_type type, float value);
/* One element, of a plain dtype. */
hx_net_tensor *hx_static_number(hx_lowering *l, hx_dtype dtype, float number);
static inline void hx_set_lowered(hx_lowering *l, const hx_value *value, hx_net_tensor *tensor) {
    l->values[value->id].elements = tensor;
}

/* One QNN op on all of the node's operands, with the type of its first result. */
hx_net_tensor *hx_emit_direct(hx_lowering *l, const hx_node *node, const char *type);
/* These do nothing to a tensor that has the shape, or dtype, already. */
hx_net_tensor *hx_emit_reshape(hx_lowering *l, hx_net_tensor *x, hx_shape shape);
hx_net_tensor *hx_emit_cast(hx_lowering *l, hx_net_tensor *x, hx_dtype dtype);
/* Likewise to one that is not quantized, or that has the encoding. `quant` may be NULL if `x` has none. */
hx_net_tensor *hx_emit_dequantize(hx_lowering *l, hx_net_tensor *x, hx_dtype dtype);
hx_net_tensor *hx_emit_quantize(hx_lowering *l, hx_net_tensor *x, const hx_quant *quant);
/* Requantizes `x` with this scale and its own zero point, unless its scale is that large already. */
hx_net_tensor *hx_emit_coarser(hx_lowering *l, hx_net_tensor *x, float scale);
/* The same numbers, through an op that keeps HTP from fusing the ops on either side. An encoding changes slightly. */
hx_net_tensor *hx_emit_apart(hx_lowering *l, hx_net_tensor *x);
hx_net_tensor *hx_emit_transpose(hx_lowering *l, hx_net_tensor *x, const int *axes);
/* Repeats the axes of length 1 of `x`, so that it has the result's shape. */
hx_net_tensor *hx_emit_tile(hx_lowering *l, hx_net_tensor *x, hx_type result);

static inline hx_type hx_with_shape(hx_type type, hx_shape shape) { return (hx_type){type.dtype, shape, type.quant}; }

#define hx_refuse(l, ...) hx_net_fail((l)->net, HX_UNSUPPORTED, __VA_ARGS__)

#endif
