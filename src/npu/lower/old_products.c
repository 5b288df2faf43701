/* Adapts a netlist's 16-bit convolutions and matrix products to HTP V68 and V69, which have two limits. The second
 * operand has at most 8 bits. And the multiplier that scales a sum to the result's encoding has 11 significant bits. */
#include <math.h>
#include <string.h>

#include "npu/lower/lower.h"

enum { MULTIPLIER_BITS = 11, MOST_OPERANDS = 3 };
/* The product of the high bytes gets a range this much wider than the result's, since the rest may bring it back. */
#define PARTIAL_HEADROOM 1.125f

static bool is_16_bit_product(const hx_net_op *op) {
    static const char *const types[] = {"MatMul",          "FullyConnected",  "Conv2d",         "Conv3d",
                                        "DepthWiseConv2d", "TransposeConv2d", "TransposeConv3d"};
    bool is_product = false;
    for (size_t i = 0; i < HX_COUNT(types); i++) is_product |= strcmp(op->type, types[i]) == 0;
    if (!is_product || op->in.count < 2 || op->in.count > MOST_OPERANDS) return false;
    const hx_type *x = &op->in.items[0]->type;
    return x->dtype == HX_U16 && x->quant && op->in.items[1]->type.quant && op->out.items[0]->type.quant;
}

static double scale_of(const hx_net_tensor *tensor) { return tensor->type.quant->scales[0]; }

/* The factor, within 2^-11 of 1, that turns a multiplier into one that HTP holds exactly. */
static double to_exact(double multiplier) {
    int exponent = 0;
    double significand = ldexp(frexp(multiplier, &exponent), MULTIPLIER_BITS);
    return round(significand) / significand;
}

/* The scale from which HTP derives a channel's multiplier. With a scale for each block, that is the largest. */
static double channel_scale(const hx_type *weight, size_t channel) {
    const hx_quant *quant = weight->quant;
    if (quant->axis < 0) return quant->scales[0];
    size_t blocks = quant->scale_count / (size_t)weight->shape.dims[quant->axis];
    float largest = 0;
    for (size_t i = 0; i < blocks; i++) largest = fmaxf(largest, quant->scales[channel * blocks + i]);
    return largest;
}

/* The factor by which HTP's multiplier for this channel differs from the right one. */
static double multiplier_error(const hx_net_op *op, size_t channel) {
    double weight_scale = channel_scale(&op->in.items[1]->type, channel);
    return to_exact(scale_of(op->in.items[0]) * weight_scale / scale_of(op->out.items[0]));
}

/* A copy of a static tensor in which each of `channels` channels has its scales multiplied by its factor. */
static const hx_net_tensor *rescaled(hx_lowering *l, const hx_net_tensor *tensor, const double *factors,
                                     size_t channels) {
    const hx_quant *old = tensor->type.quant;
    if (!old || old->scale_count % channels) return tensor;
    hx_quant *quant = hx_net_alloc(l->net, 1, sizeof *quant);
    float *scales = hx_net_alloc(l->net, old->scale_count, sizeof *scales);
    if (!quant || !scales) return tensor;
    for (size_t i = 0; i < old->scale_count; i++)
        scales[i] = (float)(old->scales[i] * factors[i / (old->scale_count / channels)]);
    *quant = *old;
    quant->scales = scales;
    hx_net_tensor *copy = hx_net_static(l->net, (hx_type){tensor->type.dtype, tensor->type.shape, quant}, tensor->data);
    copy->data_rows = tensor->data_rows;
    return copy;
}

/* HTP adds the result's zero point before it applies the rounded multiplier, which offsets a channel by up to 32 steps.
 * Moving each weight scale so that nothing is rounded costs 20 dB less. */
static void make_multipliers_exact(hx_lowering *l, hx_net_op *op) {
    const hx_type *weight = &op->in.items[1]->type;
    size_t channels = weight->quant->axis < 0 ? 1 : (size_t)weight->shape.dims[weight->quant->axis];
    double *factors = hx_net_alloc(l->net, channels, sizeof *factors);
    if (!factors) return;
    for (size_t c = 0; c < channels; c++) factors[c] = multiplier_error(op, c);
    for (size_t i = 1; i < op->in.count; i++)
        if (op->in.items[i]->role == HX_NET_STATIC) op->in.items[i] = rescaled(l, op->in.items[i], factors, channels);
}

/* Cancels those offsets in the bias instead, since a weight is stored again for each set of scales. This suits only a
 * kernel that does round its multiplier, which some depthwise ones do not. */
