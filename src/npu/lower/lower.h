/* Lowers IR nodes to QNN ops. Each family of ops has one function, which may emit several QNN ops for a node.
 *
 * This code does not decide what HTP supports: QNN's validator does. A lowering refuses a node only if QNN cannot
 * express it, or would accept it and compute something else. Inside a QNN graph every float is float16, whatever its IR
 * dtype. Floats are converted at the graph's ports, which are its inputs and outputs. */
#ifndef HX_NPU_LOWER_LOWER_H
#define HX_NPU_LOWER_LOWER_H

#include "npu/lower/images.h"
#include "npu/lower/lowering.h"

/* The QNN tensors that hold one IR value, and what is known of the value's uses. */
typedef struct hx_lowered {
    hx_net_tensor *elements; /* the tensor as it was produced: in any shape, and still float32 if it is a graph input */
    /* Made from `elements` on demand: `half` is its float16 cast, `operand` that cast in the shape last asked for. */
    hx_net_tensor *half, *operand;
    hx_net_tensor *filter; /* a weight, transposed to the layout of QNN's convolutions */
    bool is_output;
    bool is_read_by[HX_OP_COUNT]; /* which ops read the value, directly or through reshapes, permutes and casts */
    bool follows_broadcast; /* it comes from a sum or product that broadcasts over rows, like x + position_embedding */
} hx_lowered;

typedef struct hx_lowering {
    hx_netlist *net;
    const hx_graph *body;
    bool has_fp16;
    bool is_old; /* HTP V68 or V69, whose products and LayerNorm take at most 8 bits in their second operand */
    struct hx_choices *choices;
    hx_lowered *values;  /* indexed by value id */
    const char *op_type; /* QNN's name for the current node's op, if the table in graph.c gives one */
    bool has_norm;
} hx_lowering;

/* Lowers a node, and returns its first result, in any shape. It records any further result with hx_set_lowered. */
typedef hx_net_tensor *hx_lower_fn(hx_lowering *l, const hx_node *node);

hx_lower_fn hx_lower_unary, hx_lower_clamp, hx_lower_cast, hx_lower_binary, hx_lower_where, hx_lower_direct;
hx_lower_fn hx_lower_reshape, hx_lower_permute, hx_lower_expand, hx_lower_slice, hx_lower_concat, hx_lower_pad;
hx_lower_fn hx_lower_blocks;
hx_lower_fn hx_lower_gather, hx_lower_gather_elements, hx_lower_scatter, hx_lower_scatter_elements;
hx_lower_fn hx_lower_reduce, hx_lower_argmax, hx_lower_topk, hx_lower_cumsum;
hx_lower_fn hx_lower_softmax, hx_lower_norm, hx_lower_group_norm;
hx_lower_fn hx_lower_conv, hx_lower_conv_transpose, hx_lower_linear, hx_lower_matmul;
hx_lower_fn hx_lower_pool, hx_lower_resize, hx_lower_grid_sample;
hx_lower_fn hx_lower_package_op;

/* The choices of fast_forms.c. The two lowerings return NULL where the usual one is to be used. */
hx_lower_fn hx_lower_picture_transpose, hx_lower_channel_gather;
bool hx_puts_image_first(hx_lowering *l, const hx_node *binary); /* by swapping the operands */

/* Rewrites the finished netlist's 16-bit products into forms that HTP V68 and V69 take and compute accurately. */
void hx_adapt_old_products(hx_lowering *l);

/* The type that a value has inside the QNN graph: floats become float16, and a scalar gets the shape [1]. */
hx_type hx_inner_type(const hx_value *value);
/* The shape that a value has as a graph input or output. Leading axes are merged until four remain, since HTP fails on
 * some reshapes and casts with five, and a port may have any shape with the same elements. */
hx_shape hx_port_shape(const hx_value *value);
/* A tensor with the value's elements, in any shape. Reshapes wait until an op needs a shape, so most never reach
 * QNN. */
hx_net_tensor *hx_elements(hx_lowering *l, const hx_value *value);
/* The value as a tensor of its hx_inner_type. hx_operand_as gives it the shape `shape` instead of its own. */
hx_net_tensor *hx_operand(hx_lowering *l, const hx_value *value);
hx_net_tensor *hx_operand_as(hx_lowering *l, const hx_value *value, hx_shape shape);
/* Walks back through any reshapes and permutes that produce the value, and returns what they started from. */
const hx_value *hx_before_layout(const hx_value *value);
/* Whether a 4-D shape has a first axis longer than 1. HTP tiles the last three axes, and repeats an op for each index
 * of the first, which is slow to prepare and splits the work. In a transformer, a reshape can often avoid that. */
