#include <math.h>

#include "reference/kernels.h"

static double reduce_reals(hx_op step, hx_dtype dtype, const void *x, hx_walk row, int64_t count) {
    double total = step == HX_OP_ADD ? 0 : step == HX_OP_MUL ? 1 : hx_real_at(dtype, x, 0);
    for (int64_t first = 0; first < count; first += row.length, hx_walk_next(&row)) {
        for (int64_t i = 0; i < row.length; i++) {
            double next = hx_real_at(dtype, x, row.offset[0] + i * row.step[0]);
            if (step == HX_OP_ADD)
                total += next;
            else if (step == HX_OP_MUL)
                total *= next;
            else
                total = hx_double_binary(step, total, next);
        }
    }
    return total;
}

static int64_t reduce_ints(hx_op step, hx_dtype dtype, const void *x, hx_walk row, int64_t count) {
    int64_t total = step == HX_OP_ADD ? 0 : step == HX_OP_MUL ? 1 : hx_load_int(dtype, x, 0);
    for (int64_t first = 0; first < count; first += row.length, hx_walk_next(&row))
        for (int64_t i = 0; i < row.length; i++)
            total = hx_int_binary(step, total, hx_load_int(dtype, x, row.offset[0] + i * row.step[0]));
    return total;
}

hx_status hx_plain_reduce(const hx_plain_call *call) {
    const hx_node *node = call->node;
    const hx_shape *kept = &node->out[0]->type.shape;
    hx_shape reduced = node->in[0]->type.shape;
    hx_walk results = {0}, terms = {0};
    hx_shape_strides(&reduced, results.strides[0]);
    hx_shape_strides(&reduced, terms.strides[0]);
    for (int i = 0; i < reduced.rank; i++)
        if (!(call->attr->reduce.axes >> i & 1)) reduced.dims[i] = 1;
    hx_walk_start(&results, kept);
    hx_walk_start(&terms, &reduced);

    hx_op step = hx_op_combining(node->op);
    int64_t count = hx_shape_count(&reduced), result_count = hx_shape_count(kept);
    for (int64_t first = 0; first < result_count; first += results.length, hx_walk_next(&results)) {
        for (int64_t i = 0; i < results.length; i++) {
            int64_t offset = count ? results.offset[0] + i * results.step[0] : 0;
            const void *x = (const char *)call->in[0] + offset * hx_dtype_size(call->dtype);
            if (!hx_dtype_is_float(call->dtype)) {
                hx_store_int(call->dtype, call->out[0], first + i, reduce_ints(step, call->dtype, x, terms, count));
                continue;
            }
            double total = reduce_reals(step, call->dtype, x, terms, count);
            hx_store_real(call->dtype, call->out[0], first + i, node->op == HX_OP_MEAN ? total / (double)count : total);
        }
    }
    return HX_OK;
}

hx_status hx_plain_cumsum(const hx_plain_call *call) {
    hx_lanes lanes = hx_lanes_of(call->node->in[0], call->attr->axis);
    for (int64_t lane = 0; lane < lanes.outer * lanes.inner; lane++) {
        double real_total = 0;
        int64_t int_total = 0, at = hx_lane_offset(&lanes, lane, 0);
        for (int64_t i = 0; i < lanes.length; i++, at += lanes.inner) {
            if (hx_dtype_is_float(call->dtype)) {
                real_total += hx_real_at(call->dtype, call->in[0], at);
                hx_store_real(call->dtype, call->out[0], at, real_total);
            } else {
                int_total = hx_int_binary(HX_OP_ADD, int_total, hx_load_int(call->dtype, call->in[0], at));
                hx_store_int(call->dtype, call->out[0], at, int_total);
            }
        }
    }
    return HX_OK;
}

/* Whether the element at offset `a` sorts before the element at offset `b`, for ARGMAX and TOPK. */
static bool ranks_ahead(const hx_plain_call *call, int64_t a, int64_t b) {
    bool smallest = call->attr->select.smallest;
    if (!hx_dtype_is_float(call->dtype)) {
        int64_t x = hx_load_int(call->dtype, call->in[0], a), y = hx_load_int(call->dtype, call->in[0], b);
        return x == y ? a < b : (x < y) == smallest;
    }
    double x = hx_real_at(call->dtype, call->in[0], a), y = hx_real_at(call->dtype, call->in[0], b);
    if (x == y || (isnan(x) && isnan(y))) return a < b;
    if (isnan(x) || isnan(y)) return (bool)isnan(x) == (call->node->op == HX_OP_ARGMAX || !smallest);
    return (x < y) == smallest;
}

hx_status hx_plain_argmax(const hx_plain_call *call) {
    hx_lanes lanes = hx_lanes_of(call->node->in[0], call->attr->select.axis);
    for (int64_t lane = 0; lane < lanes.outer * lanes.inner; lane++) {
        int64_t start = hx_lane_offset(&lanes, lane, 0), best = 0;
        for (int64_t i = 1; i < lanes.length; i++)
            if (ranks_ahead(call, start + i * lanes.inner, start + best * lanes.inner)) best = i;
        hx_store_int(call->result_dtype, call->out[0], lane, best);
    }
    return HX_OK;
}

static void sift_down(const hx_plain_call *call, int64_t *heap, int64_t count, int64_t parent) {
    int64_t moving = heap[parent];
    for (int64_t child = 2 * parent + 1; child < count; parent = child, child = 2 * child + 1) {
        if (child + 1 < count && ranks_ahead(call, heap[child + 1], heap[child])) child++;
        if (!ranks_ahead(call, heap[child], moving)) break;
        heap[parent] = heap[child];
    }
    heap[parent] = moving;
}

hx_status hx_plain_topk(const hx_plain_call *call) {
    const hx_node *node = call->node;
    hx_lanes lanes = hx_lanes_of(node->in[0], call->attr->select.axis);
    hx_lanes chosen = hx_lanes_of(node->out[0], call->attr->select.axis);
    int64_t *heap = call->scratch;
    for (int64_t lane = 0; lane < lanes.outer * lanes.inner; lane++) {
        int64_t start = hx_lane_offset(&lanes, lane, 0), left = lanes.length;
        for (int64_t i = 0; i < left; i++) heap[i] = start + i * lanes.inner;
        for (int64_t i = left / 2 - 1; i >= 0; i--) sift_down(call, heap, left, i);
        for (int64_t rank = 0; rank < chosen.length; rank++) {
            int64_t at = hx_lane_offset(&chosen, lane, rank);
            if (hx_dtype_is_float(call->dtype))
                hx_store_real(call->dtype, call->out[0], at, hx_real_at(call->dtype, call->in[0], heap[0]));
            else
                hx_store_int(call->dtype, call->out[0], at, hx_load_int(call->dtype, call->in[0], heap[0]));
            hx_store_int(node->out[1]->type.dtype, call->out[1], at, (heap[0] - start) / lanes.inner);
            heap[0] = heap[--left];
            sift_down(call, heap, left, 0);
        }
    }
    return HX_OK;
}
