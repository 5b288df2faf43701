/* ONNX Runtime's weight-only ops, whose weights have a scale for each block and are packed into bytes. */
#include "import/core/axes.h"
#include "import/onnx/ops/families.h"
#include "import/onnx/ops/quantized.h"
#include "ir/rounding.h"

/* MatMulNBits' accuracy_level that allows rounding the input to 8 bits. */
#define INT8_ACCURACY 4

/* Unpacks a constant into `shape`. Each of its rows starts at a byte, and each byte has its first field lowest. */
static hx_value *unpack(hx_call *call, const hx_value *bytes, int64_t bits, hx_shape shape) {
    hx_builder *b = call->b;
    if (bits != 2 && bits != 4 && bits != 8) return hx_refuse(call, "its weights must have 2, 4 or 8 bits");
    if (!hx_is_constant(bytes) || bytes->type.dtype != HX_U8)
        return hx_refuse(call, "its packed weights and zero points must be uint8 initializers");
    if (!hx_shape_is_valid(&shape) || !shape.rank || !hx_shape_count(&shape))
        return hx_refuse(call, "it has no weights");
    const int64_t length = shape.dims[shape.rank - 1], rows = hx_shape_count(&shape) / length;
    const int64_t pitch = hx_count(bytes) / rows;
    if (hx_count(bytes) % rows || pitch * 8 < length * bits)
        return hx_builder_fail(b, HX_BAD_MODEL, "%s is too small to hold %s in %d bits",
                               hx_type_text(&bytes->type).text, hx_shape_text(&shape).text, (int)bits);
    void *fields;
    hx_value *result = hx_new_constant(b, (hx_type){HX_U8, shape}, &fields);
    for (int64_t row = 0; fields && row < rows; row++) {
        const uint8_t *from = (const uint8_t *)bytes->data + row * pitch;
        uint8_t *to = (uint8_t *)fields + row * length;
        for (int64_t i = 0; i < length; i++) to[i] = (uint8_t)(from[i * bits / 8] >> i * bits % 8 & ((1 << bits) - 1));
    }
    return result;
}

/* Dequantizes levels that have a scale for each `block_size` along `axis`. Zero points of uint8 are packed too. */
static hx_value *dequantize_blocks(hx_call *call, hx_value *levels, int axis, int64_t packed_bits) {
    hx_builder *b = call->b;
    hx_grid g = {hx_widen(b, hx_arg_as(call, "scales", HX_F32)), .lowest = INT8_MIN, .highest = UINT8_MAX};
    const int64_t block = hx_arg_int(call, "block_size", 128);
    if (block < 1 || block > HX_MAX_ELEMENTS) return hx_refuse(call, "its block size is out of range");
    if (!hx_ok(call)) return levels;
    hx_shape counts = g.block = levels->type.shape;
    counts.dims[axis] = hx_ceil_div(counts.dims[axis], block);
    for (int i = 0; i < g.block.rank; i++) g.block.dims[i] = i == axis ? block : 1;
    g.zero_point = hx_arg_optional(call, "zero_points");
    if (!g.zero_point) g.zero_point = hx_f32(b, packed_bits ? 1 << (packed_bits - 1) : 0);
    if (packed_bits && !hx_has_float_dtype(g.zero_point))
        g.zero_point = unpack(call, g.zero_point, packed_bits, counts);
    g.zero_point = hx_widen(b, hx_cast(b, g.zero_point, HX_F32));
    return hx_dequantize_on(b, levels, &g);
}

static void multiply(hx_call *call) {
    hx_builder *b = call->b;
    const int64_t bits = hx_arg_int(call, "bits", 4);
    hx_value *levels =
        unpack(call, hx_arg(call, "B"), bits, HX_SHAPE(hx_arg_int(call, "N", 0), hx_arg_int(call, "K", 0)));
    if (!hx_ok(call)) return;
    hx_value *in[] = {hx_arg_as(call, "A", HX_F32), dequantize_blocks(call, levels, 1, bits),
                      hx_arg_optional(call, "bias")};
    hx_attr attr = {
        .linear = {hx_arg_int(call, "accuracy_level", 0) == INT8_ACCURACY ? HX_ROUNDS_TO_8_BITS : HX_ROUNDS_NOT}};
    hx_yield(call, hx_emit(b, HX_OP_LINEAR, in, in[2] ? 3 : 2, &attr));
}

static void gather(hx_call *call) {
    hx_builder *b = call->b;
    hx_tensor *data = hx_arg_tensor(call, "data");
    hx_value *levels = hx_tensor_read(b, data);
    if (!hx_needs_rank(call, levels, 1, HX_MAX_RANK)) return;
    const int64_t bits = hx_arg_int(call, "bits", 4), packed_bits = data->bits ? 0 : bits;
    HX_REFUSE_IF(call, bits < 1, "its weights must have 2, 4 or 8 bits");
    hx_shape shape = levels->type.shape;
    shape.dims[shape.rank - 1] *= 8 / bits;
    if (packed_bits) levels = unpack(call, levels, bits, shape);
    int axis = hx_arg_axis(call, "quantize_axis", shape.rank, 1);
    if (!hx_ok(call)) return;
    hx_value *table = dequantize_blocks(call, levels, axis, packed_bits);
    hx_yield(call, hx_gather_wrapping(b, HX_OP_GATHER, table, hx_arg(call, "indices"),
                                      hx_arg_axis(call, "gather_axis", shape.rank, 0)));
}

const hx_onnx_op hx_onnx_quantized_blocks_ops[] = {
    {"com.microsoft.MatMulNBits", "A B scales zero_points g_idx bias", multiply},
    {"com.microsoft.GatherBlockQuantized", "data indices scales zero_points", gather},
    {0},
};