static void cancel_offsets(hx_lowering *l, hx_net_op *op) {
    const hx_net_tensor *bias = op->in.items[2], *result = op->out.items[0];
    size_t channels = (size_t)hx_shape_count(&bias->type.shape);
    int32_t *data = hx_net_alloc(l->net, channels, sizeof *data);
    for (size_t c = 0; data && c < channels; c++) {
        double offset = result->type.quant->zero_point * scale_of(result) * (1 / multiplier_error(op, c) - 1);
        double level = (double)hx_load_int(HX_I32, bias->data, c) + offset / channel_scale(&bias->type, c);
        data[c] = (int32_t)lrint(fmax(INT32_MIN, fmin(INT32_MAX, level)));
    }
    op->in.items[2] = hx_net_static(l->net, bias->type, data);
}

static bool has_static_bias(const hx_net_op *op) {
    const hx_net_tensor *bias = op->in.count > 2 ? op->in.items[2] : NULL;
    return bias && bias->role == HX_NET_STATIC && bias->type.quant && bias->type.dtype == HX_I32;
}

/* A 16-bit tensor as the sum of two 8-bit ones. The low one has twice the step, to cover a high one that saturated. */
typedef struct bytes {
    hx_net_tensor *high, *low;
} bytes;

static bytes split_static(hx_lowering *l, const hx_net_tensor *x, const hx_quant *high, const hx_quant *low) {
    size_t count = (size_t)hx_shape_count(&x->type.shape);
    uint8_t *data = hx_net_alloc(l->net, 2, count);
    for (size_t i = 0; data && i < count; i++) {
        int64_t level = hx_load_int(x->type.dtype, x->data, i) - x->type.quant->zero_point;
        data[i] = (uint8_t)HX_MAX(0, HX_MIN(UINT8_MAX, lrint((double)level / 256) + high->zero_point));
        int64_t rest = level - 256 * (int64_t)(data[i] - high->zero_point);
        data[count + i] = (uint8_t)HX_MAX(0, HX_MIN(UINT8_MAX, lrint((double)rest / 2) + low->zero_point));
    }
    if (!data) return (bytes){&l->net->poison, &l->net->poison};
    bytes parts = {hx_net_static(l->net, (hx_type){HX_U8, x->type.shape, high}, data),
                   hx_net_static(l->net, (hx_type){HX_U8, x->type.shape, low}, data + count)};
    parts.high->data_rows = parts.low->data_rows = x->data_rows;
    return parts;
}

static bytes split(hx_lowering *l, hx_net_tensor *x) {
    const hx_quant *whole = x->type.quant;
    float step = whole->scales[0];
    int32_t zero = whole->zero_point + (x->type.dtype == HX_I16 ? 32768 : 0);
    const hx_quant *high = hx_new_encoding(l, HX_U8, 256 * step, HX_MIN((zero + 128) / 256, UINT8_MAX));
    const hx_quant *low = hx_new_encoding(l, HX_U8, 2 * step, 128);
    if (x->role == HX_NET_STATIC) return split_static(l, x, high, low);
    hx_net_tensor *rounded = hx_emit_quantize(l, x, high), *in[] = {x, hx_emit_quantize(l, rounded, whole)};
    hx_type rest = {HX_U16, x->type.shape, hx_new_encoding(l, HX_U16, step / 128, 32768)};
    return (bytes){rounded, hx_emit_quantize(l, hx_net_emit(l->net, "ElementWiseSubtract", in, 2, rest), low)};
}

/* The bias of the product of the high bytes, whose scale is 256 times as large. */
static hx_net_tensor *coarser_bias(hx_lowering *l, const hx_net_tensor *bias) {
    size_t count = (size_t)hx_shape_count(&bias->type.shape);
    int32_t *data = hx_net_alloc(l->net, count, sizeof *data);
    for (size_t i = 0; data && i < count; i++)
        data[i] = (int32_t)lrint((double)hx_load_int(bias->type.dtype, bias->data, i) / 256);
    const hx_quant *quant = hx_new_encoding(l, HX_I32, (float)(256 * scale_of(bias)), 0);
    return hx_net_static(l->net, (hx_type){HX_I32, bias->type.shape, quant}, data);
}