static inline bool hx_is_batched(const hx_shape *shape) { return shape->rank == 4 && shape->dims[0] > 1; }
/* Moves the shape's axes of length 1 to the front, which does not change the order of the elements. */
hx_shape hx_unit_axes_first(hx_shape shape);
/* A per-tensor encoding that uses all the bits of `storage`. NULL once the netlist has failed. */
const hx_quant *hx_new_encoding(hx_lowering *l, hx_dtype storage, float scale, int32_t zero_point);
/* Turns an 8-bit quantized type into a 16-bit one with the same range. Any other type is returned unchanged. */
hx_type hx_widened(hx_lowering *l, hx_type type);
/* A 16-bit encoding that covers this range, which includes 0. */
const hx_quant *hx_encoding_of_range(hx_lowering *l, float lowest, float highest);
/* A constant tensor filled with `value`, or with the nearest number that the type can hold. */
hx_net_tensor *hx_static_full(hx_lowering *l, hx_type type, float value);
/* A constant tensor of one element, in an unquantized dtype. */
hx_net_tensor *hx_static_number(hx_lowering *l, hx_dtype dtype, float number);
static inline void hx_set_lowered(hx_lowering *l, const hx_value *value, hx_net_tensor *tensor) {
    l->values[value->id].elements = tensor;
}

/* Emits one QNN op that takes all of the node's operands, and has the type of the node's first result. */
hx_net_tensor *hx_emit_direct(hx_lowering *l, const hx_node *node, const char *type);
/* Emits an unquantized binary op whose result has x's shape. `y` must broadcast to that shape. */
hx_net_tensor *hx_emit_binary(hx_lowering *l, const char *type, hx_net_tensor *x, hx_net_tensor *y, hx_dtype result);
/* These two return `x` itself if it has the shape or the dtype already. */
hx_net_tensor *hx_emit_reshape(hx_lowering *l, hx_net_tensor *x, hx_shape shape);
hx_net_tensor *hx_emit_cast(hx_lowering *l, hx_net_tensor *x, hx_dtype dtype);
/* Dequantizing returns `x` itself if it is not quantized. Quantizing does so if `quant` is NULL or is x's encoding. */
hx_net_tensor *hx_emit_dequantize(hx_lowering *l, hx_net_tensor *x, hx_dtype dtype);
hx_net_tensor *hx_emit_quantize(hx_lowering *l, hx_net_tensor *x, const hx_quant *quant);
/* Requantizes `x` with this scale and its own zero point, unless its scale is that large already. */
hx_net_tensor *hx_emit_coarser(hx_lowering *l, hx_net_tensor *x, float scale);
/* Passes `x` through an op that does almost nothing, to stop HTP from fusing the ops before and after. A quantized
 * tensor comes out with a scale that is 1% coarser. */
hx_net_tensor *hx_emit_apart(hx_lowering *l, hx_net_tensor *x);
/* Does the same with a Maximum of `x` and its type's lowest number. Use it where HTP would merge a Convert away. */
hx_net_tensor *hx_emit_idle_maximum(hx_lowering *l, hx_net_tensor *x);
hx_net_tensor *hx_emit_transpose(hx_lowering *l, hx_net_tensor *x, const int *axes);
/* A 1 by 1 Conv2d of an image, a filter and perhaps a bias. */
hx_net_tensor *hx_emit_pointwise_conv(hx_lowering *l, hx_net_tensor *const *in, int input_count, hx_type result);
/* Replaces in[1] and in[2], a layer's weight and bias, if a channel's scale is too fine for HTP's 16-bit kernels. */
void hx_coarsen_faint_channels(hx_lowering *l, const hx_node *layer, hx_net_tensor **in);
/* Broadcasts `x` to the shape of `result`, with a Tile op. */
hx_net_tensor *hx_emit_tile(hx_lowering *l, hx_net_tensor *x, hx_type result);

static inline hx_type hx_with_shape(hx_type type, hx_shape shape) { return (hx_type){type.dtype, shape, type.quant}; }

#define hx_refuse(l, ...) hx_net_fail((l)->net, HX_UNSUPPORTED, __VA_ARGS__)

#endif
