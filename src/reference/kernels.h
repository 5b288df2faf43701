/* The interpreter's kernels, called "plain" because node.c handles encodings and empty results before calling them. */
#ifndef HX_REFERENCE_KERNELS_H
#define HX_REFERENCE_KERNELS_H

#include "ir/constant.h"
#include "ir/sliding.h"
#include "reference/reference.h"

typedef struct hx_plain_call {
    const hx_node *node;
    const hx_attr *attr;
    const void *const *in;
    void *const *out;
    hx_dtype dtype;        /* of the data in in[0] */
    hx_dtype result_dtype; /* of the data in out[0] */
    const hx_type *stored; /* the result's type if a movement op copies quantized integers directly; else NULL */
    void *scratch;
    hx_error *error;
} hx_plain_call;

typedef hx_status hx_plain_fn(const hx_plain_call *call);

hx_plain_fn hx_plain_pointwise;
hx_plain_fn hx_plain_strided_copy, hx_plain_concat, hx_plain_pad, hx_plain_blocks, hx_plain_index;
hx_plain_fn hx_plain_lookup; /* see hx_is_coded_lookup; it gets the table as that is held */
hx_plain_fn hx_plain_reduce, hx_plain_argmax, hx_plain_topk, hx_plain_cumsum;
hx_plain_fn hx_plain_conv, hx_plain_linear, hx_plain_matmul, hx_plain_attention;
hx_plain_fn hx_plain_pool, hx_plain_resize, hx_plain_grid_sample;
hx_plain_fn hx_plain_nonzero, hx_plain_nms, hx_plain_roi_align, hx_plain_check, hx_plain_random;
hx_plain_fn hx_plain_weight_gradient, hx_plain_pool_gradient;
hx_plain_fn hx_plain_softmax, hx_plain_norm;
hx_plain_fn hx_plain_fft;
size_t hx_plain_fft_bytes(const hx_node *node); /* the scratch memory that hx_plain_fft needs */

/* Ops on single elements. The caller must rule out integer division by zero. */
double hx_double_unary(hx_op op, const hx_attr *attr, double x);
float hx_real_binary(hx_op op, float x, float y);
double hx_double_binary(hx_op op, double x, double y);
int64_t hx_int_binary(hx_op op, int64_t x, int64_t y);

/* Element `index` of float32 or float64 data. */
static inline double hx_real_at(hx_dtype dtype, const void *data, int64_t index) {
    return dtype == HX_F32 ? ((const float *)data)[index] : ((const double *)data)[index];
}

/* A node's buffers as its kernel sees them: a quantized or narrow tensor is replaced by a float32 copy in scratch
 * memory. */
typedef struct hx_real_buffers {
    const void **in;
    void **out;
} hx_real_buffers;

hx_real_buffers hx_dequantize_operands(const hx_node *node, const void *const *in, void *const *out, void *scratch);
void hx_quantize_results(const hx_node *node, hx_real_buffers real, void *const *out);
/* Like hx_reference_node, but does not handle custom ops. */
hx_status hx_plain_node(const hx_node *node, const void *const *in, void *const *out, void *scratch, hx_error *error);
hx_status hx_call_plugin_kernel(const struct hx_custom_op *custom, const void *const *in, void *const *out,
                                hx_error *error);

/* A tensor seen as [outer, length, inner] around one axis. */
typedef struct hx_lanes {
    int64_t outer, length, inner;
} hx_lanes;

static inline hx_lanes hx_lanes_of(const hx_value *value, int axis) {
    const hx_shape *shape = &value->type.shape;
    return (hx_lanes){hx_shape_span(shape, 0, axis), shape->dims[axis], hx_shape_span(shape, axis + 1, shape->rank)};
}

/* A lane is one run along the axis, and there are outer * inner lanes. Returns the offset of one element of a lane. */
static inline int64_t hx_lane_offset(const hx_lanes *lanes, int64_t lane, int64_t position) {
    return (lane / lanes->inner * lanes->length + position) * lanes->inner + lane % lanes->inner;
}

/* Visits a shape in row-major order, a row at a time, tracking the offset into up to three strided operands. Before
 * hx_walk_start, fill in `strides` and leave the other members zero. */
typedef struct hx_walk {
    int64_t strides[3][HX_MAX_RANK];
    int64_t length, step[3], offset[3]; /* of the current row */
    int rank;
    int64_t dims[HX_MAX_RANK], index[HX_MAX_RANK];
} hx_walk;

void hx_walk_start(hx_walk *walk, const hx_shape *shape);
void hx_walk_next(hx_walk *walk);

#endif