static hx_net_tensor *emit_partial(hx_lowering *l, const hx_net_op *op, hx_net_tensor *const *in, int count,
                                   const hx_quant *quant) {
    hx_net_tensor *partial =
        hx_net_emit(l->net, op->type, in, count, (hx_type){HX_U16, op->out.items[0]->type.shape, quant});
    if (hx_net_ok(l->net)) l->net->ops.items[l->net->ops.count - 1].params = op->params;
    return partial;
}

/* HTP splits exactly 16 rows into 8 groups, and may do that wrongly for a later sum. So they come in 8 groups already.
 */
static void add_partials(hx_lowering *l, hx_net_tensor **partials, hx_net_tensor *result) {
    const hx_shape *shape = &result->type.shape;
    if (shape->rank < 2 || shape->dims[shape->rank - 2] != 16) {
        hx_net_add_op(l->net, "ElementWiseAdd", partials, 2, &result, 1);
        return;
    }
    int64_t columns = shape->dims[shape->rank - 1];
    hx_shape grouped = HX_SHAPE(1, 8, hx_shape_count(shape) / columns / 8, columns);
    for (int i = 0; i < 2; i++) partials[i] = hx_emit_reshape(l, partials[i], grouped);
    hx_net_tensor *sum = hx_net_emit(l->net, "ElementWiseAdd", partials, 2, hx_with_shape(result->type, grouped));
    hx_net_add_op(l->net, "Reshape", &sum, 1, &result, 1);
}

/* Emits a product for each byte of the second operand, and their sum. `splits` has the bytes of the tensors that were
 * split before, by id. */
static void multiply_by_bytes(hx_lowering *l, const hx_net_op *op, bytes *splits) {
    hx_net_tensor *x = l->net->tensors.items[op->in.items[0]->id], *y = l->net->tensors.items[op->in.items[1]->id];
    hx_net_tensor *result = l->net->tensors.items[op->out.items[0]->id];
    if (!splits[y->id].high) splits[y->id] = split(l, y);
    double scale = PARTIAL_HEADROOM * scale_of(result);
    scale /= to_exact(scale_of(x) * scale_of(y) / scale);
    int32_t zero = 32768 + (int32_t)lrintf((float)(result->type.quant->zero_point - 32768) / PARTIAL_HEADROOM);
    hx_net_tensor *high[] = {x, splits[y->id].high, op->in.count > 2 ? coarser_bias(l, op->in.items[2]) : NULL};
    hx_net_tensor *partials[2] = {
        emit_partial(l, op, high, (int)op->in.count, hx_new_encoding(l, HX_U16, (float)scale, zero))};
    partials[1] = emit_partial(l, op, (hx_net_tensor *[]){x, splits[y->id].low}, 2,
                               hx_new_encoding(l, HX_U16, (float)scale, 32768));
    add_partials(l, partials, result);
}

static bool can_split(const hx_net_op *op) {
    const hx_type *y = &op->in.items[1]->type;
    return y->quant->bits == 16 && y->quant->scale_count == 1 && op->out.items[0]->type.dtype == HX_U16 &&
           (op->in.count == 2 || has_static_bias(op));
}

/* Whether another of the ops reads the same static data as its second operand, in the same tensor or not. */
static bool shares_weight(const hx_net_op *op, const hx_net_op *ops, size_t count) {
    for (const hx_net_op *other = ops; other < ops + count; other++)
        if (other != op && other->in.count > 1 && other->in.items[1]->data == op->in.items[1]->data) return true;
    return false;
}

void hx_adapt_old_products(hx_lowering *l) {
    hx_netlist *net = l->net;
    bytes *splits = hx_net_alloc(net, net->tensors.count, sizeof *splits);
    hx_net_op *ops = hx_net_alloc(net, net->ops.count, sizeof *ops);
    size_t count = net->ops.count;
    if (!splits || !ops || count == 0) return;
    memcpy(ops, net->ops.items, count * sizeof *ops);
    net->ops.count = 0;
    for (hx_net_op *op = ops; op < ops + count && hx_net_ok(net); op++) {
        net->node = op->node;
        if (is_16_bit_product(op) && can_split(op)) {
            multiply_by_bytes(l, op, splits);
            continue;
        }
        if (is_16_bit_product(op) && op->in.items[1]->role == HX_NET_STATIC) {
            bool is_shared = strcmp(op->type, "DepthWiseConv2d") != 0 && shares_weight(op, ops, count);
            (is_shared && has_static_bias(op) ? cancel_offsets : make_multipliers_exact)(l, op);
        }
        if (!HX_PUSH(&net->arena, &net->ops, *op)) hx_net_fail(net, HX_NO_MEMORY, "out of memory");
    }
}
