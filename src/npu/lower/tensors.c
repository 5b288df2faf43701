/* Maps IR values to QNN tensors, and emits the few QNN ops that all the lowerings use, such as Reshape and Cast. */
#include <math.h>
#include <string.h>

#include "ir/constant.h"
#include "npu/lower/lower.h"

#define HALF_SIGN 0x8000u
#define HALF_INFINITY 0x7c00u

hx_type hx_inner_type(const hx_value *value) {
    hx_type type = value->type;
    if (hx_dtype_is_float(type.dtype)) type.dtype = HX_F16;
    if (type.shape.rank == 0) type.shape = HX_SHAPE(1);
    return type;
}

hx_shape hx_port_shape(const hx_value *value) {
    int rank = hx_rank(value);
    if (rank <= 4) return value->type.shape;
    return HX_SHAPE(hx_shape_span(&value->type.shape, 0, rank - 3), hx_dim(value, -3), hx_dim(value, -2),
                    hx_dim(value, -1));
}

/* Converts numbers to float16. A finite number that would overflow becomes the largest float16. */
static void to_half(const float *reals, size_t count, uint16_t *halves) {
    hx_convert(HX_F16, halves, HX_F32, reals, count);
    uint16_t overflows = 0;
#pragma omp simd reduction(| : overflows)
    for (size_t i = 0; i < count; i++) overflows |= (halves[i] & ~HALF_SIGN) == HALF_INFINITY;
    for (size_t i = 0; overflows && i < count; i++)
        if ((halves[i] & ~HALF_SIGN) == HALF_INFINITY && isfinite(reals[i])) halves[i]--;
}

/* A single nonzero number that would round to 0 becomes the smallest float16, since it is probably an epsilon that
 * prevents a division by 0. */
static const uint16_t *constant_as_half(hx_lowering *l, const hx_value *constant) {
    enum { PIECE = 4096 };
    float reals[PIECE];
    size_t count = (size_t)hx_count(constant);
    uint16_t *halves = hx_net_alloc(l->net, count, sizeof *halves);
    for (size_t first = 0; halves && first < count; first += PIECE) {
        hx_read_reals(constant, first, HX_MIN(PIECE, count - first), reals);
        to_half(reals, HX_MIN(PIECE, count - first), halves + first);
    }
    if (halves && count == 1 && (halves[0] & ~HALF_SIGN) == 0 && reals[0] != 0) halves[0]++;
    return halves;
}

static hx_net_tensor *lower_constant(hx_lowering *l, const hx_value *constant) {
    const void *data = constant->data;
    if (constant->type.dtype == HX_F32) data = constant_as_half(l, constant);
    return hx_net_static(l->net, hx_inner_type(constant), data);
}

const hx_quant *hx_new_encoding(hx_lowering *l, hx_dtype storage, float scale, int32_t zero_point) {
    hx_quant *quant = hx_net_alloc(l->net, 1, sizeof *quant);
    float *scales = hx_net_alloc(l->net, 1, sizeof *scales);
    if (!quant || !scales) return NULL;
    *scales = scale;
    *quant = (hx_quant){storage, 8 * (int)hx_dtype_size(storage), -1, 0, zero_point, 1, scales};
    return quant;
}

const hx_quant *hx_encoding_of_range(hx_lowering *l, float lowest, float highest) {
    float scale = highest > lowest ? (highest - lowest) / UINT16_MAX : 1;
    return hx_new_encoding(l, HX_U16, scale, (int32_t)fminf(nearbyintf(-lowest / scale), UINT16_MAX));
}

hx_type hx_widened(hx_lowering *l, hx_type type) {
    if (!type.quant || type.dtype != HX_U8) return type;
    return (hx_type){HX_U16, type.shape,
                     hx_new_encoding(l, HX_U16, type.quant->scales[0] / 256, 256 * type.quant->zero_point)};
}

hx_net_tensor *hx_static_full(hx_lowering *l, hx_type type, float value) {
    size_t size = hx_dtype_size(type.dtype), count = (size_t)hx_shape_count(&type.shape);
    char *data = hx_net_alloc(l->net, count, size);
    if (!data) return &l->net->poison;
    if (type.quant)
        hx_quantize_data(&(hx_type){type.dtype, HX_SCALAR_SHAPE, type.quant}, &value, data);
    else
        hx_store_real(type.dtype, data, 0, fmaxf(fminf(value, HX_F16_MAX), -HX_F16_MAX));
    for (size_t i = 1; i < count; i++) memcpy(data + i * size, data, size);
    return hx_net_static(l->net, type, data);
}

hx_net_tensor *hx_static_number(hx_lowering *l, hx_dtype dtype, float number) {
    return hx_static_full(l, (hx_type){dtype, HX_SHAPE(1)}, number);
}

hx_net_tensor *hx_elements(hx_lowering *l, const hx_value *value) {
    hx_lowered *lowered = &l->values[value->id];
    if (!lowered->elements) lowered->elements = lower_constant(l, value);
    return lowered->elements;
}

hx_net_tensor *hx_operand_as(hx_lowering *l, const hx_value *value, hx_shape shape) {
    hx_lowered *lowered = &l->values[value->id];
    if (lowered->operand && hx_shape_equal(&lowered->operand->type.shape, &shape)) return lowered->operand;
    hx_net_tensor *tensor = hx_elements(l, value);
    if (tensor->type.dtype == HX_F32) {
        size_t node = l->net->node;
        l->net->node = HX_NET_BOUNDARY;
        if (!lowered->half) lowered->half = hx_emit_cast(l, tensor, HX_F16);
        l->net->node = node;
        tensor = lowered->half;
    }
    return lowered->operand = hx_emit_reshape(l, tensor, shape);
}

