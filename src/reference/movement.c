#include <inttypes.h>
#include <string.h>

#include "reference/kernels.h"

#define BAND_COLUMNS 32

static void copy_row(char *to, const char *from, int64_t count, int64_t step, size_t size) {
    if (step == 1) {
        memcpy(to, from, count * size);
    } else if (size == sizeof(float)) { /* a fast path, because weights are permuted here */
        for (int64_t i = 0; i < count; i++) memcpy(to + i * 4, from + i * step * 4, 4);
    } else {
        for (int64_t i = 0; i < count; i++) memcpy(to + i * size, from + i * step * (int64_t)size, size);
    }
}

hx_status hx_plain_strided_copy(const hx_plain_call *call) {
    hx_op op = call->node->op;
    const hx_shape *from = &call->node->in[0]->type.shape, *to = &call->node->out[0]->type.shape;
    int64_t dense[HX_MAX_RANK], count = hx_shape_count(to);
    hx_shape_strides(from, dense);
    hx_walk row = {0};
    if (op == HX_OP_RESHAPE) hx_shape_strides(to, row.strides[0]);
    if (op == HX_OP_EXPAND) hx_broadcast_strides(from, to, row.strides[0]);
    for (int i = 0; op == HX_OP_PERMUTE && i < to->rank; i++) row.strides[0][i] = dense[call->attr->permute.axes[i]];
    for (int i = 0; op == HX_OP_SLICE && i < to->rank; i++) {
        row.strides[0][i] = dense[i] * call->attr->slice.step[i];
        row.offset[0] += dense[i] * call->attr->slice.start[i];
    }
    hx_walk_start(&row, to);
    size_t size = hx_dtype_size(call->dtype);
    /* A transpose goes down a band of columns at a time, so that the lines that it reads stay in the cache. */
    int64_t band = row.step[0] > BAND_COLUMNS ? BAND_COLUMNS : row.length;
    for (int64_t column = 0; count && column < row.length; column += band) {
        hx_walk at = row;
        for (int64_t first = column; first < count; first += row.length, hx_walk_next(&at))
            copy_row((char *)call->out[0] + first * size,
                     (const char *)call->in[0] + (at.offset[0] + column * row.step[0]) * size,
                     HX_MIN(band, row.length - column), row.step[0], size);
    }
    return HX_OK;
}

hx_status hx_plain_concat(const hx_plain_call *call) {
    hx_lanes lanes = hx_lanes_of(call->node->out[0], call->attr->axis);
    size_t slice_bytes = lanes.inner * hx_dtype_size(call->dtype);
    char *to = call->out[0];
    for (int64_t outer = 0; outer < lanes.outer; outer++) {
        for (int part = 0; part < call->node->input_count; part++) {
            size_t bytes = hx_dim(call->node->in[part], call->attr->axis) * slice_bytes;
            if (bytes) memcpy(to, (const char *)call->in[part] + outer * bytes, bytes);
            to += bytes;
        }
    }
    return HX_OK;
}

/* Both ops swap the two middle axes of [rows of blocks, blocks in a row, a block's height, one row of a block]. */
hx_status hx_plain_blocks(const hx_plain_call *call) {
    bool to_depth = call->node->op == HX_OP_SPACE_TO_DEPTH;
    const hx_value *deep = to_depth ? call->node->out[0] : call->node->in[0];
    int64_t height = call->attr->blocks.size[0], width = hx_dim(deep, 2);
    size_t run = (size_t)(hx_dim(deep, 3) / height) * hx_dtype_size(call->dtype);
    for (int64_t i = 0; i < hx_dim(deep, 0) * hx_dim(deep, 1) * width * height; i++) {
        int64_t flat = (i / (width * height) * height + i % height) * width + i / height % width;
        memcpy((char *)call->out[0] + (to_depth ? i : flat) * run,
               (const char *)call->in[0] + (to_depth ? flat : i) * run, run);
    }
    return HX_OK;
}

/* The input position that a padded position reads, or -1 if it gets the constant. */
static int64_t padded_source(int mode, int64_t position, int64_t length) {
    if (position >= 0 && position < length) return position;
    if (mode == HX_PAD_CONSTANT) return -1;
    if (mode == HX_PAD_EDGE) return position < 0 ? 0 : length - 1;
    return position < 0 ? -position : 2 * (length - 1) - position;
}

hx_status hx_plain_pad(const hx_plain_call *call) {
    const hx_shape *from = &call->node->in[0]->type.shape, *to = &call->node->out[0]->type.shape;
    size_t size = hx_dtype_size(call->dtype);
    int padded_axes = to->rank; /* the axes after these are copied whole */
    while (padded_axes > 0 && from->dims[padded_axes - 1] == to->dims[padded_axes - 1]) padded_axes--;
    int64_t inner = hx_shape_span(to, padded_axes, to->rank), outer = hx_shape_span(to, 0, padded_axes);

    for (int64_t row = 0; row < outer; row++) {
        int64_t source = 0, stride = 1, rest = row;
        for (int i = padded_axes - 1; i >= 0 && source >= 0; rest /= to->dims[i], stride *= from->dims[i], i--) {
            int64_t position = rest % to->dims[i] - call->attr->pad.before[i];
            position = padded_source(call->attr->pad.mode, position, from->dims[i]);
            source = position < 0 ? -1 : source + position * stride;
        }
        char *target = (char *)call->out[0] + row * inner * size;
        if (source >= 0) {
            memcpy(target, (const char *)call->in[0] + source * inner * size, inner * size);
            continue;
        }
        if (call->stored)
            hx_quantize_data(&(hx_type){call->dtype, HX_SCALAR_SHAPE, call->stored->quant},
                             &(float){(float)call->attr->pad.value}, target);
        else
            hx_store_real(call->dtype, target, 0, call->attr->pad.value);
        copy_row(target + size, target, inner - 1, 0, size);
    }
    return HX_OK;
}

