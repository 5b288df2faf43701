#include "ir/op.h"

#include <string.h>

#include "base/hash.h"

#define FIELD_BYTES(kind) ((kind) == HX_FIELD_INT || (kind) == HX_FIELD_FLOAT ? 4 : 8)
#define NAMED_FIELD(name, member, kind) \
    {name, HX_FIELD_##kind, offsetof(hx_attr, member), sizeof(((hx_attr *)0)->member) / FIELD_BYTES(HX_FIELD_##kind)}
#define FIELD(group, member, kind) NAMED_FIELD(#member, group.member, kind)

/* clang-format off */
static const hx_field none_fields[] = {{0}};
static const hx_field gelu_fields[] = {FIELD(gelu, approximate, INT), {0}};
static const hx_field clamp_fields[] = {FIELD(clamp, lowest, FLOAT), FIELD(clamp, highest, FLOAT), {0}};
static const hx_field cast_fields[] = {FIELD(cast, dtype, INT), {0}};
static const hx_field shape_fields[] = {FIELD(shape, rank, INT), FIELD(shape, dims, INT64), {0}};
static const hx_field permute_fields[] = {FIELD(permute, axes, INT), {0}};
static const hx_field slice_fields[] = {
    FIELD(slice, start, INT64), FIELD(slice, step, INT64), FIELD(slice, length, INT64), {0}};
static const hx_field axis_fields[] = {NAMED_FIELD("axis", axis, INT), {0}};
static const hx_field pad_fields[] = {
    FIELD(pad, before, INT64), FIELD(pad, after, INT64), FIELD(pad, mode, INT), FIELD(pad, value, DOUBLE), {0}};
static const hx_field index_fields[] = {
    FIELD(index, axis, INT), FIELD(index, wraps, INT), FIELD(index, combine, INT), {0}};
static const hx_field reduce_fields[] = {FIELD(reduce, axes, INT), {0}};
static const hx_field select_fields[] = {
    FIELD(select, axis, INT), FIELD(select, smallest, INT), FIELD(select, k, INT64), FIELD(select, narrow, INT), {0}};
static const hx_field window_fields[] = {
    FIELD(window, kernel, INT64), FIELD(window, stride, INT64), FIELD(window, dilation, INT64),
    FIELD(window, pad_before, INT64), FIELD(window, pad_after, INT64), FIELD(window, groups, INT64),
    FIELD(window, counts_padding, INT), FIELD(window, with_indices, INT), {0}};
static const hx_field linear_fields[] = {FIELD(linear, rounds_input, INT), {0}};
static const hx_field matmul_fields[] = {FIELD(matmul, transpose_a, INT), FIELD(matmul, transpose_b, INT), {0}};
static const hx_field resize_fields[] = {
    FIELD(resize, mode, INT), FIELD(resize, coordinates, INT), FIELD(resize, size, INT64), FIELD(resize, scale, FLOAT),
    {0}};
static const hx_field sample_fields[] = {
    FIELD(sample, mode, INT), FIELD(sample, padding, INT), FIELD(sample, align_corners, INT), {0}};
static const hx_field norm_fields[] = {FIELD(norm, epsilon, FLOAT), FIELD(norm, groups, INT64), {0}};
static const hx_field attention_fields[] = {FIELD(attention, scale, FLOAT), FIELD(attention, causal, INT), {0}};
static const hx_field fft_fields[] = {FIELD(fft, kind, INT), FIELD(fft, length, INT64), {0}};
static const hx_field selection_fields[] = {
    FIELD(selection, capacity, INT64), FIELD(selection, stops, INT), FIELD(selection, threshold, FLOAT), {0}};
static const hx_field roi_fields[] = {
    FIELD(roi, size, INT64), FIELD(roi, samples, INT64), FIELD(roi, scale, FLOAT), FIELD(roi, aligned, INT), {0}};
static const hx_field blocks_fields[] = {FIELD(blocks, size, INT64), {0}};
static const hx_field check_fields[] = {FIELD(check, what, INT), {0}};
/* clang-format on */

#define AS_INFO(name, id, text, fewest, most, layout, rule, traits) \
    [id] = {text, fewest, most, traits, layout##_fields},
static const hx_op_info OPS[HX_OP_COUNT] = {HX_OPS(AS_INFO)};

const hx_op_info *hx_op_describe(hx_op op) { return &OPS[op]; }

int64_t hx_field_get(const hx_field *field, const hx_attr *attr, int index) {
    const char *member = (const char *)attr + field->offset;
    int32_t narrow;
    int64_t wide;
    if (FIELD_BYTES(field->kind) == sizeof wide) {
        memcpy(&wide, member + index * sizeof wide, sizeof wide);
        return wide;
    }
    memcpy(&narrow, member + index * sizeof narrow, sizeof narrow);
    return narrow;
}

void hx_field_set(const hx_field *field, hx_attr *attr, int index, int64_t bits) {
    size_t size = FIELD_BYTES(field->kind);
    memcpy((char *)attr + field->offset + index * size, &bits, size); /* little-endian: the low bytes come first */
}

int hx_field_length(const hx_field *field, const hx_attr *attr) {
    int length = field->count;
    while (length > 0 && hx_field_get(field, attr, length - 1) == 0) length--;
    return length;
}

static size_t field_bytes(const hx_field *field) { return (size_t)field->count * FIELD_BYTES(field->kind); }

bool hx_attr_equal(hx_op op, const hx_attr *a, const hx_attr *b) {
    for (const hx_field *field = OPS[op].fields; field->name; field++)
        if (memcmp((const char *)a + field->offset, (const char *)b + field->offset, field_bytes(field)) != 0)
            return false;
    return true;
}

uint64_t hx_attr_hash(hx_op op, const hx_attr *attr, uint64_t seed) {
    for (const hx_field *field = OPS[op].fields; field->name; field++)
        seed = hx_hash((const char *)attr + field->offset, field_bytes(field), seed);
    return seed;
}