hx_net_tensor *hx_operand(hx_lowering *l, const hx_value *value) {
    return hx_operand_as(l, value, hx_inner_type(value).shape);
}

const hx_value *hx_before_layout(const hx_value *value) {
    while (hx_made_by(value, HX_OP_RESHAPE) || hx_made_by(value, HX_OP_PERMUTE)) value = value->producer->in[0];
    return value;
}

hx_shape hx_unit_axes_first(hx_shape shape) {
    int next = shape.rank;
    for (int axis = shape.rank; axis-- > 0;)
        if (shape.dims[axis] != 1) shape.dims[--next] = shape.dims[axis];
    while (next > 0) shape.dims[--next] = 1;
    return shape;
}

hx_net_tensor *hx_emit_direct(hx_lowering *l, const hx_node *node, const char *type) {
    hx_net_tensor **in = hx_net_alloc(l->net, (size_t)node->input_count, sizeof(hx_net_tensor *));
    if (!in) return &l->net->poison;
    for (int i = 0; i < node->input_count; i++) in[i] = hx_operand(l, node->in[i]);
    return hx_net_emit(l->net, type, in, node->input_count, hx_inner_type(node->out[0]));
}

hx_net_tensor *hx_emit_binary(hx_lowering *l, const char *type, hx_net_tensor *x, hx_net_tensor *y, hx_dtype result) {
    return hx_net_emit(l->net, type, (hx_net_tensor *[]){x, y}, 2, (hx_type){result, x->type.shape});
}

hx_net_tensor *hx_emit_reshape(hx_lowering *l, hx_net_tensor *x, hx_shape shape) {
    if (hx_shape_equal(&x->type.shape, &shape)) return x;
    return hx_net_emit(l->net, "Reshape", &x, 1, hx_with_shape(x->type, shape));
}

hx_net_tensor *hx_emit_cast(hx_lowering *l, hx_net_tensor *x, hx_dtype dtype) {
    if (x->type.dtype == dtype) return x;
    return hx_net_emit(l->net, "Cast", &x, 1, (hx_type){dtype, x->type.shape});
}

hx_net_tensor *hx_emit_dequantize(hx_lowering *l, hx_net_tensor *x, hx_dtype dtype) {
    return x->type.quant ? hx_net_emit(l->net, "Dequantize", &x, 1, (hx_type){dtype, x->type.shape}) : x;
}

hx_net_tensor *hx_emit_quantize(hx_lowering *l, hx_net_tensor *x, const hx_quant *quant) {
    if (!quant || hx_quant_equal(x->type.quant, quant)) return x;
    hx_type result = {quant->storage, x->type.shape, quant};
    return hx_net_emit(l->net, x->type.quant ? "Convert" : "Quantize", &x, 1, result);
}

hx_net_tensor *hx_emit_coarser(hx_lowering *l, hx_net_tensor *x, float scale) {
    const hx_quant *quant = x->type.quant;
    if (!quant || quant->scales[0] >= scale) return x;
    return hx_emit_quantize(l, x, hx_new_encoding(l, quant->storage, scale, quant->zero_point));
}

hx_net_tensor *hx_emit_idle_maximum(hx_lowering *l, hx_net_tensor *x) {
    hx_net_tensor *in[] = {x, hx_static_full(l, hx_with_shape(x->type, HX_SHAPE(1)), -INFINITY)};
    return hx_net_emit(l->net, "ElementWiseMaximum", in, 2, x->type);
}

hx_net_tensor *hx_emit_apart(hx_lowering *l, hx_net_tensor *x) {
    return x->type.quant ? hx_emit_coarser(l, x, 1.01f * x->type.quant->scales[0]) : hx_emit_idle_maximum(l, x);
}

hx_net_tensor *hx_emit_transpose(hx_lowering *l, hx_net_tensor *x, const int *axes) {
    hx_type type = x->type;
    int64_t order[HX_MAX_RANK] = {0};
    if (!hx_net_ok(l->net)) return x;
    for (int axis = 0; axis < type.shape.rank; axis++) {
        order[axis] = axes[axis];
        type.shape.dims[axis] = x->type.shape.dims[axes[axis]];
    }
    hx_net_tensor *result = hx_net_emit(l->net, "Transpose", &x, 1, type);
    hx_net_param_uints(l->net, "perm", HX_SHAPE(type.shape.rank), order);
    return result;
}

hx_net_tensor *hx_emit_tile(hx_lowering *l, hx_net_tensor *x, hx_type result) {
    hx_shape raised = result.shape;
    int64_t multiples[HX_MAX_RANK] = {0};
    int added = result.shape.rank - x->type.shape.rank;
    for (int axis = 0; axis < raised.rank; axis++) {
        raised.dims[axis] = axis < added ? 1 : x->type.shape.dims[axis - added];
        multiples[axis] = result.shape.dims[axis] / raised.dims[axis];
    }
    x = hx_emit_reshape(l, x, raised);
    if (hx_type_equal(&x->type, &result)) return x;
    hx_net_tensor *tiled = hx_net_emit(l->net, "Tile", &x, 1, result);
    hx_net_param_uints(l->net, "multiples", HX_SHAPE(raised.rank), multiples);
    return tiled;
}