hx_status hx_fail_index(const hx_node *node, int64_t index, hx_error *error) {
    const char *name = node->in[0]->name;
    return hx_fail(error, HX_BAD_INPUT, "index %" PRId64 " is out of range for an axis of length %" PRId64 "%s%s",
                   index, hx_dim(node->in[0], node->attr.index.axis), name && *name ? ", in " : "", name ? name : "");
}

static hx_status read_index(const hx_plain_call *call, int64_t which, int64_t length, int64_t *out_index) {
    int64_t index = hx_load_int(call->node->in[1]->type.dtype, call->in[1], which);
    *out_index = index < 0 && call->attr->index.wraps ? index + length : index;
    if (*out_index >= 0 && *out_index < length) return HX_OK;
    return hx_fail_index(call->node, index, call->error);
}

static void combine(const hx_plain_call *call, int64_t target, int64_t update, int64_t count) {
    static const hx_op ops[] = {[HX_COMBINE_ADD] = HX_OP_ADD, HX_OP_MUL, HX_OP_MIN, HX_OP_MAX};
    hx_dtype dtype = call->dtype;
    hx_op op = ops[call->attr->index.combine];
    size_t size = hx_dtype_size(dtype);
    void *to = (char *)call->out[0] + target * size;
    const void *from = (const char *)call->in[2] + update * size;
    if (call->attr->index.combine == HX_COMBINE_SET) {
        memcpy(to, from, count * size);
    } else if (dtype == HX_F32) {
        float *reals = to;
        for (int64_t i = 0; i < count; i++) reals[i] = hx_real_binary(op, reals[i], ((const float *)from)[i]);
    } else if (dtype == HX_F64) {
        double *reals = to;
        for (int64_t i = 0; i < count; i++) reals[i] = hx_double_binary(op, reals[i], ((const double *)from)[i]);
    } else {
        for (int64_t i = 0; i < count; i++)
            hx_store_int(dtype, to, i, hx_int_binary(op, hx_load_int(dtype, to, i), hx_load_int(dtype, from, i)));
    }
}

/* A fast path for gathering single 4-byte elements from many rows: it checks each index once, not once a row. */
static hx_status gather_words(const hx_plain_call *call, hx_lanes lanes, int64_t picks) {
    enum { AT_A_TIME = 512, WORD = 4 };
    int64_t indices[AT_A_TIME];
    for (int64_t first = 0; first < picks; first += AT_A_TIME) {
        int64_t count = HX_MIN(picks - first, AT_A_TIME);
        for (int64_t i = 0; i < count; i++) HX_TRY(read_index(call, first + i, lanes.length, &indices[i]));
        for (int64_t outer = 0; outer < lanes.outer; outer++) {
            const char *from = (const char *)call->in[0] + outer * lanes.length * WORD;
            char *to = (char *)call->out[0] + (outer * picks + first) * WORD;
            for (int64_t i = 0; i < count; i++) memcpy(to + i * WORD, from + indices[i] * WORD, WORD);
        }
    }
    return HX_OK;
}

/* Gathers and scatters. Each copies between an indexed run of the operand and the next run of the result or updates. */
hx_status hx_plain_index(const hx_plain_call *call) {
    const hx_node *node = call->node;
    bool scatters = node->input_count == 3;
    bool by_element = node->op == HX_OP_GATHER_ELEMENTS || node->op == HX_OP_SCATTER_ELEMENTS;
    hx_lanes lanes = hx_lanes_of(node->in[0], call->attr->index.axis);
    int64_t picks = by_element ? hx_dim(node->in[1], call->attr->index.axis) : hx_count(node->in[1]);
    int64_t run = by_element ? 1 : lanes.inner, compact = 0;
    size_t size = hx_dtype_size(call->dtype);
    if (node->op == HX_OP_GATHER && run * size == sizeof(float)) return gather_words(call, lanes, picks);
    /* Check all indices first: a scatter may update state in place, and a failure must not leave it half written. */
    for (int64_t i = 0, index; scatters && i < hx_count(node->in[1]); i++)
        HX_TRY(read_index(call, i, lanes.length, &index));
    if (scatters && call->out[0] != call->in[0]) memcpy(call->out[0], call->in[0], hx_count(node->in[0]) * size);

    for (int64_t outer = 0; outer < lanes.outer; outer++) {
        for (int64_t pick = 0; pick < picks; pick++) {
            for (int64_t inner = 0; inner < lanes.inner; inner += run, compact += run) {
                int64_t index;
                HX_TRY(read_index(call, by_element ? compact : pick, lanes.length, &index));
                int64_t spread = (outer * lanes.length + index) * lanes.inner + inner;
                if (scatters)
                    combine(call, spread, compact, run);
                else
                    memcpy((char *)call->out[0] + compact * size, (const char *)call->in[0] + spread * size,
                           run * size);
            }
        }
    }
    return HX_OK;
}

hx_status hx_plain_lookup(const hx_plain_call *call) {
    const hx_value *table = call->node->in[0];
    hx_lanes lanes = hx_lanes_of(table, 0);
    for (int64_t pick = 0, row; pick < hx_count(call->node->in[1]); pick++) {
        HX_TRY(read_index(call, pick, lanes.length, &row));
        hx_decode_reals(table, call->in[0], (size_t)(row * lanes.inner), (size_t)lanes.inner,
                        (float *)call->out[0] + pick * lanes.inner);
    }
    return HX_OK;
}
